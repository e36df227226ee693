"""A gate's verdict, from the results of the cells that it names and from nothing else."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import msgspec

from pytest_recprompt.analysis.gates import evidence
from pytest_recprompt.analysis.gates.changes import Change, find_change
from pytest_recprompt.analysis.gates.comparison import (
    Comparison,
    Judgement,
    ProblemCounts,
    Verdict,
    compare,
    is_left_to_fallback,
    segment_name,
)
from pytest_recprompt.analysis.gates.relations import JUDGES
from pytest_recprompt.analysis.gates.sizing import size_gate
from pytest_recprompt.analysis.position_bias import Leaning
from pytest_recprompt.analysis.run import Claim, GateRun, Run, Status
from pytest_recprompt.analysis.table import SegmentLabel
from pytest_recprompt.scores.accepted import AcceptedCell, Conditions
from pytest_recprompt.scores.clicks import Requests
from pytest_recprompt.scores.results import CellId, CellResult, Result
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
_MOST_SEGMENTS_SHOWN = 20


class GateVerdict(msgspec.Struct, frozen=True):
    id: str
    verdict: Verdict
    outcome: GateOutcome
    """How the gate ends as a test, once an xfail mark is applied."""
    lines: list[str]
    """A sentence that states the verdict, and then the evidence for it."""
    problems: ProblemCounts | None = None
    """For a gate against ACCEPTED, how many problems were edited, are gone or were added."""
    change: Change | None = None
    """Both sides' figures. A `beats` or `loses_to` within one run has them only if it fails."""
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
    """Judge a gate as a test: its cells must have passed, and its xfail mark is applied."""
    claim, cells = gate.claim, {cell.id: cell for cell in run.cells}
    missing = [
        f"{cell} {why_unselected if status == 'unselected' else _WHY_MISSING[status]}"
        for cell in claim.cells()
        if (status := cells[cell].status if cell in cells else "lost") != "passed"
    ]
    if missing or run.stopped:
        # xfail expects a claim not to hold. It is no excuse for never having looked.
        cause = "the run was stopped early" if run.stopped else "evidence is missing"
        more = [f"and {len(missing) - 10} more"] if len(missing) > 10 else []
        lines = [f"This gate cannot pass: {cause}.", *missing[:10], *more]
        return GateVerdict(gate.id, "fail", "failed", lines)
    if gate.fault:
        return GateVerdict(gate.id, "fail", "failed", [gate.fault])
    ran = {id: CellResult(results.get(id, ()), cells[id].shared_cost) for id in claim.cells()}
    # A run of an older release has no conditions, but tells two of them in other fields.
    conditions = {
        id: cells[id].conditions
        if cells[id].conditions.fallback
        else Conditions(shuffle=run.shuffle, fallback="given" if cells[id].given_order else None)
        for id in ran
    }
    accepted = {cell.id: cell for cell in gate.accepted}
    judged = judge(claim, ran, run.k, accepted, conditions, run.requests)
    sentence, *lines = judged.lines
    if gate.other_models:
        references = " or ".join(f"ACCEPTED.on({model!r})" for model in gate.other_models)
        lines.insert(0, f"To judge a change of model, make the gate's reference {references}.")
    outcome: GateOutcome = "passed" if judged.passes(claim) else "failed"
    if gate.xfail is not None and judged.has_evidence:
        outcome = "xfailed" if outcome == "failed" else "xpassed"
    if outcome == "xpassed" and gate.strict:
        outcome, sentence = "failed", f"[XPASS(strict)] {sentence}"
    counts = change = None
    if comparison := judged.comparison:
        counts = comparison.counts if claim.accepted else None
        if claim.accepted or outcome == "failed" or claim.relation not in ("beats", "loses_to"):
            edits = (cell.edit for id, cell in cells.items() if cell.edit and id in ran)
            change = find_change(comparison, run.metrics, next(edits, []) if claim.accepted else [])
    lines.insert(0, sentence)
    return GateVerdict(gate.id, judged.verdict, outcome, lines, counts, change, judged.leaning)


def judge(
    claim: Claim,
    results: Mapping[CellId, CellResult],
    k: int,
    accepted: Mapping[CellId, AcceptedCell],
    conditions: Mapping[CellId, Conditions] = {},
    requests: Mapping[str, Sequence[Requests]] = {},
) -> Judgement:
    """Judge a claim. The last lines say which problems and repeats were not compared."""
    if claim.accepted and (new := [other for _, other in claim.pairs if other not in accepted]):
        return evidence.not_accepted(f"Nothing is accepted yet for {', '.join(map(str, new))}.")
    whole = compare(claim, results, k, accepted, conditions, requests)
    if unknown := evidence.unknown_segment(whole):
        return unknown
    narrowed = whole.narrowed()
    judgement = (
        evidence.no_problems(whole, narrowed)
        or (evidence.unscored(whole) if claim.is_on_scores else None)
        or _judge_narrowed(narrowed)
    )
    lines, counts = list(judgement.lines), narrowed.counts
    for name in claim.where:
        if lacking := whole.all_rows(0).split(SegmentLabel(name)).get(None):
            lines.append(f"not judged: {count(lacking.problems, 'problem')} with no {name}")
    if whole.drops_repeats:
        lines += ["repeats= or shuffle= has changed, so only the repeats asked alike are compared"]
    if claim.accepted:
        lines.append(str(counts))
    elif counts.added or counts.gone:
        lines.append(
            f"left out, as the other side lacks them: {count(counts.added, 'problem')} of "
            f"{whole.name} and {counts.gone:,} of {whole.reference}"
        )
    return judgement._replace(lines=lines, comparison=narrowed)


def _judge_narrowed(comparison: Comparison) -> Judgement:
    """Judge the part of the whole comparison that `user_type` and `where` leave."""
    claim, judgement = comparison.claim, _judge_segments(comparison)
    may_be_shuffled = claim.accepted and any(
        now.repeat > 1 and now.calls != before.calls
        for pair in comparison.pairs
        if pair.old.conditions.shuffle is None
        for now, before in pair.rows()
    )
    if may_be_shuffled and _judge_segments(comparison.first_repeat()).verdict != judgement.verdict:
        cause = (
            "the first repeat alone gives another verdict, and the accepted scores do not say "
            "whether the later ones were shuffled"
        )
        return comparison.cannot_tell(cause, evidence.ACCEPT_AGAIN)
    if not claim.is_on_scores:
        return judgement
    if judgement.passes(claim):
        judgement = next(filter(None, _doubts(comparison)), judgement)
    check = comparison.click_check
    return judgement._replace(leaning=check.leaning() if check else None)


def _doubts(comparison: Comparison) -> Iterator[Judgement | None]:
    """Yield the checks that neither a changed metric nor the fallback has earned a pass."""
    claim, side = comparison.claim, comparison.claim.favoured
    yield evidence.unchecked_metric(comparison)
    yield evidence.mostly_failed(comparison)
    yield from map(evidence.mostly_failed, comparison.split(claim.by).values() if claim.by else ())
    sides, stricter = [(pair[side], pair[1 - side]) for pair in comparison.pairs], {}
    if any(
        other.conditions.fallback == "none" != favoured.conditions.fallback
        # Accepted rows do not say how many candidates they left out.
        and (claim.accepted or other.rows.column("unranked").any())
        for favoured, other in sides
    ):
        rule = "Count what was not ranked as a miss on both sides."
        stricter[rule] = replace(comparison, side_without_fallback=side)
    # Only the given order can know what the model does not. A random one scores as chance does.
    given = (favoured.paired for favoured, _ in sides if favoured.conditions.fallback == "given")
    if any(rows.column(is_left_to_fallback).any() for rows in given):
        rule = "Where the fallback and not the model won a problem, count a tie."
        stricter[rule] = replace(comparison, fallback_ties=True)
    for rule, edited in stricter.items():
        if not (second := _judge_segments(edited)).passes(claim):
            why = f"The claim that {comparison.in_words} holds only through the fallback's order."
            yield second._replace(lines=[why, f"{rule} Then:", *second.lines])


def _judge_segments(comparison: Comparison) -> Judgement:
    """Judge each value of the segment of `by`. All must pass, so alpha needs no correction."""
    claim, words = comparison.claim, comparison.in_words
    if not (by := claim.by):
        return _judge_one(comparison)
    judged, added = {}, []
    for value, part in comparison.split(by).items():
        if claim.accepted and not part.all_rows(1):
            added.append(segment_name(by, value))
        else:
            judged[segment_name(by, value)] = _judge_one(part)
    notes = [f"not judged, as all their problems were added: {listed(added)}"] if added else []
    segments = count(len(judged), "segment")
    if not (others := {name: found for name, found in judged.items() if found.verdict != "pass"}):
        sentences = [found.lines[0] for found in judged.values()][:_MOST_SEGMENTS_SHOWN]
        lines = [f"{words}, for every {by} ({segments}).", *sentences, *notes]
        # All the segments together can show a loss of clicks that none shows alone.
        return _checked_by_clicks(Judgement("pass", lines), comparison)

    shown = dict(sorted(others.items(), key=lambda item: item[1].verdict)[:_MOST_SEGMENTS_SHOWN])
    clauses = []
    for verdict, clause in (("fail", "fails for"), ("inconclusive", "cannot be judged for")):
        names = [
            name + (f" (it needs about {found.users_needed:,} users)" if found.users_needed else "")
            for name, found in shown.items()
            if found.verdict == verdict
        ]
        clauses += [f"{clause} {', '.join(names)}"] if names else []
    more = f", and is not shown for {rest:,} more" if (rest := len(others) - len(shown)) else ""
    sentence = f"The claim that {words} {', and '.join(clauses)}{more}."
    held = f"It holds in {len(judged) - len(others):,} of {segments}."
    worst = min(found.verdict for found in others.values())  # "fail" comes before "inconclusive"
    has_evidence = all(found.has_evidence for found in others.values())
    if worst == "inconclusive" and has_evidence and claim.relation == "no_worse_than":
        held += f" In all at once, a harmless change {size_gate([comparison], by=by)}."
    judgement = Judgement(worst, [sentence, *_nested(shown.values()), held, *notes], has_evidence)
    return _checked_by_clicks(judgement, comparison) if judgement.passes(claim) else judgement


def _judge_one(comparison: Comparison) -> Judgement:
    """Judge one segment, or a comparison that has none, at every curve of a position bias."""
    claim = comparison.claim
    if missing := evidence.too_many_gone(comparison):
        return missing
    ends = comparison.at_curves if claim.is_on_scores else [comparison]
    judgement = _over_range([JUDGES[claim.relation](end) for end in ends], comparison)
    is_unsure = judgement.verdict == "inconclusive" and judgement.has_evidence
    if is_unsure and claim.relation == "no_worse_than":
        size = size_gate([comparison])
        is_enough = size.needed and size.needed <= size.users
        doubt = " So this one may be a real loss." if is_enough else ""
        if all(end.bounds[1] < 0 for end in ends):
            doubt = " But this one is shown to be a loss."
        lines = [f"{judgement.lines[0]} A harmless change {size}.{doubt}", *judgement.lines[1:]]
        judgement = judgement._replace(lines=lines, users_needed=None if is_enough else size.needed)
    return _checked_by_clicks(judgement, comparison)


def _over_range(judged: Sequence[Judgement], comparison: Comparison) -> Judgement:
    """Join the judgements at the middle and at the ends of a range of biases, which must agree."""
    middle, *ends = judged
    if not ends:
        return middle
    bias = " and ".join(map(str, dict.fromkeys(comparison.new.biases.values())))
    if len(verdicts := {found.verdict for found in judged}) == 1:
        return middle._replace(lines=[*middle.lines, f"the verdict is the same throughout {bias}"])
    sentence = f"Cannot tell whether {comparison.in_words}: it depends on the bias."
    if "fail" not in verdicts:
        sentence = next(found.lines[0] for found in judged if found.verdict == "inconclusive")
    remedy = f"It must hold throughout {bias}. More shuffled requests narrow that range."
    # allow_inconclusive is for too few users, and not for a loss that is shown at one end.
    shows_loss = "fail" in verdicts and comparison.claim.relation == "no_worse_than"
    return Judgement("inconclusive", [sentence, remedy, *_nested(ends)], not shows_loss)


def _checked_by_clicks(judgement: Judgement, comparison: Comparison) -> Judgement:
    """Return a judgement in another metric, or "inconclusive" if `clicks` shows the opposite."""
    claim = comparison.claim
    if not (claim.is_on_scores and (check := comparison.click_check) and check.is_binding):
        return judgement
    claimed = -1 if claim.relation == "loses_to" else 1
    is_against = check.sign == -claimed
    if passes := judgement.passes(claim):
        # A small loss that both metrics show is what the margin is for.
        is_opposite = check.shows(-claimed, comparison.margin if is_against else 0)
    else:
        is_opposite = judgement.verdict == "fail" and is_against and check.shows(claimed)
    if not is_opposite:
        return judgement
    cause = (
        f"by {check.label} that {'holds' if passes else 'fails'}, but the clicks show the opposite "
        "once they are corrected for position bias"
    )
    # allow_inconclusive is for too few users. Here one of two metrics shows a loss.
    return comparison.cannot_tell(cause, *check.explanation(), *judgement.lines[1:])


def _nested(judged: Iterable[Judgement]) -> list[str]:
    """Return each judgement's sentence, with its evidence indented below it."""
    return [f"  {line}" if n else line for found in judged for n, line in enumerate(found.lines)]
