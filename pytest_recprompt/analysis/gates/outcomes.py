"""A gate's verdict in a run, and its outcome as a test."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from pytest_recprompt.analysis.gates.changes import Change, find_change
from pytest_recprompt.analysis.gates.comparison import Verdict
from pytest_recprompt.analysis.gates.pairing import ProblemCounts
from pytest_recprompt.analysis.gates.verdicts import judge
from pytest_recprompt.analysis.run import GateRun, Run, Status
from pytest_recprompt.scores.accepted import Conditions
from pytest_recprompt.scores.results import CellId, CellResult, Result
from pytest_recprompt.text import printable

Outcome = Literal["passed", "failed", "xfailed", "xpassed"]

_WHY_MISSING: dict[Status, str] = {
    "failed": "failed",
    "skipped": "was skipped",
    "raced": "lacks users, as a race stopped it: record the rest to judge it",
    "lost": "did not finish, or its results were lost",
    "unused": "has a test that never calls cell.run()",
}
_NO_TEST = "has no test in this run: put a @study.parametrize test in the gate's file"


class GateVerdict(msgspec.Struct, frozen=True):
    id: str
    verdict: Verdict
    outcome: Outcome
    """Of the gate as a test, once an xfail mark is applied."""
    message: str
    problems: ProblemCounts | None = None
    """Of a gate against ACCEPTED; false when all three are 0. The message states them too."""
    change: Change | None = None
    """The two sides' figures, of a gate against ACCEPTED, on a limit, or that failed."""


def judge_gate(
    gate: GateRun,
    run: Run,
    results: Mapping[CellId, Sequence[Result]],
    why_unselected: str = _NO_TEST,
) -> GateVerdict:
    statuses = {cell.id: cell.status for cell in run.cells}
    missing = [
        f"{cell} {why_unselected if status == 'unselected' else _WHY_MISSING[status]}"
        for cell in gate.claim.cells()
        if (status := statuses.get(cell, "lost")) != "passed"
    ]
    if missing or run.stopped:
        # xfail expects a claim not to hold. It is no excuse for never having looked.
        cause = "the run was stopped early" if run.stopped else "evidence is missing"
        more = [f"and {len(missing) - 10} more"] if len(missing) > 10 else []
        lines = [f"This gate cannot pass: {cause}.", *missing[:10], *more]
        return GateVerdict(gate.id, "fail", "failed", _message(lines))
    if gate.fault:
        return GateVerdict(gate.id, "fail", "failed", _message([gate.fault]))
    shared = {cell.id: cell.shared_cost for cell in run.cells}
    own = {cell: CellResult(results.get(cell, ()), shared[cell]) for cell in gate.claim.cells()}
    claim, accepted = gate.claim, {cell.id: cell for cell in gate.accepted}
    judged = judge(claim, own, run.k, accepted, _conditions(run))
    verdict, lines = judged.verdict, judged.lines
    if gate.other_models:
        references = " or ".join(f"ACCEPTED.on({model!r})" for model in gate.other_models)
        advice = f"To judge a change of model, make the gate's reference {references}."
        lines = [lines[0], advice, *lines[1:]]
    outcome: Outcome = "passed" if judged.passes(claim) else "failed"
    if gate.xfail is not None and judged.has_evidence:
        if outcome == "failed":
            outcome = "xfailed"
        elif gate.strict:
            outcome, lines = "failed", [f"[XPASS(strict)] {lines[0]}", *lines[1:]]
        else:
            outcome = "xpassed"
    change, is_finding = None, claim.relation in ("beats", "loses_to") and not claim.accepted
    if judged.comparison and (outcome == "failed" or not is_finding):
        edits = (cell.edit for cell in run.cells if cell.edit and cell.id in own and claim.accepted)
        change = find_change(judged.comparison, run.metrics, accepted, next(edits, []))
    return GateVerdict(gate.id, verdict, outcome, _message(lines), judged.problems, change)


def _conditions(run: Run) -> dict[CellId, Conditions]:
    """Return each cell's conditions, or for a run from an older release, what it does tell."""
    return {
        cell.id: cell.conditions
        if cell.conditions.fallback
        else Conditions(shuffle=run.shuffle, fallback="given" if cell.given_order else None)
        for cell in run.cells
    }


def _message(lines: Sequence[str]) -> str:
    return "\n  ".join(map(printable, lines))
