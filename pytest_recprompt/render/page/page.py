"""Filling in the page's template."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from pytest_recprompt.analysis import wording
from pytest_recprompt.analysis.answer import Pick
from pytest_recprompt.analysis.breakdown import ScoreRow
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.page.conversations import pack
from pytest_recprompt.render.tables.table import Table
from pytest_recprompt.text import count, printable, usd

_HERE = Path(__file__).parent
_MOST_BYTES = 9_500_000
_PLACE = "<!-- conversations -->"  # no one else's text can look like this, once it is escaped


def page(grid: Grid, tables: Sequence[Table], _drawings: object = None) -> str:
    report = grid.report
    segments = [table for table in tables if table.segment is not None]
    script = (_HERE / "page.js").read_text(encoding="utf-8")
    html = _template().render(
        report=report,
        grid=grid,
        tables=[table for table in tables if table.segment is None],
        segments=sorted(segments, key=lambda table: not _shows_a_loss(table)),
        scores=sorted(report.scores, key=lambda row: -row.scores[report.lead]),
        labels=[report.label(metric) for metric in report.metrics],
        style=Markup((_HERE / "page.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return html.replace(_PLACE, pack(grid, _MOST_BYTES - len(html.encode())))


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
    helpers = {"say": sentences, "count": count, "usd": usd}
    helpers |= {"warnings_about": _warnings_about, "score_cells": _score_cells}
    return environment.get_template("page.html", globals=helpers)


def _score_cells(row: ScoreRow) -> list[tuple[str, str]]:
    """Return each cell's class and text."""
    tone, interval = "", "-"
    if row.low is not None and row.high is not None:
        tone = "better" if row.low > 0 else "worse" if row.high < 0 else ""
        interval = f"{row.low:+z.3f} to {row.high:+z.3f}"
    return [
        ("words", row.prompt),
        ("words", row.model or "-"),
        *(("", f"{score:.3f}") for score in row.scores.values()),
        (tone, "-" if row.difference is None else f"{row.difference:+z.3f}"),
        ("", interval),
        ("", usd(row.cost_per_1000)),
        ("", wording.percent(row.failure_rate)),
        ("", wording.percent(row.partial_rate)),
        ("", f"{row.users:,}"),
    ]


def _shows_a_loss(table: Table) -> bool:
    return any(entry.tone == "worse" for row in table.rows for entry in row)


def _warnings_about(report: Report, pick: Pick) -> int:
    """Return how many kinds of warning are about what was picked."""
    arm = pick.option and pick.option.arm
    return sum(any((c.prompt, c.model) == arm for c in one.cases) for one in report.warnings)
