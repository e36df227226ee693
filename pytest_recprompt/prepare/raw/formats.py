"""Opening a table in whichever format it is saved."""

from collections.abc import Sequence

from pytest_recprompt.prepare.columns import Column
from pytest_recprompt.prepare.raw.delimited import open_csv
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.records import is_json, is_parquet, open_any_json, open_parquet
from pytest_recprompt.prepare.raw.table import Table
from pytest_recprompt.prepare.raw.workspace import Workspace


def open_table(work: Workspace, file: RawFile, columns: Sequence[Column]) -> Table:
    """Return the file's table. `columns` are the expected ones, by which a header is found."""
    if is_parquet(file):
        return open_parquet(work, file)
    return open_any_json(work, file) if is_json(file) else open_csv(work, file, columns)
