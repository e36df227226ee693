"""`no_worse_than`: whether scores fell by more than a margin."""

from collections.abc import Sequence

from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement, Scored
from pytest_recprompt.analysis.stats.bounds import users_to_decide
from pytest_recprompt.scores.results import Result, score_of
from pytest_recprompt.text import count, signed


def judge(comparison: Comparison) -> Judgement:
    scored, margin, span = Scored(comparison), comparison.claim.margin, comparison.span
    name, reference, scope = comparison.name, comparison.reference, comparison.scope
    if has_same_calls_and_scores(comparison):
        sentence = f"{name} is unchanged {scope}: its calls and scores are those of {reference}."
        if any(problem.is_edited for problem in comparison.compared):
            sentence = f"{name} has the calls and scores of {reference} {scope}, despite edits."
        return Judgement("pass", [sentence, *scored.evidence()])
    low, high = comparison.bounds(scored.changes)
    evidence = scored.evidence(
        f"difference {signed(scored.paired.difference)}, one-sided 95% bounds {signed(low)} and "
        f"{signed(high)}, against a limit of {-margin:+g}"
    )
    if low > -margin:
        sentence = f"{name} is no worse than {reference} {scope}, within a margin of {margin:g}."
        return Judgement("pass", [sentence, *evidence])
    if high < -margin:
        sentence = f"{name} is worse than {reference} {scope}, by more than {margin:g}."
        return Judgement("fail", [sentence, *evidence])

    needed = users_to_decide(scored.changes / span, margin / span)
    sentence = (
        f"Cannot tell from {count(scored.paired.users, 'user')} whether {name} is within "
        f"{margin:g} of {reference} {scope}: "
        + (f"about {needed:,} would decide it." if needed else "the difference is at the limit.")
    )
    if comparison.claim.accepted:
        evidence.append(
            "Accepted scores cover only their own users. To decide with more, keep the old prompt "
            "in the study under another name, and compare with it directly."
        )
    return Judgement("inconclusive", [sentence, *evidence], users_needed=needed)


def has_same_calls_and_scores(comparison: Comparison) -> bool:
    metric, k = comparison.claim.metric, comparison.k

    def outcomes(rows: Sequence[Result]) -> list[object]:
        return [(row.calls, row.grades, score_of(row, metric, k)) for row in rows]

    return all(
        own[0].calls and outcomes(own) == outcomes(theirs) for own, theirs in comparison.compared
    )
