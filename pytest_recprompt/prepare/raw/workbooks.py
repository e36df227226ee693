"""Excel workbooks (.xlsx)."""

import csv
import zipfile
from collections.abc import Sequence
from itertools import islice

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.columns import LINES_SEARCHED, Column, columns_named
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import listed

_EXACT = 1e15  # Excel keeps 15 digits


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
            columns_named([*map(_text, row)], columns)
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
        csv.writer(text).writerows(map(_text, row) for row in best[0].iter_rows())
    return copy


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < _EXACT else f"{cell:.14E}"
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
