"""How far an estimate may be off: the bounds of a mean, and those of a sum of estimates."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

CONFIDENCE = 0.9
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


class Bounds(NamedTuple):
    low: float
    value: float
    high: float

    def within(self, least: float, most: float) -> "Bounds":
        return Bounds(*(min(max(one, least), most) for one in self))


class Mean(NamedTuple):
    """A figure such as the tokens of a reply, with the evidence for it."""

    value: float
    users: int = 0
    """How many of this cell's users it rests on. With none, it weighs as much as one."""
    scatter: float = 0
    """The sum of their squared deviations, each as a share of the mean."""

    def of_amount(self, spread: float, coming: int) -> Bounds:
        """Log-normal bounds for so many coming users.

        A few users may agree by luck, so one deviation of `spread` is added to theirs, and the
        variance is that of Student's t.
        """
        deviation = math.sqrt((spread**2 + self.scatter) / max(self.users - 2, 1))
        factor = math.exp(_Z * deviation / math.sqrt(self._weight(coming)))
        return Bounds(self.value / factor, self.value, self.value * factor)

    def of_count(self, most: int, coming: int) -> Bounds:
        """Wilson's bounds for a count from 0 to `most`, as if each user had none or all."""
        share, slack = min(self.value / (most or 1), 1), _Z**2 / self._weight(coming)
        middle, half = share + slack / 2, math.sqrt(slack * share * (1 - share) + slack**2 / 4)
        low, high = (most * (middle + side * half) / (1 + slack) for side in (-1, 1))
        return Bounds(low, self.value, high).within(0, most)

    def _weight(self, coming: int) -> float:
        """The sample size that stands for the error of the recorded users and the coming ones."""
        return 1 / (1 / max(self.users, 1) + 1 / coming)


def ratio(parts: Sequence[tuple[float, float]]) -> Mean:
    """Return a sum of amounts over a sum of counts, from each user's amount and count."""
    amount, count = map(sum, zip(*parts, strict=True))
    squares = sum((one - amount / count * own) ** 2 for one, own in parts)
    return Mean(amount / count, len(parts), squares / (amount / len(parts)) ** 2 if amount else 0)


Error = tuple[Hashable, float, float]
"""A cause, and how much lower and higher it could make an estimate."""


def range_of(total: float, errors: Iterable[Error]) -> tuple[float, float]:
    """Return the bounds of a sum. Errors of one cause add up; different causes are independent."""
    lower, higher = defaultdict[Hashable, float](float), defaultdict[Hashable, float](float)
    for cause, down, up in errors:
        lower[cause] += down
        higher[cause] += up
    # Several causes multiply, so as shares they cannot take the sum below zero.
    shares = (math.log(max(1 - down / total, 1e-9)) for down in lower.values() if down)
    return total * math.exp(-math.hypot(*shares)), total + math.hypot(*higher.values())
