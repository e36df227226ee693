"""Filling in the page's template."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import jinja2
from markupsafe import Markup

from pytest_recprompt.analysis.answer import Pick
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render import sentences
from pytest_recprompt.render.changes import change_table, comparisons, rows_of
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.page import plots
from pytest_recprompt.render.page.glossary import metric_meanings
from pytest_recprompt.render.page.problems import pack
from pytest_recprompt.render.page.scores import score_header, score_lines
from pytest_recprompt.render.tables import changes
from pytest_recprompt.render.tables.table import Entry, Table, interval
from pytest_recprompt.text import count, printable, usd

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
    slices = [table for table in tables if table.segment is not None or table.name == "changes"]
    html = render(
        lines=lines,
        slices=sorted(slices, key=lambda table: not _shows_a_loss(table)),
        tables=[table for table in tables if table not in slices and table.name != "race"],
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
    environment.globals |= {"say": sentences, "plots": plots, "changes": changes}
    environment.globals |= {"count": count, "usd": usd, "interval": interval, "width": _width}
    environment.globals |= {"warnings_about": _warnings_about, "metric_meanings": metric_meanings}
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
