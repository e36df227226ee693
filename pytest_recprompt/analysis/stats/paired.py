"""Tests on each user's difference between two prompts."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from pytest_recprompt.analysis.stats.scores import Floats

ALPHA = 0.05
"""The level of every test in a report."""
_EXACT_UP_TO = 25


class Tails(NamedTuple):
    """One-sided p-values."""

    better: float
    worse: float


class Paired(NamedTuple):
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


def paired_test(differences: Floats) -> Paired:
    """The t test on one or more differences."""
    users = len(differences)
    wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
    mean = math.fsum(differences.tolist()) / users
    interval = tails = None
    if np.ptp(differences) > 1e-11:
        error = float(differences.std(ddof=1)) / math.sqrt(users)
        reach = float(special.stdtrit(users - 1, 0.975)) * error
        interval = (mean - reach, mean + reach)
        tails = Tails(*(float(special.stdtr(users - 1, t)) for t in (-mean / error, mean / error)))
    elif users > 1:
        # With no spread t is undefined, but the chance of all signs agreeing is exact.
        tails = Tails(0.5**wins, 0.5**losses)
    return Paired(users, wins, users - wins - losses, losses, mean, interval, tails)


def holm(family: Mapping[str, float]) -> dict[str, float]:
    """Holm's correction. statsmodels' version collects garbage on each call, and loads pandas."""
    adjusted, highest = {}, 0.0
    for place, name in enumerate(sorted(family, key=family.__getitem__)):
        adjusted[name] = highest = max(highest, min(1.0, (len(family) - place) * family[name]))
    return adjusted
