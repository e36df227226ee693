"""What a random ranking scores on the built-in metrics, exactly."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pytest_recprompt.analysis.stats.paired import Floats
from pytest_recprompt.scores.metrics import BuiltIn, Grades


class Shape(NamedTuple):
    """All that the score of a random ranking depends on."""

    candidates: int
    inside: tuple[int, ...]
    outside: tuple[int, ...]
    """The grades of the relevant items that are candidates, and of the others, highest first."""

    @classmethod
    def of(cls, candidates: int, grades: Grades) -> "Shape":
        inside = sorted([grade for place, grade in grades if place], reverse=True)
        outside = sorted([grade for place, grade in grades if not place], reverse=True)
        return cls(candidates, tuple(inside), tuple(outside))


class Chance(NamedTuple):
    """A metric's scores on random rankings, with a place for each problem or user."""

    mean: Floats
    variance: Floats
    """NaN unless there is just one relevant item."""
    perfect: Floats
    """The score of the best ranking."""

    def overall(self) -> float | None:
        """Return the mean over all places, or None if any is unknown."""
        values, counts = np.unique(self.mean, return_counts=True)
        total = math.fsum((values * counts).tolist())
        return None if math.isnan(total) else total / len(self.mean)


def exact_chance(metric: BuiltIn, shapes: Sequence[Shape]) -> Chance:
    """Return what random rankings score on each shape. One with no candidates is unknown."""
    longest = max(shape.candidates for shape in shapes)
    by_place = np.array([metric.score(((place, 1),)) for place in range(1, longest + 1)])
    values = []
    for shape in shapes:
        best = (*enumerate(shape.inside, 1), *((None, grade) for grade in shape.outside))
        if not shape.candidates:
            values.append((math.nan, math.nan, math.nan))
        elif len(shape.inside) == len(best) == 1:
            scores = by_place[: shape.candidates]
            values.append((scores.mean(), scores.var(), scores[0]))
        else:
            values.append((_mean(metric, shape), math.nan, metric.score(best)))
    return Chance(*np.array(values, dtype=float).T)


def _mean(metric: BuiltIn, shape: Shape) -> float:
    """Return the expected score of a random ranking, for any number of relevant items."""
    size, inside, outside = shape
    depth, relevant = min(size, metric.cutoff or size), len(inside) + len(outside)
    if metric.kind == "ndcg":
        # Every place holds the candidates' mean grade, on average.
        ideal = sorted(inside + outside, reverse=True)[: metric.cutoff]
        best = sum(grade / math.log2(place + 1) for place, grade in enumerate(ideal, 1))
        return sum(inside) / size * sum(1 / math.log2(place + 2) for place in range(depth)) / best
    if metric.kind in ("recall", "precision"):
        found = len(inside) * depth / size
        return found / (relevant if metric.kind == "recall" else metric.cutoff or depth)
    places = np.arange(1, depth + 1)
    if metric.kind == "map":
        # Given that a place is relevant, each place above it is so at this rate.
        rate = (len(inside) - 1) / max(1, size - 1)
        return len(inside) / size * float(((1 + (places - 1) * rate) / places).sum()) / relevant
    left = size + 1 - places
    none_yet = np.cumprod(np.append(1, np.maximum(0, 1 - len(inside) / left)))
    is_first = none_yet[:-1] * len(inside) / left
    return float(1 - none_yet[-1] if metric.kind == "hit" else (is_first / places).sum())
