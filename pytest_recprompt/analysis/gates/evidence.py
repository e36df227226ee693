"""Checks that a claim has the evidence that it needs. Each returns a judgement if it does not."""

import math
from collections.abc import Mapping, Sequence

from pytest_recprompt.analysis.gates import likeness
from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement
from pytest_recprompt.analysis.gates.pairing import ROW_FIELDS, ProblemPair, segment_of
from pytest_recprompt.analysis.run import Claim
from pytest_recprompt.scores.accepted import AcceptedCell
from pytest_recprompt.scores.metrics import built_in
from pytest_recprompt.scores.results import CellId, Result
from pytest_recprompt.text import count, listed

_MOST_GONE_PERCENT = 5
_HOW_TO_ACCEPT = (
    "To accept this run's scores, run it with --recprompt-accept. "
    "Under --recprompt-accepted, they must reach that checkout first."
)


def not_accepted(sentence: str) -> Judgement:
    return Judgement("fail", [sentence, _HOW_TO_ACCEPT], has_evidence=False)


def unknown_segment(claim: Claim, problems: Sequence[ProblemPair]) -> Judgement | None:
    rows = [side[0] for problem in problems for side in problem if side]
    for name in [*claim.where, *filter(None, [claim.by])]:
        values = sorted({segment_of(row, name) for row in rows} - {None}, key=str)
        if not values:
            names = sorted({known for row in rows for known in row.segments})
            names += [known for known in ROW_FIELDS if any(segment_of(row, known) for row in rows)]
            sentence = f"No problem has the segment {name!r}. The segments are {listed(names)}."
        elif name in claim.where and (value := claim.where[name]) not in values:
            sentence = f"No problem has the {name} {value!r}. Its values are {listed(values)}."
        else:
            continue
        return Judgement("fail", [sentence], has_evidence=False)
    return None


def unscored(comparison: Comparison, accepted: Mapping[CellId, AcceptedCell]) -> Judgement | None:
    """Check a custom metric's scores. A built-in metric can be computed for any row."""
    claim, k, metric = comparison.claim, comparison.k, comparison.claim.metric
    if built_in(metric, k):
        return None

    def lack_it(rows: Sequence[Result]) -> bool:
        return not all(math.isfinite(row.scores.get(metric, math.nan)) for row in rows)

    for (cell, other), problems in comparison.cells.items():
        own = [row for problem in problems for row in problem.own]
        theirs = [row for problem in problems if problem.own for row in problem.theirs]
        for name, rows in [(cell, own)] if claim.accepted else [(cell, own), (other, theirs)]:
            if lack_it(rows):
                sentence = (
                    f"This gate cannot be judged: {name} lacks scores for the metric {metric!r}. "
                    f"Its metrics are {listed(list(rows[0].scores))}."
                )
                return Judgement("fail", [sentence], has_evidence=False)
        if not claim.accepted:
            continue
        if lack_it(theirs):
            cause = f"the accepted scores of {other} lack the custom metric {metric!r}"
        elif likeness.metric_has_changed(comparison, (cell, other), accepted[other]):
            cause = f"the metric {metric!r} now gives other scores than when {other} was accepted"
        else:
            continue
        lines = [f"This gate cannot be judged: {cause}.", _HOW_TO_ACCEPT]
        return Judgement("inconclusive", lines, has_evidence=False)
    return None


def too_many_gone(comparison: Comparison, question: str) -> Judgement | None:
    """Check each cell by itself, so that a large one cannot hide a small one's loss."""
    accepted, found = comparison.claim.accepted, []
    for (cell, other), problems in comparison.cells.items():
        # Problems may be added after acceptance, but two cells of one run must have the same.
        expected = [problem for problem in problems if problem.theirs or not accepted]
        compared = [problem for problem in expected if problem.is_complete]
        # Users are the units, and a few of the problems can be those of many of the users.
        users = [{(one.theirs or one.own)[0].user for one in some} for some in (expected, compared)]
        sizes = {"problem": (len(expected), len(compared)), "user": tuple(map(len, users))}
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
