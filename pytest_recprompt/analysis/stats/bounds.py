"""One-sided bounds on a mean, and how many users it takes to show a difference."""

import math

import numpy as np
from scipy import special

from pytest_recprompt.analysis.stats.scores import Floats

_POWER = 0.8
_USUAL_SPREAD = 0.3  # of differences in nDCG@3 between two prompts
_FEW = 30


def upper_bound(values: Floats, alpha: float, extremes: tuple[float, float] = (-1, 1)) -> float:
    """By the t distribution. The extremes join the values, or a rare large loss is missed."""
    padded = np.append(values, extremes)
    error = float(padded.std(ddof=1)) / math.sqrt(len(padded))
    centre = max(float(padded.mean()), float(values.mean()))  # the extremes may only widen it
    return centre + float(special.stdtrit(len(padded) - 1, 1 - alpha)) * error


def users_to_show(difference: float, differences: Floats, alpha: float) -> int:
    """For a one-sided paired test with 80% power, if users vary as in these differences."""
    spread = float(differences.std(ddof=1)) if len(differences) > 1 else 0.0
    if len(differences) < _FEW:
        spread = max(spread, _USUAL_SPREAD)
    critical = float(special.ndtri(1 - alpha))
    normal = ((critical + float(special.ndtri(_POWER))) * spread / difference) ** 2
    return math.ceil(normal + critical**2 / 2)  # Guenther's correction for t
