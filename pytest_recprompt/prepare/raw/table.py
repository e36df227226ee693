"""Read a file of raw data as bytes, as text, or as a table of text.

Each query reads the file anew, so it need not fit in memory.
"""

import glob
import gzip
import io
import json
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import as_text, guess_encoding, refuse_lfs_pointer
from pytest_recprompt.prepare.columns import Column, named, plain
from pytest_recprompt.prepare.raw.workspace import Workspace, parse_literal, quoted
from pytest_recprompt.text import listed

_DOWNLOAD_AGAIN = "Download it again."

_MAX_GROWTH, _ALWAYS_ALLOWED = 200, 2**28
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile)
_NOT_DATA = {
    rb"\s*\Z": "the file is empty.",
    rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|!--|html|head|body|error)": (
        f"this is a web page or an error page, not the data. {_DOWNLOAD_AGAIN}"
    ),
    rb"\x80[\x02-\x05]": "this is a pickle, which could run code. Export it as CSV or Parquet.",
    rb"\xd0\xcf\x11\xe0": "this spreadsheet is old or has a password. Save it as .xlsx or CSV.",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": (
        "only gzip, zip and tar are unpacked here. Unpack this file first."
    ),
}

_SPACES = " \t\n\N{NO-BREAK SPACE}"
_OPTIONAL = (
    *("request", "time", "click_time", "position", "order", "shuffled", "label"),
    *("rating", "review", "pool"),
)
_IDS = ("user", "item", "id", "request")
_UNREADABLE = (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException)


@dataclass(frozen=True)
class RawFile:
    """A file that the user gave, a scratch copy of one, or a folder of one table's parts."""

    name: str
    """The name for messages, such as download.zip/ratings.csv."""
    path: Path
    parts: tuple["RawFile", ...] = ()
    """A folder's files, if they are one table. `path` is then the first of them."""
    is_log: bool = False
    """Whether this file in the folder of --events is also the log."""

    def __str__(self) -> str:
        return self.name

    @property
    def short_name(self) -> str:
        return Path(self.name).name or self.name

    @property
    def sql_path(self) -> str:
        return quoted(glob.escape(str(self.path.absolute())))

    @cached_property
    def is_gzipped(self) -> bool:
        # Not by name: browsers unpack a download and leave it called .gz.
        with self.path.open("rb") as file:
            return file.read(2) == b"\x1f\x8b"

    @cached_property
    def is_workbook(self) -> bool:
        if not self.head.startswith(b"PK\x03\x04"):
            return False
        with self.open() as file, zipfile.ZipFile(file) as archive:
            return "xl/workbook.xml" in archive.namelist()

    @cached_property
    def head(self) -> bytes:
        with self.open() as file:
            return file.read(4096)

    @property
    def start(self) -> str:
        """Return the first bytes as text, by which formats are told apart."""
        return self.head.decode(json.detect_encoding(self.head), "ignore")

    @contextmanager
    def open(self, work: Workspace | None = None, step: str = "") -> Iterator[io.BufferedIOBase]:
        """Open the unzipped bytes. With a workspace, its progress bar follows the reading."""
        try:
            with self.path.open("rb") as file:
                if work:
                    size = self.path.stat().st_size or 1
                    work.begin(f"{step} {self.short_name}", lambda: file.tell() / size)
                yield gzip.GzipFile(fileobj=file) if self.is_gzipped else file
        except _DAMAGE as error:
            raise self.damaged(error) from None
        except (PermissionError, FileNotFoundError) as error:
            raise RecpromptError(f"{self}: {error.strerror}.") from None

    @contextmanager
    def open_text(self, work: Workspace, encoding: str) -> Iterator[io.TextIOWrapper]:
        remedy = "Save the whole file as UTF-8, or give the right --encoding."
        with self.open(work, "Decoding") as file, as_text(file, encoding, self, remedy) as text:
            yield text

    def find_encoding(self, work: Workspace) -> str:
        """Return the user's --encoding, or the one that a sample of the file suggests."""
        if not (found := work.settings.encoding):
            with self.open(work, "Checking") as file:
                found = guess_encoding(file, self, "If that is wrong, give --encoding.")
        return "utf-8-sig" if found == "utf-8" else found

    def check_is_data(self) -> None:
        refuse_lfs_pointer(self, self.head)
        for start, cause in _NOT_DATA.items():
            if re.match(start, self.head):
                raise RecpromptError(f"{self}: {cause}")

    def check_growth(self, unpacked: int) -> None:
        """Refuse a file that has unpacked to far more than its size, as a zip bomb does."""
        if unpacked > max(_ALWAYS_ALLOWED, _MAX_GROWTH * self.path.stat().st_size):
            raise RecpromptError(
                f"{self}: it unpacks to over {_MAX_GROWTH} times its size, which is the limit."
            )

    def damaged(self, error: object) -> RecpromptError:
        return RecpromptError(f"{self}: it is cut short or damaged ({error}). {_DOWNLOAD_AGAIN}")


@dataclass
class RawTable:
    """A query that gives the rows of a file, with every cell as text."""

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
    steps: list[str] = field(default_factory=list)
    """Lists of SQL columns. Each selects from the rows that the one before it gave."""

    def find(self, column: Column) -> str:
        """Return the column in SQL, or a null if it is optional and absent."""
        place = self.places([column]).get(column.role)
        return "NULL::VARCHAR" if place is None else f"c{place}"

    def places(self, columns: Iterable[Column]) -> dict[str, int]:
        """Return the place of each of these columns that the table has, by its role."""
        try:
            found = {column.role: column.find(self.names, self.file) for column in columns}
        except RecpromptError as error:
            raise RecpromptError(f"{error}{self.describe_nested_fields()}") from None
        return {role: place for role, place in found.items() if place is not None}

    def add_nested_field(self, name: str) -> None:
        """Add a column for a name such as item.id, if some row has that field.

        The field of a list of objects is the list of their values.
        """
        keys = name.split(".")
        # The parent is the column that is named by the longest start of the name.
        starts = (
            (keys[size:], named(".".join(keys[:size])).matches(self.names))
            for size in range(len(keys) - 1, 0, -1)
        )
        inner_keys, parents = next((start for start in starts if start[1]), ([], []))
        if not parents or name in self.names:
            return
        parent, cell, before = f"c{parents[0]}", f"c{len(self.names)}", len(self.steps)
        not_json = f"{quoted(f'a cell of {name!r} is not valid JSON: ')} || {parent}[:60]"
        self.steps.append(f"""*, CASE
            WHEN NOT (prefix({parent}, '{{') OR prefix({parent}, '[')) THEN NULL
            WHEN {parent} IS NULL OR json_valid({parent}) THEN {parent}
            ELSE coalesce(nullif(literal_as_json({parent}), ''), {refusal(not_json)})
            END AS {cell}""")
        for key in inner_keys:
            path = quoted("/" + key.replace("~", "~0").replace("/", "~1"))
            self.steps.append(f"""* REPLACE (CASE
                WHEN prefix({cell}, '{{') THEN json_extract_string({cell}, {path})
                WHEN prefix({cell}, '[') THEN to_json([json_extract(element, {path})
                    FOR element IN json_extract({cell}, '$[*]')])::VARCHAR END AS {cell})""")
        if self.sample(len(self.names), rf"NOT regexp_full_match({cell}, '\[(null,?)*\]')", 1):
            self.names = [*self.names, name]
        else:
            del self.steps[before:]

    def describe_nested_fields(self) -> str:
        """Return a sentence with the dotted names of the first rows' nested fields, if any."""
        names: dict[str, None] = {}
        for name, cells in self.samples(100):
            for cell in cells:
                with suppress(ValueError, RecursionError):
                    value = parse_literal(cell) if cell.startswith(("{", "[")) else None
                    names |= dict.fromkeys(_dotted_names(name, value))
        nested = [name for name in names if name not in self.names]
        return f" An option can name a nested field: {listed(nested)}." if nested else ""

    def sample(self, place: int, where: str = "true", rows: int = 1000) -> list[str]:
        """Return the cells of a column in some of the rows for which the SQL `where` holds."""
        cells = self.scan({f"c{place}": f"c{place}"}, f"FROM raw WHERE {where} LIMIT {rows}")
        return [cell for (cell,) in cells if cell]

    def samples(self, rows: int) -> Iterator[tuple[str, list[str]]]:
        """Yield the name and some cells of each of the first hundred columns that can be read."""
        for place, name in enumerate(self.names[:100]):
            with suppress(RecpromptError):
                yield name, self.sample(place, rows=rows)

    def matching(self, pattern: str) -> list[int]:
        """Return the places of the columns whose plain names match a pattern."""
        return [n for n, name in enumerate(self.names) if re.fullmatch(pattern, plain(name))]

    def named(self, names: Iterable[str]) -> set[int]:
        """Return the places of the columns that have any of these names."""
        return {place for name in names if name for place in named(name).matches(self.names)}

    def select(self, **columns: Column | str) -> "ChosenColumns":
        """Return these columns by their roles. Each is one to find by name, or else SQL."""
        found = {
            name: self.find(column) if isinstance(column, Column) else column
            for name, column in columns.items()
        }
        return ChosenColumns(self, found)

    def scan(self, columns: Mapping[str, str], query: str) -> list[tuple[Any, ...]]:
        """Return the rows of a statement in which the view `raw` has these columns of the file."""
        self.work.begin(f"Reading {self.file.short_name}")
        picked = ", ".join(f'{column} AS "{name}"' for name, column in columns.items())
        complaint = ""
        while True:
            try:
                rows = _trimmed(self.query) if self.trim else self.query
                for step in self.steps:
                    rows = f"SELECT {step} FROM ({rows})"
                view = f"CREATE OR REPLACE VIEW raw AS SELECT {picked} FROM ({rows})"
                return self.work.rows(f"{view}; {query}")
            except _UNREADABLE as error:
                if "could not write" in str(error).lower():
                    raise
                if refused := re.search(r"<refused>(.*?)</refused>", str(error), re.S):
                    raise RecpromptError(f"{self.file}: {refused[1]}") from None
                complaint = complaint or str(error)
                if not (other := self.other_query(str(error))):
                    raise unreadable(self.file, self.file_format, complaint) from None
                self.query = other


@dataclass(frozen=True)
class ChosenColumns:
    """Some columns of a table, in SQL, by their roles: user, item, time and so on."""

    table: RawTable
    columns: Mapping[str, str]

    def with_columns(self, **columns: str) -> "ChosenColumns":
        """Return the same rows with other SQL for these roles."""
        return ChosenColumns(self.table, {**self.columns, **columns})

    def scan(self, query: str) -> list[tuple[Any, ...]]:
        """Return the rows of a statement in which the view `raw` has these columns.

        Each id has one spelling. An optional role is null if the table has no column for it.
        """
        columns = dict.fromkeys(_OPTIONAL, "NULL::VARCHAR") | dict(self.columns)
        for name in columns.keys() & _IDS:
            cell = columns[name]
            if self.table.file_format == "Parquet":  # here 1.000 is a DECIMAL, and never a thousand
                cell = rf"regexp_replace({cell}, '^(-?\d+)\.000$', '\1')"
            columns[name] = f"id_text({cell})"
        return self.table.scan(columns, query)


def refusal(cause: str) -> str:
    """Return SQL that stops a scan with an error for the user. `cause` is SQL for its text."""
    return f"error('<refused>' || {cause} || '</refused>')"


def _dotted_names(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _dotted_names(f"{name}.{key}", inner)
    elif isinstance(value, list) and value:
        yield from _dotted_names(name, value[0])
    else:
        yield name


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
