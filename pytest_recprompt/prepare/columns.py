"""Finding a table's columns by name, and the line that names them."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.text import listed

_LINES_SEARCHED = 50


@dataclass(frozen=True)
class Column:
    role: str
    patterns: Sequence[str]
    """Its names as `plain` spells them, the surest first."""
    flag: str | None = None
    required: bool = True
    asked: str | None = None
    """The name that the user gave with the flag."""
    without: str = ""
    """What to do if the table has no such column."""

    def matches(self, names: Sequence[str]) -> list[int]:
        """The places of the names that fit the surest pattern that any fits."""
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
            if self.without:
                remedy += f" {self.without}"
            raise RecpromptError(f"{where}: there is no {lacking}. {found}{remedy}")
        return places[0] if places else None


def named(name: str, required: bool = True) -> Column:
    return Column(name, [re.escape(plain(name))], required=required)


def untyped(name: str) -> str:
    """Without the type that RecBole adds, as in item_id:token."""
    return re.sub(r":(token|float)(_seq)?$", "", name.strip().lower())


def plain(name: str) -> str:
    """A name whatever its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]", "", untyped(name))


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]


def find_header(lines: Iterable[str], columns: Sequence[Column]) -> Header:
    """The first of the lines that name the most columns. Above it may stand a title."""
    headers = [
        Header(number, delimiter, [name.strip() for name in names])
        for number, line in enumerate(islice(lines, _LINES_SEARCHED), 1)
        for delimiter in ",;\t|"
        for names in csv.reader([line[:100_000].rstrip("\r\n")], delimiter=delimiter)
    ]

    def fit(header: Header) -> tuple[int, bool]:
        return sum(bool(column.matches(header.names)) for column in columns), len(header.names) > 1

    return max(headers, key=fit, default=Header(0, ",", []))
