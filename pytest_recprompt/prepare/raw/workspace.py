"""The database and the scratch folder in which one dataset is prepared."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import duckdb

from pytest_recprompt.errors import RecpromptError

_MEMORY = "1GB"  # DuckDB spills the rest to the scratch folder
_THREADS = 4  # each needs buffers of its own, and more would not fit in that memory


@dataclass
class Workspace:
    db: duckdb.DuckDBPyConnection
    folder: Path
    encoding: str | None = None
    """The encoding of text files, if the user gave one."""
    separator: str | None = None
    """The separator of CSV files, if the user gave one."""
    notes: list[str] = field(default_factory=list)
    """How the files were read, for the summary."""
    step: str = "Looking for the files"
    done: Callable[[], float] = float
    """The share of the step that is done. Another thread may ask."""
    _numbers: Iterator[int] = field(default_factory=count)

    def begin(self, step: str, done: Callable[[], float] | None = None) -> None:
        self.step, self.done = step, done or (lambda: self.db.query_progress() / 100)

    def scratch_file(self) -> Path:
        return self.folder / f"file{next(self._numbers)}"

    def row(self, query: str) -> tuple[Any, ...]:
        [row] = self.db.execute(query).fetchall()
        return row


@contextmanager
def open_workspace(
    encoding: str | None = None, separator: str | None = None
) -> Iterator[Workspace]:
    try:
        with tempfile.TemporaryDirectory(prefix="recprompt-") as folder, _connect(folder) as db:
            yield Workspace(db, Path(folder), encoding, separator)
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise RecpromptError(
            f"{str(error).splitlines()[0]}\nScratch files go to {tempfile.gettempdir()}. "
            "If that is full, set TMPDIR to a folder with more room."
        ) from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # DuckDB's word for Ctrl-C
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
    return db


def quoted(text: str) -> str:
    """Return text as an SQL string. Views and macros take no parameters."""
    return "'" + text.replace("'", "''") + "'"
