"""A folder of part files as one table, as Spark, BigQuery and their like export it."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from urllib.parse import unquote

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.table import Table
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted
from pytest_recprompt.text import count, listed

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def open_parts(work: Workspace, file: RawFile, open_one: Callable[[RawFile], Table]) -> Table:
    """Return the table of one file, or of a folder's parts, whose columns are matched by name."""
    if not file.parts:
        return open_one(file)
    tables = _without_stray_log([open_one(part) for part in file.parts], file.parts)
    cells = [_cells(table, file) for table in tables]
    keys = list(dict.fromkeys(key for part in cells for key in part))
    spellings = {name.lower(): name for table in tables for name in table.names}
    names = [spellings.get(name, name) for name, _ in keys]
    shown = listed([table.file.name.removeprefix(f"{file}/") for table in tables], 3)
    work.notes.append(f"{file.short_name}: {count(len(tables), 'part')}, {shown}")

    def reading() -> str:
        selects = (_select(table, part, keys) for table, part in zip(tables, cells, strict=True))
        return _union([*selects])

    def other_query(complaint: str) -> str | None:
        if found := re.search(r"<lacking>(.*)</lacking>", complaint):
            raise RecpromptError(f"{found[1]}, which other parts of {file} have.")
        for table in tables:  # the part at fault names itself, or finds its other reading
            table.scan({"cells": "[*COLUMNS(*)]"}, "SELECT max(hash(cells)) FROM raw")
        return None if reading() == whole.query else reading()

    whole = Table(work, file, tables[0].kind, names, reading(), other_query)
    return whole


def _without_stray_log(tables: list[Table], parts: Sequence[RawFile]) -> list[Table]:
    """Leave out a log that only lies in the folder of --events, and is not one of its parts.

    The log is a part if another part has the same columns, or the same name but for digits.
    """

    def marks(table: Table) -> set[object]:
        name = re.sub(r"\d+", "0", table.file.short_name)
        return {name, frozenset(column.lower() for column in table.names)}

    pairs = [*zip(tables, parts, strict=True)]
    usual = {mark for table, part in pairs if not part.is_log for mark in marks(table)}
    kept = []
    for table, part in pairs:
        if usual and not marks(table) & usual:
            table.work.notes.append(f"--events leaves out the log {part}, which has other columns")
        else:
            kept.append(table)
    return kept


def _cells(table: Table, folder: RawFile) -> dict[tuple[str, int], str]:
    """Return the part's columns in SQL, by name and by how many earlier columns have that name."""
    names = [name.lower() for name in table.names]
    cells = {(name, names[:n].count(name)): f"c{n}" for n, name in enumerate(names)}
    # A folder named country=JP gives its files a column.
    for name in PurePath(table.file.name.removeprefix(folder.name)).parent.parts:
        key, is_pair, value = map(unquote, name.partition("="))
        if is_pair:
            cell = "NULL::VARCHAR" if value == _NO_VALUE else quoted(value)
            cells.setdefault((key.lower(), 0), cell)
    return cells


def _select(table: Table, cells: dict[tuple[str, int], str], keys: list[tuple[str, int]]) -> str:
    def lacking(name: str) -> str:
        if table.kind == "JSON":  # exports leave out keys that are null
            return "NULL::VARCHAR"
        # It fails only if a query uses the column: a log may gain others over time.
        message = f"<lacking>{table.file} has no column {name!r}</lacking>"
        return f"error({quoted(message)})::VARCHAR"

    columns = (f"{cells.get(key) or lacking(key[0])} AS c{n}" for n, key in enumerate(keys))
    return f"SELECT {', '.join(columns)} FROM ({table.query})"


def _union(selects: Sequence[str]) -> str:
    """Return a balanced UNION ALL, since DuckDB limits how deep a query may be."""
    if (half := len(selects) // 2) == 0:
        return selects[0]
    return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})"
