"""A table as plain text and numbers. Each format escapes the text in its own way."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_recprompt.text import signed


class Entry(NamedTuple):
    text: str
    value: float | None = None
    """What the page sorts by."""
    mark: str = ""
    after: str = ""
    best: bool = False
    """Underlined."""
    high: bool = False
    """In bold."""
    tone: str = ""
    """The paired test's "better" or "worse", which alone is coloured."""


MISSING = Entry("-")


class Table(NamedTuple):
    name: str
    """Of its files."""
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    labels: int = 1
    """How many columns, from the left, hold words and not numbers."""
    footer: Sequence[Entry] = ()
    segment: str | None = None
    """For a table that is about one."""
    weights: Sequence[float] = ()
    """How much each row matters, where not all fit. By default the first rows are kept."""
    optional: Sequence[int] = ()
    """The places of the columns that a narrow terminal may leave out, in that order."""


def interval(low: float | None, high: float | None) -> str:
    return "-" if low is None or high is None else f"{signed(low)} to {signed(high)}"


def by_rows(names: Sequence[str], columns: Sequence[Sequence[Entry]]) -> list[list[Entry]]:
    return [[Entry(name), *rest] for name, *rest in zip(names, *columns, strict=True)]
