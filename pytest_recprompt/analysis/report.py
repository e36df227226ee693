"""The one report object, from which every output is drawn."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from pytest_recprompt.analysis import comparisons
from pytest_recprompt.analysis.answer import MARGIN, Answer, find_answer
from pytest_recprompt.analysis.breakdown import GainRow, ScoreRow, gain_rows, score_rows
from pytest_recprompt.analysis.examples import Example, find_examples
from pytest_recprompt.analysis.gates.outcomes import GateVerdict, judge_gate
from pytest_recprompt.analysis.run import FORMAT, CellRun, Run
from pytest_recprompt.analysis.stats.chance import chance
from pytest_recprompt.analysis.stats.facts import Sheet
from pytest_recprompt.analysis.stats.scores import Arm, Scores
from pytest_recprompt.analysis.warnings import Alert, find_warnings
from pytest_recprompt.scores import metrics
from pytest_recprompt.scores.results import CellId, CellResult, Result, all_known, total_tokens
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
    failed_cells: list[str]
    notes: list[str]
    chance: dict[metrics.Metric, float] | None
    answer: Answer | None
    warnings: list[Alert]
    cells: list[CellRow]
    scores: list[ScoreRow]
    gains: list[GainRow]
    wilcoxon: list[comparisons.WilcoxonRow]
    lmem: list[comparisons.MixedRow]
    paired: list[comparisons.PairedRow]
    gates: list[GateVerdict]
    examples: list[Example]
    """The one part that report.json leaves out, as run.json has the conversations."""


def make_report(run: Run, rows: Sequence[Result], margin: float = MARGIN) -> Report:
    results: dict[CellId, list[Result]] = defaultdict(list)
    for row in rows:
        results[CellId(row.prompt, row.model, row.dataset)].append(row)
    cells = [_cell_row(cell, results[cell.id]) for cell in run.cells if results[cell.id]]
    arms = list(dict.fromkeys((cell.prompt, cell.model) for cell in cells))
    scores, sheet = Scores(rows), Sheet(rows)
    pairs = comparisons.baseline_pairs(scores, run.baseline)
    lmem = list(comparisons.mixed_rows(scores, run.baseline))
    paired = list(comparisons.paired_rows(scores, run.baseline))
    judged = [] if run.shards else [gate for gate in run.gates if not gate.is_left_out]
    return Report(
        study=run.study,
        k=run.k,
        baseline=run.baseline,
        partial=len(cells) < len(run.cells),
        failed_cells=[str(cell.id) for cell in run.cells if cell.status in ("failed", "lost")],
        notes=list(_notes(run, cells, paired, lmem)),
        chance=_chance(arms, sheet, run.k) if arms else None,
        answer=find_answer(arms, sheet, run.k, margin) if arms else None,
        warnings=list(find_warnings(arms, sheet, scores, pairs, run.k, margin)) if arms else [],
        cells=cells,
        scores=list(score_rows(arms, sheet, scores, pairs, run.k)),
        gains=list(gain_rows(scores, pairs)),
        wilcoxon=list(comparisons.wilcoxon_rows(scores, run.baseline)),
        lmem=lmem,
        paired=paired,
        gates=[judge_gate(gate, run, results) for gate in judged],
        examples=list(find_examples(run, results)),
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


def _chance(arms: Sequence[Arm], sheet: Sheet, k: int) -> dict[metrics.Metric, float] | None:
    """What a random ranking of these problems scores on average."""
    sizes = np.fmax.reduce([sheet[arm].candidates for arm in arms])
    means = {name: found[0] for name in metrics.METRICS if (found := chance(sizes, k, name))}
    return means or None


def _notes(
    run: Run,
    cells: Sequence[CellRow],
    paired: Sequence[comparisons.PairedRow],
    lmem: Sequence[comparisons.MixedRow],
) -> Iterator[str]:
    if run.stopped:
        yield "The run was stopped early, so no gate can pass."
    if run.shards:
        numbers = ", ".join(map(str, run.shards.numbers))
        yield (
            f"Shard {numbers} of {run.shards.count}. No gate is judged until "
            "`recprompt report` merges all the shards."
        )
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
