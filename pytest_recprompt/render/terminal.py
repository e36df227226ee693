"""The report as lines for a terminal: prompts by models, as in the paper's Table 7."""

import io
from collections.abc import Iterator, Sequence
from textwrap import TextWrapper
from typing import NamedTuple

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.wording import RANKERS, percent
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.race import race_lines
from pytest_recprompt.text import printable, usd

_GAP = "   "
# Keeps the digits in line. It stands in for a space, which rich would strip.
_NO_MARK = "\N{BRAILLE PATTERN BLANK}"


class _Block(NamedTuple):
    """Some columns under one title."""

    title: str
    rows: Sequence[Sequence[str]]
    """The header comes first."""


def terminal_lines(report: Report, width: int) -> Iterator[str]:
    """Return plain lines, with no colour and no markup."""

    def wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
        wrapper = TextWrapper(width, first, rest, break_on_hyphens=False)
        return wrapper.wrap(printable(text))

    if report.cells:
        yield from (race_lines if report.race else _table)(Grid(report), width)
    for sentence in (*_legend(report), *report.notes):
        yield from wrapped(sentence)
    for sentence in _advice(report):
        yield from wrapped(sentence, rest="  ")
    for gate in report.gates:
        yield f"{sentences.gate_verdict(gate)}: {printable(sentences.gate_name(gate))}"
        for sentence in sentences.gate_sentences(gate):
            yield from wrapped(sentence, "  ", "  ")


def _table(grid: Grid, width: int) -> Iterator[str]:
    from rich.cells import cell_len

    report, prompts, paired = grid.report, grid.prompts, grid.paired
    blocks = [_model_block(grid, model) for model in grid.models]
    if paired:
        title = f"{report.label(report.lead)} against {report.baseline}"
        rows = [sentences.paired_cells(paired[p]) if p in paired else ["", "", ""] for p in prompts]
        blocks.append(_Block(title, [["change", "95% interval", "p (Holm)"], *rows]))

    names = _drawn(_Block("", [["prompt"], *([name] for name in prompts)]), left=True)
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
        yield from (_GAP.join(parts).rstrip() for parts in zip(names, *band, strict=True))
        yield ""


def _drawn(block: _Block, *, left: bool = False) -> list[str]:
    """Return the title and the rows as lines of one width."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(justify="left" if left else "right", no_wrap=True) for _ in block.rows[0])
    table = Table.grid(*columns, padding=(0, 2))
    for row in block.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))  # a Text is never read as markup
    titled = Table.grid()
    titled.add_row(Text(printable(block.title)))
    titled.add_row(table)
    console = Console(file=io.StringIO(), width=10**5, force_jupyter=False, legacy_windows=False)
    lines = console.render_lines(titled, pad=False)
    return ["".join(part.text for part in line).replace(_NO_MARK, " ") for line in lines]


def _model_block(grid: Grid, model: str | None) -> _Block:
    report = grid.report
    header = [*(report.label(metric) + _NO_MARK for metric in report.metrics), "USD/1k"]
    rows = [[*header, "failed", "users"]]
    for prompt in grid.prompts:
        if not (row := grid.row(prompt, model)):
            rows.append([*(f"-{_NO_MARK}" for _ in report.metrics), "-", "-", "-"])
            continue
        scores = (
            f"{score:.3f}{grid.mark(prompt, model, metric) or _NO_MARK}"
            for metric, score in row.scores.items()
        )
        rows.append([*scores, usd(row.cost_per_1000), percent(row.failure_rate), f"{row.users:,}"])
    if len(sizes := {row[-1] for row in rows[1:]} - {"-"}) > 1:
        return _Block(model or RANKERS, rows)
    return _Block(f"{model or RANKERS} (n={sizes.pop()})", [row[:-1] for row in rows])


def _legend(report: Report) -> Iterator[str]:
    if report.wilcoxon:
        yield sentences.marks_legend(report)
    yield from sentences.means_over_users(report)
    yield from sentences.uneven_coverage(report)
    yield from sentences.chance_scores(report)
    if any(cell.cost is not None for cell in report.cells):
        known = report.cost is not None
        total = f" The total for these cells is {usd(report.cost)} USD." if known else ""
        yield f"USD/1k is the cost of 1,000 {report.unit}s.{total}"
    yield from sentences.shared_costs(report, "USD/1k")


def _advice(report: Report) -> Iterator[str]:
    if (answer := report.answer) and (len(answer.options) > 1 or report.race):
        yield from sentences.no_pick(report)
        yield from (f"{title}: {text}" for title, text in sentences.picks(report))
        yield from answer.caveats
    yield from sentences.segment_findings(report)
    yield from (f"warning: {sentences.warning(warning)}" for warning in report.warnings)
