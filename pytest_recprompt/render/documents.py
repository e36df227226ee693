"""The files that are for people: the page, the summary, the tables and the figures."""

import hashlib
import json
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.run import FORMAT
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import json_line, write_whole
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.page.page import page
from pytest_recprompt.render.plots import Plot, plots
from pytest_recprompt.render.summary import summary
from pytest_recprompt.render.tables import accuracy, costs, overview, published, slices
from pytest_recprompt.render.tables.table import Table, latex, markdown

_WRITTEN = "written.json"
"""The digest of each file, by which the next run tells its own leftovers from users' files, and of
what each figure was drawn from."""


def all_tables(grid: Grid) -> list[Table]:
    """Return every table of a report, in the order in which the page shows them."""
    makers = (
        overview.race_table,
        overview.model_table,
        published.published_tables,
        accuracy.score_tables,
        accuracy.metrics_tables,
        slices.slice_change_table,
        accuracy.repeat_table,
        accuracy.gain_table,
        accuracy.mixed_model_table,
        costs.cost_tables,
        costs.failure_tables,
        costs.token_tables,
        accuracy.slice_tables,
        slices.segment_tables,
    )
    return [table for make in makers for table in make(grid)] if grid.prompts else []


def documents(report: Report) -> Iterator[tuple[str, bytes]]:
    """Yield the path and the content of every file but the figures."""
    grid = Grid(report)
    tables = all_tables(grid)
    yield "report.html", page(grid, tables).encode()
    yield "summary.md", summary(grid).encode()
    for table in tables:
        yield f"tables/{table.name}.md", markdown(table).encode()
        yield f"tables/{table.name}.tex", latex(table, report.study).encode()


def write_documents(folder: Path, report: Report) -> None:
    """Write the files that have changed, and remove the tables and figures that are now gone."""
    files, sources = dict(documents(report)), {}
    earlier, drawn_from = _written(folder, "files"), _written(folder, "figures")
    figures: dict[str, dict[str, bytes]] = {}  # by their source: two may show the same points
    for name, plot in plots(Grid(report)):
        source = sources[name] = _source_digest(plot)
        paths = {suffix: f"figures/{name}.{suffix}" for suffix in ("pdf", "svg")}
        found = {suffix: _content(folder / path) for suffix, path in paths.items()}
        is_whole = all(earlier.get(paths[suffix]) == _digest(found[suffix]) for suffix in paths)
        if is_whole and drawn_from.get(name) == source:
            figures[source] = found
        elif source not in figures:
            from pytest_recprompt.render.figures import figure_files  # slow to import

            figures[source] = figure_files(plot)
        files |= {path: figures[source][suffix] for suffix, path in paths.items()}
    digests = {name: _digest(content) for name, content in files.items()}
    for path in (*folder.glob("tables/*"), *folder.glob("figures/*")):
        name = path.relative_to(folder).as_posix()
        if name in earlier and name not in files and earlier[name] == _digest(_content(path)):
            try:
                path.unlink()
            except OSError as error:
                raise RecpromptError(f"{path}: cannot remove it: {error.strerror}.") from None
    listing = json_line({"format": FORMAT, "files": digests, "figures": sources}, indent=1)
    for name, content in {_WRITTEN: listing, **files}.items():
        if _content(folder / name) != content:  # a write waits for the disk, and most runs replay
            write_whole(folder / name, [content])


def _source_digest(plot: Plot) -> str:
    """Return the digest of all that decides a figure: its data, our code and matplotlib's."""
    return _digest(ascii(plot).encode() + _drawing_code())


@cache
def _drawing_code() -> bytes:
    return version("matplotlib").encode() + _content(Path(__file__).with_name("figures.py"))


def _written(folder: Path, key: str) -> dict[str, str]:
    try:
        return dict(json.loads(_content(folder / _WRITTEN))[key])
    except (ValueError, LookupError, TypeError):
        return {}


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
