"""Read results that were made elsewhere: a CSV file of the positive's rank by cell and user."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import read_text
from pytest_recprompt.prepare.columns import find_header, named
from pytest_recprompt.scores import metrics
from pytest_recprompt.scores.results import Result

_REQUIRED = ("user", "dataset", "model", "prompt", "rank")
_NAMES = ("dataset", "model", "prompt", "user_type")
_RANK = re.compile(r"([1-9][0-9]{0,8})(?:[.,]0{1,2})?")  # not 1,000 or 1.000, which may be either


def read_ranks(path: Path, k: int) -> list[Result]:
    file = io.StringIO(read_text(path), newline="")
    columns = [*map(named, _REQUIRED), named("user_type", required=False)]
    header = find_header(file, columns, ",\t;|")
    found = {column.role: column.find(header.names, path) for column in columns}
    places = {name: place for name, place in found.items() if place is not None}
    file.seek(0)
    reader = csv.reader(
        islice(file, header.line, None),
        delimiter=header.delimiter,
        skipinitialspace=True,
        strict=True,
    )
    spellings: dict[tuple[str, str], str] = {}
    try:
        filled = (cells for cells in reader if "".join(cells).strip())
        return [_result(_row(cells, len(header.names), places), spellings, k) for cells in filled]
    except (csv.Error, RecpromptError) as error:
        raise RecpromptError(f"{path}:{header.line + reader.line_num}: {error}.") from None


def _row(cells: list[str], width: int, places: dict[str, int]) -> dict[str, str]:
    if "".join(cells[width:]).strip() or len(cells) <= max(places.values()):
        raise RecpromptError(f"the row has {len(cells)} cells, and the header has {width}")
    return {name: cells[place].strip() for name, place in places.items()}


def _result(row: dict[str, str], spellings: dict[tuple[str, str], str], k: int) -> Result:
    """Return a row's result. `spellings` keeps the first spelling of each name seen so far."""
    for name in _REQUIRED:
        if not row[name]:
            raise RecpromptError(f"the row has no {name}")
    for name in _NAMES:
        value = row.get(name, "")
        if (first := spellings.setdefault((name, value.lower()), value)) != value:
            raise RecpromptError(f"the {name} {value!r} is spelt {first!r} on an earlier line")
    if not (found := _RANK.fullmatch(row["rank"])):
        raise RecpromptError(f"rank is the positive's place from 1, not {row['rank'][:40]!r}")
    rank = int(found[1])
    return Result(
        dataset=row["dataset"],
        user=row["user"],
        user_type=row.get("user_type") or None,
        model=row["model"],
        prompt=row["prompt"],
        rank=rank,
        ndcg=metrics.ndcg(rank, k),
        hit=metrics.hit(rank, k),
    )
