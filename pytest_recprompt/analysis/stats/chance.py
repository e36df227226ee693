"""What a random ranking scores, and whether some scores stand above that."""

import math

import numpy as np
from scipy import special

from pytest_recprompt.analysis.stats.scores import Floats
from pytest_recprompt.scores.metrics import METRICS, Metric


def chance(candidates: Floats, k: int, metric: Metric = "ndcg") -> tuple[float, float] | None:
    """The mean score of random rankings of problems of these sizes, and its standard error."""
    if not len(candidates) or np.isnan(candidates).any():
        return None
    total = variance = 0.0
    for size, problems in zip(*np.unique(candidates, return_counts=True), strict=True):
        scores = np.array([METRICS[metric](rank, k) for rank in range(1, int(size) + 1)])
        total += float(problems * scores.mean())
        variance += float(problems * scores.var())
    return total / len(candidates), math.sqrt(variance) / len(candidates)


def p_above_chance(score: float, mean: float, error: float, users: int) -> float:
    """One-sided. Half of one user's score comes off, as the normal tail is thin for a few users."""
    return float(special.ndtr((mean - score + 0.5 / users) / error)) if error else 1.0
