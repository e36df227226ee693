"""A gate's verdict, from the results of the cells that it names and from nothing else."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Literal

import msgspec

from pytest_recprompt.analysis.gates import evidence, relations
from pytest_recprompt.analysis.gates.changes import Change, find_change
from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement, Verdict, segment_name
from pytest_recprompt.analysis.gates.pairing import Pairing, ProblemCounts, is_edited
from pytest_recprompt.analysis.gates.sizing import size_gate
from pytest_recprompt.analysis.position_bias import Leaning
from pytest_recprompt.analysis.run import Claim, GateRun, Run, Status
from pytest_recprompt.analysis.table import ScoreTable, SegmentLabel
from pytest_recprompt.scores.accepted import AcceptedCell, Conditions
from pytest_recprompt.scores.clicks import Bias, Requests
from pytest_recprompt.scores.results import CellId, CellResult, Result, total_cost
from pytest_recprompt.text import count, listed, printable

GateOutcome = Literal["passed", "failed", "xfailed", "xpassed"]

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
    outcome: GateOutcome
    """Of the gate as a test, once an xfail mark is applied."""
    lines: list[str]
    """A sentence that states the verdict, and then the evidence for it."""
    problems: ProblemCounts | None = None
    """Of a gate against ACCEPTED; false when all three are 0. The message states them too."""
    change: Change | None = None
    """The two sides' figures, of a gate against ACCEPTED, on a limit, or that failed."""
    _leaning: Leaning | None = None

    @property
    def message(self) -> str:
        """The lines as one text, as pytest prints it."""
        return "\n  ".join(map(printable, self.lines))

    def _stored(self) -> dict[str, object]:
        """Return the gate's entry in report.json, which has the message in place of the lines."""
        keys = "id", "verdict", "outcome", "message", "problems", "change"
        return {key: getattr(self, key) for key in keys}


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
        return GateVerdict(gate.id, "fail", "failed", lines)
    if gate.fault:
        return GateVerdict(gate.id, "fail", "failed", [gate.fault])
    shared = {cell.id: cell.shared_cost for cell in run.cells}
    ran = {cell: CellResult(results.get(cell, ()), shared[cell]) for cell in gate.claim.cells()}
    claim, accepted = gate.claim, {cell.id: cell for cell in gate.accepted}
    judged = judge(claim, ran, run.k, accepted, _conditions(run), run.requests)
    verdict, lines = judged.verdict, judged.lines
    if gate.other_models:
        references = " or ".join(f"ACCEPTED.on({model!r})" for model in gate.other_models)
        hint = f"To judge a change of model, make the gate's reference {references}."
        lines = [lines[0], hint, *lines[1:]]
    outcome: GateOutcome = "passed" if judged.passes(claim) else "failed"
    if gate.xfail is not None and judged.has_evidence:
        if outcome == "failed":
            outcome = "xfailed"
        elif gate.strict:
            outcome, lines = "failed", [f"[XPASS(strict)] {lines[0]}", *lines[1:]]
        else:
            outcome = "xpassed"
    change, is_finding = None, claim.relation in ("beats", "loses_to") and not claim.accepted
    if judged.comparison and (outcome == "failed" or not is_finding):
        edits = (cell.edit for cell in run.cells if cell.edit and cell.id in ran and claim.accepted)
        change = find_change(judged.comparison, run.metrics, accepted, next(edits, []))
    return GateVerdict(gate.id, verdict, outcome, lines, judged.problems, change, judged.leaning)


def _conditions(run: Run) -> dict[CellId, Conditions]:
    """Return each cell's conditions, or for a run from an older release, what it does tell."""
    return {
        cell.id: cell.conditions
        if cell.conditions.fallback
        else Conditions(shuffle=run.shuffle, fallback="given" if cell.given_order else None)
        for cell in run.cells
    }


_RELATIONS = {
    "beats": ("beats {reference}", relations.judge_superiority),
    "loses_to": ("loses to {reference}", relations.judge_superiority),
    "no_worse_than": ("is no worse than {reference}", relations.judge_regression),
    "costs_no_more_than": ("costs no more than {reference}", relations.judge_cost),
    "fails_no_more_than": ("fails no more often than {reference}", relations.judge_failures),
    "takes_no_longer_than": ("takes no longer than {seconds:g} s", relations.judge_latency),
}
ON_SCORES = ("beats", "loses_to", "no_worse_than")
_MOST_SEGMENTS_SHOWN = 20
_ACCEPT_AGAIN = (
    "Run the accepted code, without this change, with --recprompt-accept. That needs no new call."
)


def judge(
    claim: Claim,
    results: Mapping[CellId, CellResult],
    k: int,
    accepted: Mapping[CellId, AcceptedCell],
    conditions: Mapping[CellId, Conditions] = {},
    requests: Mapping[str, Sequence[Requests]] = {},
) -> Judgement:
    if claim.accepted and (new := [other for _, other in claim.pairs if other not in accepted]):
        return evidence.not_accepted(f"Nothing is accepted yet for {', '.join(map(str, new))}.")
    whole = compare(claim, results, k, accepted, conditions, requests)
    if unknown := evidence.unknown_segment(whole):
        return unknown
    comparison = whole.narrowed()
    judgement = _judge_narrowed(whole, comparison, accepted)._replace(comparison=comparison)
    lines, rows = judgement.lines, comparison.rows
    edited = rows.new.where(rows.edited)
    counts = ProblemCounts(edited.problems, rows.gone.problems, rows.added.problems)
    for name in claim.where:
        if lacking := whole.rows.sides[0].split(SegmentLabel(name)).get(None):
            lines = [*lines, f"not judged: {count(lacking.problems, 'problem')} with no {name}"]
    if whole.drops_repeats:
        note = "repeats= or shuffle= has changed, so only the repeats asked alike are compared"
        lines = [*lines, note]
    if claim.accepted:
        return judgement._replace(lines=[*lines, str(counts)], problems=counts)
    if counts.added or counts.gone:
        added = f"{count(counts.added, 'problem')} of {whole.name}"
        gone = f"{counts.gone:,} of {whole.reference}"
        lines = [*lines, f"left out, as the other side lacks them: {added} and {gone}"]
    return judgement._replace(lines=lines)


def compare(
    claim: Claim,
    results: Mapping[CellId, CellResult],
    k: int,
    accepted: Mapping[CellId, AcceptedCell],
    conditions: Mapping[CellId, Conditions],
    requests: Mapping[str, Sequence[Requests]],
) -> Comparison:
    """Pair the rows of a claim's cells with those of their references."""
    references = {
        other: accepted[other].result(k, results[cell].rows) if claim.accepted else results[other]
        for other, cell in {other: cell for cell, other in claim.pairs}.items()
    }
    measured = {
        (cell, other): (
            conditions.get(cell, Conditions()),
            accepted[other].conditions if claim.accepted else conditions.get(other, Conditions()),
        )
        for cell, other in claim.pairs
    }
    biases = {
        side.dataset: _both_biases(now.bias, before.bias)
        for pair, (now, before) in measured.items()
        for side in pair
        if now.bias
    }
    new_rows = _cell_tables({cell: results[cell] for cell, _ in claim.pairs}, k, biases, requests)
    old_rows = _cell_tables(references, k, biases, requests)
    cells, drops_repeats = {}, False
    for (cell, other), (now, before) in measured.items():
        is_same = _is_same_problem(claim, cell, other)
        rows = Pairing.of(new_rows[cell], old_rows[other], is_same)
        # Only the first repeat is never shuffled, and a shuffle changes scores and cached costs.
        if before.shuffle is not None and bool(now.shuffle) != before.shuffle:
            rows = rows.first_repeat()
        drops_repeats |= sum(map(len, rows)) < len(new_rows[cell]) + len(old_rows[other])
        cells[cell, other] = rows
    return Comparison(claim, k, cells, measured, drops_repeats=drops_repeats)


def _is_same_problem(claim: Claim, cell: CellId, other: CellId) -> Callable[[Result, Result], bool]:
    """Return the check that two rows with one id are of one problem."""
    if cell.dataset != other.dataset:  # an ablation changes a problem's content, but not its user
        return lambda new, old: new.user == old.user
    # An edit since acceptance is compared, as it can be the regression.
    return lambda new, old: claim.accepted or not is_edited(new, old)


def _both_biases(now: Bias, before: Bias | None) -> Bias:
    """Add the reference's curves, so that stating a smaller bias cannot let a change through."""
    if not before or not before.is_stated or before == now:
        return now
    return msgspec.structs.replace(now, curves=now.curves + before.curves)


def _cell_tables(
    results: Mapping[CellId, CellResult],
    k: int,
    biases: Mapping[str, Bias],
    requests: Mapping[str, Sequence[Requests]],
) -> dict[CellId, ScoreTable]:
    """Return each cell's rows, as parts of one table."""
    rows = [row for cell in results.values() for row in _with_shared_cost(cell)]
    table = ScoreTable.of(rows, k, biases, requests)
    cells = table.split(attrgetter(*CellId._fields))
    return {cell: cells.get(cell) or table.without_rows() for cell in results}


def _with_shared_cost(result: CellResult) -> list[Result]:
    """Return the rows, each with its problem's part of the cost of the shared calls."""
    if result.shared_cost == 0 or not result.rows:
        return list(result.rows)
    part = result.shared_cost and result.shared_cost / result.problems
    return [msgspec.structs.replace(row, cost=total_cost([row.cost, part])) for row in result.rows]


def _judge_narrowed(
    whole: Comparison, comparison: Comparison, accepted: Mapping[CellId, AcceptedCell]
) -> Judgement:
    """Judge the part of the whole comparison that `user_type` and `where` leave."""
    claim = whole.claim
    unmatched = [str(cell) for (cell, _), rows in whole.cells.items() if not rows.new]
    if claim.accepted and unmatched:
        cells = ", ".join(unmatched)
        return evidence.not_accepted(f"None of the accepted problems is in this run of {cells}.")
    if not any(comparison.rows) or unmatched:
        rows = [*whole.rows.sides[0].rows, *whole.rows.gone.rows]
        types = ", ".join(sorted({row.user_type or "none" for row in rows}))
        cause = f"no such users (types: {types})" if claim.user_type else "no such problems"
        cause = f"{unmatched[0]} has no problem to compare" if unmatched else cause
        sentence = f"Cannot tell whether {_in_words(comparison)}: {cause}."
        return Judgement("inconclusive", [sentence], has_evidence=False)
    if _is_all_added(comparison):
        return evidence.not_accepted(f"Nothing is accepted yet {comparison.scope}.")
    if claim.relation in ON_SCORES and (missing := evidence.unscored(whole, accepted)):
        return missing
    judgement = _judge_segments(comparison)
    if claim.accepted and evidence.has_repeats_of_unknown_order(comparison):
        first = _judge_segments(comparison.first_repeat())
        if first.verdict != judgement.verdict:
            cause = (
                "the first repeat alone gives another verdict, and the accepted scores do not say "
                "whether the later ones were shuffled"
            )
            return _cannot_tell(comparison, cause, _ACCEPT_AGAIN)
    if claim.relation not in ON_SCORES:
        return judgement
    if judgement.passes(claim):
        judgement = _confirmed(judgement, comparison, accepted)
    check = comparison.click_check
    return judgement._replace(leaning=check.leaning() if check else None)


def _confirmed(
    judgement: Judgement, comparison: Comparison, accepted: Mapping[CellId, AcceptedCell]
) -> Judgement:
    """Return a passing judgement, unless a changed metric or the fallback may have earned it."""
    claim = comparison.claim
    if claim.accepted and evidence.cannot_check_metric(comparison.whole or comparison, accepted):
        cause = f"the accepted scores hold nothing to show that {claim.metric!r} is the same metric"
        return _cannot_tell(comparison, cause, _ACCEPT_AGAIN)
    for part in (comparison, *(comparison.split(claim.by).values() if claim.by else ())):
        if failures := evidence.mostly_failed(part):
            cause = f"{failures}, so the score is mostly the fallback's"
            return _cannot_tell(part, cause, "To see a reply, use --recprompt-show=USER.")
    stricter = {}
    if (side := evidence.side_with_the_only_fallback(comparison)) is not None:
        rule = "Count what was not ranked as a miss on both sides."
        stricter[rule] = replace(comparison, side_without_fallback=side)
    if evidence.uses_given_order(comparison):
        rule = "Where the fallback and not the model won a problem, count a tie."
        stricter[rule] = replace(comparison, fallback_ties=True)
    for rule, edited in stricter.items():
        if not (second := _judge_segments(edited)).passes(claim):
            why = f"The claim that {_in_words(comparison)} holds only through the fallback's order."
            return second._replace(lines=[why, f"{rule} Then:", *second.lines])
    return judgement


def _cannot_tell(comparison: Comparison, cause: str, remedy: str) -> Judgement:
    sentence = f"Cannot tell whether {_in_words(comparison)}: {cause}."
    return Judgement("inconclusive", [sentence, remedy], has_evidence=False)


def _judge_segments(comparison: Comparison) -> Judgement:
    if not (by := comparison.claim.by):
        return _judge_one(comparison)
    # All the segments together can show a loss of clicks that none shows alone.
    judgement = _judge_each(comparison, by)
    is_claimed = judgement.passes(comparison.claim) and comparison.claim.relation in ON_SCORES
    return _checked_by_clicks(judgement, comparison) if is_claimed else judgement


def _is_all_added(comparison: Comparison) -> bool:
    return comparison.claim.accepted and not comparison.rows.sides[1]


def _in_words(comparison: Comparison) -> str:
    claim, reference = comparison.claim, comparison.reference
    if claim.margin < 0:
        reference = f"{1 + claim.margin:.1%} of {reference}"
    verb = _RELATIONS[claim.relation][0].format(reference=reference, seconds=claim.seconds)
    return f"{comparison.name} {verb} {comparison.scope}"


def _judge_one(comparison: Comparison) -> Judgement:
    if missing := evidence.too_many_gone(comparison, _in_words(comparison)):
        return missing
    relation = _RELATIONS[comparison.claim.relation][1]
    if comparison.claim.relation not in ON_SCORES:
        return relation(comparison)
    judgement = _over_range([relation(end) for end in comparison.at_curves], comparison)
    is_unsure = judgement.verdict == "inconclusive" and judgement.has_evidence
    if is_unsure and comparison.claim.relation == "no_worse_than":
        size = size_gate([comparison])
        is_enough = size.needed and size.needed <= size.users
        doubt = " So this one may be a real loss." if is_enough else ""
        if all(end.bounds[1] < 0 for end in comparison.at_curves):
            doubt = " But this one is shown to be a loss."
        lines = [f"{judgement.lines[0]} A harmless change {size}.{doubt}", *judgement.lines[1:]]
        judgement = judgement._replace(lines=lines, users_needed=None if is_enough else size.needed)
    return _checked_by_clicks(judgement, comparison)


def _over_range(judged: Sequence[Judgement], comparison: Comparison) -> Judgement:
    """Join the judgements at the middle and at the ends of a range of biases, which must agree."""
    if len(judged) == 1:
        return judged[0]
    bias = " and ".join(map(str, dict.fromkeys(comparison.rows.new.biases.values())))
    if len(verdicts := {found.verdict for found in judged}) == 1:
        first = judged[0]
        return first._replace(lines=[*first.lines, f"the verdict is the same throughout {bias}"])
    sentence = f"Cannot tell whether {_in_words(comparison)}: it depends on the bias."
    if "fail" not in verdicts:
        sentence = next(found.lines[0] for found in judged if found.verdict == "inconclusive")
    remedy = f"It must hold throughout {bias}. More shuffled requests narrow that range."
    ends = [f"  {line}" if n else line for end in judged[1:] for n, line in enumerate(end.lines)]
    # allow_inconclusive is for too few users, and not for a loss that is shown at one end.
    shows_loss = "fail" in verdicts and comparison.claim.relation == "no_worse_than"
    return Judgement("inconclusive", [sentence, remedy, *ends], has_evidence=not shows_loss)


def _checked_by_clicks(judgement: Judgement, comparison: Comparison) -> Judgement:
    """Return a judgement in another metric, or "inconclusive" if `clicks` shows the opposite."""
    claim, check = comparison.claim, comparison.click_check
    if not check or not check.is_binding:
        return judgement
    claimed = -1 if claim.relation == "loses_to" else 1
    if passes := judgement.passes(claim):
        # A small loss that both metrics show is what the margin is for.
        is_opposite = check.shows(-claimed, comparison.margin if check.sign == -claimed else 0)
    else:
        is_opposite = (
            judgement.verdict == "fail" and check.sign == -claimed and check.shows(claimed)
        )
    if not is_opposite:
        return judgement
    sentence = (
        f"Cannot tell whether {_in_words(comparison)}: by {check.label} that "
        f"{'holds' if passes else 'fails'}, but the clicks show the opposite once they are "
        "corrected for position bias."
    )
    lines = [sentence, *check.explanation(), *judgement.lines[1:]]
    # allow_inconclusive is for too few users. Here one of two metrics shows a loss.
    return Judgement("inconclusive", lines, has_evidence=False)


def _judge_each(comparison: Comparison, by: str) -> Judgement:
    """Judge every value of a segment. All must pass, so alpha needs no correction."""
    parts = {segment_name(by, value): part for value, part in comparison.split(by).items()}
    new = [name for name, part in parts.items() if _is_all_added(part)]
    judged = {name: _judge_one(part) for name, part in parts.items() if not _is_all_added(part)}
    notes = [f"not judged, as all their problems were added: {listed(new)}"] if new else []
    if not (others := {name: found for name, found in judged.items() if found.verdict != "pass"}):
        sentence = f"{_in_words(comparison)}, for every {by} ({count(len(judged), 'segment')})."
        sentences = [found.lines[0] for found in judged.values()]
        return Judgement("pass", [sentence, *sentences[:_MOST_SEGMENTS_SHOWN], *notes])

    shown = sorted(others.items(), key=lambda item: item[1].verdict)[:_MOST_SEGMENTS_SHOWN]
    clauses = []
    for verdict, clause in (("fail", "fails for"), ("inconclusive", "cannot be judged for")):
        names = [
            name + (f" (it needs about {found.users_needed:,} users)" if found.users_needed else "")
            for name, found in shown
            if found.verdict == verdict
        ]
        clauses += [f"{clause} {', '.join(names)}"] if names else []
    more = f", and is not shown for {rest:,} more" if (rest := len(others) - len(shown)) else ""
    sentence = f"The claim that {_in_words(comparison)} {', and '.join(clauses)}{more}."
    details = [
        f"  {line}" if place else line
        for _, found in shown
        for place, line in enumerate(found.lines)
    ]
    held = f"It holds in {len(judged) - len(others):,} of {count(len(judged), 'segment')}."
    is_unsure = all(f.verdict == "inconclusive" and f.has_evidence for f in others.values())
    if is_unsure and comparison.claim.relation == "no_worse_than":
        held += f" In all at once, a harmless change {size_gate([comparison], by=by)}."
    return Judgement(
        shown[0][1].verdict,
        [sentence, *details, held, *notes],
        has_evidence=all(found.has_evidence for found in others.values()),
    )
