"""A file as rows of text. It is read anew for each query, so it need not fit in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import duckdb

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.columns import Column
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.workspace import Workspace

_SPACES = " \t\n\N{NO-BREAK SPACE}"
_IDS = ("user", "item", "id", "request")
_UNREADABLE = (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException)


@dataclass
class Table:
    work: Workspace
    file: RawFile
    kind: str
    names: Sequence[str]
    """The columns as the file names them. In SQL they are c0, c1 and so on."""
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

    def select(self, **columns: Column | str) -> "Rows":
        found = {
            name: self.find(column) if isinstance(column, Column) else column
            for name, column in columns.items()
        }
        return Rows(self, found)

    def scan(self, columns: Mapping[str, str], query: str) -> None:
        """Run a statement in which `raw` has these columns of the file's rows."""
        self.work.begin(f"Reading {self.file.short_name}")
        picked = ", ".join(f"{column} AS {name}" for name, column in columns.items())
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
                    raise refusal(self.file, self.kind, complaint) from None
                self.query = other


@dataclass(frozen=True)
class Rows:
    """Some columns of a table, under the names that the sampler knows."""

    table: Table
    columns: Mapping[str, str]

    def scan(self, query: str, *optional: str) -> None:
        """Run a statement in which `raw` has these columns, with one spelling for each id."""
        columns = dict.fromkeys(optional, "NULL::VARCHAR") | dict(self.columns)
        for name in columns.keys() & _IDS:
            cell = columns[name]
            if self.table.kind == "Parquet":  # here 1.000 is a DECIMAL, and never a thousand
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


def refusal(file: RawFile, kind: str, complaint: str) -> RecpromptError:
    if "GZIP" in complaint:
        return file.damaged("gzip cannot unpack all of it")
    # The rest of DuckDB's message is about its own options, and our query.
    for rest in ("Possible", "Try setting", "Try increasing", "LINE "):
        complaint = complaint.split(rest)[0]
    cause = complaint.split("Error: ", 1)[-1].replace(str(file.path.absolute()), file.short_name)
    lines = [line[:200] for line in cause.splitlines() if line.strip()]
    return RecpromptError("\n  ".join([f"{file}: not valid {kind}.", *lines[:3]]))
