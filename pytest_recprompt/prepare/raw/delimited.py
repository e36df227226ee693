"""CSV files, and others with a line a row and a delimiter."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import partial

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.columns import Column, Header, find_header
from pytest_recprompt.prepare.raw.file import MAX_LINE, RawFile
from pytest_recprompt.prepare.raw.table import Table
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted
from pytest_recprompt.text import count

_DOUBLED_QUOTES = """quote = '"', escape = '"'"""
_ESCAPED_QUOTES = """quote = '"', escape = '\\'"""
_NO_QUOTES = "quote = '', escape = ''"


def open_csv(work: Workspace, file: RawFile, columns: Sequence[Column]) -> Table:
    """A file whose header names some of the columns."""
    encoding = file.find_encoding(work)
    with file.open_text(work, encoding) as text:
        header = find_header(iter(partial(text.readline, 100_000), ""), columns)
    if header.line > 1:
        skipped = count(header.line - 1, "line")
        work.notes.append(f"{file.short_name}: skipped {skipped} above the header")
    quoting = [_DOUBLED_QUOTES, _ESCAPED_QUOTES] + [_NO_QUOTES] * (header.delimiter == "\t")
    return _open(work, file, encoding, header, quoting)


def open_bare(work: Workspace, file: RawFile, delimiter: str, width: int) -> Table:
    """A file with no header, in which a quotation mark is just text."""
    header = Header(0, delimiter, [""] * width)
    return _open(work, file, file.find_encoding(work), header, [_NO_QUOTES])


def _open(
    work: Workspace, file: RawFile, encoding: str, header: Header, quoting: Sequence[str]
) -> Table:
    # DuckDB's strict reader refuses mixed line ends and rows of spaces, and its lenient one and
    # its sniffer can skip rows in silence. So it reads a tidy copy, with the same line numbers.
    copy = RawFile(file.name, work.scratch_file())
    blank_rows = re.compile(rf'\n(?:[ \t{re.escape(header.delimiter)}]|"")++(?=\n|\Z)')
    with file.open_text(work, encoding) as text, copy.path.open("wb") as tidy:
        for _ in range(header.line):
            text.readline(MAX_LINE)
        tidy.write(b"\n" * header.line)
        for block in _whole_lines(text, file):
            tidy.write(blank_rows.sub("\n", "\n" + block)[1:].encode())
            file.check_growth(tidy.tell())

    types = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(header.names)))
    readings = (
        f"""FROM read_csv({copy.sql_path}, auto_detect = false, header = false, {quotes},
            delim = {quoted(header.delimiter)}, columns = {{{types}}}, hive_partitioning = false,
            max_line_size = {MAX_LINE}, buffer_size = {2 * MAX_LINE})"""
        for quotes in quoting
    )
    return Table(work, file, "CSV", header.names, next(readings), lambda _: next(readings, None))


def _whole_lines(text: io.TextIOWrapper, file: RawFile) -> Iterator[str]:
    while block := text.read(2**20):
        if len(rest := text.readline(MAX_LINE)) == MAX_LINE:
            raise RecpromptError(f"{file}: a line is over the limit of 16 MiB.")
        yield block + rest
