"""Simulated results, for measuring how often a gate passes. No model is involved."""

import numpy as np

from pytest_recprompt import Result
from pytest_recprompt.analysis.gates.claims import Claim
from pytest_recprompt.analysis.gates.verdicts import judge
from pytest_recprompt.scores import metrics
from pytest_recprompt.scores.results import CellId


def verdict(ranks, relation="beats", **options):
    """Judge "new" against "old". `ranks` is indexed by [prompt][model][user]."""
    results = {
        CellId(prompt, f"m{model}", "d"): [
            Result(
                dataset="d",
                user=str(user),
                model=f"m{model}",
                prompt=prompt,
                rank=rank,
                ndcg=metrics.ndcg(rank, 3),
                hit=metrics.hit(rank, 3),
                ranked=10,
            )
            for user, rank in enumerate(users)
        ]
        for prompt, models in zip(("new", "old"), ranks, strict=True)
        for model, users in enumerate(models)
    }
    pairs = [(cell, cell._replace(prompt="old")) for cell in results if cell.prompt == "new"]
    return judge(Claim(relation=relation, pairs=pairs, **options), results, 3)


def draw_ranks(draw, models, users, effect):
    """Mean nDCG@3 is about 0.45, and two prompts tie on about two users in three.

    A prompt suits some users on every model, which is what misleads the mixed model alone.
    """
    ease = (
        draw.normal(0.85, 1.1, (1, 1, users))
        + draw.normal(0, 0.15, (1, models, 1))
        + draw.normal(0, 0.4, (1, models, users))
        + draw.normal(0, 0.25, (2, 1, users))
        + draw.normal(0, 0.4, (2, models, users))
        + np.array([effect, 0]).reshape(2, 1, 1)
    )
    negatives = draw.normal(0, 1, (9, 1, 1, users))
    return (1 + (negatives > ease).sum(axis=0)).tolist()


def pass_rate(trials, models, users, effect, **options):
    draw = np.random.default_rng(0)
    verdicts = [verdict(draw_ranks(draw, models, users, effect), **options) for _ in range(trials)]
    return sum(one.verdict == "pass" for one in verdicts) / trials


if __name__ == "__main__":  # the table in docs/studies.md
    for models, papers in ((1, "wilcoxon"), (5, "lmem")):
        alone = pass_rate(2000, models, users=100, effect=0, test=papers)
        default = pass_rate(20_000, models, users=100, effect=0)
        found = pass_rate(500, models, users=100, effect=0.25)
        print(f"{models} models: {papers} alone {alone:.1%}, gate {default:.1%}, power {found:.1%}")
