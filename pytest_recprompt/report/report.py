"""The one report object, from which every output is drawn. It is report.json as it stands."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import msgspec

from pytest_recprompt.report import comparisons
from pytest_recprompt.report.gates import GateVerdict, judge_gate
from pytest_recprompt.report.run import FORMAT, CellRun, Run
from pytest_recprompt.scoring import metrics
from pytest_recprompt.scoring.results import CellId, CellResult, Result, all_known, total_tokens
from pytest_recprompt.stats.scores import Scores
from pytest_recprompt.text import count


class CellRow(msgspec.Struct, frozen=True, kw_only=True):
    prompt: str
    model: str | None
    dataset: str
    users: int
    ndcg: float
    hit: float
    cost: float | None
    failure_rate: float | None
    shared_cost: float | None
    input_tokens: int | None
    output_tokens: int | None


class Report(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    study: str
    k: int
    baseline: str
    partial: bool
    notes: list[str]
    chance: dict[metrics.Metric, float] | None
    cells: list[CellRow]
    wilcoxon: list[comparisons.WilcoxonRow]
    lmem: list[comparisons.MixedRow]
    paired: list[comparisons.PairedRow]
    gates: list[GateVerdict]


def make_report(run: Run, rows: Sequence[Result]) -> Report:
    results: dict[CellId, list[Result]] = defaultdict(list)
    for row in rows:
        results[CellId(row.prompt, row.model, row.dataset)].append(row)
    cells = [_cell_row(cell, results[cell.id]) for cell in run.cells if results[cell.id]]
    scores = Scores(rows)
    lmem = list(comparisons.mixed_rows(scores, run.baseline))
    paired = list(comparisons.paired_rows(scores, run.baseline))
    return Report(
        study=run.study,
        k=run.k,
        baseline=run.baseline,
        partial=len(cells) < len(run.cells),
        notes=list(_notes(run, cells, paired, lmem)),
        chance=_chance(rows, run.k),
        cells=cells,
        wilcoxon=list(comparisons.wilcoxon_rows(scores, run.baseline)),
        lmem=lmem,
        paired=paired,
        gates=[judge_gate(gate, run, results) for gate in run.gates if not gate.is_left_out],
    )


def _cell_row(cell: CellRun, rows: Sequence[Result]) -> CellRow:
    result = CellResult(rows)
    return CellRow(
        **cell.id._asdict(),
        users=result.users,
        ndcg=result.ndcg,
        hit=result.hit,
        cost=result.cost,
        failure_rate=result.failure_rate if all_known(row.ranked for row in rows) else None,
        shared_cost=cell.shared_cost,
        input_tokens=total_tokens(row.input_tokens for row in rows),
        output_tokens=total_tokens(row.output_tokens for row in rows),
    )


def _chance(rows: Sequence[Result], k: int) -> dict[metrics.Metric, float] | None:
    """What a random ranking of these problems scores on average."""
    problems = {(row.dataset, row.user): len(row.ranking or ()) for row in rows}
    sizes = Counter(sorted(problems.values()))
    if not sizes or 0 in sizes:
        return None
    return {
        name: fmean(
            [fmean(metric(rank, k) for rank in range(1, size + 1)) for size in sizes],
            list(sizes.values()),
        )
        for name, metric in metrics.METRICS.items()
    }


def _notes(
    run: Run,
    cells: Sequence[CellRow],
    paired: Sequence[comparisons.PairedRow],
    lmem: Sequence[comparisons.MixedRow],
) -> Iterator[str]:
    if run.stopped:
        yield "The run was stopped early, so no gate can pass."
    if not cells:
        yield "There are no results: cannot tell which prompt is better."
        return
    if len(cells) < len(run.cells):
        yield (
            f"Part of the study: {len(cells):,} of {count(len(run.cells), 'cell')}. "
            "Holm's correction and the mixed model cover only these."
        )
    prompts = {cell.prompt for cell in cells}
    if run.baseline not in prompts:
        yield f"There are no results for the baseline, {run.baseline!r}, so nothing is compared."
    elif paired and all(row.p is None for row in paired):
        yield "With one user, cannot tell which prompt is better."
    elif paired and all(row.ties == row.users for row in paired):
        yield "All prompts tie on every user: cannot tell which is better."
    elif paired and not lmem and all(cell.model for cell in cells):
        yield "The mixed model has no fit, as the scores are constant."
