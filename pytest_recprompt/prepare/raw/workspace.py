"""A workspace is the database and the scratch folder in which one dataset is prepared."""

import ast
import itertools
import json
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
from duckdb.sqltypes import VARCHAR

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.settings import Settings

_MEMORY = "1GB"  # DuckDB spills the rest to the scratch folder
_THREADS = 4  # each thread has buffers, and more would not fit in that memory


# These SQL functions read ids and numbers as people and programs write them.
_CELL_MACROS = r"""
    -- Null for a database's or pandas' word for a missing value. NA may be a country or an id.
    CREATE MACRO or_null(cell) AS
        if(cell IN ('', '\N', 'NULL', 'null', 'NaN', 'nan', '<NA>'), NULL, cell);

    -- pandas saves 31 as 31.0 once its column has had a gap.
    CREATE MACRO present(cell) AS if(suffix(cell, '.0') OR suffix(cell, ',0'),
        regexp_replace(cell, '^(-?\d+)[.,]0$', '\1'), or_null(cell));

    -- A DECIMAL column saves the id 31 as 31.00. But 1.000 may be a thousand, and a float from
    -- 9e15 up has lost its last digit, so it keeps the .0 by which is_rounded_id knows it.
    CREATE MACRO id_text(cell) AS CASE
        WHEN NOT (suffix(cell, '0') AND contains(cell, '.0') OR suffix(cell, ',0'))
            THEN or_null(cell)
        WHEN regexp_full_match(cell, '-?\d\d?\d?\.000|-?9\d{15}\.0') THEN cell
        ELSE regexp_replace(cell, '^(-?\d+)(\.0+|,0)$', '\1') END;

    CREATE MACRO is_blank(cell) AS cell IS NULL OR strlen(cell) < 5 AND lower(cell)
        IN ('', '-', '\n', 'na', 'n/a', '#n/a', 'nan', 'nat', 'none', 'null', '<na>');

    -- 1,234 gives null, because its comma may mark thousands or decimals.
    CREATE MACRO to_number(cell) AS CASE
        WHEN regexp_full_match(cell, '[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?')
            THEN try_cast(cell AS DOUBLE)
        WHEN regexp_full_match(cell, '[1-9]\d?\d?,\d\d\d') THEN NULL
        WHEN regexp_full_match(cell, '[-+]?\d{0,30},\d+([eE][-+]?\d\d?)?')
            THEN try_cast(replace(cell, ',', '.') AS DOUBLE)
        WHEN regexp_full_match(cell, '\d{1,3}((,\d\d\d){2,6}|(\.\d\d\d){2,6})')
            THEN try_cast(regexp_replace(cell, '[.,]', '', 'g') AS DOUBLE)
    END;

    -- The number of ticks in a second, if n counts them from 1970 to a year from 1973 to 2103.
    CREATE MACRO unit(n) AS CASE
        WHEN n BETWEEN 1e8 AND 4.2e9 THEN 1 WHEN n BETWEEN 1e11 AND 4.2e12 THEN 1e3
        WHEN n BETWEEN 1e14 AND 4.2e15 THEN 1e6 WHEN n BETWEEN 1e17 AND 4.2e18 THEN 1e9 END;

    -- A spreadsheet shows a long number as 1.26E+09, and saves what it shows.
    CREATE MACRO is_rounded_time(cell) AS contains(cell, '+')
        AND regexp_full_match(cell, '\d([.,]\d{1,5})?[eE]\+(0?[89]|[1-9]\d)');

    -- A float keeps 15 or 16 digits, which is enough for a time but not for an id. R writes a
    -- round id as 1e+08 with no loss, so a small e counts only after many digits.
    CREATE MACRO is_rounded_id(cell) AS
        (contains(cell, '+') OR contains(cell, '.') OR contains(cell, ','))
        AND regexp_full_match(cell, '-?(\d([.,]\d{1,5})?E\+(0?[89]|[1-9]\d)'
            || '|\d[.,]\d{4,5}e\+(0[6-9]|1\d)|\d[.,]\d+[eE]\+?(1[5-9]|[2-9]\d)|9\d{15}\.0)')
"""


@dataclass
class Workspace:
    """The database, the scratch folder and the settings, and what there is to tell the user."""

    db: duckdb.DuckDBPyConnection
    folder: Path
    settings: Settings
    heading: str = ""
    """The summary's first line, such as "Read 492 rows.", once the log has been counted."""
    notes: list[str] = field(default_factory=list)
    """The summary's remarks on how the files were read."""
    dropped: dict[str, int] = field(default_factory=dict)
    """How many of the log's rows were dropped, by cause."""
    step: str = "Looking for the files"
    done: Callable[[], float] = float
    """Returns the share of the step that is done. The progress bar calls it from another thread."""
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def begin(self, step: str, done: Callable[[], float] | None = None) -> None:
        """Name the step that the progress bar shows. By default it follows DuckDB's query."""
        self.step, self.done = step, done or (lambda: self.db.query_progress() / 100)

    def scratch_file(self) -> Path:
        return self.folder / f"file{next(self._numbers)}"

    def rows(self, query: str, parameters: object = None) -> list[tuple[Any, ...]]:
        return self.db.execute(query, parameters).fetchall()

    def row(self, query: str) -> tuple[Any, ...]:
        [row] = self.rows(query)
        return row


@contextmanager
def open_workspace(settings: Settings) -> Iterator[Workspace]:
    """Yield a new workspace, and delete its files afterwards."""
    try:
        with tempfile.TemporaryDirectory(prefix="recprompt-") as folder, _connect(folder) as db:
            db.execute(settings.draw_macros())
            yield Workspace(db, Path(folder), settings)
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise RecpromptError(
            f"{str(error).splitlines()[0]}\nScratch files go to {tempfile.gettempdir()}. "
            "If that is full, set TMPDIR to a folder with more room."
        ) from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # this is how DuckDB reports Ctrl-C
            raise KeyboardInterrupt from None
        raise


def _connect(folder: str) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(
        config={
            "temp_directory": folder,
            "memory_limit": _MEMORY,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "enable_external_file_cache": False,
        }
    )
    db.execute(f"""
        SET threads = least(current_setting('threads'), {_THREADS});
        -- A join holds its right side in memory. Left to guess, DuckDB may pick a 5 GB file.
        SET disabled_optimizers = 'join_order,build_side_probe_side';
        SET TimeZone = 'UTC';
        SET enable_progress_bar = true;
        SET enable_progress_bar_print = false
    """)
    db.execute(_CELL_MACROS)
    db.create_function("literal_as_json", _literal_as_json, [VARCHAR], VARCHAR)
    return db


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


def _literal_as_json(text: str) -> str:
    """Return a Python literal as JSON, or an empty text if it is not a literal."""
    try:
        return json.dumps(parse_literal(text))
    except (ValueError, TypeError):
        return ""


def quoted(text: str) -> str:
    """Return text as an SQL string, for views and macros, which take no parameters."""
    return "'" + text.replace("'", "''") + "'"
