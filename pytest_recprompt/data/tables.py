"""Finding the header of a delimited text file."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from pytest_recprompt.errors import RecpromptError

_LINES_SEARCHED = 50


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    width: int
    columns: dict[str, int]
    """Where each wanted column stands, from 0."""


def find_header(
    lines: Iterable[str], where: object, required: Sequence[str], optional: Sequence[str] = ()
) -> Header:
    """The first line that names the required columns, in any order, letter case or spacing."""
    fewest_missing = list(required)
    for number, line in enumerate(islice(lines, _LINES_SEARCHED), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000].rstrip("\r\n")], delimiter=delimiter))
            names = [_plain(cell) for cell in cells]
            missing = [name for name in required if _plain(name) not in names]
            fewest_missing = min(fewest_missing, missing, key=len)
            if missing:
                continue
            found = [name for name in (*required, *optional) if _plain(name) in names]
            for name in found:
                if names.count(_plain(name)) > 1:
                    raise RecpromptError(f"{where}:{number}: two columns are named {name}.")
            columns = {name: names.index(_plain(name)) for name in found}
            return Header(number, delimiter, len(cells), columns)
    raise RecpromptError(
        f"{where}: no column is named {' or '.join(fewest_missing)}. "
        f"Expected a header line with {', '.join(required)}."
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
