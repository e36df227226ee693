"""Rankers that use no LLM, for a prompt to be measured against."""

import hashlib
import inspect
import json
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_recprompt.data.problem import Case, Item, ItemId, Problem
from pytest_recprompt.engine.ranker import BuiltInRanker, Ranker
from pytest_recprompt.errors import RecpromptError

if TYPE_CHECKING:
    from pytest_recprompt.engine.neighbours import Neighbours

__all__ = ["as_given", "as_shown", "item_knn", "popularity", "random_order"]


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


def _without_positions(problem: Problem) -> list[ItemId]:
    raise RecpromptError(
        'as_shown needs the "positions" of a dataset that a study runs. `recprompt prepare '
        "impressions` writes them. For the order of the candidates, use as_given."
    )


class _AsShown(BuiltInRanker):
    def rank_case(self, case: Case) -> list[ItemId]:
        if not case.positions:
            return _without_positions(case.problem)
        places = dict(zip(case.numbers, case.positions, strict=True))
        return sorted(places, key=places.__getitem__)


def item_knn(train: str | os.PathLike[str], *, no_future: bool = False) -> Ranker:
    """Return the ranker by cosine similarity to the history's items; ties fall at random.

    `train` is a file that `prepare --train-out` wrote, relative to the calling file. With
    `no_future`, a problem uses only the rows from before its user's last row there.
    """
    if not isinstance(train, str | os.PathLike):
        raise RecpromptError(f"item_knn takes a file's path, not {train!r:.80}.")
    path = (Path(inspect.stack(0)[1].frame.f_globals.get("__file__", "")).parent / train).absolute()

    @cache
    def neighbours() -> "Neighbours":
        from pytest_recprompt.engine.neighbours import Neighbours  # pandas is slow to import

        return Neighbours(path)

    def rank(problem: Problem) -> list[ItemId]:
        ids = _as_given(problem)
        scores = dict(zip(ids, neighbours().scores(problem, no_future=no_future), strict=True))
        return sorted(_at_random(problem), key=lambda item: -scores[item])

    return BuiltInRanker("item_knn", rank)


as_given = BuiltInRanker("as_given", _as_given, fallback="given")
"""The dataset's own order: for logged requests, what the retriever did."""

as_shown: Ranker = _AsShown("as_shown", _without_positions, fallback="given")
"""The order that users saw, from the positions in a log."""

popularity = BuiltInRanker("popularity", _by_popularity)
"""The candidates with the highest `popularity` first; ties fall at random."""

random_order = BuiltInRanker("random_order", _at_random)
"""A fixed shuffle of each problem's candidates."""
