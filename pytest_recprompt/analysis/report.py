"""The one report object, from which every output is drawn."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from pytest_recprompt.analysis import breakdown, comparisons
from pytest_recprompt.analysis.answer import Answer, find_answer, with_doubts
from pytest_recprompt.analysis.gates.verdicts import GateVerdict, judge_gate
from pytest_recprompt.analysis.lookup import Lookup
from pytest_recprompt.analysis.race import race_answer, race_notes
from pytest_recprompt.analysis.repeats import Repeats, analyse_repeats, repeat_notes
from pytest_recprompt.analysis.run import FORMAT, CellRun, Race, Run
from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.analysis.table import DATASET, ScoreTable
from pytest_recprompt.analysis.warnings import ReportWarning, find_warnings
from pytest_recprompt.llm.model import ModelIdentity
from pytest_recprompt.scores.clicks import CLICKS, Bias
from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric, metric_label
from pytest_recprompt.scores.results import Result, mean_over_problems, total_cost
from pytest_recprompt.text import count

_FEW_REACHABLE = 0.1  # of a dataset's problems


class CellRow(msgspec.Struct, frozen=True, kw_only=True):
    prompt: str
    model: str | None
    dataset: str
    users: int
    problems: int
    nothing_relevant: int
    ndcg: float
    hit: float
    scores: dict[Metric, float]
    """Means over users."""
    scores_by_problem: dict[Metric, float]
    cost: float | None
    failure_rate: float | None
    shared_cost: float | None
    input_tokens: int | None
    output_tokens: int | None
    unreadable: int
    cut_off: int
    unknown_ids: int
    unknown_rate: float | None


class Report(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    study: str
    k: int
    metrics: list[Metric]
    """The options are ranked and compared by the first, which is `lead`."""
    depth: int | None
    """The metrics' deepest cut-off. None if they look at whole rankings."""
    baseline: str
    models: list[ModelIdentity]
    """Those that have results. Runs of earlier releases, and CSV files, name none."""
    given_order: list[str]
    """The datasets whose order is a retriever's."""
    biases: dict[str, Bias] = {}
    """The position bias of each dataset, if the study has the built-in metric `clicks`."""
    partial: bool
    failed_cells: list[str]
    notes: list[str]
    cost: float | None
    """USD for all the cells, with their shared calls."""
    chance: dict[Metric, float] | None
    answer: Answer | None
    warnings: list[ReportWarning]
    """The most important comes first."""
    cells: list[CellRow]
    scores: list[breakdown.ScoreRow]
    segments: list[comparisons.Segment]
    repeats: list[Repeats]
    gains: list[breakdown.GainRow]
    mean_gains: list[breakdown.MeanGain]
    wilcoxon: list[comparisons.WilcoxonRow]
    lmem: list[comparisons.MixedRow]
    paired: list[comparisons.PairedRow]
    gates: list[GateVerdict]
    lookup: Lookup
    """The one part that report.json leaves out, as it is run.json and results.jsonl."""
    race: Race | None = None

    @property
    def lead(self) -> Metric:
        return self.metrics[0]

    @property
    def has_paper_metrics(self) -> bool:
        return tuple(self.metrics) == PAPER_METRICS

    @property
    def unit(self) -> str:
        """The word for what is ranked and paid for once: a user, unless some have several."""
        return "problem" if any(cell.problems > cell.users for cell in self.cells) else "user"

    def label(self, metric: Metric) -> str:
        return metric_label(metric, self.k)


def make_report(run: Run, rows: Sequence[Result]) -> Report:
    """Compute every figure, verdict and warning of a run from its rows."""
    scored = ScoredRun(run, rows)
    tables = {cell.id: scored.cells[cell.id] for cell in run.cells if cell.id in scored.cells}
    results = {cell: table.rows for cell, table in tables.items()}
    cells = [_cell_row(run, cell, tables[cell.id]) for cell in run.cells if cell.id in tables]
    failed = [str(cell.id) for cell in run.cells if cell.status in ("failed", "lost")]
    judged = [] if run.shards else [gate for gate in run.gates if not gate.is_left_out]
    gates = [judge_gate(gate, run, results) for gate in judged]
    warnings = find_warnings(scored, [gate._leaning for gate in gates]) if cells else []
    repeats = [found for cell in tables for found in analyse_repeats(run, cell, tables[cell])]
    gains = list(breakdown.gain_rows(scored))
    segments, segmented = comparisons.segment_slices(scored)
    tests = comparisons.against_baseline(scored, segmented)
    notes = [*_notes(scored, cells, tests), *repeat_notes(run, repeats)]
    if race := run.race:
        # The picks are among the options still in, and no test holds that ignores the looks.
        kept = (
            [] if failed else [r for option in race.still_in for r in scored.options[option].rows]
        )
        last = ScoredRun(run, kept)
        answer = None if failed else race_answer(race, scored, last)
        notes[:0] = race_notes(race, answer)
        segments, tests = comparisons.segment_slices(last)[0], comparisons.Tests([], [], [])
        warnings = [warning for warning in warnings if warning.kind != "users"]
    else:
        answer = find_answer(scored) if cells else None
    means = {m: scored.chance(m, scored.table).overall() for m in (run.metrics if cells else ())}
    return Report(
        study=run.study,
        k=run.k,
        metrics=run.metrics,
        depth=scored.depth,
        baseline=run.baseline,
        models=[model for model in run.models if any(cell.model == model.name for cell in cells)],
        given_order=sorted({cell.dataset for cell in run.cells if cell.given_order}),
        biases=run.biases if scored.table.is_clicks(CLICKS) else {},
        partial=len(cells) < len(run.cells),
        failed_cells=failed,
        notes=notes,
        cost=total_cost(cost for cell in cells for cost in (cell.cost, cell.shared_cost)),
        chance={metric: mean for metric, mean in means.items() if mean is not None} or None,
        answer=answer and with_doubts(answer, scored, warnings),
        warnings=warnings,
        cells=cells,
        scores=breakdown.score_rows(scored),
        segments=segments,
        repeats=repeats,
        gains=gains,
        mean_gains=[] if race else breakdown.mean_gains(gains, tests.wilcoxon),
        **tests._asdict(),
        gates=gates,
        lookup=Lookup(run, results),
        race=race,
    )


def _cell_row(run: Run, cell: CellRun, rows: ScoreTable) -> CellRow:
    def total(field: str) -> int | None:
        return None if np.isnan(found := rows.column(field).sum()) else int(found)

    first = rows.rows[0]
    return CellRow(
        **cell.id._asdict(),
        users=len(rows.members),
        problems=rows.problems,
        nothing_relevant=cell.nothing_relevant,
        ndcg=rows.mean("ndcg"),
        hit=rows.mean("hit"),
        scores={metric: rows.mean(metric) for metric in run.metrics},
        scores_by_problem={
            metric: mean_over_problems(first, rows.problem_scores(metric).tolist(), metric)
            for metric in run.metrics
        },
        cost=rows.total_cost,
        failure_rate=rows.failure_rate,
        shared_cost=cell.shared_cost,
        input_tokens=total("input_tokens"),
        output_tokens=total("output_tokens"),
        unreadable=total("unreadable") or 0,
        cut_off=total("cut_off") or 0,
        unknown_ids=total("unknown_ids") or 0,
        unknown_rate=rows.unknown_rate,
    )


def _notes(scored: ScoredRun, cells: Sequence[CellRow], tests: comparisons.Tests) -> Iterator[str]:
    """Yield what a reader must know about which results the figures cover."""
    run, table = scored.run, scored.table
    by_size = sorted(run.cells, key=lambda cell: cell.nothing_relevant)
    left_out = sum({cell.dataset: cell.nothing_relevant for cell in by_size}.values())
    if left_out and table.is_clicks(CLICKS):
        yield (
            f"Requests without a click ({left_out:,}) count as 0 in clicks. All other figures "
            "leave them out."
        )
    elif left_out:
        yield f"The scores and costs leave out {count(left_out, 'problem')} with nothing relevant."
    if run.stopped:
        yield "The run was stopped early, so no gate can pass."
    if run.shards:
        numbers = ", ".join(map(str, run.shards.numbers))
        yield (
            f"Shard {numbers} of {run.shards.count}. No gate is judged until "
            "`recprompt report` merges all the shards."
        )
    if cells and len(cells) < len(run.cells):
        yield (
            f"Part of the study: {len(cells):,} of {count(len(run.cells), 'cell')}. "
            "The comparisons, and the correction for their number, cover only these."
        )
    yield from filter(None, [_why_not_compared(run, cells, tests)])
    if (counted := len(table.members)) > table.users:
        yield (
            f"The datasets share users, so there are {count(table.users, 'different user')}, and "
            f"{counted:,} when each dataset's are added up. Intervals and Wilcoxon's marks count "
            "each user once."
        )
    for dataset, problems in scored.problems.split(DATASET).items():
        total = len(problems)
        reachable = sum(bool(row.rank or row.unranked_relevant) for row in problems.rows)
        if reachable < _FEW_REACHABLE * total:
            yield (
                f"In {total - reachable:,} of the {count(total, 'problem')} of {dataset}, "
                "no relevant item is among the candidates, so no ranking can find one. "
                'Check that "relevant" spells the ids as the candidates do.'
            )


def _why_not_compared(run: Run, cells: Sequence[CellRow], tests: comparisons.Tests) -> str | None:
    prompts, paired = {cell.prompt for cell in cells}, tests.paired
    if not cells and {cell.status for cell in run.cells} - {"unselected"} == {"skipped"}:
        return "Every cell was skipped."
    if not cells:
        return "There are no results: cannot tell which prompt is better."
    if len(prompts) > 1 and all(cell.prompt != run.baseline for cell in run.cells):
        return (
            f"No prompt is named {run.baseline!r}, so no change from a baseline is shown. "
            "Name one of the study's prompts with baseline=."
        )
    if run.baseline not in prompts:
        return f"There are no results for the baseline, {run.baseline!r}, so nothing is compared."
    if paired and all(row.p is None for row in paired):
        return "With one user, cannot tell which prompt is better."
    if paired and all(row.ties == row.users for row in paired):
        return "All prompts tie on every user: cannot tell which is better."
    if paired and not tests.lmem and all(cell.model for cell in cells):
        return "The mixed model has no fit, as the scores are constant."
    return None
