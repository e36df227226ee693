"""Open CSV files and others with a delimiter. An Excel sheet is first copied as CSV."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.files import MAX_LINE
from pytest_recprompt.prepare.columns import (
    LINES_SEARCHED,
    LONGEST_HEADER,
    Column,
    CsvHeader,
    columns_named,
    find_header,
)
from pytest_recprompt.prepare.raw.table import RawFile, RawTable
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted
from pytest_recprompt.text import count, listed

_DOUBLED_QUOTES = """quote = '"', escape = '"'"""
_ESCAPED_QUOTES = """quote = '"', escape = '\\'"""
_NO_QUOTES = "quote = '', escape = ''"
_MOST_EXACT = 1e15  # Excel keeps 15 digits


def open_csv(
    work: Workspace, file: RawFile, columns: Sequence[Column], is_sheet: bool = False
) -> RawTable:
    """Return the table of a file whose header names some of the columns.

    `is_sheet` says that `sheet_as_csv` wrote the file, so it is in UTF-8 with commas.
    """
    encoding = "utf-8" if is_sheet else file.find_encoding(work)
    delimiters = [","] if is_sheet else [*filter(None, [work.settings.separator]), *",;\t|"]
    with file.open_text(work, encoding) as text:
        header = find_header(iter(partial(text.readline, LONGEST_HEADER), ""), columns, delimiters)
    if header.line > 1:
        skipped = count(header.line - 1, "line")
        work.notes.append(f"{file.short_name}: skipped {skipped} above the header")
    quoting = [_DOUBLED_QUOTES, _ESCAPED_QUOTES]
    if header.delimiter in "\t ":
        quoting.append(_NO_QUOTES)
    table, copy, has_quotes = _open(work, file, encoding, header, quoting)
    if has_quotes and not is_sheet:
        _warn_of_stray_quotes(table, copy, header)
    return table


def open_headerless_file(work: Workspace, file: RawFile, delimiter: str, width: int) -> RawTable:
    header = CsvHeader(0, delimiter, [""] * width)
    return _open(work, file, file.find_encoding(work), header, [_NO_QUOTES])[0]


def _open(
    work: Workspace, file: RawFile, encoding: str, header: CsvHeader, quoting: Sequence[str]
) -> tuple[RawTable, Path, bool]:
    """Return the table, the copy that it reads, and whether that has a quotation mark."""
    # DuckDB's strict reader refuses mixed line ends and rows of spaces, and its lenient one and
    # its sniffer can skip rows in silence. So it reads a tidy copy, with the same line numbers.
    copy = RawFile(file.name, work.scratch_file())
    blank_rows = re.compile(rf'\n(?:[ \t{re.escape(header.delimiter)}]|"")++(?=\n|\Z)')
    has_quotes = False
    with file.open_text(work, encoding) as text, copy.path.open("wb") as tidy:
        for _ in range(header.line):
            text.readline(MAX_LINE)
        tidy.write(b"\n" * header.line)
        for block in _whole_lines(text, file):
            tidy.write(blank_rows.sub("\n", "\n" + block)[1:].encode())
            file.check_growth(tidy.tell())
            has_quotes = has_quotes or '"' in block

    types = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(header.names)))
    readings = (
        f"""FROM read_csv({copy.sql_path}, auto_detect = false, header = false, {quotes},
            delim = {quoted(header.delimiter)}, columns = {{{types}}}, hive_partitioning = false,
            max_line_size = {MAX_LINE}, buffer_size = {2 * MAX_LINE})"""
        for quotes in quoting
    )
    table = RawTable(
        work, file, "CSV", header.names, next(readings), lambda _: next(readings, None)
    )
    return table, copy.path, has_quotes


def _warn_of_stray_quotes(table: RawTable, copy: Path, header: CsvHeader) -> None:
    """Warn of a quoted cell whose lines have as many delimiters as whole rows would have."""
    if (gaps := len(header.names) - 1) < 1:
        return
    delimiter = quoted(header.delimiter)
    # In prose a space follows each comma, so a review with the right number is not a row.
    is_spaced = f"{header.delimiter} " in table.file.start.partition("\n")[0]
    cells = [f"c{place}" for place in range(len(header.names))]
    breaks = [f"contains({cell}, chr(10))" for cell in cells]
    table.trim = False
    [(cell, rows)] = table.scan(
        {"cells": f"[{', '.join(cells)}]", "has_break": " OR ".join(breaks)},
        f"""
        SELECT arg_max(cell, (len(gaps), cell)), sum(len(gaps) - 1) FROM (
            SELECT cell, place, [len(split(line, {delimiter})) - 1
                FOR line IN regexp_split_to_array(cell, '\\n+')] AS gaps
            FROM (SELECT unnest(cells) AS cell, generate_subscripts(cells, 1) - 1 AS place
                  FROM raw WHERE has_break)
            WHERE {is_spaced} OR contains(replace(cell, {delimiter} || ' ', ''), {delimiter})
        ) WHERE gaps[1] = {gaps} - place AND gaps[-1] = place
            AND list_sum(gaps) = {gaps} * (len(gaps) - 1)
        """,
    )
    table.trim = True
    if cell:
        start = cell.partition("\n")[0]
        with copy.open(encoding="utf-8") as lines:
            numbers = (n for n, line in enumerate(lines, 1) if line.endswith(f'"{start}\n'))
            where = f"{table.file}:{number}" if (number := next(numbers, 0)) else table.file
        warn(
            f"{where}: a quotation mark opens a cell at {start[:40]!r}, and is closed only on a "
            f"later line. It swallows what looks like {count(rows, 'row')}. "
            "If so, remove the stray marks, or double them inside a quoted cell."
        )


def _whole_lines(text: io.TextIOWrapper, file: RawFile) -> Iterator[str]:
    """Yield the text in large blocks, each of which ends at the end of a line."""
    while block := text.read(2**20):
        if len(rest := text.readline(MAX_LINE)) == MAX_LINE:
            raise RecpromptError(f"{file}: a line is over the limit of 16 MiB.")
        yield block + rest


def sheet_as_csv(work: Workspace, file: RawFile, columns: Sequence[Column]) -> RawFile:
    """Return a CSV copy of the visible sheet that names the most of these columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    work.begin(f"Reading {file.short_name}", float)
    copy = RawFile(file.name, work.scratch_file())
    with file.open() as packed, zipfile.ZipFile(packed) as archive:
        file.check_growth(sum(member.file_size for member in archive.infolist()))
        packed.seek(0)
        try:
            book = CalamineWorkbook.from_filelike(packed)
            sheets = [
                book.get_sheet_by_name(sheet.name)
                for sheet in book.sheets_metadata
                if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            ]
        except CalamineError as error:
            raise RecpromptError(f"{file}: not a valid workbook ({error}).") from None
    fits = {
        sheet: max(
            columns_named([*map(_cell_text, row)], columns)
            for row in islice(sheet.iter_rows(), LINES_SEARCHED)
        )
        for sheet in sheets
        if sheet.height
    }
    if not (best := [sheet for sheet, fit in fits.items() if fit == max(fits.values())]):
        raise RecpromptError(f"{file}: the workbook is empty.")
    if len(best) > 1 and fits[best[0]]:
        raise RecpromptError(
            f"{file}: the sheets {listed([sheet.name for sheet in best])} could each be the table. "
            "Hide the others, or save each as a file of its own."
        )
    if len(fits) > 1:
        work.notes.append(f"{file.short_name}: read the sheet {best[0].name!r}")
    with copy.path.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(map(_cell_text, row) for row in best[0].iter_rows())
    return copy


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < _MOST_EXACT else f"{cell:.14E}"
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
