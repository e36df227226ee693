"""Fill in the template of report.html."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from pytest_recprompt.analysis.answer import Pick
from pytest_recprompt.analysis.breakdown import Difference, ScoreRow
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render import sentences
from pytest_recprompt.render.changes import change_table, comparisons, rows_of
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.page import plots
from pytest_recprompt.render.page.problems import pack
from pytest_recprompt.render.tables import slices
from pytest_recprompt.render.tables.table import MISSING, Entry, Table, interval
from pytest_recprompt.text import count, percent, printable, signed, usd

_HERE = Path(__file__).parent
_MOST_BYTES, _MOST_CHANGES = 9_500_000, 3
_PLACE = "<!-- problems -->"  # no one else's text can look like this, once it is escaped
_SCRIPTS = ("state.js", "tables.js", "plot.js", "problems.js")


def page(grid: Grid, tables: Sequence[Table]) -> str:
    report = grid.report
    script = "".join((_HERE / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    changed = [one for one in comparisons(report.gates) if one.is_news][:_MOST_CHANGES]
    render = partial(
        _template().render,
        report=report,
        grid=grid,
        header=score_header(report),
        changed=[(change_table(rows_of([one])), one.change.edit) for one in changed],
        race=[table for table in tables if table.name == "race"],
        style=Markup((_HERE / "page.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    lines = list(score_lines(grid))
    by_slice = [table for table in tables if table.segment is not None or table.name == "changes"]
    html = render(
        lines=lines,
        slices=sorted(by_slice, key=lambda table: not _shows_a_loss(table)),
        tables=[table for table in tables if table not in by_slice and table.name != "race"],
    )
    if len(html.encode()) > _MOST_BYTES * 0.6:
        overall = [one for one in lines if one.row.dataset is None and one.row.user_type is None]
        html = render(lines=overall, slices=[], tables=[])
    return html.replace(_PLACE, pack(report.lookup, _MOST_BYTES - len(html.encode())))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {"say": sentences, "plots": plots, "changes": slices}
    environment.globals |= {"count": count, "usd": usd, "interval": interval, "width": _width}
    environment.globals |= {"warnings_about": _warnings_about}
    return environment.get_template("page.html")


def _width(header: Sequence[str], rows: Sequence[Sequence[Entry]]) -> int:
    """Return about how many characters wide a table is, by which print chooses its type's size."""
    width = 0
    for name, column in zip(header, zip(*rows, strict=True), strict=False):
        texts = {one.text + one.after for one in column}
        words = " ".join([name, *texts]).split()
        width += 3 + max([min(24, max(map(len, texts))), *map(len, words)])
    return width


def _shows_a_loss(table: Table) -> bool:
    return any(entry.tone == "worse" for row in table.rows for entry in row)


def _warnings_about(report: Report, pick: Pick) -> int:
    """Return how many kinds of warning are about what was picked."""
    option = pick.option and pick.option.id
    return sum(any((c.prompt, c.model) == option for c in one.cases) for one in report.warnings)


class Line(NamedTuple):
    row: ScoreRow
    model: str | None
    """It shows when this model is chosen."""
    for_all: bool
    """It shows when none is."""
    entries: list[Entry]


def score_lines(grid: Grid) -> Iterator[Line]:
    """A ranker has a line for each model, as it meets another baseline on each."""
    report = grid.report
    # A score on a few early users must not stand above those of the options that stayed in.
    stopped = {stop.option for stop in report.race.stops} if report.race else set()
    for row in sorted(
        report.scores,
        key=lambda row: ((row.prompt, row.model) in stopped, -row.scores[report.lead]),
    ):
        pooled = None if row.difference is None else Difference(row.difference, row.low, row.high)
        yield Line(row, row.model, True, _entries(report, row, pooled))
        for model in grid.hosts if row.model is None and grid.hosts[1:] else ():
            # A baseline that is itself a ranker is the same beside every model.
            change = row.by_model.get(model or "") if row.by_model else pooled
            yield Line(row, model, False, _entries(report, row, change))


def score_header(report: Report) -> list[str]:
    changes = ["change"] if report.race else ["change", "95% interval"]
    rest = ["USD per 1,000", "failed", "partial", "users"]
    return ["prompt", "model", *map(report.label, report.metrics), *changes, *rest]


def _entries(report: Report, row: ScoreRow, change: Difference | None) -> list[Entry]:
    bounds = Entry(interval(change.low, change.high), change.low) if change else MISSING
    return [
        Entry(row.prompt),
        Entry(row.model or "-"),
        *(Entry(f"{score:.3f}", score) for score in row.scores.values()),
        Entry(signed(change.difference), change.difference) if change else MISSING,
        *([] if report.race else [bounds]),
        Entry(usd(row.cost_per_1000), row.cost_per_1000),
        *(Entry(percent(rate), rate) for rate in (row.failure_rate, row.partial_rate)),
        Entry(f"{row.users:,}", row.users),
    ]
