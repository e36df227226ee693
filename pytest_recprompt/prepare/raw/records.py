"""Open files of records: JSON Lines, a JSON array, Python literals and Parquet."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import duckdb

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.raw.file import MAX_LINE, RawFile
from pytest_recprompt.prepare.raw.table import RawTable, unreadable
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted

_MAX_KEYS = 10_000
_NESTED = ("list", "struct", "map")


def is_json(file: RawFile) -> bool:
    return bool(re.match(r"""\s*(\[\s*)?\{\s*["']""", file.start))


def is_parquet(file: RawFile) -> bool:
    return file.head.startswith(b"PAR1")


def open_json_keys(work: Workspace, file: RawFile, keys: Sequence[str]) -> RawTable:
    """Return a table of these keys of a UTF-8 file, which is read without a copy."""

    def reading(source: RawFile) -> str:
        types = ", ".join(f"{quoted(key)}: 'VARCHAR'" for key in keys)
        columns = ", ".join(f"c{place}" for place in range(len(keys)))
        options = f"{_json_options(source)}, records = true, columns = {{{types}}}"
        return f"FROM read_json({options}) AS rows({columns})"

    return _json_table(work, file, keys, reading)


def open_any_json(work: Workspace, file: RawFile) -> RawTable:
    """Return a table of all the keys of a JSON file in any encoding."""
    if (encoding := file.find_encoding(work)) != "utf-8-sig":
        copy = RawFile(file.name, work.scratch_file())
        with file.open_text(work, encoding) as text, copy.path.open("wb") as utf8:
            utf8.writelines(block.encode() for block in iter(partial(text.read, 2**20), ""))
        file = copy
    # The keys are taken from all rows, so that the columns do not depend on the rows' order.
    objects = _json_table(work, file, [], lambda f: f"FROM read_json_objects({_json_options(f)})")
    objects.scan(
        {"key": "unnest(json_keys(json))"},
        "CREATE OR REPLACE TABLE keys AS SELECT DISTINCT key FROM raw WHERE key != ''",
    )
    found = work.rows(f"FROM keys ORDER BY key LIMIT {_MAX_KEYS + 1}")
    keys = [key for (key,) in found]
    if not 0 < len(keys) <= _MAX_KEYS:
        raise RecpromptError(f"{file}: expected an object a row, with 1 to {_MAX_KEYS:,} keys.")
    [(key, spellings)] = Counter(key.lower() for key in keys).most_common(1)
    if spellings > 1:
        raise RecpromptError(f"{file}: the key {key!r} is written in more than one letter case.")
    return open_json_keys(work, file, keys)


def open_parquet(work: Workspace, file: RawFile) -> RawTable:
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


def parse_literal(text: str) -> Any:
    """Return the value of JSON or a Python literal, or raise ValueError. Nothing is run."""
    try:
        try:
            return json.loads(text)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escapes
                return ast.literal_eval(text.strip())
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(error) from None


def _json_options(file: RawFile) -> str:
    return (
        f"{file.sql_path}, format = 'auto', hive_partitioning = false, "
        f"compression = '{'gzip' if file.is_gzipped else 'uncompressed'}'"
    )


def _json_table(
    work: Workspace, file: RawFile, keys: Sequence[str], reading: Callable[[RawFile], str]
) -> RawTable:
    def other_query(complaint: str) -> str | None:
        # Amazon's 2014 items are Python literals, and a cut-off emoji is half a surrogate pair.
        is_mendable = re.match(rb"\s*\{'", file.head) or "surrogate" in complaint
        if not is_mendable or table.query != reading(file):
            return None
        return reading(_rewritten(work, file, keys))

    table = RawTable(work, file, "JSON", keys, reading(file), other_query)
    return table


def _rewritten(work: Workspace, file: RawFile, keys: Sequence[str]) -> RawFile:
    """Return a copy of the file in which Python has rewritten each line as valid JSON."""
    copy = RawFile(file.name, work.scratch_file())
    with file.open_text(work, "utf-8-sig") as text, copy.path.open("wb") as mended:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE), ""), 1):
            if line.isspace():
                continue
            try:
                pairs = parse_literal(line).items()
                kept = {key: value for key, value in pairs if key in keys or not keys}
                mended.write(json.dumps(kept, ensure_ascii=False).encode(errors="ignore") + b"\n")
            except (ValueError, TypeError, AttributeError):
                raise RecpromptError(
                    f"{file}:{number}: this is no JSON object or Python dict: {line[:60]!r}."
                ) from None
    return copy
