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
from pytest_recprompt.render.changes import change_table, detail_tables, findings, gate_groups
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.page import plots
from pytest_recprompt.render.page.problems import pack
from pytest_recprompt.render.tables import slices
from pytest_recprompt.render.tables.table import MISSING, Entry, Table, change_texts
from pytest_recprompt.text import count, percent, printable, usd

_HERE = Path(__file__).parent
_MOST_BYTES, _MOST_CHANGES = 9_500_000, 3
_PLACE = "<!-- problems -->"  # no one else's text can look like this, once it is escaped
_SCRIPTS = ("state.js", "tables.js", "plot.js", "problems.js")


def page(grid: Grid, tables: Sequence[Table]) -> str:
    report = grid.report
    script = "".join((_HERE / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    changed = [group for group in gate_groups(report.gates) if group.has_changed][:_MOST_CHANGES]
    render = partial(
        _template().render,
        report=report,
        grid=grid,
        header=_score_header(grid),
        changed=changed,
        race=[table for table in tables if table.name == "race"],
        style=Markup((_HERE / "page.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    lines = list(_score_lines(grid))
    by_slice = [table for table in tables if table.segment is not None or table.name == "changes"]
    html = render(
        lines=lines,
        slices=sorted(by_slice, key=lambda table: not _shows_a_loss(table)),
        tables=[table for table in tables if table not in by_slice and table.name != "race"],
    )
    if len(html.encode()) > _MOST_BYTES * 0.6:
        overall = [line for line in lines if not (line.row.dataset or line.row.user_type)]
        html = render(lines=overall, slices=[], tables=[])
    return html.replace(_PLACE, pack(report.lookup, _MOST_BYTES - len(html.encode())))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        bytecode_cache=_compiled_templates(),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {"say": sentences, "plots": plots, "changes": slices}
    helpers = count, usd, change_texts, change_table, detail_tables, findings
    for helper in (*helpers, _width, _leading_first, _warnings_about):
        environment.globals[helper.__name__.lstrip("_")] = helper
    return environment.get_template("page.html")


def _compiled_templates() -> jinja2.BytecodeCache | None:
    """Return Jinja's cache in the user's temporary folder. Compiling is a tenth of a short run."""
    # Jinja notices a changed template, but not changed options, which are in this file.
    options = hashlib.sha256(Path(__file__).read_bytes() + jinja2.__version__.encode()).hexdigest()
    try:
        return jinja2.FileSystemBytecodeCache(pattern=f"recprompt-{options[:16]}-%s")
    except (OSError, RuntimeError):  # there is no folder that only this user can write
        return None


def _leading_first(table: Table) -> Table:
    """Return the table with its leading columns right after its labels."""
    order = list(dict.fromkeys([*range(table.labels), *table.leading, *range(len(table.header))]))
    header = table.full_header
    rows = [[row[place] for place in order] for row in table.rows]
    return table._replace(header=[header[place] for place in order], rows=rows)


def _width(header: Sequence[str], rows: Sequence[Sequence[Entry]]) -> int:
    """Return about how many characters wide a table is, by which print chooses its type's size."""
    width = 0
    for name, column in zip(header, zip(*rows, strict=True), strict=False):
        texts = {entry.text + entry.after for entry in column}
        words = " ".join([name, *texts]).split()
        width += 3 + max([min(24, max(map(len, texts))), *map(len, words)])
    return width


def _shows_a_loss(table: Table) -> bool:
    return any(entry.tone == "worse" for row in table.rows for entry in row)


def _warnings_about(report: Report, pick: Pick) -> int:
    """Return how many kinds of warning are about what was picked."""
    option = pick.option and pick.option.id
    return sum(any((c.prompt, c.model) == option for c in kind.cases) for kind in report.warnings)


class _ScoreLine(NamedTuple):
    """A row of the table of scores, and the choice of model under which it shows."""

    row: ScoreRow
    model: str | None
    for_all: bool
    """Whether it also shows when no model is chosen."""
    entries: list[Entry]


def _score_lines(grid: Grid) -> Iterator[_ScoreLine]:
    """Yield the lines, best first. A ranker has one for each model, against its baseline."""
    report = grid.report
    # A score on a few early users must not stand above those of the options that stayed in.
    stopped = {stop.option for stop in report.race.stops} if report.race else set()
    for row in sorted(
        report.scores,
        key=lambda row: ((row.prompt, row.model) in stopped, -row.scores[report.lead]),
    ):
        pooled = (
            None
            if row.difference is None
            else Difference(row.difference, row.low, row.high, row.relative)
        )
        yield _ScoreLine(row, row.model, True, _entries(grid, row, pooled))
        for model in grid.hosts if row.model is None and grid.hosts[1:] else ():
            # A baseline that is itself a ranker is the same beside every model.
            change = row.by_model.get(model or "") if row.by_model else pooled
            yield _ScoreLine(row, model, False, _entries(grid, row, change))


def _score_header(grid: Grid) -> list[str]:
    report = grid.report
    changes = ["change"] if report.race else ["change", "95% interval"]
    rest = ["USD per 1,000", "failed", "partial", "users"]
    return [grid.heading, "model", *changes, *map(report.label, report.metrics), *rest]


def _entries(grid: Grid, row: ScoreRow, change: Difference | None) -> list[Entry]:
    bounds = Entry(change_texts(change)[1], change.low) if change else MISSING
    return [
        Entry(row.prompt),
        Entry(row.model or "-"),
        Entry(change_texts(change)[0], change.difference) if change else MISSING,
        *([] if grid.report.race else [bounds]),
        *(Entry(f"{score:.3f}", score) for score in row.scores.values()),
        Entry(usd(row.cost_per_1000), row.cost_per_1000),
        *(Entry(percent(rate), rate) for rate in (row.failure_rate, row.partial_rate)),
        Entry(f"{row.users:,}", row.users),
    ]
