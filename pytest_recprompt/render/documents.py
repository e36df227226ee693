"""The files that are for people: the page, the summary, the tables and the figures."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.run import FORMAT
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import json_line, write_whole
from pytest_recprompt.render.figures.differences import difference_plot
from pytest_recprompt.render.figures.frontier import cost_plots
from pytest_recprompt.render.figures.pdf import pdf
from pytest_recprompt.render.figures.svg import svg
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.page.page import page
from pytest_recprompt.render.summary import summary
from pytest_recprompt.render.tables.catalogue import all_tables
from pytest_recprompt.render.tables.latex import latex
from pytest_recprompt.render.tables.markdown import markdown

_WRITTEN = "written.json"
"""The digest of each file, by which the next run tells its own leftovers from users' files."""


def documents(report: Report) -> Iterator[tuple[str, bytes]]:
    grid = Grid(report)
    tables, drawings = all_tables(grid), [*difference_plot(grid), *cost_plots(grid)]
    yield "report.html", page(grid, tables, drawings).encode()
    yield "summary.md", summary(grid).encode()
    for table in tables:
        yield f"tables/{table.name}.md", markdown(table).encode()
        yield f"tables/{table.name}.tex", latex(table).encode()
    for drawing in drawings:
        yield f"figures/{drawing.name}.svg", f"{svg(drawing)}\n".encode()
        yield f"figures/{drawing.name}.pdf", pdf(drawing)


def write_documents(folder: Path, report: Report) -> None:
    files = dict(documents(report))
    digests = {name: _digest(content) for name, content in files.items()}
    earlier = _earlier_digests(folder)
    for path in (*folder.glob("tables/*"), *folder.glob("figures/*")):
        name = path.relative_to(folder).as_posix()
        if name in earlier and name not in files and earlier[name] == _digest(_content(path)):
            try:
                path.unlink()
            except OSError as error:
                raise RecpromptError(f"{path}: cannot remove it: {error.strerror}.") from None
    listing = json_line({"format": FORMAT, "files": digests}, indent=1)
    for name, content in {_WRITTEN: listing, **files}.items():
        if _content(folder / name) != content:  # a write waits for the disk, and most runs replay
            write_whole(folder / name, [content])


def _earlier_digests(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads(_content(folder / _WRITTEN))["files"])
    except (ValueError, LookupError, TypeError):
        return {}


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
