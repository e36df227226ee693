"""Finding a table's columns by name, and the line that names them."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.text import listed

LINES_SEARCHED = 50


@dataclass(frozen=True)
class Column:
    """A column to look for, by the names that it may have."""

    role: str
    patterns: Sequence[str]
    """Its names as `plain` spells them, the likeliest first."""
    flag: str | None = None
    required: bool = True
    asked: str | None = None
    """The name that the user gave with the flag."""
    without: str = ""
    """What to do if the table has no such column."""

    def matches(self, names: Sequence[str]) -> list[int]:
        """Return the places of the names that fit the earliest pattern that any name fits."""
        spelt = [plain(name) for name in names]
        for pattern in self.patterns:
            if places := [place for place, name in enumerate(spelt) if re.fullmatch(pattern, name)]:
                return places
        return []

    def find(self, names: Sequence[str], where: object) -> int | None:
        places = self.matches(names)
        remedy = f" Name the right one with {self.flag}." if self.flag else ""
        if len(places) > 1:
            rivals = listed([names[place] for place in places])
            raise RecpromptError(f"{where}: {rivals} could each be the {self.role} column.{remedy}")
        if self.required and not places:
            found = f"It has {listed(names)}." if any(names) else "It has no header."
            lacking = f"column named {self.asked!r}" if self.asked else f"{self.role} column"
            if len(names) == 1:
                remedy = " If that is several columns, say what is between them with --separator."
            elif self.without:
                remedy += f" {self.without}"
            raise RecpromptError(f"{where}: there is no {lacking}. {found}{remedy}")
        return places[0] if places else None


def named(name: str, required: bool = True) -> Column:
    return Column(name, [re.escape(plain(name))], required=required)


def untyped(name: str) -> str:
    """Return a name without the type that RecBole adds, as in item_id:token."""
    return re.sub(r":(token|float)(_seq)?$", "", name.strip().lower())


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", untyped(name))


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]


def columns_named(names: Sequence[str], columns: Sequence[Column]) -> int:
    """Return how many of the columns a row names."""
    return sum(bool(column.matches(names)) for column in columns)


def find_header(
    lines: Iterable[str], columns: Sequence[Column], delimiters: Sequence[str]
) -> Header:
    """Return the first of the lines that name the most columns. A title may stand above it."""
    headers = [
        Header(number, delimiter, [name.strip().replace("\0", delimiter) for name in names])
        for number, line in enumerate(islice(lines, LINES_SEARCHED), 1)
        for delimiter in delimiters
        if delimiter in line or delimiter == ","
        # The csv module takes a delimiter of one character only.
        for names in csv.reader([line.rstrip("\r\n").replace(delimiter, "\0")], delimiter="\0")
    ]

    def fit(header: Header) -> tuple[int, bool]:
        return columns_named(header.names, columns), len(header.names) > 1

    return max(headers, key=fit, default=Header(0, ",", []))
