"""Tests on each user's difference between two prompts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import special

from pytest_recprompt.text import signed_percent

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


class Share(msgspec.Struct, frozen=True):
    """A change as a share of the reference's mean, with its interval."""

    difference: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return signed_percent(self.difference)
        return "{} ({} to {})".format(*map(signed_percent, (self.difference, self.low, self.high)))


@dataclass(frozen=True)
class PairedScores:
    """Each user's score on an option and on its reference. It is false if there is no user."""

    new: Floats
    old: Floats
    widest_change: float
    ends: tuple["PairedScores", ...] = ()
    """For `clicks`, the scores at each curve of the bias, scaled to this reference's mean."""

    @classmethod
    def over(cls, curves: Sequence["PairedScores"]) -> "PairedScores":
        """Return the first curve's clicks, with tests and intervals that hold at all the curves."""
        first = curves[0]
        scales = (first.old.sum() / end.old.sum() if end.old.any() else 1 for end in curves)
        ends = (cls(e.new * by, e.old * by, math.inf) for e, by in zip(curves, scales, strict=True))
        return cls(first.new, first.old, math.inf, tuple(ends))

    def __len__(self) -> int:
        return len(self.new)

    @cached_property
    def changes(self) -> Floats:
        return differences(self.new, self.old)

    @cached_property
    def test(self) -> PairedTest:
        test = paired_test(self.changes, (-self.widest_change, self.widest_change))
        if not self.ends[1:]:
            return test
        tails = [end.test.tails for end in self.ends if end.test.tails]
        return test._replace(
            interval=widest([end.test.interval for end in self.ends]),
            tails=Tails(*map(max, zip(*tails, strict=True))) if tails else None,
        )

    @property
    def relative(self) -> Share | None:
        """For `clicks`, the change as a share, with its 95% interval. Otherwise it is None."""
        if not self.ends or (share := self.share(self.test.difference)) is None:
            return None
        return Share(share, *widest([_ratio_interval(e.changes, e.old) for e in self.ends]) or ())

    def share(self, change: float) -> float | None:
        """Return a change as a share of the reference's mean, or None if that mean is 0."""
        if not (before := mean(self.old)):
            return None
        # A rise is a gain where scores are negative, too. Where none is, no loss passes 100%.
        return max(change / abs(before), -1 if self.new.min() >= 0 else -math.inf)


def widest(intervals: Sequence[tuple[float, float] | None]) -> tuple[float, float] | None:
    """Return the interval that holds all those that are known."""
    ends = [end for interval in intervals for end in interval or ()]
    return (min(ends), max(ends)) if ends else None


def _ratio_interval(changes: Floats, old: Floats) -> tuple[float, float] | None:
    """Return Fieller's 95% interval of the means' ratio. It holds 0 if the t interval does."""
    if np.ptp(changes) <= 1e-11:
        return None
    means = np.array([changes.mean(), old.mean()])
    errors = np.cov(changes, old) * special.stdtrit(len(old) - 1, 0.975) ** 2 / len(old)
    (c, b), (_, a) = (np.outer(means, means) - errors).tolist()
    if a <= 0:  # the reference's mean is not shown to be above 0
        return None
    reach = math.sqrt(max(0, b**2 - a * c))
    return max(-1, (b - reach) / a), (b + reach) / a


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
