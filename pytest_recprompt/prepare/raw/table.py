"""A raw table is a file as rows of text. Each query reads it anew, so it need not fit in memory."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import duckdb

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.columns import Column, plain
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.workspace import Workspace

_SPACES = " \t\n\N{NO-BREAK SPACE}"
_OPTIONAL = (
    *("request", "time", "click_time", "position", "order", "shuffled", "label"),
    *("rating", "review", "pool"),
)
_IDS = ("user", "item", "id", "request")
_UNREADABLE = (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException)


@dataclass
class RawTable:
    work: Workspace
    file: RawFile
    file_format: str
    names: Sequence[str]
    """These are the file's names for the columns. In SQL they are c0, c1 and so on."""
    query: str
    """The SQL query that gives the rows."""
    other_query: Callable[[str], str | None] = lambda error: None
    """Takes DuckDB's error, and returns another query to try, if there is one."""
    trim: bool = True
    """Whether to strip spaces from cells. It takes time, and a program's output has none."""

    def find(self, column: Column) -> str:
        """Return the column in SQL, or a null if it is optional and absent."""
        place = column.find(self.names, self.file)
        return "NULL::VARCHAR" if place is None else f"c{place}"

    def places(self, columns: Iterable[Column]) -> dict[str, int]:
        """Return the place of each of these columns that the table has, by its role."""
        found = {column.role: column.find(self.names, self.file) for column in columns}
        return {role: place for role, place in found.items() if place is not None}

    def matching(self, pattern: str) -> list[int]:
        """Return the places of the columns whose plain names match a pattern."""
        return [n for n, name in enumerate(self.names) if re.fullmatch(pattern, plain(name))]

    def select(self, **columns: Column | str) -> "ChosenColumns":
        found = {
            name: self.find(column) if isinstance(column, Column) else column
            for name, column in columns.items()
        }
        return ChosenColumns(self, found)

    def scan(self, columns: Mapping[str, str], query: str) -> None:
        """Run a statement in which the view `raw` has these columns of the file's rows."""
        self.work.begin(f"Reading {self.file.short_name}")
        picked = ", ".join(f'{column} AS "{name}"' for name, column in columns.items())
        complaint = ""
        while True:
            try:
                rows = _trimmed(self.query) if self.trim else self.query
                view = f"CREATE OR REPLACE VIEW raw AS SELECT {picked} FROM ({rows})"
                self.work.db.execute(f"{view}; {query}")
                return
            except _UNREADABLE as error:
                if "could not write" in str(error).lower():
                    raise
                complaint = complaint or str(error)
                if not (other := self.other_query(str(error))):
                    raise unreadable(self.file, self.file_format, complaint) from None
                self.query = other


@dataclass(frozen=True)
class ChosenColumns:
    """Some columns of a table, in SQL, by their roles: user, item, time and so on."""

    table: RawTable
    columns: Mapping[str, str]

    def scan(self, query: str) -> None:
        """Run a statement in which the view `raw` has these columns, with one spelling for each id.

        An optional role is null if the table has no column for it.
        """
        columns = dict.fromkeys(_OPTIONAL, "NULL::VARCHAR") | dict(self.columns)
        for name in columns.keys() & _IDS:
            cell = columns[name]
            if self.table.file_format == "Parquet":  # here 1.000 is a DECIMAL, and never a thousand
                cell = rf"regexp_replace({cell}, '^(-?\d+)\.000$', '\1')"
            columns[name] = f"id_text({cell})"
        self.table.scan(columns, query)


def _trimmed(reading: str) -> str:
    """Return a query for the same rows without spaces around their cells."""
    cell = "COLUMNS(*)"
    # trim() is slow, and seldom needed.
    is_padded = " OR ".join(
        f"{end}({cell}, '{space}')" for end in ("prefix", "suffix") for space in _SPACES
    )
    return f"SELECT if({is_padded}, trim({cell}, '{_SPACES}\r'), {cell}) AS '\\0' FROM ({reading})"


def unreadable(file: RawFile, file_format: str, complaint: str) -> RecpromptError:
    """Return the error for a file that DuckDB cannot read, with the useful part of its message."""
    if "GZIP" in complaint:
        return file.damaged("gzip cannot unpack all of it")
    # The rest of DuckDB's message is about its own options, and our query.
    for rest in ("Possible", "Try setting", "Try increasing", "LINE "):
        complaint = complaint.split(rest)[0]
    cause = complaint.split("Error: ", 1)[-1].replace(str(file.path.absolute()), file.short_name)
    lines = [line[:200] for line in cause.splitlines() if line.strip()]
    return RecpromptError("\n  ".join([f"{file}: not valid {file_format}.", *lines[:3]]))
