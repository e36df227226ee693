"""Opening a table, whichever format it is saved in, as one file or as a folder of parts."""

from collections.abc import Mapping, Sequence

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.columns import Column, named
from pytest_recprompt.prepare.raw.delimited import open_csv, open_headerless_file
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.parts import open_parts
from pytest_recprompt.prepare.raw.records import (
    is_json,
    is_parquet,
    open_any_json,
    open_json_keys,
    open_parquet,
)
from pytest_recprompt.prepare.raw.table import Table
from pytest_recprompt.prepare.raw.workbooks import sheet_as_csv
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import listed


def open_table(work: Workspace, file: RawFile, columns: Sequence[Column]) -> Table:
    """Return the file's table. `columns` are the expected ones, by which a header is found."""

    def open_one(part: RawFile) -> Table:
        if is_parquet(part):
            return open_parquet(work, part)
        if part.is_workbook:
            return open_csv(work, sheet_as_csv(work, part, columns), columns, is_ours=True)
        return open_any_json(work, part) if is_json(part) else open_csv(work, part, columns)

    return open_parts(work, file, open_one)


def open_headerless(work: Workspace, file: RawFile, delimiter: str, width: int) -> Table:
    """Return the table of a file with no header, in which a quotation mark is just text."""
    return open_parts(work, file, lambda part: open_headerless_file(work, part, delimiter, width))


def open_records(
    work: Workspace, file: RawFile, roles: Mapping[str, Sequence[str]]
) -> tuple[Table, dict[str, str]]:
    """Return a download's JSON, or an export of it, and SQL for each role's first set key."""
    keys = [key for choices in roles.values() for key in choices]
    columns = {key: named(key, required=False) for key in keys}
    if is_json(file):
        table = open_parts(work, file, lambda part: open_json_keys(work, part, keys))
        table.trim = False
    else:
        table = open_table(work, file, [*columns.values()])
        if not any(column.matches(table.names) for column in columns.values()):
            raise RecpromptError(
                f"{file}: expected JSON objects or a table with the columns {listed(keys)}, "
                f"but it starts {file.start[:40]!r}."
            )
    return table, {
        role: f"coalesce({', '.join(table.find(columns[key]) for key in choices)})"
        for role, choices in roles.items()
    }
