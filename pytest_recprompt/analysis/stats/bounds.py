"""One-sided bounds on a mean, and how many users it takes to show a difference."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy import special

from pytest_recprompt.analysis.stats.paired import ALPHA, Floats

POWER = 0.8
USUAL_SPREAD = 0.3  # of differences in nDCG@3 between two prompts
_FEW = 30  # users, below which their own spread may be far too small
_NEAR_MEDIAN = 0.01  # the saddlepoint's formula is 0 / 0 there, and no bound lies so close


def lower_bound(values: Floats, alpha: float, worst: float, weight: float = 1.0) -> float:
    """Return Gaffke's lower bound on the mean of values that cannot be below `worst`.

    It adds the worst possible value to those seen, weighs them all by a flat Dirichlet, and takes
    the `alpha` quantile of that mean (Learned-Miller and Thomas, arXiv:1905.06208). So a rare large
    loss is allowed for, even if the sample has none. Each value counts `weight` times.
    """
    gaps, counts = np.unique(np.maximum(values - worst, 0), return_counts=True)
    if not (scale := float(gaps[-1])):
        return worst
    gaps, weights = np.append(gaps / scale, 0), np.append(counts * weight, 1)

    # The Lugannani-Rice saddlepoint gives the quantile without sampling. At the saddlepoint a value
    # is tilted by 1 / (gap + offset), so one search over the offset finds the mean and its tail.
    low, high = -40.0, 20.0
    for _ in range(45):
        middle = (low + high) / 2
        tilts = 1 / (gaps + math.exp(middle))
        tilts *= weights.sum() / (weights @ tilts)
        excess = tilts - 1
        root = math.sqrt(2 * max(0, weights @ (excess - np.log(tilts))))
        if root > _NEAR_MEDIAN and _tail(root, math.sqrt(weights @ excess**2)) < alpha:
            low = middle
        else:
            high = middle
    return worst + scale * float((weights * tilts) @ gaps / weights.sum())


def _tail(root: float, score: float) -> float:
    """Return the Lugannani-Rice tail probability, from its two statistics."""
    density = math.exp(-(root**2) / 2) / math.sqrt(2 * math.pi)
    return float(special.ndtr(-root)) + density * (1 / score - 1 / root)


def bounds(differences: Floats, loss: float = 1.0, gain: float = 1.0) -> tuple[float, float]:
    """Return Gaffke's one-sided 95% bounds on the mean of differences from -loss to gain."""
    return lower_bound(differences, ALPHA, -loss), -lower_bound(-differences, ALPHA, -gain)


def upper_bound(values: Floats, alpha: float, extremes: tuple[float, float] = (-1, 1)) -> float:
    """Return the t bound of the mean, for reports. The extremes stand for a rare large value."""
    padded = np.append(values, extremes)
    centre = max(float(padded.mean()), float(values.mean()))  # the extremes may only widen it
    error = float(padded.std(ddof=1)) / math.sqrt(len(padded))
    return centre + float(special.stdtrit(len(padded) - 1, 1 - alpha)) * error


def users_to_show(difference: float, differences: Floats, alpha: float) -> int:
    """Return the users that give a one-sided paired test 80% power, if they vary as these do."""
    spread = float(differences.std(ddof=1)) if len(differences) > 1 else 0.0
    if not (spread := max(spread, USUAL_SPREAD) if len(differences) < _FEW else spread):
        return 2

    def is_enough(size: int) -> bool:
        shift = abs(difference) / spread * math.sqrt(size)
        missed = special.nctdtr(size - 1, shift, special.stdtrit(size - 1, 1 - alpha))
        return not missed > 1 - POWER  # far out in the tail, the noncentral t gives NaN for 0

    most = next((2**n for n in range(1, 30) if is_enough(2**n)), 2**30)
    return bisect_left(range(most), True, lo=most // 2 + 1, key=is_enough)


def pass_rate(
    differences: Floats, loss: float | None, room: float, users: float, alpha: float = ALPHA
) -> float:
    """Return how often the lower bound on so many users' mean is within `room` of the true one.

    The users vary as `differences` do. The bound is Gaffke's, or with no worst `loss` a normal one.
    """
    centred = differences - differences.mean()
    if len(differences) == 1:
        centred = np.array([-USUAL_SPREAD, USUAL_SPREAD]) * (loss or 1)
    error = float(centred.std()) / math.sqrt(users)
    if loss is None:
        bound = float(special.ndtri(alpha)) * error
    else:
        bound = lower_bound(centred, alpha, min(-loss, centred.min()), users / len(centred))
    return float(special.ndtr((bound + room) / error)) if error > 1e-12 else float(bound > -room)


def users_to_pass(rate: Callable[[int], float]) -> int | None:
    """Return the users, to two digits, at which `rate` is 80%. None stands for over a million."""
    sizes = [*range(1, 10), *(digits * 10**n for n in range(5) for digits in range(10, 100))]
    place = bisect_left(sizes, True, key=lambda size: rate(size) >= POWER)
    return sizes[place] if place < len(sizes) else None
