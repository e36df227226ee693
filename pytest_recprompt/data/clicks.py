"""Describe a log of clicks: how likely users are to see each place, and where they clicked."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_BIAS = 5
BIAS_RULE = f"a number from 0 to {MAX_BIAS}, such as 1, or a range, such as 0.6..1.2"
CURVE_RULE = "a number above 0 for each place, such as 1, 0.6, 0.45"

_MOST_PLACES = 1000  # later places get no click rate
_NUMBER = r"\s*(\d+(?:\.\d+)?|\.\d+)\s*"

LoggedRequest = tuple[tuple[int, ...], tuple[int, ...]]
"""The places at which a request showed items, and those of them that were clicked."""


@dataclass(frozen=True)
class ClickLog:
    """What is known about a dataset whose labels are clicks. At most one of `bias` and
    `examination` is given. With neither, the chance of seeing a place is unknown."""

    bias: tuple[float, float] | None = None
    """The lowest and the highest b, where users see place p with the probability p ** -b."""
    examination: tuple[float, ...] = ()
    """The probability of seeing each place, from the first to at least the last one shown."""
    rates: tuple[float | None, ...] = ()
    """The share of the items at each place that were clicked, or None if none stood there."""
    slope: float | None = None
    """The b that fits the log's own clicks, or None if none does. It overstates the bias, since
    better items stand higher."""
    has_positions: bool = True
    """An earlier format has none, so that its candidates' order must stand in for them."""


class Slope(NamedTuple):
    """The b for which clicks fall as place ** -b, with its standard error."""

    value: float
    error: float

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval, widened to two decimals. A bias is not below 0."""
        low, high = (100 * (self.value + z * self.error) for z in (-1.96, 1.96))
        return max(0, math.floor(low) / 100), math.ceil(high) / 100


def read_bias(given: object) -> tuple[float, float] | None:
    """Return the ends of a position bias such as 1, [0.6, 1.2] or "0.6..1.2", or else None."""
    if isinstance(given, str):
        found = re.fullmatch(rf"{_NUMBER}(?:(?:\.\.|-){_NUMBER})?", given)
        given = found and [float(found[1]), float(found[2] or found[1])]
    ends: Sequence[Any] = given if isinstance(given, list | tuple) else [given, given]
    if len(ends) == 2 and all(map(is_number, ends)) and 0 <= ends[0] <= ends[1] <= MAX_BIAS:
        return float(ends[0]), float(ends[1])
    return None


def read_curve(given: object) -> tuple[float, ...] | None:
    """Return the probability of seeing each place, or None if it is not a list of them."""
    if isinstance(given, list) and all(is_number(seen) and 1e-9 <= seen <= 1e9 for seen in given):
        return tuple(map(float, given)) or None
    return None


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def click_rates(requests: Iterable[LoggedRequest]) -> tuple[float | None, ...]:
    """Return the share of the items that were clicked, for each place from the first."""
    shown, clicked = Counter[int](), Counter[int]()
    for places, clicks in requests:
        shown.update(places)
        clicked.update(clicks)
    last = max((place for place in shown if place <= _MOST_PLACES), default=0)
    return tuple(
        float(f"{clicked[place] / shown[place]:.3g}") if shown[place] else None
        for place in range(1, last + 1)
    )


def fit_slope(requests: Iterable[LoggedRequest]) -> Slope | None:
    """Fit clicks to place ** -b by Poisson regression, or return None if no finite b fits.

    Each request has its own intercept, or else short lists that are clicked more would look like
    bias. The error is the sandwich estimate over requests, since clicks are not Poisson counts.
    """
    counts = Counter(request for request in requests if request[1])
    logs = {places: [*map(math.log, places)] for places, _ in counts}
    slope = 0.0
    for _ in range(30):
        moments = {places: _moments(values, slope) for places, values in logs.items()}
        score = squares = information = 0.0
        for (places, clicks), times in counts.items():
            mean, variance = moments[places]
            residual = len(clicks) * mean - sum(map(math.log, clicks))
            score += times * residual
            squares += times * residual**2
            information += times * len(clicks) * variance
        if information < 1e-9 or abs(slope) > MAX_BIAS:
            break
        if abs(step := score / information) < 1e-5:
            return Slope(slope, math.sqrt(squares) / information)
        slope += max(-0.5, min(step, 0.5))
    return None


def _moments(log_places: Sequence[float], slope: float) -> tuple[float, float]:
    """Return the mean and the variance of the logarithm of a click's place, at this slope."""
    total = first = second = 0.0
    for value in log_places:
        weight = math.exp(-slope * value)
        total, first, second = total + weight, first + weight * value, second + weight * value**2
    return first / total, second / total - (first / total) ** 2
