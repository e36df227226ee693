"""A plan: what recording would buy, and whether the users are enough for each gate."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from msgspec.structs import replace

from pytest_recprompt.analysis.gates import evidence
from pytest_recprompt.analysis.gates.comparison import Comparison, compare
from pytest_recprompt.analysis.gates.sizing import size_gate
from pytest_recprompt.analysis.run import Claim, share_of
from pytest_recprompt.analysis.stats.paired import mean
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.planning.plans import CellPlan, cost_range
from pytest_recprompt.engine.rows import make_row
from pytest_recprompt.engine.solver import Outcome
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.render.spending import plan_lines
from pytest_recprompt.scores.accepted import AcceptedCell, read_accepted
from pytest_recprompt.scores.metrics import built_in, metric_label
from pytest_recprompt.scores.results import (
    CellId,
    CellResult,
    Result,
    mean_over_users,
    score_of,
    total_cost,
)
from pytest_recprompt.study.design import Design
from pytest_recprompt.study.evaluator import Evaluator
from pytest_recprompt.text import count, printable, usd

# A simulated prompt ranks by normal noise, plus _SKILL for a relevant item. Its rewording has the
# same skill, and this share of the noise. Among ten candidates, both then score an nDCG@3 of 0.45,
# and users' differences have the standard deviation of 0.3 that real prompts have.
_SKILL, _SHARED = 0.8, 0.88
_SIMULATED_USERS, _MOST_DRAWS = 1500, 15
_USUAL_GAIN = 0.05
_MOST_SHOWN = 20


@dataclass(frozen=True)
class GateSize:
    """How often one gate would pass a harmless change, or for `beats` a gain that matters."""

    name: str
    users: int
    pass_rate: float
    users_needed: int | None
    """To pass four times in five. None if a million are too few."""
    cost: float | None
    """USD to record the gate's cells on that many users. None if that is unknown."""
    is_measured: bool
    """Both sides are recorded, so that nothing is assumed about how far they differ."""
    _text: str

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True, repr=False)
class Plan:
    """An estimate of what recording would buy. Printed, it has a row for each model."""

    calls: int
    reused: int
    """Calls that would be copied from other cells, for nothing."""
    input_tokens: int
    output_tokens: int
    cost: float | None
    """USD; None if a price is unknown."""
    cost_range: tuple[float, float] | None
    """It is meant to hold the real cost nine times in ten."""
    batch_cost: float | None
    """With batches for the models that have them."""
    _text: str = field(compare=False)
    gates: tuple[GateSize, ...] = ()
    """For each statistical gate: its `name`, `users`, `pass_rate`, `users_needed` and `cost`."""

    def __repr__(self) -> str:
        return self._text


def make_plan(
    evaluator: Evaluator,
    cells: Mapping[Job, CellPlan],
    gates: Mapping[Design, Iterable[tuple[str, Claim]]],
    *,
    verbose: bool = False,
) -> Plan:
    """Add up the cells' plans that have no error, and size each study's named gates."""
    cells = {job: plan for job, plan in cells.items() if not plan.error}
    sizes = [s for design in gates for s in _Sizer(evaluator, design, cells).sizes(gates[design])]
    plans = list(cells.values())
    lines = plan_lines(plans, evaluator.budget, in_batches=evaluator.batch, every_cell=verbose)
    return Plan(
        calls=sum(plan.calls for plan in plans),
        reused=sum(plan.reused for plan in plans),
        input_tokens=round(sum(plan.input_tokens for plan in plans)),
        output_tokens=round(sum(plan.output_tokens for plan in plans)),
        cost=total_cost(plan.cost for plan in plans),
        cost_range=cost_range(plans),
        batch_cost=total_cost(plan.batch_cost for plan in plans),
        _text="\n".join(map(printable, [*lines, *_size_lines(sizes, every_gate=verbose)])),
        gates=tuple(sizes),
    )


def _size_lines(sizes: Sequence[GateSize], *, every_gate: bool) -> Iterator[str]:
    if not sizes:
        return
    yield from ("", "Are the users enough?")
    shown = sizes if every_gate else sorted(sizes, key=lambda size: size.pass_rate)[:_MOST_SHOWN]
    yield from (f"  {size}" for size in shown)
    if rest := len(sizes) - len(shown):
        yield f"  and {rest:,} more, which would pass more often"
    if assumed := sum(not size.is_measured for size in sizes):
        yield (
            f"For {count(assumed, 'gate')} there is no recorded edit to measure, so the plan "
            "assumes a typical rewording."
        )


class _Sizer:
    """Sizes one study's gates: on its recorded rows, or else on a simulated rewording."""

    def __init__(self, evaluator: Evaluator, design: Design, plans: Mapping[Job, CellPlan]) -> None:
        self._evaluator, self._design, self._plans = evaluator, design, plans
        self._k = design.settings.k
        run = evaluator.new_run(design, (job for job in design.jobs.values() if job in plans))
        self._conditions = {cell.id: cell.conditions for cell in run.cells}
        self._requests, self._margin = run.requests, run.margin
        self._accepted: dict[CellId, AcceptedCell] = {}
        with suppress(RecpromptError):  # the run itself reports a damaged file
            self._accepted = read_accepted(evaluator.accepted_file(design.name))
        # Many gates name the same cells.
        self._recorded, self._cost = cache(self._replay), cache(self._whole_cost)
        self._simulated = cache(self._simulate)

    def sizes(self, gates: Iterable[tuple[str, Claim]]) -> Iterator[GateSize]:
        """Yield the statistical gates whose cells are planned, and which have users to judge."""
        for name, claim in gates:
            is_planned = all(self._design.jobs[cell] in self._plans for cell in claim.cells())
            if claim.is_on_scores and is_planned:
                with suppress(RecpromptError):  # a metric's own error is for the run to report
                    yield from self._size(name, claim)

    def _size(self, name: str, claim: Claim) -> Iterator[GateSize]:
        measured = self._measured(claim)
        samples = [measured] if measured else self._assumed(claim)
        if not samples[0].new:
            return
        level = abs(mean(samples[0].paired.old))
        margin, models = None, 1
        if not measured:
            models = math.ceil(len(claim.pairs) / len(samples[0].pairs))
            if not samples[0].is_clicks and (known := self._reference_score(claim)):
                level, margin = known, claim.margin * known if claim.relative else None
        gain, words = self._gain(claim, level)
        size = size_gate(samples, by=claim.by, gain=gain, margin=margin, models=models)
        cost = total_cost(map(self._cost, claim.cells())) if size.needed else None
        cost = cost and cost * (size.needed or 0) / size.users
        price = "an unknown cost" if cost is None else f"{usd(cost)} USD"
        text = f"{name}: with {count(size.users, 'user')}, {words} {size}"
        text += f", for {price}." if size.needed and cost != 0 else "."
        if not measured and (lacking := self._not_accepted(claim)):
            text += f" The gate leaves out {count(lacking, 'problem')} until they are accepted."
        yield GateSize(name, size.users, size.pass_rate, size.needed, cost, bool(measured), text)

    def _not_accepted(self, claim: Claim) -> int:
        """Return how many problems were added to a cell since it was accepted, at most."""
        added = [0]
        for cell, other in claim.pairs:
            if claim.accepted and other in self._accepted:
                tasks = self._evaluator.datasets.problems(self._design.jobs[cell]).tasks
                known = {row.key[0] for row in self._accepted[other].users}
                added.append(len({task.case.problem.id for task in tasks} - known))
        return max(added)

    def _gain(self, claim: Claim, level: float) -> tuple[float, str]:
        """Return the true difference that the gate should pass, and the words for it."""
        if claim.relation == "no_worse_than":
            return 0, "a harmless change"
        margin = self._margin or (_USUAL_GAIN if built_in(claim.metric, self._k) else "5%")
        gain = (share_of(margin) or 0) * level if isinstance(margin, str) else margin
        return gain, f"a true {'gain' if claim.relation == 'beats' else 'loss'} of {margin}"

    def _measured(self, claim: Claim) -> Comparison | None:
        """Return the gate's own comparison, if both sides are recorded and they differ."""
        if claim.accepted and not all(other in self._accepted for _, other in claim.pairs):
            return None
        if not all(self._is_recorded(cell) for cell in claim.cells()):
            return None
        results = {cell: self._recorded(cell) for cell in claim.cells()}
        whole = compare(claim, results, self._k, self._accepted, self._conditions, self._requests)
        found = whole.narrowed()
        if not found.new or evidence.unscored(whole) or found.is_unchanged:
            return None
        return found

    def _assumed(self, claim: Claim) -> list[Comparison]:
        """Return comparisons of a simulated prompt with its rewording, on the gate's problems."""
        cells = {cell.dataset: cell for cell, _ in claim.pairs}
        pairs = [(CellId("new", None, name), CellId("old", None, name)) for name in cells]
        claim = replace(claim, pairs=pairs, accepted=False)
        conditions = {side: self._conditions[cells[side.dataset]] for p in pairs for side in p}

        def drawn(number: int) -> Comparison:
            rows = {c: r for name in cells for c, r in self._simulated(name, number).items()}
            return compare(claim, rows, self._k, {}, conditions, self._requests).narrowed()

        first = drawn(0)
        # A few users are drawn many times, so that the figures do not rest on one draw.
        draws = min(_MOST_DRAWS, math.ceil(_SIMULATED_USERS / max(1, first.new.users)))
        return [first, *map(drawn, range(1, draws))]

    def _simulate(self, dataset: str, number: int) -> dict[CellId, CellResult]:
        job = next(job for job in self._design.jobs.values() if job.id.dataset == dataset)
        random = np.random.default_rng(number)
        rows = {CellId(side, None, dataset): list[Result]() for side in ("new", "old")}
        for task in self._evaluator.datasets.problems(job).tasks:
            if task.repeat > 1:
                break
            case = task.case
            shared, *noises = random.normal(size=(3, len(case.numbers)))
            shared = _SHARED**0.5 * shared + [_SKILL * (i in case.relevant) for i in case.numbers]
            for (cell, side), noise in zip(rows.items(), noises, strict=True):
                outcome = Outcome(case, cell.prompt)
                outcome.ranked = (np.argsort((1 - _SHARED) ** 0.5 * noise - shared) + 1).tolist()
                side.append(replace(make_row(job, task, outcome), prompt=cell.prompt, model=None))
        return {cell: CellResult(side) for cell, side in rows.items()}

    def _reference_score(self, claim: Claim) -> float | None:
        """Return the reference's mean, if it is accepted or recorded."""
        means = []
        for _, other in claim.pairs:
            if claim.accepted and other in self._accepted:
                means.append(self._accepted[other].summary.get(metric_label(claim.metric, self._k)))
            elif not claim.accepted and self._is_recorded(other):
                rows = self._recorded(other).rows
                scores = [score_of(row, claim.metric, self._k) or 0 for row in rows]
                means.append(mean_over_users(rows, scores))
        known = [value for value in means if value is not None]
        return abs(mean(np.array(known))) if known else None

    def _is_recorded(self, cell: CellId) -> bool:
        plan = self._plans[self._design.jobs[cell]]
        return not (plan.calls or plan.reused)

    def _replay(self, cell: CellId) -> CellResult:
        return CellResult(self._evaluator.run_cell(self._design.jobs[cell], "none").rows)

    def _whole_cost(self, cell: CellId) -> float | None:
        """Return what a cell costs with none of its calls recorded."""
        if self._is_recorded(cell):
            return self._recorded(cell).cost
        job = self._design.jobs[cell]
        plan = self._plans[job]
        if not plan.calls or job.cassette(self._evaluator.cassettes).exists():
            plan = self._evaluator.plan({job: "rewrite"})[job]
        return None if plan.error else plan.cost
