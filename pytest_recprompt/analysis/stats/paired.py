"""Tests on each user's difference between two prompts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

_Name = TypeVar("_Name")

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Places = NDArray[np.intp]

ALPHA = 0.05
"""The level of every test in a report."""
_EXACT_UP_TO = 25


class Tails(NamedTuple):
    """One-sided p-values."""

    better: float
    worse: float


class PairedTest(NamedTuple):
    users: int
    wins: int
    ties: int
    losses: int
    difference: float
    interval: tuple[float, float] | None
    """Two-sided, 95%. None when the differences do not vary."""
    tails: Tails | None
    """None for a single user."""

    @property
    def p(self) -> float | None:
        return None if self.tails is None else min(1.0, 2 * min(self.tails))


@dataclass(frozen=True)
class PairedScores:
    """Each user's score on an option and on its reference. It is false if there is no user."""

    new: Floats
    old: Floats
    widest_change: float

    def __len__(self) -> int:
        return len(self.new)

    @cached_property
    def changes(self) -> Floats:
        return differences(self.new, self.old)

    @cached_property
    def test(self) -> PairedTest:
        return paired_test(self.changes, (-self.widest_change, self.widest_change))

    def share(self, change: float) -> float | None:
        """Return a change as a share of the reference's mean, or None if that mean is 0."""
        if not (before := mean(self.old)):
            return None
        # A rise is a gain where scores are negative, too. Where none is, no loss passes 100%.
        return max(change / abs(before), -1 if self.new.min() >= 0 else -math.inf)


def mean(values: Floats | Mask) -> float:
    # Exactly rounded, so that equal scores tie in any order.
    return math.fsum(values.tolist()) / len(values)


def group_means(groups: Places, values: Floats) -> Floats:
    """Return the mean of each group that has values, in the order of the groups' numbers."""
    counts = np.bincount(groups)
    return np.asarray(np.bincount(groups, values)[counts > 0] / counts[counts > 0], dtype=float)


def differences(scores: Floats, references: Floats) -> Floats:
    # Equal scores that were summed in another order differ by an ulp, which ranks would count.
    return np.round(scores - references, 12)


def wilcoxon(differences: Floats) -> Tails:
    """The signed-rank test, with zeros dropped before the method is chosen.

    scipy's exact method is wrong with ties, and importing scipy.stats would slow every run.
    """
    nonzero = differences[differences != 0]
    _, group, sizes = np.unique(np.abs(nonzero), return_inverse=True, return_counts=True)
    ranks = (2 * sizes.cumsum() - sizes + 1)[group]  # doubled, so that ties' mean ranks are whole
    if len(nonzero) > _EXACT_UP_TO:
        z = float((np.sign(nonzero) * ranks).sum()) / math.sqrt(np.square(ranks, dtype=float).sum())
        return Tails(float(special.ndtr(-z)), float(special.ndtr(z)))
    # The share of all sign flips that are as extreme.
    ways = np.zeros(ranks.sum() + 1)
    ways[0] = 1
    for rank in ranks:
        ways[rank:] = ways[rank:] + ways[:-rank]
    observed = ranks[nonzero > 0].sum()
    total = ways.sum()
    return Tails(float(ways[observed:].sum() / total), float(ways[: observed + 1].sum() / total))


def paired_test(
    differences: Floats, possible: tuple[float, float] = (-math.inf, math.inf)
) -> PairedTest:
    """Return the t test on one or more differences, with its interval cut to what is possible."""
    users, centre = len(differences), mean(differences)
    wins, losses = (int(np.count_nonzero(side)) for side in (differences > 0, differences < 0))
    interval = tails = None
    if differences.max() - differences.min() > 1e-11:
        error = float(differences.std(ddof=1)) / math.sqrt(users)
        reach, t = float(special.stdtrit(users - 1, 0.975)) * error, centre / error
        interval = max(possible[0], centre - reach), min(possible[1], centre + reach)
        tails = Tails(float(special.stdtr(users - 1, -t)), float(special.stdtr(users - 1, t)))
    elif users > 1:
        # With no spread t is undefined, but the chance of all signs agreeing is exact.
        tails = Tails(0.5**wins, 0.5**losses)
    return PairedTest(users, wins, users - wins - losses, losses, centre, interval, tails)


def holm(family: Mapping[_Name, float]) -> dict[_Name, float]:
    """Holm's correction. statsmodels' version collects garbage on each call, and loads pandas."""
    adjusted, highest = {}, 0.0
    for place, name in enumerate(sorted(family, key=family.__getitem__)):
        adjusted[name] = highest = max(highest, min(1.0, (len(family) - place) * family[name]))
    return adjusted
