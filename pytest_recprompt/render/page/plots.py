"""Where the page's plots put things, in percent of their width and height, so that they fit any."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pytest_recprompt.analysis.answer import Answer, Option, frontier
from pytest_recprompt.analysis.comparisons import PairedRow

_FREE, _FIRST_PAID = 4.0, 18.0
"""On the cost's axis, which is logarithmic, what is free has a place of its own."""


class Axis(NamedTuple):
    low: float
    high: float
    start: float = 4
    end: float = 96

    @classmethod
    def over(cls, values: Sequence[float], least: float = 0.02, start: float = 4) -> "Axis":
        low, high = min(values), max(values)
        more = max(0, least - (high - low)) / 2
        return cls(low - more, high + more, start)

    def at(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Return the places and texts of three to eight round values."""
        rough = (self.high - self.low) / 7.5
        power = math.floor(math.log10(rough))
        step = next(size for times in (1, 2, 5, 10) if (size := times * 10.0**power) >= rough)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self.at(n * step), f"{n * step:,.6g}") for n in steps]


def change_axis(rows: Sequence[PairedRow]) -> Axis:
    ends = [end for row in rows for end in (row.difference, row.low, row.high) if end is not None]
    return Axis.over([0, *ends])


class CostLayout:
    """Where each option stands in the plot of score against cost. Some cost must be known."""

    def __init__(self, answer: Answer) -> None:
        priced = [option for option in answer.options if option.cost_per_1000 is not None]
        self.options = sorted(priced, key=lambda option: (option.cost_per_1000, -option.score))
        self.unpriced = len(answer.options) - len(priced)
        self.frontier = frontier(priced)
        scores = [option.score for option in priced]
        # Far below every score, the line of chance would only squeeze the points together.
        near = answer.chance is not None and 2 * min(scores) - max(scores) < answer.chance
        self.chance = answer.chance if near else None
        ends = [*scores, *(end for option in priced for end in option.interval or ())]
        ends += [] if self.chance is None else [self.chance]
        self.up = Axis.over(ends, max(0.02, 2 * answer.margin))
        self._logs = [math.log10(option.cost_per_1000) for option in priced if option.cost_per_1000]
        self._has_free = len(self._logs) < len(priced)
        self._across = Axis.over(self._logs or [0], 0.75, _FIRST_PAID if self._has_free else _FREE)

    def x(self, option: Option) -> float:
        cost = option.cost_per_1000
        return self._across.at(math.log10(cost)) if cost else _FREE

    def steps(self) -> str:
        """Return an SVG path along the highest score at each cost."""
        first, *rest = [
            (self.x(option), 100 - self.up.at(option.score)) for option in self.frontier
        ]
        return f"M{first[0]} {first[1]:.2f}" + "".join(f"H{x}V{y:.2f}" for x, y in rest) + "H100"

    def cost_ticks(self) -> list[tuple[float, str]]:
        low, high, *_ = self._across
        powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / 4))
        multiples = (1, 2, 5) if high - low < 1.4 else (1, 3) if high - low < 2.2 else (1,)
        return [(_FREE, "0")] * self._has_free + [
            (self._across.at(log), f"{10**log:,.{max(0, -power)}f}")
            for power in powers
            for times in multiples
            if self._logs and low <= (log := power + math.log10(times)) <= high
        ]
