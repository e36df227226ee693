"""Pairing a cell's rows with its reference's by problem, and splitting the pairs into segments."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from pytest_recprompt.analysis.stats.paired import Mask
from pytest_recprompt.analysis.table import ScoreTable, SegmentLabel
from pytest_recprompt.scores.results import Result


def is_edited(new: Result, old: Result) -> bool:
    return bool(new.problem and old.problem) and new.problem != old.problem


class Pairing(NamedTuple):
    """The rows of judged cells beside those of their references.

    `new` and `old` have the same problem and repeat at each place. The problems that only one side
    has are `added` or `gone`.
    """

    new: ScoreTable
    old: ScoreTable
    added: ScoreTable
    gone: ScoreTable

    @classmethod
    def of(
        cls, new: ScoreTable, old: ScoreTable, is_same: Callable[[Result, Result], bool]
    ) -> "Pairing":
        """Pair two cells by id and repeat. A repeat that only one of them has is left out."""
        new_rows, old_rows = new.rows, old.rows
        places = {(row.id, row.repeat): place for place, row in enumerate(old_rows)}
        pairs = [
            (place, other)
            for place, row in enumerate(new_rows)
            if (other := places.get((row.id, row.repeat))) is not None
            and is_same(row, old_rows[other])
        ]
        shared = {new_rows[place].id for place, _ in pairs}
        new_places, old_places = np.array(pairs, dtype=int).reshape(-1, 2).T
        added, gone = (
            np.array([row.id not in shared for row in rows], dtype=bool)
            for rows in (new_rows, old_rows)
        )
        return cls(new.where(new_places), old.where(old_places), new.where(added), old.where(gone))

    @classmethod
    def joined(cls, pairings: Iterable["Pairing"]) -> "Pairing":
        # The first table says which segment the rows are of, and one with no rows does not know.
        ordered = sorted(pairings, key=lambda pairing: not pairing.new)
        return cls(*(ScoreTable.joined(*parts) for parts in zip(*ordered, strict=True)))

    @property
    def sides(self) -> tuple[ScoreTable, ScoreTable]:
        """All the rows of each side, paired or not."""
        return self.new.joined(self.added), self.old.joined(self.gone)

    @property
    def edited(self) -> Mask:
        return np.array(list(map(is_edited, self.new.rows, self.old.rows)), dtype=bool)

    def first_repeat(self) -> "Pairing":
        first = self.new.column("repeat") == 1
        return self._replace(new=self.new.where(first), old=self.old.where(first))

    def split(self, name: str, dataset: str | None = None) -> defaultdict[str | None, "Pairing"]:
        """Return the pairs by their value of one segment, with None for those that lack it.

        A problem that has moved to another value is compared there, and is gone from its old one.
        `dataset` is the judged cell's, if the reference is on another: then nothing has moved.
        """
        label, no_new, no_old = SegmentLabel(name), self.new.without_rows(), self.old.without_rows()
        values = list(zip(map(label, self.new.rows), map(label, self.old.rows), strict=True))
        # Scores may have been accepted in format 1, or before the dataset had this segment.
        predates = any(now is not None and before is None for now, before in values)
        moved = [now != before and before is not None and dataset is None for now, before in values]
        gone = self.gone.joined(self.old.where(np.array(moved, dtype=bool))).split(label)
        if dataset and name == "dataset":
            gone = {dataset: self.gone}
        # A gone problem whose value is unknown counts against every value.
        unknown = gone.pop(None, no_old) if predates else no_old
        paired, added = self.new.places(label), self.added.split(label)
        parts: defaultdict[str | None, Pairing]
        parts = defaultdict(lambda: Pairing(no_new, no_old, no_new, unknown))
        for value in {*paired, *added, *gone}:
            places = paired.get(value, np.arange(0))
            parts[value] = Pairing(
                self.new.where(places).as_segment(name, value),
                self.old.where(places).as_segment(name, value),
                added.get(value, no_new),
                gone.get(value, no_old).joined(unknown),
            )
        return parts


class ProblemCounts(msgspec.Struct, frozen=True):
    """How a run's problems differ from the accepted ones."""

    edited: int = 0
    gone: int = 0
    added: int = 0

    def __bool__(self) -> bool:
        return any((self.edited, self.gone, self.added))

    def __str__(self) -> str:
        return (
            f"Problems since the scores were accepted: {self.edited:,} edited, "
            f"{self.gone:,} gone, {self.added:,} added."
        )
