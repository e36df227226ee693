"""Where `clicks` contradicts another metric, which rewards agreeing with the order of a log."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from pytest_recprompt.analysis.stats.paired import ALPHA, PairedScores
from pytest_recprompt.analysis.table import ScoreTable
from pytest_recprompt.scores.clicks import HOW_TO_GET_A_BIAS, Bias, clicks, seen
from pytest_recprompt.text import signed

_BIASES = [step / 20 for step in range(1, 61)]


class Leaning(NamedTuple):
    """A warning that a metric leans to the order shown, in one comparison. Graver sorts last."""

    is_reversed: bool
    size: float
    message: str


@dataclass(frozen=True)
class ClickCheck:
    """One comparison of two sides, in some metric and in `clicks`."""

    names: tuple[str, str]
    sides: tuple[ScoreTable, ScoreTable]
    label: str
    scores: PairedScores
    clicks: Sequence[PairedScores]
    """The users' clicks at each of the bias's curves, where `scores` is in the other metric."""

    @property
    def biases(self) -> list[Bias]:
        return list(dict.fromkeys(self.sides[0].biases.values()))

    @property
    def is_binding(self) -> bool:
        """Whether it may change a verdict. Datasets of earlier formats keep theirs."""
        return any(bias.has_positions for bias in self.biases)

    @property
    def sign(self) -> int:
        """1 if the first side scores higher in the other metric, and -1 if it scores lower."""
        return (self.scores.test.difference > 0) - (self.scores.test.difference < 0)

    def shows(self, sign: int, beyond: float = 0.0, alpha: float = ALPHA) -> bool:
        """Return whether, at any of the curves, clicks are shown to rise (1) or to fall (-1).

        `beyond` is a difference in the other metric. They must then move by as large a share.
        """
        share = abs(self.scores.share(beyond) or 0) * sign
        tests = (PairedScores(end.new, end.old * (1 + share), math.inf).test for end in self.clicks)
        return any(test.tails and test.tails[sign < 0] < alpha for test in tests)

    def findings(self) -> list[str]:
        """Return sentences on both changes, and on the bias from which they disagree."""
        paired, bias = PairedScores.over(self.clicks), " and ".join(map(str, self.biases))
        change = paired.relative or signed(paired.test.difference)
        lines = [
            f"From {self.names[1]} to {self.names[0]}, {self.label} changes by "
            f"{signed(self.scores.test.difference)}, and clicks by {change} at {bias}."
        ]
        if self.sign:
            turn = next((b for b in _BIASES if clicks(self._moves, b) * self.sign < -1e-12), None)
            if turn == _BIASES[0]:
                lines.append("Their signs differ at even the slightest bias.")
            elif turn:
                lines.append(f"The sign changes from a bias of {turn:g} on.")
            else:
                lines.append(f"They agree in direction at every bias up to {_BIASES[-1]:g}.")
        return lines

    def explanation(self) -> list[str]:
        return [self._favoured(), *self.findings(), advice(self.biases)]

    def leaning(self) -> Leaning | None:
        """Return the warning, unless the two sides tie on every user."""
        if not self.scores.changes.any():
            return None
        size, is_reversed = abs(self.scores.test.difference), self.shows(-self.sign)
        return Leaning(is_reversed, round(size, 9), " ".join(self.explanation()))

    def _favoured(self) -> str:
        """Return a sentence on which side the other metric favours."""
        first, second = (_distance(side) for side in self.sides)
        if math.isclose(first, second):
            return general_leaning(self.label)
        closer = self.names[second < first]
        return f"{self.label} on logged clicks leans to {closer}, which is nearer the order shown."

    @cached_property
    def _moves(self) -> list[tuple[int, int | None, float]]:
        """All the clicks, weighted so that `clicks` of them is the change in the mean."""
        net: dict[tuple[int, int | None], float] = defaultdict(float)
        for sign, side in zip((1, -1), self.sides, strict=True):
            weights = (side.click_weights * side.shares_of_mean()).tolist()
            for row, weight in zip(side.rows, weights, strict=True):
                for shown, place, grade in row.logged.clicked if row.logged else ():
                    net[shown, place] += sign * weight * grade
        return [(*places, weight) for places, weight in net.items()]


def general_leaning(label: str) -> str:
    return f"{label} on logged clicks leans to whatever keeps the order shown."


def advice(biases: Iterable[Bias]) -> str:
    if all(bias.is_stated for bias in biases):
        return 'Put "clicks" first in metrics=, and gate on it.'
    return f'The metric "clicks" corrects for that, given the bias. {HOW_TO_GET_A_BIAS}'


def _distance(side: ScoreTable) -> float:
    """Return how far the clicked items have moved, where the top places count most."""
    moves = (move for row in side.rows if row.logged for move in row.logged.clicked)
    return fmean([abs(seen(1, shown) - seen(1, now)) for shown, now, _ in moves] or [0])
