"""Pairing a cell's rows with its reference's by problem, and splitting the pairs into segments."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pytest_recprompt.analysis.stats.paired import Mask, Places
from pytest_recprompt.analysis.table import ScoreTable, SegmentLabel
from pytest_recprompt.scores.accepted import Conditions
from pytest_recprompt.scores.results import CellId, Result


def is_edited(new: Result, old: Result) -> bool:
    return bool(new.problem and old.problem) and new.problem != old.problem


class Side(NamedTuple):
    """One of the two cells that are compared."""

    cell: CellId
    conditions: Conditions
    paired: ScoreTable
    """The other side has the same problem and repeat at each place."""
    unpaired: ScoreTable
    """The problems that the other side lacks: those added, or in the reference those gone."""

    @property
    def rows(self) -> ScoreTable:
        return self.paired.joined(self.unpaired)

    def part(self, places: Mask | Places, unpaired: ScoreTable) -> "Side":
        return self._replace(paired=self.paired.where(places), unpaired=unpaired)


class Pair(NamedTuple):
    """A cell that is judged, and its reference."""

    new: Side
    old: Side

    @classmethod
    def of(cls, new: Side, old: Side, *, pairs_edits: bool) -> "Pair":
        """Pair all the rows of two sides by id and repeat. A repeat that one lacks is left out.

        `pairs_edits` also pairs a problem whose content differs between the sides.
        """

        def is_same(row: Result, other: Result) -> bool:
            if new.cell.dataset != old.cell.dataset:  # an ablation changes all but id and user
                return row.user == other.user
            return pairs_edits or not is_edited(row, other)

        new_rows, old_rows = new.paired.rows, old.paired.rows
        places = {(row.id, row.repeat): place for place, row in enumerate(old_rows)}
        found = [
            (place, other)
            for place, row in enumerate(new_rows)
            if (other := places.get((row.id, row.repeat))) is not None
            and is_same(row, old_rows[other])
        ]
        shared, sides = {new_rows[place].id for place, _ in found}, []
        for side, kept in zip((new, old), np.array(found, int).reshape(-1, 2).T, strict=True):
            is_alone = np.array([row.id not in shared for row in side.paired.rows], dtype=bool)
            sides.append(side.part(kept, side.paired.where(is_alone)))
        return cls(*sides)

    def rows(self) -> Iterator[tuple[Result, Result]]:
        """Yield each paired row with its partner."""
        return zip(self.new.paired.rows, self.old.paired.rows, strict=True)

    def first_repeat(self) -> "Pair":
        first = self.new.paired.column("repeat") == 1
        return Pair(*(side.part(first, side.unpaired) for side in self))

    def split(self, name: str) -> defaultdict[str | None, "Pair"]:
        """Return the part for each value of one segment, with None for the rows that lack it.

        A problem that has moved to another value is compared there, and is gone from its old one.
        Between two datasets, nothing counts as moved.
        """
        (new, old), label = self, SegmentLabel(name)
        is_ablation = new.cell.dataset != old.cell.dataset
        values = [(label(now), label(before)) for now, before in self.rows()]
        moved = [before not in (now, None) and not is_ablation for now, before in values]
        gone = old.unpaired.joined(old.paired.where(np.array(moved, dtype=bool))).split(label)
        if is_ablation and name == "dataset":
            gone = {new.cell.dataset: old.unpaired}
        no_new, no_old = (side.paired.without_rows() for side in self)
        # Scores may have been accepted in format 1, or before the dataset had this segment. A gone
        # problem's value is then unknown, so it counts against every value.
        predates = any(now is not None and before is None for now, before in values)
        unknown = gone.pop(None, no_old) if predates else no_old
        paired, added, nowhere = new.paired.places(label), new.unpaired.split(label), np.arange(0)
        empty = Pair(new.part(nowhere, no_new), old.part(nowhere, unknown))
        parts = defaultdict[str | None, Pair](lambda: empty)
        for value in {*paired, *added, *gone}:
            places = paired.get(value, nowhere)
            parts[value] = Pair(
                new.part(places, added.get(value, no_new)),
                old.part(places, gone.get(value, no_old).joined(unknown)),
            )
        return parts
