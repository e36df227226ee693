"""Simulated results, for testing gates and measuring how often they pass. No model is involved."""

from functools import cache

import numpy as np

from pytest_recprompt import Result
from pytest_recprompt.analysis.gates.verdicts import judge, judge_gate
from pytest_recprompt.analysis.run import CellRun, Claim, GateRun, Run
from pytest_recprompt.scores import metrics
from pytest_recprompt.scores.accepted import AcceptedCell
from pytest_recprompt.scores.results import CellId, CellResult

_NDCG = [0, *(metrics.ndcg(rank, 3) for rank in range(1, 1001))]


def row(number, rank=1, prompt="new", model="m", dataset="d", **fields):
    """Problem `number`, which has a user of its own unless `user` is given."""
    defaults = {
        "user": f"u{number:03}",
        "id": f"p{number:03}" if "user" in fields else "",
        "ndcg": _NDCG[rank or 0],
        "hit": float(0 < (rank or 0) <= 3),
        "ranked": 10,
        "cost": 0.001,
        "problem": f"problem {number}",
        "calls": f"calls {number}",
    }
    return Result(prompt=prompt, model=model, dataset=dataset, rank=rank, **defaults | fields)


def by_cell(rows):
    cells = {}
    for one in rows:
        cells.setdefault(CellId(one.prompt, one.model, one.dataset), []).append(one)
    return cells


def gate(rows, relation="no_worse_than", *, accepted=None, xfail=None, shared=0.0, **options):
    """Judge the prompt "new": against accepted rows or cells if given, or else against "old"."""
    results = by_cell(rows)
    if isinstance(accepted, list):
        accepted = {
            cell: AcceptedCell.of(cell, CellResult(own), 3)
            for cell, own in by_cell(accepted).items()
        }
    other = "old" if accepted is None and relation != "takes_no_longer_than" else "new"
    pairs = [(cell, cell._replace(prompt=other)) for cell in results if cell.prompt == "new"]
    claim = Claim(relation=relation, pairs=pairs, accepted=accepted is not None, **options)
    cells = [CellRun(**cell._asdict(), status="passed", shared_cost=shared) for cell in results]
    stored = list((accepted or {}).values())
    test = GateRun(id="gate", claim=claim, location=("", 0, ""), xfail=xfail, accepted=stored)
    return judge_gate(test, Run(study="s", k=3, baseline="old", cells=cells), results)


def verdict(ranks, relation="beats", **options):
    """Judge "new" against "old". `ranks` is indexed by [prompt][model][user]."""
    results = {
        CellId(prompt, f"m{model}", "d"): CellResult(
            [
                _plain_row(prompt, f"m{model}", "d", user, user, rank)
                for user, rank in enumerate(own)
            ]
        )
        for prompt, models in zip(("new", "old"), ranks, strict=True)
        for model, own in enumerate(models)
    }
    pairs = [(cell, cell._replace(prompt="old")) for cell in results if cell.prompt == "new"]
    return judge(Claim(relation=relation, pairs=pairs, **options), results, 3, {})


@cache
def _plain_row(prompt, model, dataset, user, problem, rank):
    return row(problem, rank, prompt, model, dataset, user=str(user), calls=None)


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


def skewed_counts(users):
    """Each problem's dataset and user. Half the users have one, and the nth has users / n."""
    return [("d", user) for user in range(users) for _ in range(users // (user + 1))]


def four_datasets(users):
    return [(f"d{dataset}", user) for dataset in range(4) for user in range(users)]


def draw_problem_ranks(draw, whose, effect):
    """Both prompts' ranks for problems of these users. A prompt suits some users throughout."""
    users = max(whose) + 1
    by_user = draw.normal(0.85, 1.1, (1, users)) + draw.normal(0, 0.5, (2, users))
    ease = by_user[:, whose] + draw.normal(0, 0.3, (2, len(whose))) + np.array([[effect], [0]])
    return 1 + (draw.normal(0, 1, (9, 1, len(whose))) > ease).sum(axis=0)


@cache
def true_loss(effect):
    ranks = draw_problem_ranks(np.random.default_rng(1), np.arange(500_000), effect)
    new, old = np.array(_NDCG)[ranks].mean(axis=1)
    return float(old - new)


def false_pass_rate(trials, problems, relation, *, as_users=False):
    """How often a false claim passes: `beats` with no effect, or a loss of just the margin.

    With `as_users`, each problem is fed in as a user of its own, which is the mistake to avoid.
    """
    draw, passes = np.random.default_rng(0), 0
    effect = 0 if relation == "beats" else -0.3
    datasets = dict.fromkeys(dataset for dataset, _ in problems)
    pairs = [(CellId("new", "m", name), CellId("old", "m", name)) for name in datasets]
    claim = Claim(relation=relation, pairs=pairs, margin=true_loss(effect) if effect else 0)
    for _ in range(trials):
        ranks = draw_problem_ranks(draw, [user for _, user in problems], effect).tolist()
        rows = (
            _plain_row(prompt, "m", dataset, number if as_users else user, number, own[number])
            for prompt, own in zip(("new", "old"), ranks, strict=True)
            for number, (dataset, user) in enumerate(problems)
        )
        results = {cell: CellResult(own) for cell, own in by_cell(rows).items()}
        passes += judge(claim, results, 3, {}).verdict == "pass"
    return passes / trials


if __name__ == "__main__":  # the tables in docs/reference/statistics.md
    for models, papers in ((1, "wilcoxon"), (5, "lmem")):
        alone = pass_rate(1000, models, users=100, effect=0, test=papers)
        default = pass_rate(3000, models, users=100, effect=0)
        found = pass_rate(300, models, users=100, effect=0.25)
        print(f"{models} models: {papers} alone {alone:.1%}, gate {default:.1%}, power {found:.1%}")
    for layout in (skewed_counts, four_datasets):
        for relation in ("beats", "no_worse_than"):
            rate = false_pass_rate(600, layout(60), relation)
            naive = false_pass_rate(100, layout(60), relation, as_users=True)
            print(f"{layout.__name__}, {relation}: {rate:.1%}; problems as users {naive:.1%}")
