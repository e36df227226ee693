"""What one arm's rows say besides their scores, as an array for each field."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_recprompt.analysis.stats.scores import Floats, Mask
from pytest_recprompt.scores.results import Result

Places = NDArray[np.int_]


class Columns(NamedTuple):
    """The rows of one prompt on one model. NaN stands for unknown."""

    rows: NDArray[np.object_]
    user: Places
    """The place of the row's user in the arrays of `Scores`."""
    repeat: Floats
    cost: Floats
    input_tokens: Floats
    output_tokens: Floats
    ranked: Floats
    candidates: Floats
    ended_at_limit: Floats
    unreadable: Floats
    cut_off: Floats
    unknown_ids: Floats
    first: Floats
    second: Floats
    third: Floats
    """The model's own picks: 0 where it made none, whatever the fallback put there."""

    @classmethod
    def from_rows(cls, rows: Sequence[Result], users: Sequence[int]) -> "Columns":
        values = np.array([_values(row) for row in rows], dtype=float).T
        return cls(np.fromiter(rows, object, len(rows)), np.array(users), *values)

    def where(self, kept: Mask) -> "Columns":
        if kept.all():
            return self
        places = np.flatnonzero(kept)
        return Columns(*(column[places] for column in self))  # type: ignore[arg-type]

    @property
    def users(self) -> int:
        return int(np.count_nonzero(np.bincount(self.user)))

    @property
    def problems(self) -> int:
        if (self.repeat == 1).all():
            return len(self.rows)
        return len({(row.dataset, row.id) for row in self.rows})

    @property
    def total_cost(self) -> float | None:
        return None if np.isnan(self.cost).any() else round(math.fsum(self.cost.tolist()), 12)

    def is_partial(self, depth: float) -> Mask:
        """Return which answers rank something, but leave some of the first `depth` places open."""
        return (self.ranked > 0) & (self.ranked < np.minimum(depth, self.candidates))


def _values(row: Result) -> tuple[float | None, ...]:
    ranking = row.ranking or []
    first, second, third, *_ = *ranking[: min(3, row.ranked or 0)], 0, 0, 0
    return (
        row.repeat,
        row.cost,
        row.input_tokens,
        row.output_tokens,
        row.ranked,
        len(ranking) or None,
        row.finish_reason == "length",
        row.unreadable,
        row.cut_off,
        row.unknown_ids,
        first,
        second,
        third,
    )


def mean(values: Floats) -> float:
    # Exactly rounded, so that equal scores tie in any order.
    return math.fsum(values.tolist()) / len(values)


def group_means(groups: Places, values: Floats) -> Floats:
    """Return the mean of each group that has values, in the order of the groups' numbers."""
    counts = np.bincount(groups)
    return np.asarray(np.bincount(groups, values)[counts > 0] / counts[counts > 0], dtype=float)
