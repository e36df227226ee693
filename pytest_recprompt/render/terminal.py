"""The report as lines for a terminal: prompts by models, as in the paper's Table 7."""

from collections.abc import Iterator, Sequence
from textwrap import wrap

from pytest_recprompt.analysis.gates.comparison import LEFT_OUT
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.wording import RANKERS, percent, usd
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.scores.metrics import METRICS, metric_label
from pytest_recprompt.text import printable

_GAP = "   "


def terminal_lines(report: Report, width: int) -> Iterator[str]:
    def wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
        return wrap(
            text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
        )

    if report.cells:
        yield from _table(Grid(report), width)
    for sentence in (*_legend(report), *report.notes):
        yield from wrapped(printable(sentence))
    for sentence in _advice(report):
        yield from wrapped(printable(sentence), rest="  ")
    for gate in report.gates:
        yield f"{sentences.gate_verdict(gate)}: {printable(sentences.gate_name(gate))}"
        verdict, *evidence = map(str.strip, gate.message.split("\n"))
        for line in (verdict, *(line for line in evidence if line.startswith(LEFT_OUT))):
            yield from wrapped(printable(line), "  ", "  ")


def _table(grid: Grid, width: int) -> Iterator[str]:
    report, prompts, paired = grid.report, grid.prompts, grid.paired
    blocks = [_model_block(grid, model) for model in grid.models]
    if paired:
        title = f"{metric_label('ndcg', report.k)} against {report.baseline}"
        rows = [sentences.paired_cells(paired[p]) if p in paired else ["", "", ""] for p in prompts]
        blocks.append(_block(title, [["change", "95% interval", "p (Holm)"], *rows]))

    names = ["", "prompt", *map(printable, prompts)]
    names = [name.ljust(max(map(len, names))) for name in names]
    while blocks:  # as many side by side as fit
        band = [names, blocks.pop(0)]
        while blocks and len(_GAP.join(block[0] for block in (*band, blocks[0]))) <= width:
            band.append(blocks.pop(0))
        yield from (_GAP.join(parts).rstrip() for parts in zip(*band, strict=True))
        yield ""


def _model_block(grid: Grid, model: str | None) -> list[str]:
    header = [*(f"{metric_label(metric, grid.report.k)} " for metric in METRICS), "USD/1k"]
    rows = [[*header, "failed", "users"]]
    for prompt in grid.prompts:
        if not (row := grid.row(prompt, model)):
            rows.append(["- ", "- ", "-", "-", "-"])
            continue
        scores = (f"{getattr(row, m):.3f}{grid.mark(prompt, model, m):1}" for m in METRICS)
        rows.append([*scores, usd(row.cost_per_1000), percent(row.failure_rate), f"{row.users:,}"])
    if len(sizes := {row[-1] for row in rows[1:]} - {"-"}) > 1:
        return _block(model or RANKERS, rows)
    return _block(f"{model or RANKERS} (n={sizes.pop()})", [row[:-1] for row in rows])


def _block(title: str, rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [printable(title), *("  ".join(map(str.rjust, row, widths)) for row in rows)]
    return [line.ljust(max(map(len, lines))) for line in lines]


def _legend(report: Report) -> Iterator[str]:
    if report.wilcoxon:
        yield sentences.marks_legend(report)
    yield from sentences.uneven_coverage(report)
    yield from sentences.chance_scores(report)
    if any(cell.cost is not None for cell in report.cells):
        total = sentences.whole_cost(report)
        recorded = "" if total is None else f" The total for these cells is {usd(total)} USD."
        yield f"USD/1k is the cost of 1,000 users.{recorded}"
    yield from sentences.shared_costs(report, "USD/1k")


def _advice(report: Report) -> Iterator[str]:
    if (answer := report.answer) and len(answer.options) > 1:
        yield from sentences.no_pick(answer, report.k)
        yield from (f"{title}: {text}" for title, text in sentences.picks(answer, report.k))
        yield from answer.caveats
    yield from (f"warning: {warning.message}" for warning in report.warnings)
