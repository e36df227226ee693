"""One-sided bounds on a mean, and how many users it takes to show a difference."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy import special

from pytest_recprompt.analysis.stats.scores import Floats

_ALPHA, _POWER = 0.05, 0.8
_USUAL_SPREAD = 0.3  # of differences in nDCG@3 between two prompts
_FEW = 30
_MOST_USERS = 2**30
_OUT_OF_REACH = 10**6


def upper_bound(values: Floats, alpha: float, extremes: tuple[float, float] = (-1, 1)) -> float:
    """Return the t bound of the mean. The extremes are added, or a rare large value is missed."""
    padded = np.append(values, extremes)
    centre = max(float(padded.mean()), float(values.mean()))  # the extremes may only widen it
    return centre + _half_width(padded, alpha)


def bounds(differences: Floats) -> tuple[float, float]:
    """Return the one-sided 95% bounds of the mean of differences that lie between -1 and 1.

    The two pseudo-differences keep a small sample of ties from proving that nobody is harmed.
    """
    padded = np.append(differences, [1.0, -1.0])
    mean, half_width = math.fsum(padded) / len(padded), _half_width(padded, _ALPHA)
    return mean - half_width, mean + half_width


def _half_width(values: Floats, alpha: float) -> float:
    error = float(values.std(ddof=1)) / math.sqrt(len(values))
    return float(special.stdtrit(len(values) - 1, 1 - alpha)) * error


def users_to_show(difference: float, differences: Floats, alpha: float) -> int:
    """Return the users that give a one-sided paired test 80% power, if they vary as these do."""
    spread = _spread(differences)
    return _sample_size(lambda size: abs(difference) / spread, alpha, 2) if spread else 2


def has_power(difference: float, differences: Floats, alpha: float) -> bool:
    """Whether these users are clearly enough, by t quantiles, which spares loading statsmodels."""
    if (users := len(differences)) < _FEW:
        return False
    reach = special.stdtrit(users - 1, [1 - alpha, _POWER]).sum() * _spread(differences)
    return bool(abs(difference) * math.sqrt(users - 2) > reach)


def _spread(differences: Floats) -> float:
    spread = float(differences.std(ddof=1)) if len(differences) > 1 else 0.0
    return max(spread, _USUAL_SPREAD) if len(differences) < _FEW else spread


def users_to_decide(differences: Floats, margin: float) -> int | None:
    """Return the users with which `bounds` would lie on one side of -margin, with 80% power.

    The differences are taken to keep their mean and spread. None stands for over a million.
    """
    mean = float(differences.mean())
    variance = float(differences.var(ddof=1)) if len(differences) > 1 else _USUAL_SPREAD**2
    direction = math.copysign(1, mean + margin)

    def effect_size(size: int) -> float:
        """Of a sample of this size, two of which are the pseudo-differences."""
        padded_mean = mean * (size - 2) / size
        squares = (size - 3) * variance + 2 + 2 * mean * padded_mean
        return direction * (padded_mean + margin) / math.sqrt(squares / (size - 1))

    users = _sample_size(effect_size, _ALPHA, len(differences) + 3) - 2
    return users if users < _OUT_OF_REACH else None


def _sample_size(effect_size: Callable[[int], float], alpha: float, least: int) -> int:
    """Return the smallest sample, of `least` or more, that gives a one-sided t test 80% power."""
    from statsmodels.stats.power import ttest_power  # it takes a second to import

    # statsmodels' own solver takes no effect size that depends on the sample's size.
    def is_enough(size: int) -> bool:
        power = ttest_power(effect_size(size), size, alpha, alternative="larger")
        return bool(power >= _POWER)

    most = least
    while most < _MOST_USERS and not is_enough(most):
        least, most = most + 1, 2 * most
    return bisect_left(range(most), True, lo=least, key=is_enough)
