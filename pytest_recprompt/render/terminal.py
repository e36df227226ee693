"""The report as lines for a terminal: the verdict, what changed, and prompts by models."""

import io
from collections.abc import Iterator, Sequence
from textwrap import TextWrapper
from typing import NamedTuple

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.wording import RANKERS, percent
from pytest_recprompt.render import sentences
from pytest_recprompt.render.changes import (
    change_table,
    comparisons,
    detail_tables,
    findings,
    rows_of,
)
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.race import race_lines
from pytest_recprompt.render.tables.table import Table
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.text import printable, usd

_FEW_GATES, _MOST_CHANGES, _MOST_DATASETS = 2, 2, 4
_GAP = "   "
# Keeps the digits in line. It stands in for a space, which rich would strip.
_NO_MARK = "\N{BRAILLE PATTERN BLANK}"


class _Block(NamedTuple):
    """Some columns under one title."""

    title: str
    rows: Sequence[Sequence[str]]
    """The header comes first."""


def terminal_lines(report: Report, width: int, *, verbose: bool = False) -> Iterator[str]:
    """Return plain lines, with no colour and no markup: the gates, then the scores."""

    def wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
        wrapper = TextWrapper(width, first, rest, break_on_hyphens=False)
        return wrapper.wrap(printable(text))

    def titled(table: Table) -> Iterator[str]:
        yield from wrapped(f"{table.title}:")
        rows = [table.header, *([entry.text for entry in row] for row in table.rows)]
        yield from (line.rstrip() for line in _drawn(_Block("", rows), left=table.labels)[1:])
        yield from wrapped(table.caption)

    changed = [one for one in comparisons(report.gates) if one.is_news]
    is_brief = bool(changed) and not verbose
    yield from wrapped(f"{sentences.gates_tally(report)}.") if report.gates else ()
    for one in changed[:_MOST_CHANGES] if is_brief else changed:
        yield from titled(change_table(rows_of([one])))
    for sentence in findings(report.gates):
        yield from wrapped(sentence)
    for gate in sentences.worst_first(report.gates):
        is_as_expected = gate.outcome == "xfailed" or sentences.gate_verdict(gate) == "pass"
        if verbose or len(report.gates) <= _FEW_GATES or gate.problems or not is_as_expected:
            yield f"{sentences.gate_verdict(gate)}: {printable(sentences.gate_name(gate))}"
            for sentence in sentences.gate_sentences(gate):
                yield from wrapped(sentence, "  ", "  ")
    if is_brief:
        more = f"{len(changed) - _MOST_CHANGES:,} more changes, " * bool(changed[_MOST_CHANGES:])
        yield from wrapped(f"-v adds {more}the edit, the problems that lost most, and the answer.")
    for one in changed if verbose else ():
        yield from ["", *wrapped(f"{one.title}:")] if changed[1:] else []
        yield from ["", *map(printable, one.change.edit)] if one.change.edit else []
        for table in detail_tables(one.change):
            yield from ["", *titled(table)]

    grid = Grid(report)
    has_table = len(report.cells) > int(is_brief)
    if has_table:
        yield from [""] * bool(report.gates)
        yield from race_lines(grid, width) if report.race else _tables(grid, width)
    for sentence in (*(_legend(grid, verbose) if has_table else ()), *report.notes):
        yield from wrapped(sentence)
    warnings = (f"warning: {sentences.warning(warning)}" for warning in report.warnings)
    for sentence in (*(() if is_brief else _answer(report)), *warnings):
        yield from wrapped(sentence, rest="  ")


def _tables(grid: Grid, width: int) -> Iterator[str]:
    """Rankers stand under the one model's prompts, or in a table of their own."""
    models = [model for model in grid.models if model]
    if len(models) < 2:
        yield from _table(grid, grid.prompts, grid.hosts, width)
        return
    rankers = [name for name in grid.prompts if grid.row(name, None)]
    yield from _table(grid, [name for name in grid.prompts if name not in rankers], models, width)
    yield from _table(grid, rankers, [None], width) if rankers else ()


def _table(
    grid: Grid, prompts: Sequence[str], models: Sequence[str | None], width: int
) -> Iterator[str]:
    from rich.cells import cell_len

    report, paired = grid.report, grid.paired
    label = report.label(report.lead)
    blocks = [_model_block(grid, prompts, model) for model in models]
    if len(grid.hosts) == 1 and 1 < len(grid.datasets) <= _MOST_DATASETS:
        rows = [
            [_score(grid, p, models[0], report.lead, d) for d in grid.datasets] for p in prompts
        ]
        blocks.append(_Block(f"{label} by dataset", [[d + _NO_MARK for d in grid.datasets], *rows]))
    if paired.keys() & set(prompts):
        rows = [sentences.paired_cells(paired[p]) if p in paired else ["", "", ""] for p in prompts]
        header = ["change", "95% interval", "p (Holm)"]
        blocks.append(_Block(f"{label} against {report.baseline}", [header, *rows]))

    names = _drawn(_Block("", [["prompt"], *([name] for name in prompts)]), left=1)
    room = width - cell_len(names[0] + _GAP)

    def fitting(block: _Block) -> Iterator[list[str]]:
        """Split a block that is too wide, as a number may never be cut short or wrapped."""
        lines, size = _drawn(block), len(block.rows[0])
        if cell_len(lines[1].rstrip()) <= room or size <= 3:
            yield lines
            return
        for part in (slice(size // 2), slice(size // 2, size)):
            yield from fitting(_Block(block.title, [row[part] for row in block.rows]))

    drawn = [lines for block in blocks for lines in fitting(block)]
    while drawn:  # as many side by side as fit
        band = [drawn.pop(0)]
        while drawn and cell_len(_GAP.join(lines[0] for lines in (*band, drawn[0]))) <= room:
            band.append(drawn.pop(0))
        for name, *parts in zip(names, *band, strict=True):
            yield from [_GAP.join([name, *parts]).rstrip()] if "".join(parts).strip() else []
        yield ""


def _drawn(block: _Block, *, left: int = 0) -> list[str]:
    """Return the title and the rows as lines of one width, the first `left` columns flush left."""
    from rich.console import Console
    from rich.table import Column
    from rich.table import Table as Columns
    from rich.text import Text

    places = range(len(block.rows[0]))
    columns = (Column(justify="left" if n < left else "right", no_wrap=True) for n in places)
    table = Columns.grid(*columns, padding=(0, 2))
    for row in block.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))  # a Text is never read as markup
    titled = Columns.grid()
    titled.add_row(Text(printable(block.title)))
    titled.add_row(table)
    console = Console(file=io.StringIO(), width=10**5, force_jupyter=False, legacy_windows=False)
    lines = console.render_lines(titled, pad=False)
    return ["".join(part.text for part in line).replace(_NO_MARK, " ") for line in lines]


def _model_block(grid: Grid, prompts: Sequence[str], model: str | None) -> _Block:
    report = grid.report
    header = [*(report.label(metric) + _NO_MARK for metric in report.metrics), "USD/1k"]
    rows = [[*header, "failed", "users"]]
    for prompt in prompts:
        rest = ["", "", ""]
        if row := grid.row(prompt, model) or grid.row(prompt, None):
            rest = [usd(row.cost_per_1000), percent(row.failure_rate), f"{row.users:,}"]
        rows.append([*(_score(grid, prompt, model, metric) for metric in report.metrics), *rest])
    if len(sizes := {row[-1] for row in rows[1:]} - {""}) > 1:
        return _Block(model or RANKERS, rows)
    return _Block(f"{model or RANKERS} (n={sizes.pop()})", [row[:-1] for row in rows])


def _score(grid: Grid, prompt: str, model: str | None, metric: Metric, slice: str = "all") -> str:
    if not (row := grid.row(prompt, model, slice) or grid.row(prompt, None, slice)):
        return ""
    return f"{row.scores[metric]:.3f}{grid.mark(prompt, model, metric, slice) or _NO_MARK}"


def _legend(grid: Grid, verbose: bool) -> Iterator[str]:
    report = grid.report
    if any(verbose or test.sign for test in report.wilcoxon):
        yield " ".join([sentences.marks_legend(report), *sentences.ranker_marks(report)])
    yield from sentences.means_over_users(report)
    yield from sentences.uneven_coverage(report)
    said = list(sentences.chance_scores(report))
    if any(cell.cost is not None for cell in report.cells):
        said.append(f"USD/1k is the cost of 1,000 {report.unit}s.")
    if verbose and report.cost is not None:
        said.append(f"The total for these cells is {usd(report.cost)} USD.")
    yield " ".join(said)
    yield from sentences.shared_costs(report, "USD/1k")


def _answer(report: Report) -> Iterator[str]:
    if (answer := report.answer) and (len(answer.options) > 1 or report.race):
        yield from sentences.no_pick(report)
        yield from (f"{title}: {text}" for title, text in sentences.picks(report))
        yield from answer.caveats
    yield from sentences.segment_findings(report)
