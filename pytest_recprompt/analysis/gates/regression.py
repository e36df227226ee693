"""Whether scores, cost or failures got worse by more than a margin."""

import math
from bisect import bisect_left

import numpy as np
from scipy import special

from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement, Scored
from pytest_recprompt.analysis.stats.scores import Floats
from pytest_recprompt.scores.results import total_cost
from pytest_recprompt.text import count, usd

_CONFIDENCE, _POWER = 0.95, 0.8
_MOST_USERS = 10**6
_TYPICAL_SD = 0.3


def bounds(changes: Floats) -> tuple[float, float]:
    """One-sided bounds of the mean difference.

    The two pseudo-differences keep a small sample of ties from proving that nobody is harmed.
    """
    padded = np.append(changes, [1.0, -1.0])
    error = float(padded.std(ddof=1)) / math.sqrt(len(padded))
    reach = float(special.stdtrit(len(padded) - 1, _CONFIDENCE)) * error
    mean = math.fsum(padded) / len(padded)
    return mean - reach, mean + reach


def users_to_decide(changes: Floats, margin: float) -> int | None:
    """For 80% power, if the differences keep their mean and spread. None if out of reach."""
    mean = float(changes.mean())
    variance = float(changes.var(ddof=1)) if len(changes) > 1 else _TYPICAL_SD**2
    direction = math.copysign(1, mean + margin)

    def decides(users: int) -> bool:
        padded_mean = mean * users / (users + 2)
        squares = (users - 1) * variance + 2 + 2 * mean * padded_mean
        error = math.sqrt(squares / (users + 1) / (users + 2))
        reach = special.stdtrit(users + 1, [_CONFIDENCE, _POWER]).sum() * error
        return bool(direction * (padded_mean + margin) > reach)

    needed = bisect_left(range(_MOST_USERS), True, lo=len(changes) + 1, key=decides)
    return needed if needed < _MOST_USERS else None


def judge_scores(comparison: Comparison, k: int) -> Judgement:
    scored, margin = Scored(comparison, k), comparison.claim.margin
    name, reference, scope = comparison.name, comparison.reference, comparison.scope
    if comparison.unchanged:
        sentence = f"{name} is unchanged {scope}: its calls and scores are those of {reference}."
        return Judgement("pass", [sentence, *scored.evidence()])
    low, high = bounds(scored.changes)
    evidence = scored.evidence(
        f"difference {scored.paired.difference:+.3f}, one-sided 95% bounds {low:+.3f} and "
        f"{high:+.3f}, against a limit of {-margin:+g}"
    )
    if low > -margin:
        sentence = f"{name} is no worse than {reference} {scope}, within a margin of {margin:g}."
        return Judgement("pass", [sentence, *evidence])
    if high < -margin:
        sentence = f"{name} is worse than {reference} {scope}, by more than {margin:g}."
        return Judgement("fail", [sentence, *evidence])

    needed = users_to_decide(scored.changes, margin)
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
    return Judgement("inconclusive", [sentence, *evidence])


def judge_cost(comparison: Comparison, k: int) -> Judgement:
    rows, margin = comparison.rows, comparison.claim.margin
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    own, theirs = (total_cost(pair[side].cost for pair in rows) for side in (0, 1))
    if own is None or theirs is None:
        sentence = f"Cannot tell whether {name} costs more than {rest}: a cost is unknown."
        advice = "It needs a price=, and replies that have token counts."
        return Judgement("inconclusive", [sentence, advice], has_evidence=False)
    change = f"{own / theirs - 1:+.1%}, " if theirs else ""
    sentence = (
        f"{name} costs {usd(1000 * own / len(rows))} USD per 1,000 users, against "
        f"{usd(1000 * theirs / len(rows))} for {rest}: {change}where {margin:+.1%} is allowed."
    )
    holds = own <= round(theirs * (1 + margin), 12)
    return Judgement("pass" if holds else "fail", [sentence, *comparison.left_out()])


def judge_failures(comparison: Comparison, k: int) -> Judgement:
    rows, margin = comparison.rows, comparison.claim.margin
    own, theirs = (sum(pair[side].ranked == 0 for pair in rows) for side in (0, 1))
    sentence = (
        f"{comparison.name} fails on {own:,} of {count(len(rows), 'problem')}, against {theirs:,} "
        f"for {comparison.reference} {comparison.scope}: {100 * (own - theirs) / len(rows):+.1f} "
        f"points, where {100 * margin:+.1f} are allowed."
    )
    holds = own - theirs <= round(margin * len(rows), 9)
    return Judgement("pass" if holds else "fail", [sentence, *comparison.left_out()])
