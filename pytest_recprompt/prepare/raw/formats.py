"""Open a table in any format, saved as one file or as a folder of parts such as Spark writes.

JSON and Parquet are read here, and files with a delimiter in `delimited`.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import PurePath
from urllib.parse import unquote

import duckdb

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import MAX_LINE
from pytest_recprompt.prepare.columns import Column, named
from pytest_recprompt.prepare.raw.delimited import open_csv, open_headerless_file, sheet_as_csv
from pytest_recprompt.prepare.raw.table import ChosenColumns, RawFile, RawTable, refusal, unreadable
from pytest_recprompt.prepare.raw.workspace import Workspace, parse_literal, quoted
from pytest_recprompt.text import count, listed

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

_MAX_KEYS = 10_000
_NESTED = ("list", "struct", "map")


def open_table(
    work: Workspace, file: RawFile, columns: Sequence[Column], names: Iterable[str] = ()
) -> RawTable:
    """Return the file's table. `columns` are the expected ones, by which a header is found.

    Each of the `names` that is a nested field, such as item.id, becomes a column.
    """

    def open_part(part: RawFile) -> RawTable:
        if _is_parquet(part):
            return _open_parquet(work, part)
        if part.is_workbook:
            return open_csv(work, sheet_as_csv(work, part, columns), columns, is_sheet=True)
        return _open_any_json(work, part) if _is_json(part) else open_csv(work, part, columns)

    table = _open_parts(work, file, open_part)
    for name in names:
        table.add_nested_field(name)
    return table


def open_headerless(work: Workspace, file: RawFile, delimiter: str, width: int) -> RawTable:
    """Return the table of a file with no header, in which a quotation mark is just text."""
    return _open_parts(work, file, lambda part: open_headerless_file(work, part, delimiter, width))


def open_records(work: Workspace, file: RawFile, **roles: str) -> ChosenColumns:
    """Open a download's JSON, or an export of it as another table.

    Each role is given its key, or keys of which the first that is set counts: `time="date|ts"`.
    """
    choices = {role: keys.split("|") for role, keys in roles.items()}
    keys = [key for role in roles for key in choices[role]]
    columns = {key: named(key, required=False) for key in keys}
    if _is_json(file):
        table = _open_parts(work, file, lambda part: _open_json_keys(work, part, keys))
        table.trim = False
    else:
        table = open_table(work, file, [*columns.values()])
        if not any(column.matches(table.names) for column in columns.values()):
            raise RecpromptError(
                f"{file}: expected JSON objects or a table with the columns {listed(keys)}, "
                f"but it starts {file.start[:40]!r}."
            )
    cells = {role: ", ".join(table.find(columns[key]) for key in choices[role]) for role in roles}
    return table.select(**{role: f"coalesce({cells[role]})" for role in roles})


def _open_parts(
    work: Workspace, file: RawFile, open_part: Callable[[RawFile], RawTable]
) -> RawTable:
    """Return the table of one file, or of a folder's parts, whose columns are matched by name."""
    if not file.parts:
        return open_part(file)
    tables = _without_stray_log([open_part(part) for part in file.parts], file.parts)
    cells = [_part_columns(table, file) for table in tables]
    keys = list(dict.fromkeys(key for part in cells for key in part))
    spellings = {name.lower(): name for table in tables for name in table.names}
    names = [spellings.get(name, name) for name, _ in keys]
    shown = listed([table.file.name.removeprefix(f"{file}/") for table in tables], 3)
    work.notes.append(f"{file.short_name}: {count(len(tables), 'part')}, {shown}")

    def reading() -> str:
        selects = (
            _select_part(table, part, keys) for table, part in zip(tables, cells, strict=True)
        )
        return _union([*selects])

    def other_query(_: str) -> str | None:
        for table in tables:  # the part at fault names itself, or finds its other reading
            table.scan({"cells": "[*COLUMNS(*)]"}, "SELECT max(hash(cells)) FROM raw")
        return None if reading() == whole.query else reading()

    whole = RawTable(work, file, tables[0].file_format, names, reading(), other_query)
    return whole


def _without_stray_log(tables: list[RawTable], parts: Sequence[RawFile]) -> list[RawTable]:
    """Leave out the log if it is in the folder of --events, but is not a part of the events.

    The log is a part if another part has the same columns, or the same name but for digits.
    """

    def traits(table: RawTable) -> set[object]:
        name = re.sub(r"\d+", "0", table.file.short_name)
        return {name, frozenset(column.lower() for column in table.names)}

    pairs = [*zip(tables, parts, strict=True)]
    of_other_parts = {mark for table, part in pairs if not part.is_log for mark in traits(table)}
    kept = []
    for table, part in pairs:
        if of_other_parts and not traits(table) & of_other_parts:
            table.work.notes.append(f"--events leaves out the log {part}, which has other columns")
        else:
            kept.append(table)
    return kept


def _part_columns(table: RawTable, folder: RawFile) -> dict[tuple[str, int], str]:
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


def _select_part(
    table: RawTable, cells: dict[tuple[str, int], str], keys: list[tuple[str, int]]
) -> str:
    """Return a query for a part's rows with all the folder's columns, in their order."""

    def lacking(name: str) -> str:
        if table.file_format == "JSON":  # exports leave out keys that are null
            return "NULL::VARCHAR"
        # It fails only if a query uses the column: a log may gain others over time.
        cause = f"{table.file} has no column {name!r}, which other parts have."
        return f"{refusal(quoted(cause))}::VARCHAR"

    columns = (f"{cells.get(key) or lacking(key[0])} AS c{n}" for n, key in enumerate(keys))
    return f"SELECT {', '.join(columns)} FROM ({table.query})"


def _union(selects: Sequence[str]) -> str:
    """Return a balanced UNION ALL, since DuckDB limits how deep a query may be."""
    if (half := len(selects) // 2) == 0:
        return selects[0]
    return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})"


def _is_json(file: RawFile) -> bool:
    return bool(re.match(r"""\s*(\[\s*)?\{\s*["']""", file.start))


def _is_parquet(file: RawFile) -> bool:
    return file.head.startswith(b"PAR1")


def _open_json_keys(work: Workspace, file: RawFile, keys: Sequence[str]) -> RawTable:
    """Return a table of these keys of a UTF-8 file, which is read without a copy."""

    def reading(source: RawFile) -> str:
        types = ", ".join(f"{quoted(key)}: 'VARCHAR'" for key in keys)
        columns = ", ".join(f"c{place}" for place in range(len(keys)))
        options = f"{_json_options(source)}, records = true, columns = {{{types}}}"
        return f"FROM read_json({options}) AS rows({columns})"

    return _json_table(work, file, keys, reading)


def _open_any_json(work: Workspace, file: RawFile) -> RawTable:
    """Return a table of all the keys of a JSON file in any encoding."""
    if (encoding := file.find_encoding(work)) != "utf-8-sig":
        copy = RawFile(file.name, work.scratch_file())
        with file.open_text(work, encoding) as text, copy.path.open("wb") as utf8:
            utf8.writelines(block.encode() for block in iter(partial(text.read, 2**20), ""))
        file = copy
    # The keys are taken from all rows, so that the columns do not depend on the rows' order.
    objects = _json_table(work, file, [], lambda f: f"FROM read_json_objects({_json_options(f)})")
    query = f"SELECT DISTINCT key FROM raw WHERE key != '' ORDER BY key LIMIT {_MAX_KEYS + 1}"
    found = objects.scan({"key": "unnest(json_keys(json))"}, query)
    keys = [key for (key,) in found]
    if not 0 < len(keys) <= _MAX_KEYS:
        raise RecpromptError(f"{file}: expected an object a row, with 1 to {_MAX_KEYS:,} keys.")
    [(key, spellings)] = Counter(key.lower() for key in keys).most_common(1)
    if spellings > 1:
        raise RecpromptError(f"{file}: the key {key!r} is written in more than one letter case.")
    return _open_json_keys(work, file, keys)


def _open_parquet(work: Workspace, file: RawFile) -> RawTable:
    rows = f"read_parquet({file.sql_path}, hive_partitioning = false, binary_as_string = true)"
    try:
        schema = work.db.sql(f"FROM {rows}")
    except duckdb.Error as error:
        raise unreadable(file, "Parquet", str(error)) from None
    columns = ", ".join(
        f"{f'to_json(#{n})' if kind.id in _NESTED else f'#{n}'}::VARCHAR AS c{n - 1}"
        for n, kind in enumerate(schema.types, 1)
    )
    return RawTable(work, file, "Parquet", schema.columns, f"SELECT {columns} FROM {rows}")


def _json_options(file: RawFile) -> str:
    return (
        f"{file.sql_path}, format = 'auto', hive_partitioning = false, "
        f"compression = '{'gzip' if file.is_gzipped else 'uncompressed'}'"
    )


def _json_table(
    work: Workspace, file: RawFile, keys: Sequence[str], reading: Callable[[RawFile], str]
) -> RawTable:
    """Return the table that `reading` gives SQL for. If DuckDB refuses it, a copy is repaired."""

    def other_query(complaint: str) -> str | None:
        # Amazon's 2014 items are Python literals, and a cut-off emoji is half a surrogate pair.
        is_repairable = re.match(rb"\s*\{'", file.head) or "surrogate" in complaint
        if not is_repairable or table.query != reading(file):
            return None
        return reading(_rewritten(work, file, keys))

    table = RawTable(work, file, "JSON", keys, reading(file), other_query)
    return table


def _rewritten(work: Workspace, file: RawFile, keys: Sequence[str]) -> RawFile:
    """Return a copy of the file in which Python has rewritten each line as valid JSON."""
    copy = RawFile(file.name, work.scratch_file())
    with file.open_text(work, "utf-8-sig") as text, copy.path.open("wb") as repaired:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE), ""), 1):
            if line.isspace():
                continue
            try:
                pairs = parse_literal(line).items()
                kept = {key: value for key, value in pairs if key in keys or not keys}
                repaired.write(json.dumps(kept, ensure_ascii=False).encode(errors="ignore") + b"\n")
            except (ValueError, TypeError, AttributeError):
                raise RecpromptError(
                    f"{file}:{number}: this is not a JSON object or a Python dict: {line[:60]!r}."
                ) from None
    return copy
