"""The report as lines for a terminal: prompts by models, as in the paper's Table 7."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from textwrap import wrap

from pytest_recprompt.report.comparisons import PairedRow
from pytest_recprompt.report.report import CellRow, Report
from pytest_recprompt.scoring.metrics import METRICS, metric_label
from pytest_recprompt.scoring.results import all_known, total_cost
from pytest_recprompt.text import count, printable

BETTER, WORSE = "*", "\N{WHITE DOWN-POINTING TRIANGLE}"
_ALPHA = 0.05
_GAP = "   "


def terminal_lines(report: Report, width: int) -> Iterator[str]:
    if report.cells:
        yield from _table(report, width)
    for sentence in (*_legend(report), *report.notes):
        yield from wrap(printable(sentence), width)
    for gate in report.gates:
        marked = " (expected)" if gate.outcome == "xfailed" else ""
        yield f"{gate.verdict}{marked}: {printable(gate.id.partition('::')[2])}"
        yield from wrap(
            gate.message.partition("\n")[0], width, initial_indent="  ", subsequent_indent="  "
        )


def _table(report: Report, width: int) -> Iterator[str]:
    prompts = list(dict.fromkeys(cell.prompt for cell in report.cells))
    prompts.sort(key=lambda prompt: prompt != report.baseline)
    models = dict.fromkeys(cell.model for cell in report.cells)
    blocks = [_model_block(report, model, prompts) for model in models]
    paired = {
        row.prompt: row for row in report.paired if (row.slice, row.metric) == ("all", "ndcg")
    }
    if paired:
        title = f"{metric_label('ndcg', report.k)} against {report.baseline}"
        rows = [_paired_cells(paired[p]) if p in paired else ["", "", ""] for p in prompts]
        blocks.append(_block(title, [["change", "95% interval", "p (Holm)"], *rows]))

    names = ["", "prompt", *map(printable, prompts)]
    names = [name.ljust(max(map(len, names))) for name in names]
    while blocks:  # as many side by side as fit
        band = [names, blocks.pop(0)]
        while blocks and len(_GAP.join(block[0] for block in (*band, blocks[0]))) <= width:
            band.append(blocks.pop(0))
        yield from (_GAP.join(parts).rstrip() for parts in zip(*band, strict=True))
        yield ""


def _model_block(report: Report, model: str | None, prompts: Sequence[str]) -> list[str]:
    cells: dict[str, list[CellRow]] = defaultdict(list)
    for cell in report.cells:
        if cell.model == model:
            cells[cell.prompt].append(cell)
    marks = {
        (row.prompt, row.metric): BETTER if row.p_better < _ALPHA else WORSE
        for row in report.wilcoxon
        if (row.model, row.slice) == (model, "all") and min(row.p_better, row.p_worse) < _ALPHA
    }
    header = [*(f"{metric_label(metric, report.k)} " for metric in METRICS), "USD/1k", "failed"]
    rows = [[*header, "users"]]
    for prompt in prompts:
        if not (own := cells[prompt]):
            rows.append(["- ", "- ", "-", "-", "-"])
            continue
        users = [cell.users for cell in own]
        cost = total_cost(cell.cost for cell in own)
        failures = all_known(cell.failure_rate for cell in own)
        rows.append(
            [
                *(
                    f"{fmean([getattr(cell, metric) for cell in own], users):.3f}"
                    + marks.get((prompt, metric), " ")
                    for metric in METRICS
                ),
                "unknown" if cost is None else _usd(1000 * cost / sum(users)),
                "unknown" if failures is None else f"{fmean(failures, users):.1%}",
                f"{sum(users):,}",
            ]
        )
    if len(sizes := {row[-1] for row in rows[1:]} - {"-"}) > 1:
        return _block(model or "rankers", rows)
    return _block(f"{model or 'rankers'} (n={sizes.pop()})", [row[:-1] for row in rows])


def _paired_cells(row: PairedRow) -> list[str]:
    if row.p_holm is None or row.ties == row.users:
        return [f"{row.difference:+.3f}", "cannot tell", "-"]
    interval = "-" if row.low is None else f"{row.low:+.3f} to {row.high:+.3f}"
    p = "<0.001" if row.p_holm < 0.001 else f"{row.p_holm:.3f}"
    return [f"{row.difference:+.3f}", interval, p]


def _block(title: str, rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [printable(title), *("  ".join(map(str.rjust, row, widths)) for row in rows)]
    return [line.ljust(max(map(len, lines))) for line in lines]


def _usd(amount: float) -> str:
    """Three digits at least, so that a small cost never reads as none."""
    decimals = max(2, 2 - math.floor(math.log10(amount))) if amount > 0 else 2
    return f"{amount:,.{decimals}f}"


def _legend(report: Report) -> Iterator[str]:
    if report.wilcoxon:
        yield (
            f"{BETTER} better, {WORSE} worse than {report.baseline} on that model "
            f"(one-sided Wilcoxon, p < {_ALPHA}, uncorrected)."
        )
    coverage: dict[tuple[str, str | None], set[tuple[str, int]]] = defaultdict(set)
    for cell in report.cells:
        coverage[cell.prompt, cell.model].add((cell.dataset, cell.users))
    if len(set(map(frozenset, coverage.values()))) > 1:
        yield "The means cover different users. The tests use only those that both sides have."
    if report.chance:
        scores = (f"{metric_label(name, report.k)} {v:.3f}" for name, v in report.chance.items())
        yield f"A random ranking scores {' and '.join(scores)}."
    if any(cell.cost is not None for cell in report.cells):
        total = total_cost(c for cell in report.cells for c in (cell.cost, cell.shared_cost))
        recorded = "" if total is None else f" The total for these cells is {_usd(total)} USD."
        yield f"USD/1k is the cost of 1,000 users.{recorded}"
    for prompt in dict.fromkeys(cell.prompt for cell in report.cells if cell.shared_cost != 0):
        own = [cell for cell in report.cells if cell.prompt == prompt]
        shared = total_cost(cell.shared_cost for cell in own)
        amount = "an unknown amount" if shared is None else f"{_usd(shared)} USD"
        yield (
            f"USD/1k leaves out {amount} for {prompt}'s calls that all users share, "
            f"in {count(len(own), 'cell')}."
        )
