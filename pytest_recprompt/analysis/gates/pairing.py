"""Pairing a cell's problems with its reference's by id, and splitting the pairs into segments."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from pytest_recprompt.scores.results import Result

ROW_FIELDS = ("dataset", "user_type")
"""What `where` and `by` may name besides the dataset's own segments."""


class ProblemPair(NamedTuple):
    """One problem's rows on each side, in the order of their repeats. One side may have none."""

    own: Sequence[Result]
    theirs: Sequence[Result]

    @property
    def first(self) -> Result:
        return (self.own or self.theirs)[0]

    @property
    def is_complete(self) -> bool:
        return bool(self.own and self.theirs)

    @property
    def is_edited(self) -> bool:
        if not self.is_complete:
            return False
        now, before = self.own[0].problem, self.theirs[0].problem
        return bool(now and before) and now != before

    def up_to(self, repeat: int) -> "ProblemPair":
        """Return the pair without the repeats after this one."""
        return ProblemPair(*([row for row in rows if row.repeat <= repeat] for rows in self))


class ProblemCounts(msgspec.Struct, frozen=True):
    """How a run's problems differ from the accepted ones."""

    edited: int = 0
    gone: int = 0
    added: int = 0

    @classmethod
    def of(cls, pairs: Sequence[ProblemPair]) -> "ProblemCounts":
        """Count each problem of a dataset once, however many cells it is in."""
        named = [((pair.first.dataset, pair.first.id), pair) for pair in pairs]
        return cls(
            edited=len({name for name, pair in named if pair.is_edited}),
            gone=len({name for name, pair in named if not pair.own}),
            added=len({name for name, pair in named if not pair.theirs}),
        )

    def __bool__(self) -> bool:
        return any((self.edited, self.gone, self.added))

    def __str__(self) -> str:
        return (
            f"Problems since the scores were accepted: {self.edited:,} edited, "
            f"{self.gone:,} gone, {self.added:,} added."
        )


def pair_by_id(own: Sequence[Result], theirs: Sequence[Result], edits: bool) -> list[ProblemPair]:
    """Pair the problems. Without `edits`, two that differ in content are not one problem."""
    sides: dict[str, tuple[list[Result], list[Result]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((own, theirs)):
        for row in sorted(rows, key=lambda row: row.repeat):
            sides[row.id][side].append(row)
    pairs = []
    for name in sorted(sides):
        pair = ProblemPair(*sides[name])
        is_one = edits or not pair.is_edited
        pairs += [pair] if is_one else [ProblemPair(pair.own, []), ProblemPair([], pair.theirs)]
    return pairs


def segment_of(row: Result, name: str) -> str | None:
    """Return a row's value of a segment, or of one of `ROW_FIELDS`."""
    return row.segments.get(name, getattr(row, name) if name in ROW_FIELDS else None)


class Segments:
    """A cell's pairs by their value of one segment, with None for those that lack it.

    A problem that has moved to another value is compared there, and is gone from its old one.
    """

    def __init__(self, pairs: Sequence[ProblemPair], name: str) -> None:
        values = [[segment_of(rows[0], name) if rows else None for rows in pair] for pair in pairs]
        # Scores may have been accepted in format 1, or before the dataset had this segment.
        predates = any(
            pair.is_complete and now is not None and before is None
            for pair, (now, before) in zip(pairs, values, strict=True)
        )
        groups: dict[str | None, list[ProblemPair]] = defaultdict(list)
        self._of_unknown_value: list[ProblemPair] = []
        for pair, (now, before) in zip(pairs, values, strict=True):
            if pair.own:
                groups[now].append(pair)
            if predates and before is None:
                self._of_unknown_value += [] if pair.own else [pair]
            elif pair.theirs and (not pair.own or now != before):
                groups[before].append(ProblemPair([], pair.theirs))
        self.groups: Mapping[str | None, list[ProblemPair]] = groups

    def __getitem__(self, value: str | None) -> list[ProblemPair]:
        """Return the value's pairs, and the gone problems that may have had it."""
        return self.groups.get(value, []) + self._of_unknown_value
