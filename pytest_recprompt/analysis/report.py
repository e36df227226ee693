"""The one report object, from which every output is drawn."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from statistics import fmean

import msgspec

from pytest_recprompt.analysis import breakdown, comparisons
from pytest_recprompt.analysis.answer import Answer, find_answer, with_warnings
from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.comparisons import Segment, analyse_segments
from pytest_recprompt.analysis.gates.verdicts import GateVerdict, judge_gate
from pytest_recprompt.analysis.lookup import Lookup
from pytest_recprompt.analysis.race_report import as_raced
from pytest_recprompt.analysis.repeats import Repeats, analyse_repeats, repeat_notes
from pytest_recprompt.analysis.run import FORMAT, CellRun, Race, Run
from pytest_recprompt.analysis.warnings import ReportWarning, find_warnings
from pytest_recprompt.llm.model import ModelIdentity
from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric, metric_label
from pytest_recprompt.scores.results import (
    CellId,
    Result,
    all_known,
    scores_of,
    total_cost,
    total_tokens,
)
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


class Report(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    study: str
    k: int
    metrics: list[Metric]
    """The first leads."""
    depth: int | None
    """The metrics' deepest cut-off. None if they look at whole rankings."""
    baseline: str
    models: list[ModelIdentity]
    """Those that have results. Runs of earlier releases, and CSV files, name none."""
    given_order: list[str]
    """The datasets whose order is a retriever's."""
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
    segments: list[Segment]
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
    results: dict[CellId, list[Result]] = defaultdict(list)
    for name, own in groupby(rows, attrgetter(*CellId._fields)):
        results[CellId(*name)] += own
    arrays = Arrays(run, rows)
    scores, segmented = arrays.scores, analyse_segments(arrays)
    cells = [_cell_row(arrays, cell, results[cell.id]) for cell in run.cells if results[cell.id]]
    wilcoxon = list(comparisons.wilcoxon_rows(scores, scores.slices, run))
    lmem = list(comparisons.mixed_rows(scores, run))
    paired = list(comparisons.paired_rows(scores, scores.slices, run))
    gains = list(breakdown.gain_rows(arrays))
    repeats = [one for c in run.cells for one in analyse_repeats(run, c.id, results[c.id])]
    judged = [] if run.shards else [gate for gate in run.gates if not gate.is_left_out]
    report = Report(
        study=run.study,
        k=run.k,
        metrics=run.metrics,
        depth=arrays.depth,
        baseline=run.baseline,
        models=[model for model in run.models if any(cell.model == model.name for cell in cells)],
        given_order=sorted({cell.dataset for cell in run.cells if cell.given_order}),
        partial=len(cells) < len(run.cells),
        failed_cells=[str(cell.id) for cell in run.cells if cell.status in ("failed", "lost")],
        notes=[
            *_notes(run, cells, paired, lmem),
            *_shared_users(arrays),
            *_unreachable(arrays),
            *repeat_notes(run, repeats),
        ],
        cost=total_cost(cost for cell in cells for cost in (cell.cost, cell.shared_cost)),
        chance=_chance(arrays) if cells else None,
        answer=find_answer(arrays) if cells else None,
        warnings=find_warnings(arrays) if cells else [],
        cells=cells,
        scores=list(breakdown.score_rows(arrays)),
        segments=segmented.segments,
        repeats=repeats,
        gains=gains,
        mean_gains=breakdown.mean_gains(gains, wilcoxon),
        wilcoxon=wilcoxon + segmented.wilcoxon,
        lmem=lmem,
        paired=paired + segmented.paired,
        gates=[judge_gate(gate, run, results) for gate in judged],
        lookup=Lookup(run, results),
    )
    report = as_raced(report, arrays, run.race) if run.race else report
    answer = report.answer and with_warnings(report.answer, report.warnings)
    return msgspec.structs.replace(report, answer=answer)


def _cell_row(arrays: Arrays, cell: CellRun, rows: Sequence[Result]) -> CellRow:
    arm, users, run = (cell.prompt, cell.model), arrays.datasets[cell.dataset], arrays.run
    own, ranked = arrays.columns(arm, users), all_known([row.ranked for row in rows])
    ndcg, hit = arrays.means(arm, users, PAPER_METRICS).values()
    return CellRow(
        **cell.id._asdict(),
        users=own.users,
        problems=own.problems,
        nothing_relevant=cell.nothing_relevant,
        ndcg=ndcg,
        hit=hit,
        scores=arrays.means(arm, users, run.metrics),
        scores_by_problem={
            metric: fmean(all_known(scores_of(rows, metric, run.k)) or ()) for metric in run.metrics
        },
        cost=own.total_cost,
        failure_rate=ranked.count(0) / len(ranked) if ranked else None,
        shared_cost=cell.shared_cost,
        input_tokens=total_tokens([row.input_tokens for row in rows]),
        output_tokens=total_tokens([row.output_tokens for row in rows]),
        unreadable=int(own.unreadable.sum()),
        cut_off=int(own.cut_off.sum()),
        unknown_ids=int(own.unknown_ids.sum()),
    )


def _chance(arrays: Arrays) -> dict[Metric, float] | None:
    """Return what a random ranking scores, for each metric on which that is known."""
    means = {name: arrays.chance(name, arrays.everyone).overall() for name in arrays.run.metrics}
    return {name: mean for name, mean in means.items() if mean is not None} or None


def _shared_users(arrays: Arrays) -> Iterator[str]:
    if (counted := len(arrays.ids)) > (distinct := len(set(arrays.ids.tolist()))):
        yield (
            f"The datasets share users, so there are {count(distinct, 'different user')}, and "
            f"{counted:,} when each dataset's are added up. Intervals count each user once."
        )


def _unreachable(arrays: Arrays) -> Iterator[str]:
    """Name the datasets on which nearly every problem scores 0, whatever the ranking."""
    problems = Counter(row.dataset for _, row in arrays.problems)
    reachable = Counter(row.dataset for _, row in arrays.problems if row.rank)
    for dataset, total in sorted(problems.items()):
        if reachable[dataset] < _FEW_REACHABLE * total:
            yield (
                f"In {total - reachable[dataset]:,} of the {count(total, 'problem')} of {dataset}, "
                "no relevant item is among the candidates, so no ranking can find one. "
                'Check that "relevant" spells the ids as the candidates do.'
            )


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
    unscored: dict[str, int] = defaultdict(int)
    for cell in run.cells:
        unscored[cell.dataset] = max(unscored[cell.dataset], cell.nothing_relevant)
    if left_out := sum(unscored.values()):
        yield f"The scores and costs leave out {count(left_out, 'problem')} with nothing relevant."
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
        is_absent = len(prompts) > 1 and all(cell.prompt != run.baseline for cell in run.cells)
        yield (
            f"There are no results for the baseline, {run.baseline!r}, so nothing is compared."
            + " Name one of the study's prompts with baseline=." * is_absent
        )
    elif paired and all(row.p is None for row in paired):
        yield "With one user, cannot tell which prompt is better."
    elif paired and all(row.ties == row.users for row in paired):
        yield "All prompts tie on every user: cannot tell which is better."
    elif paired and not lmem and all(cell.model for cell in cells):
        yield "The mixed model has no fit, as the scores are constant."
