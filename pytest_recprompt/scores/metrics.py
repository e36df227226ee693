"""Ranking metrics: trec_eval's definitions, and users' own. Higher is better."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from pytest_recprompt.data.problem import Item, Problem
from pytest_recprompt.errors import RecpromptError

Metric = str
"""A metric's name, such as "ndcg@10". A bare "ndcg" or "hit" is cut off at the study's k."""

PAPER_METRICS = ("ndcg", "hit")

Grades = tuple[tuple[int | None, int], ...]
"""Each relevant item's place in a ranking, from 1, and its grade, in the order of the places.

An item that the ranking lacks has no place, and comes last.
"""

_Found = Sequence[tuple[int, int]]
_NAME = re.compile(r"(?:(ndcg|hit|mrr|map)|(ndcg|hit|recall|precision|mrr|map)@([1-9]\d{0,5}))")
_LABELS = {"ndcg": "nDCG", "mrr": "MRR", "map": "MAP"}


def _dcg(found: _Found) -> float:
    return sum(grade / math.log2(place + 1) for place, grade in found)


def _ndcg(found: _Found, grades: Grades, cutoff: int) -> float:
    best = sorted((grade for _, grade in grades), reverse=True)[:cutoff]
    return _dcg(found) / _dcg(list(enumerate(best, 1)))


def _average_precision(found: _Found, grades: Grades, cutoff: int) -> float:
    return sum(hits / place for hits, (place, _) in enumerate(found, 1)) / len(grades)


# Each is given the relevant items within the cut-off, of which there is at least one.
_FORMULAS: dict[str, Callable[[_Found, Grades, int], float]] = {
    "ndcg": _ndcg,
    "hit": lambda found, grades, cutoff: 1.0,
    "recall": lambda found, grades, cutoff: len(found) / len(grades),
    "precision": lambda found, grades, cutoff: len(found) / cutoff,
    "mrr": lambda found, grades, cutoff: 1 / found[0][0],
    "map": _average_precision,
}


@dataclass(frozen=True)
class BuiltIn:
    """A built-in metric. Two names for one metric, such as "ndcg" and "ndcg@3", are equal."""

    kind: str
    cutoff: int | None

    def score(self, grades: Grades) -> float:
        return _score(self.kind, self.cutoff, grades)


@lru_cache(2**14)
def _score(kind: str, cutoff: int | None, grades: Grades) -> float:
    found = [(place, grade) for place, grade in grades if place and place <= (cutoff or place)]
    return _FORMULAS[kind](found, grades, cutoff or 0) if found else 0.0


@cache
def built_in(metric: Metric, k: int) -> BuiltIn | None:
    """The built-in metric of this name, or None for any other name."""
    if not (match := _NAME.fullmatch(metric)):
        return None
    if match[1]:
        return BuiltIn(metric, k if metric in PAPER_METRICS else None)
    return BuiltIn(match[2], int(match[3]))


def score_range(metric: Metric, k: int) -> tuple[float, float]:
    """Return the lowest and the highest possible score. A custom metric has no known limits."""
    return (0.0, 1.0) if built_in(metric, k) else (-math.inf, math.inf)


def metric_label(metric: Metric, k: int) -> str:
    """The name as tables print it, such as "nDCG@3"."""
    if not (known := built_in(metric, k)):
        return metric
    label = _LABELS.get(known.kind, known.kind.capitalize())
    return f"{label}@{known.cutoff}" if known.cutoff else label


def ndcg(rank: int, k: int) -> float:
    """nDCG@k of a ranking whose one relevant item is at `rank`."""
    return _score("ndcg", k, ((rank, 1),))


def hit(rank: int, k: int) -> float:
    """Hit@k of a ranking whose one relevant item is at `rank`."""
    return _score("hit", k, ((rank, 1),))


@dataclass(frozen=True)
class CustomMetric:
    """A user's function of a ranking and its problem, with a name. Make one with `@metric`."""

    name: str
    _function: Callable[[list[Item], Problem], float] = field(repr=False)

    def __call__(self, ranking: list[Item], problem: Problem) -> float:
        return self._function(ranking, problem)


def metric(function: Callable[[list[Item], Problem], float], /) -> CustomMetric:
    """Turn a function into a metric for `Study(metrics=...)`, named after the function.

    It gets the candidates, best first, and the problem with its `relevant` grades. With
    `fallback="none"` it gets only those that were ranked, which may be none. It returns a number,
    and higher is better:

        @metric
        def brands(ranking, problem):
            return len({item["brand"] for item in ranking[:10]}) / 10
    """
    if not callable(function):
        raise RecpromptError("Write @metric above a function of a ranking and a problem.")
    return CustomMetric(getattr(function, "__name__", "metric"), function)
