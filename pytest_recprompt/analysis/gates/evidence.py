"""Checks that a claim has the evidence that it needs, and that it compares like with like."""

import math
from collections.abc import Mapping

import numpy as np

from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement, is_fallbacks
from pytest_recprompt.analysis.gates.pairing import is_edited
from pytest_recprompt.analysis.table import ROW_FIELDS, ScoreTable, SegmentLabel
from pytest_recprompt.scores.accepted import AcceptedCell
from pytest_recprompt.scores.metrics import built_in
from pytest_recprompt.scores.results import CellId, Result
from pytest_recprompt.text import count, listed

_NEARLY_ALL = 0.9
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


def unknown_segment(comparison: Comparison) -> Judgement | None:
    claim, sides = comparison.claim, comparison.rows.sides

    def values_of(name: str) -> list[str]:
        return sorted(
            {v for side in sides for v in side.places(SegmentLabel(name)) if v is not None}
        )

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


def unscored(comparison: Comparison, accepted: Mapping[CellId, AcceptedCell]) -> Judgement | None:
    """Check the scores of a custom metric, or of `clicks`. The others follow from any row."""
    claim, k, metric = comparison.claim, comparison.k, comparison.claim.metric
    if built_in(metric, k):
        return None
    if comparison.is_clicks:
        return _other_clicks(comparison)

    def lack_it(rows: ScoreTable) -> bool:
        return not np.isfinite(rows.scores(metric)).all()

    for (cell, other), rows in comparison.cells.items():
        for name, side in [(cell, rows.sides[0]), (other, rows.old)][: 1 if claim.accepted else 2]:
            if lack_it(side):
                sentence = (
                    f"This gate cannot be judged: {name} lacks scores for the metric {metric!r}. "
                    f"Its metrics are {listed(list(side.rows[0].scores))}."
                )
                return Judgement("fail", [sentence], has_evidence=False)
        if not claim.accepted:
            continue
        if lack_it(rows.old):
            cause = f"the accepted scores of {other} lack the custom metric {metric!r}"
        elif _metric_has_changed(comparison, (cell, other), accepted[other]):
            cause = f"the metric {metric!r} now gives other scores than when {other} was accepted"
        else:
            continue
        lines = [f"This gate cannot be judged: {cause}.", _HOW_TO_ACCEPT]
        return Judgement("inconclusive", lines, has_evidence=False)
    return None


def _other_clicks(comparison: Comparison) -> Judgement | None:
    """Check that `clicks` is one metric on both sides: the same bias, and the same positions."""
    for (cell, other), rows in comparison.cells.items():
        now, before = (side.bias for side in comparison.conditions[cell, other])
        reference = f"the accepted {other}" if comparison.claim.accepted else str(other)
        pairs = list(zip(rows.new.rows, rows.old.rows, strict=True))
        # An edit to a problem may move its clicks, so a few edited ones do not count.
        moved = [is_edited(new, old) for new, old in pairs if _has_moved(new, old)]
        if not now:
            cause = f"run.json lacks the position bias of {cell}"
        elif before and before.is_stated and before != now:
            cause = f"{cell} has {now}, and {reference} has {before}, which makes another metric"
        elif not all(old.logged for _, old in pairs):
            cause = f"{reference} has no positions, and its problems have been edited since"
        elif not all(moved) or 100 * len(moved) > _MOST_GONE_PERCENT * len(pairs):
            cause = f"{cell} has its items at other positions than {reference} has"
        else:
            continue
        advice = [_ACCEPT_DATASET] if comparison.claim.accepted else []
        lines = [f"This gate cannot be judged: {cause}.", *advice]
        return Judgement("inconclusive", lines, has_evidence=False)
    return None


def _has_moved(new: Result, old: Result) -> bool:
    """Return whether a click was shown elsewhere, or the same rank now stands for another place."""
    if not (new.logged and old.logged):
        return False
    now, before = ({click[0] for click in side.clicked} for side in (new.logged, old.logged))
    places, taken = sorted(new.logged.positions), {click[1] for click in old.logged.clicked}
    ranks = (rank for rank, _ in old.grades if rank and rank <= len(places))
    return not now <= before or any(places[rank - 1] not in taken for rank in ranks)


def _metric_has_changed(
    comparison: Comparison, pair: tuple[CellId, CellId], accepted: AcceptedCell
) -> bool:
    """Return whether a custom metric now gives another score to a ranking that it scored before."""
    metric, problems = comparison.claim.metric, _random_scores(comparison, pair)
    # An edit to a problem may change its scores, so edited ones count only where few others remain.
    unedited = [problem for problem in problems if not problem[0]]
    checked = unedited if 10 * len(unedited) >= len(problems) else problems
    return not all(
        math.isclose(new, old, rel_tol=1e-5, abs_tol=1e-9)
        for _, now, before in checked
        # A larger dataset scores fewer rankings of each problem.
        for new, old in zip(now, before, strict=False)
    ) or any(
        old.problem == new.problem and metric in old.rescored(new)
        for old, new in accepted.same_rankings(comparison.cells[pair].new.rows, comparison.k)
    )


def _random_scores(
    comparison: Comparison, pair: tuple[CellId, CellId]
) -> list[tuple[bool, list[float], list[float]]]:
    """Return whether each problem was edited, and its random rankings' scores now and before."""
    metric, rows = comparison.claim.metric, comparison.cells[pair].first_repeat()
    now, before = (side.random_scores.get(metric, {}) for side in comparison.conditions[pair])
    return [
        (is_edited(new, old), now[new.id], before[new.id])
        for new, old in zip(rows.new.rows, rows.old.rows, strict=True)
        if new.id in now and new.id in before
    ]


def cannot_check_metric(comparison: Comparison, accepted: Mapping[CellId, AcceptedCell]) -> bool:
    """Return whether a change to a custom metric could have gone unnoticed.

    Older releases accepted no scores of random rankings. The metric is then known to be the same
    only as far as every ranking and its score are the accepted ones.
    """
    metric, k = comparison.claim.metric, comparison.k
    if built_in(metric, k) or comparison.is_clicks:
        return False
    for pair, rows in comparison.cells.items():
        if not _random_scores(comparison, pair):
            same = accepted[pair[1]].same_rankings(rows.new.rows, k)
            if sum(metric not in old.rescored(new) for old, new in same) < len(rows.new):
                return True
    return False


def has_repeats_of_unknown_order(comparison: Comparison) -> bool:
    """Return whether later repeats are compared that may have been shuffled on one side only."""
    return any(
        now.repeat > 1 and now.calls != before.calls
        for pair, rows in comparison.cells.items()
        if comparison.conditions[pair][1].shuffle is None
        for now, before in zip(rows.new.rows, rows.old.rows, strict=True)
    )


def too_many_gone(comparison: Comparison, question: str) -> Judgement | None:
    """Check each cell by itself, so that a large one cannot hide a small one's loss."""
    accepted, found = comparison.claim.accepted, []
    for (cell, other), rows in comparison.cells.items():
        # Problems may be added after acceptance, but two cells of one run must have the same.
        missing = [rows.gone] if accepted else [rows.gone, rows.added]
        # Users are the units, and a few of the problems can be those of many of the users.
        users = {row.user for part in (rows.old, *missing) for row in part.rows}
        problems = sum(part.problems for part in (rows.old, *missing))
        sizes = {"problem": (problems, rows.old.problems), "user": (len(users), rows.old.users)}
        for noun, (before, left) in sizes.items():
            if 100 * (before - left) > _MOST_GONE_PERCENT * before:
                found.append(
                    f"{cell} lacks {before - left:,} of its {count(before, f'accepted {noun}')}"
                    if accepted
                    else f"{cell} and {other} share only {left:,} of {count(before, noun)}"
                )
                break
    if not found:
        return None
    lines = [
        f"Cannot tell whether {question}: {found[0]}, and at most {_MOST_GONE_PERCENT}% may be "
        "gone.",
        *found[1:10],
    ]
    if accepted:
        lines.append(
            f"They were removed, moved to another segment or left out by users=. {_HOW_TO_ACCEPT}"
        )
    return Judgement("inconclusive", lines, has_evidence=False)


def mostly_failed(comparison: Comparison) -> str | None:
    """Describe a cell that the claim speaks for, and whose scores are mostly the fallback's.

    That is one which fails on nearly all its problems. For `no_worse_than` it is also one which
    answers under half as many as its reference, since a good fallback would hide that loss.
    """
    side = _favoured_side(comparison)
    for pair, rows in comparison.cells.items():
        ranked = (comparison.whole or comparison).cells[pair].sides[side].column("ranked")
        if len(ranked) and (rate := (ranked == 0).mean()) >= _NEARLY_ALL:
            return f"{pair[side]} ranked nothing on {rate:.0%} of its problems"
        new, old = (part.column("ranked") != 0 for part in rows[:2])
        if comparison.claim.relation == "no_worse_than" and 2 * new.sum() < old.sum():
            return (
                f"{pair[0]} ranked nothing on {1 - new.mean():.0%} of the problems, "
                f"against {1 - old.mean():.0%} for {comparison.reference}"
            )
    return None


def uses_given_order(comparison: Comparison) -> bool:
    """Return whether the given order placed a relevant item for the side that the claim favours.

    Only that order can know something that the model does not. A random one scores as chance does.
    """
    side = _favoured_side(comparison)
    return any(
        comparison.conditions[pair][side].fallback == "given"
        and rows[side].column(is_fallbacks).any()
        for pair, rows in comparison.cells.items()
    )


def side_with_the_only_fallback(comparison: Comparison) -> int | None:
    """Return the side that the claim favours, if it has a fallback and the other has misses."""
    side = _favoured_side(comparison)
    for pair, rows in comparison.cells.items():
        favoured, other = (comparison.conditions[pair][n].fallback for n in (side, 1 - side))
        # Accepted rows do not say how many candidates they left out.
        has_misses = comparison.claim.accepted or rows.sides[1 - side].column("unranked").any()
        if other == "none" and favoured != "none" and has_misses:
            return side
    return None


def _favoured_side(comparison: Comparison) -> int:
    """Return the index in each pair of the side that the claim says is good."""
    return 1 if comparison.claim.relation == "loses_to" else 0
