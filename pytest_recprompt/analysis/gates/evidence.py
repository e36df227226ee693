"""Checks that a claim has the evidence that it needs, and that it compares like with like.

Each returns the judgement that stands in for a verdict, or None if it finds nothing wrong.
"""

import numpy as np

from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement
from pytest_recprompt.analysis.gates.pairing import Pair, is_edited
from pytest_recprompt.analysis.table import ROW_FIELDS, SegmentLabel
from pytest_recprompt.scores.accepted import rescored
from pytest_recprompt.scores.metrics import built_in
from pytest_recprompt.scores.results import NEARLY_ALL, Result
from pytest_recprompt.text import count, listed

ACCEPT_AGAIN = (
    "Run the accepted code, without this change, with --recprompt-accept. That needs no new call."
)
_MOST_GONE_PERCENT = 5
_ACCEPT_DATASET = (
    "Change the dataset apart from the prompt: run the accepted prompt on it, with "
    "--recprompt-accept."
)
_HOW_TO_ACCEPT = (
    "To accept this run's scores, run it with --recprompt-accept. "
    "Under --recprompt-accepted, they must reach that checkout first."
)


def not_accepted(sentence: str) -> Judgement:
    return Judgement("fail", [sentence, _HOW_TO_ACCEPT], has_evidence=False)


def unknown_segment(whole: Comparison) -> Judgement | None:
    """Check that the problems have the segments that `where` and `by` name."""
    claim, sides = whole.claim, (whole.all_rows(0), whole.all_rows(1))

    def values_of(name: str) -> list[str]:
        values = {value for side in sides for value in side.places(SegmentLabel(name))}
        return sorted(value for value in values if value is not None)

    for name in [*claim.where, *filter(None, [claim.by])]:
        if not (values := values_of(name)):
            names = sorted({known for side in sides for row in side.rows for known in row.segments})
            names += filter(values_of, ROW_FIELDS)
            sentence = f"No problem has the segment {name!r}. The segments are {listed(names)}."
        elif name in claim.where and (value := claim.where[name]) not in values:
            sentence = f"No problem has the {name} {value!r}. Its values are {listed(values)}."
        else:
            continue
        return Judgement("fail", [sentence], has_evidence=False)
    return None


def no_problems(whole: Comparison, narrowed: Comparison) -> Judgement | None:
    """Check that each cell shares problems with its reference, and that narrowing leaves some."""
    claim, unmatched = whole.claim, [str(new.cell) for new, _ in whole.pairs if not new.paired]
    if unmatched and claim.accepted:
        cells = ", ".join(unmatched)
        return not_accepted(f"None of the accepted problems is in this run of {cells}.")
    if unmatched:
        return narrowed.cannot_tell(f"{unmatched[0]} has no problem to compare")
    if not (narrowed.all_rows(0) or narrowed.all_rows(1)):
        rows = [*whole.all_rows(0).rows, *whole.unpaired(1).rows]
        types = ", ".join(sorted({row.user_type or "none" for row in rows}))
        cause = f"no such users (types: {types})" if claim.user_type else "no such problems"
        return narrowed.cannot_tell(cause)
    if claim.accepted and not narrowed.all_rows(1):
        return not_accepted(f"Nothing is accepted yet {narrowed.scope}.")
    return None


def too_many_gone(comparison: Comparison) -> Judgement | None:
    """Check each cell by itself, so that a large one cannot hide a small one's loss."""
    accepted, found = comparison.claim.accepted, []
    for new, old in comparison.pairs:
        # Problems may be added after acceptance, but two cells of one run must have the same.
        parts = [old.paired, old.unpaired, *([] if accepted else [new.unpaired])]
        # Users are the units, and a few of the problems can be those of many of the users.
        sizes = {
            "problem": (sum(part.problems for part in parts), old.paired.problems),
            "user": (len({row.user for part in parts for row in part.rows}), old.paired.users),
        }
        for noun, (before, left) in sizes.items():
            if 100 * (before - left) > _MOST_GONE_PERCENT * before:
                found.append(
                    f"{new.cell} lacks {before - left:,} of its {count(before, f'accepted {noun}')}"
                    if accepted
                    else f"{new.cell} and {old.cell} share only {left:,} of {count(before, noun)}"
                )
                break
    if not found:
        return None
    why = f"They were removed, moved to another segment or left out by users=. {_HOW_TO_ACCEPT}"
    cause = f"{found[0]}, and at most {_MOST_GONE_PERCENT}% may be gone"
    return comparison.cannot_tell(cause, *found[1:10], *([why] if accepted else []))


def unscored(comparison: Comparison) -> Judgement | None:
    """Check the scores of a custom metric, or of `clicks`. The others follow from any row."""
    claim, metric = comparison.claim, comparison.claim.metric
    for pair in () if built_in(metric, comparison.k) else comparison.pairs:
        (new, old), advice = pair, [_HOW_TO_ACCEPT]
        if comparison.is_clicks:
            cause = _why_other_clicks(
                pair, f"{'the accepted ' if claim.accepted else ''}{old.cell}"
            )
            advice = [_ACCEPT_DATASET] if claim.accepted else []
        else:
            sides = {new.cell: new.rows} | ({} if claim.accepted else {old.cell: old.paired})
            for cell, rows in sides.items():
                if not np.isfinite(rows.scores(metric)).all():
                    sentence = (
                        f"This gate cannot be judged: {cell} lacks scores for the metric "
                        f"{metric!r}. Its metrics are {listed(list(rows.rows[0].scores))}."
                    )
                    return Judgement("fail", [sentence], has_evidence=False)
            cause = _why_other_metric(comparison, pair) if claim.accepted else None
        if cause:
            lines = [f"This gate cannot be judged: {cause}.", *advice]
            return Judgement("inconclusive", lines, has_evidence=False)
    return None


def _why_other_clicks(pair: Pair, reference: str) -> str | None:
    """Return why `clicks` is not one metric on both sides, with one bias and the same positions."""
    cell, now, before = pair.new.cell, pair.new.conditions.bias, pair.old.conditions.bias
    if not now:
        return f"run.json lacks the position bias of {cell}"
    if before and before.is_stated and before != now:
        return f"{cell} has {now}, and {reference} has {before}, which makes another metric"
    if not all(row.logged for row in pair.old.paired.rows):
        return f"{reference} has no positions, and its problems have been edited since"
    # An edit to a problem may move its clicks, so a few edited ones do not count.
    moved = [is_edited(*rows) for rows in pair.rows() if _has_moved(*rows)]
    if not all(moved) or 100 * len(moved) > _MOST_GONE_PERCENT * len(pair.new.paired):
        return f"{cell} has its items at other positions than {reference} has"
    return None


def _has_moved(new: Result, old: Result) -> bool:
    """Return whether a click was shown elsewhere, or the same rank now stands for another place."""
    if not (new.logged and old.logged):
        return False
    now, before = ({click[0] for click in side.clicked} for side in (new.logged, old.logged))
    places, taken = sorted(new.logged.positions), {click[1] for click in old.logged.clicked}
    ranks = (rank for rank, _ in old.grades if rank and rank <= len(places))
    return not now <= before or any(places[rank - 1] not in taken for rank in ranks)


def _why_other_metric(comparison: Comparison, pair: Pair) -> str | None:
    """Return why a custom metric's accepted scores do not compare with this run's."""
    (new, old), metric = pair, comparison.claim.metric
    if not np.isfinite(old.paired.scores(metric)).all():
        return f"the accepted scores of {old.cell} lack the custom metric {metric!r}"
    # An edit to a problem may change its scores, so edited ones count only where few others remain.
    edited = _randomly_scored(pair, metric)
    unedited = [id for id in edited if not edited[id]]
    checked = unedited if 10 * len(unedited) >= len(edited) else edited
    if new.conditions.scores_differ(old.conditions, metric, checked) or any(
        before.problem == now.problem and metric in rescored(before, now)
        for before, now in comparison.accepted[old.cell].same_rankings(new.paired.rows)
    ):
        return f"the metric {metric!r} now gives other scores than when {old.cell} was accepted"
    return None


def _randomly_scored(pair: Pair, metric: str) -> dict[str, bool]:
    """Return the problems whose random rankings both sides scored, and whether each was edited."""
    now, before = (side.conditions.random_scores.get(metric, {}) for side in pair)
    rows = pair.first_repeat().rows()
    return {new.id: is_edited(new, old) for new, old in rows if new.id in now and new.id in before}


def unchecked_metric(comparison: Comparison) -> Judgement | None:
    """Check that a change to a custom metric since it was accepted would have been noticed.

    Older releases accepted no scores of random rankings. The metric is then known to be the same
    only as far as every ranking and its score are the accepted ones.
    """
    metric = comparison.claim.metric
    if not comparison.claim.accepted or built_in(metric, comparison.k) or comparison.is_clicks:
        return None
    for pair in (comparison.whole or comparison).pairs:
        same = comparison.accepted[pair.old.cell].same_rankings(rows := pair.new.paired.rows)
        confirmed = (metric not in rescored(before, now) for before, now in same)
        if not _randomly_scored(pair, metric) and sum(confirmed) < len(rows):
            cause = f"the accepted scores hold nothing to show that {metric!r} is the same metric"
            return comparison.cannot_tell(cause, ACCEPT_AGAIN)
    return None


def mostly_failed(comparison: Comparison) -> Judgement | None:
    """Check that the scores of the side that the claim favours are not mostly the fallback's.

    They are if a cell fails on nearly all its problems. For `no_worse_than` they also are if it
    answers under half as many as its reference, since a good fallback would hide that loss.
    """
    claim = comparison.claim
    for pair, whole in zip(comparison.pairs, (comparison.whole or comparison).pairs, strict=True):
        cell, ranked = pair[claim.favoured].cell, whole[claim.favoured].rows.column("ranked")
        new, old = (side.paired.column("ranked") != 0 for side in pair)
        if len(ranked) and (rate := (ranked == 0).mean()) >= NEARLY_ALL:
            failures = f"{rate:.0%} of its problems"
        elif claim.relation == "no_worse_than" and 2 * new.sum() < old.sum():
            against = f"{1 - old.mean():.0%} for {comparison.reference}"
            failures = f"{1 - new.mean():.0%} of the problems, against {against}"
        else:
            continue
        cause = f"{cell} ranked nothing on {failures}, so the score is mostly the fallback's"
        return comparison.cannot_tell(cause, "To see a reply, use --recprompt-show=USER.")
    return None
