"""Rankers that use no LLM, for a prompt to be measured against."""

import hashlib
import json

from pytest_recprompt.data.problem import Item, ItemId, Problem
from pytest_recprompt.engine.ranker import BuiltInRanker
from pytest_recprompt.errors import RecpromptError

__all__ = ["as_given", "popularity", "random_order"]


def _shuffled(problem: Problem) -> list[Item]:
    """The same on every machine, and blind to the order in which the candidates come."""
    return sorted(
        problem.candidates,
        key=lambda item: hashlib.sha256(json.dumps([problem.id, item["id"]]).encode()).digest(),
    )


def _at_random(problem: Problem) -> list[ItemId]:
    return [item["id"] for item in _shuffled(problem)]


def _by_popularity(problem: Problem) -> list[ItemId]:
    for item in problem.candidates:
        if type(item.get("popularity")) not in (int, float):
            raise RecpromptError(
                f'the candidate {item["id"]!r} has no number under "popularity". '
                "`recprompt prepare` writes one when it samples negatives, and not for impressions."
            )
    return [item["id"] for item in sorted(_shuffled(problem), key=lambda one: -one["popularity"])]


def _as_given(problem: Problem) -> list[ItemId]:
    return [item["id"] for item in problem.candidates]


as_given = BuiltInRanker("as_given", _as_given, fallback="given")
"""The dataset's own order: for logged requests, what the retriever did."""

popularity = BuiltInRanker("popularity", _by_popularity)
"""The candidates with the highest `popularity` first; ties fall at random."""

random_order = BuiltInRanker("random_order", _at_random)
"""A fixed shuffle of each problem's candidates."""
