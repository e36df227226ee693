"""A simulated shop whose truth is known. Users see place p with probability 1 / p."""

import numpy as np

from pytest_recprompt import Dataset, Study, ranker
from pytest_recprompt.rankers import as_shown

CANDIDATES = 12


def requests(users, seed=0):
    """Return a dataset's problems, in the order of a poor retriever. Users in JP click less."""
    random, problems = np.random.default_rng(seed), []
    for user in range(users):
        for number in range(random.integers(1, 4)):
            country = "JP" if random.random() < 0.4 else "US"
            taste = random.normal(size=CANDIDATES)
            taste = taste[np.argsort(-(taste + 3 * random.normal(size=CANDIDATES)))]
            appeal = (0.4 if country == "JP" else 1) / (1 + np.exp(0.5 - 2 * taste))
            clicked = random.random(CANDIDATES) < appeal / np.arange(1, CANDIDATES + 1)
            guesses = (taste + random.normal(size=CANDIDATES)).round(2)
            problems.append(
                {
                    "id": f"u{user}/{number}",
                    "user": f"u{user}",
                    "segments": {"country": country},
                    "history": [],
                    "candidates": [
                        {"id": place, "title": "Item", "popularity": guess}
                        for place, guess in enumerate(guesses.tolist(), 1)
                    ],
                    "positions": list(range(1, CANDIDATES + 1)),
                    "relevant": (np.flatnonzero(clicked) + 1).tolist(),
                }
            )
    return problems


def leaning(weight, name="prod", **options):
    """Return a good ranker, which the given order sways by this much for each place."""

    def rank(problem):
        ranked = sorted(problem.candidates, key=lambda i: weight * i["id"] - i["popularity"])
        return [item["id"] for item in ranked]

    rank.__name__ = name
    return ranker(rank, **options)


def shop(problems, *prompts, bias=1, metrics=("clicks", "ndcg@10"), **options):
    dataset = (
        Dataset("log", problems, position_bias=bias) if isinstance(problems, list) else problems
    )
    options = {"baseline": as_shown, "metrics": metrics, "datasets": [dataset]} | options
    return Study("shop", prompts=prompts, **options)
