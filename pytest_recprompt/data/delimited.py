"""Loading a CSV file of any size into DuckDB."""

import glob
from collections.abc import Sequence
from pathlib import Path

import duckdb

from pytest_recprompt.data.tables import find_header
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.text import printable


def load_csv(db: duckdb.DuckDBPyConnection, table: str, path: Path, columns: Sequence[str]) -> int:
    """Create `table` from the named columns, as trimmed text or null, and count its rows."""
    try:
        # Only the header is read here; DuckDB refuses bad bytes, with their line.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = find_header(iter(lambda: file.readline(100_000), ""), path, columns)
    except OSError as error:
        raise RecpromptError(f"{path}: {error.strerror}.") from None
    picked = ", ".join(f"nullif(trim(c{header.columns[name]}), '') AS {name}" for name in columns)
    try:
        db.execute(
            f"""
            CREATE TEMP TABLE {table} AS SELECT * FROM (
                SELECT {picked} FROM read_csv(
                    $path, auto_detect = false, header = false, skip = $skip, delim = $delimiter,
                    quote = '"', escape = '"', columns = $columns, hive_partitioning = false)
            ) WHERE coalesce({", ".join(columns)}) IS NOT NULL
            """,
            {
                "path": glob.escape(str(path.resolve())),
                "skip": header.line,
                "delimiter": header.delimiter,
                "columns": {f"c{place}": "VARCHAR" for place in range(header.width)},
            },
        )
    except duckdb.Error as error:
        # The rest of DuckDB's message is about options of its own.
        cause = [line for line in str(error).split("Possible")[0].splitlines() if line.strip()]
        raise RecpromptError(
            "\n  ".join([f"{path}: not valid UTF-8 CSV.", *(printable(s[:200]) for s in cause[:3])])
        ) from None
    return count_rows(db, table)


def count_rows(db: duckdb.DuckDBPyConnection, rows: str) -> int:
    [(total,)] = db.execute(f"SELECT count(*) FROM {rows}").fetchall()
    return int(total)
