"""Loading a CSV file of any size into DuckDB."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import duckdb

from pytest_recprompt.data.tables import find_header
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import open_text


def load_csv(db: duckdb.DuckDBPyConnection, table: str, path: Path, columns: Sequence[str]) -> int:
    """Create `table` from the named columns, as trimmed text or null, and count its rows."""
    with open_text(path) as file, tempfile.TemporaryDirectory() as folder:
        header = find_header(iter(lambda: file.readline(100_000), ""), path, columns)
        # DuckDB's strict reader refuses mixed line ends and lines of spaces; its lenient one
        # would drop cells in silence. Empty lines in place of the title keep line numbers true.
        rows = Path(folder, "rows.csv")
        with rows.open("w", encoding="utf-8", newline="\n") as copy:
            copy.write("\n" * header.line)
            copy.writelines("\n" if line.isspace() else line for line in file)
        picked = (f"nullif(trim(c{header.columns[name]}), '') AS {name}" for name in columns)
        try:
            db.execute(
                f"""
                CREATE TEMP TABLE {table} AS SELECT * FROM (
                    SELECT {", ".join(picked)} FROM read_csv(
                        $path, auto_detect = false, header = false, delim = $delimiter,
                        quote = '"', escape = '"', columns = $columns)
                ) WHERE coalesce({", ".join(columns)}) IS NOT NULL
                """,
                {
                    "path": str(rows),
                    "delimiter": header.delimiter,
                    "columns": {f"c{place}": "VARCHAR" for place in range(header.width)},
                },
            )
        except duckdb.InvalidInputException as error:
            # The rest of DuckDB's message is about options of its own.
            said = str(error).removeprefix("Invalid Input Error: ").split("Possible")[0]
            cause = [line[:200] for line in said.splitlines() if line.strip()]
            raise RecpromptError("\n  ".join([f"{path}: not valid CSV.", *cause[:3]])) from None
    return count_rows(db, table)


def count_rows(db: duckdb.DuckDBPyConnection, rows: str) -> int:
    [(total,)] = db.execute(f"SELECT count(*) FROM {rows}").fetchall()
    return int(total)
