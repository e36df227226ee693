"""Rankers that use no LLM, for a prompt to be measured against."""

import hashlib
import json

from pytest_recprompt.data.problem import Item, ItemId, Problem
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.errors import RecpromptError

__all__ = ["popularity", "random_order"]


def _shuffled(problem: Problem) -> list[Item]:
    """The same on every machine, and blind to the order in which the candidates come."""
    return sorted(
        problem.candidates,
        key=lambda item: hashlib.sha256(json.dumps([problem.user, item["id"]]).encode()).digest(),
    )


def _at_random(problem: Problem) -> list[ItemId]:
    return [item["id"] for item in _shuffled(problem)]


def _by_popularity(problem: Problem) -> list[ItemId]:
    for item in problem.candidates:
        if type(item.get("popularity")) not in (int, float):
            raise RecpromptError(
                f'the candidate {item["id"]!r} has no number under "popularity". '
                "`recprompt prepare` writes one for every candidate."
            )
    return [item["id"] for item in sorted(_shuffled(problem), key=lambda one: -one["popularity"])]


popularity = Ranker("popularity", _by_popularity, _price=(0, 0), _uses_http=False)
"""The candidates with the highest `popularity` first; ties fall at random."""

random_order = Ranker("random_order", _at_random, _price=(0, 0), _uses_http=False)
"""A fixed shuffle of each user's candidates."""
