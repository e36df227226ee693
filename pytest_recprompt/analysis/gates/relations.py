"""What each kind of gate claims, and how one comparison is judged by it."""

import math
from typing import NamedTuple

import numpy as np

from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement
from pytest_recprompt.analysis.run import Test
from pytest_recprompt.analysis.stats.bounds import lower_bound, users_to_show
from pytest_recprompt.analysis.stats.mixed import Effect, mixed_model
from pytest_recprompt.analysis.stats.paired import Floats, PairedScores, wilcoxon
from pytest_recprompt.analysis.table import Measure, ScoreTable
from pytest_recprompt.scores.metrics import PAPER_METRICS, built_in
from pytest_recprompt.scores.results import OptionId, Result, all_known
from pytest_recprompt.text import count, signed, signed_percent, usd

_NO_FIT = "mixed model: no fit, as the scores are constant"


class _Finding(NamedTuple):
    agrees: bool
    text: str


def judge_superiority(comparison: Comparison) -> Judgement:
    """Judge `beats` or `loses_to`: the paper's test and the paired test must agree."""
    claim, paired, findings = comparison.claim, comparison.paired.test, _findings(comparison)
    interval = "no interval, as the differences do not vary"
    if paired.interval:
        interval = "95% interval {} to {}".format(*map(signed, paired.interval))
    difference = f"difference {signed(paired.difference)}, {interval}"
    if comparison.is_clicks and (share := PairedScores.over([comparison.paired]).relative):
        difference += f"; that is {share}"
    evidence = comparison.evidence(difference, *(found.text for found in findings))

    verb = ("beats", "beat") if claim.relation == "beats" else ("loses to", "lose to")
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    if paired.users > max(1, paired.ties) and all(finding.agrees for finding in findings):
        return Judgement("pass", [f"{name} {verb[0]} {rest}.", *evidence])

    # With fewer users, even a win on every one is too likely by chance.
    fewest = math.floor(-math.log2(claim.alpha)) + 1
    is_segment = bool(claim.where or claim.by)
    needed = _users_needed(comparison, fewest) if is_segment else None
    needs = f" It needs about {needed:,} users." if needed else ""
    if paired.users == 1:
        cause = "there is only one user"
    elif is_segment and paired.users < fewest:
        cause = f"there are only {count(paired.users, 'user')}"
    elif paired.ties == paired.users:
        cause = "they tie on every user"
    elif findings[0].text == _NO_FIT and claim.test == "lmem":
        cause = "the scores are constant"
    else:
        sentence = f"{name} is not shown to {verb[1]} {rest}, at alpha = {claim.alpha:g}.{needs}"
        return Judgement("fail", [sentence, *evidence], users_needed=needed)
    sentence = f"Cannot tell whether {name} {verb[0]} {rest}: {cause}.{needs}"
    return Judgement("inconclusive", [sentence, *evidence], users_needed=needed)


def _users_needed(comparison: Comparison, fewest: int) -> int | None:
    """Return the users that would show the claim, or None where more would not help."""
    claim, span, paired = comparison.claim, comparison.span, comparison.paired
    lead = paired.test.difference * (1 if claim.relation == "beats" else -1)
    needed = users_to_show(lead / span, paired.changes / span, claim.alpha) if lead > 1e-9 else 0
    return max(needed, fewest) if max(needed, fewest) > len(paired) else None


def _findings(comparison: Comparison) -> list[_Finding]:
    claim, paired, tests = comparison.claim, comparison.paired, _tests(comparison)
    side = 0 if claim.relation == "beats" else 1
    findings = []
    if "lmem" in tests:
        if effect := _mixed_effect(comparison):
            coef, _, p = effect
            agrees = p < claim.alpha and (coef > 0, coef < 0)[side]
            findings.append(
                _Finding(agrees, f"mixed model p = {p:.3g} (two-sided, effect {signed(coef)})")
            )
        else:
            # A prompt that is always right against one always wrong still deserves its verdict.
            findings.append(_Finding(claim.test is None, _NO_FIT))
            tests += [] if claim.test else ["wilcoxon"]
    if comparison.is_clicks and not claim.test:
        # Ranks would miss the few large gains on which a mean of clicks rests, and the t test
        # alone overlooks a rare large loss.
        changes, *worst = comparison.bounded_changes()
        bound = lower_bound(-changes if side else changes, claim.alpha, -worst[side])
        end, rare, wanted = (("lower", "loss", "above"), ("upper", "gain", "below"))[side]
        text = (
            f"{end} bound {signed(-bound if side else bound)} (one-sided, allowing for a rare "
            f"large {rare}), which must be {wanted} 0"
        )
        findings.append(_Finding(bound > 0, text))
    elif "wilcoxon" in tests:
        p = wilcoxon(paired.changes)[side]
        findings.append(_Finding(p < claim.alpha, f"Wilcoxon p = {p:.3g} (one-sided)"))
    if "paired" in tests and paired.test.tails:
        p = paired.test.tails[side]
        findings.append(_Finding(p < claim.alpha, f"paired test p = {p:.3g} (one-sided)"))
    return findings


def _tests(comparison: Comparison) -> list[Test]:
    """Return the tests that must agree. The mixed model is of nDCG and Hit at the study's k."""
    claim, k = comparison.claim, comparison.k
    fits = built_in(claim.metric, k) in [built_in(metric, k) for metric in PAPER_METRICS]
    if claim.test:
        return ["wilcoxon" if claim.test == "lmem" and not fits else claim.test]
    several = len({cell.model for cell, _ in claim.pairs}) > 1
    same_models = all(a.model == b.model for a, b in claim.pairs)
    return ["lmem" if fits and several and same_models else "wilcoxon", "paired"]


def _mixed_effect(comparison: Comparison) -> Effect | None:
    """Fit the paper's mixed model to the two sides, which are on the same models."""
    table, scores = comparison.rows.new, []
    for metric in PAPER_METRICS:
        sides = zip(("new", "old"), map(table.by_option, comparison.scores(metric)), strict=True)
        scores.append(
            {
                OptionId(side, model): line
                for side, means in sides
                for (_, model), line in zip(table.options, means, strict=True)
            }
        )
    return (mixed_model(scores, "old") or {}).get("new")


def judge_regression(comparison: Comparison) -> Judgement:
    """Judge `no_worse_than`, by whether the bounds of the change lie on one side of the margin."""
    claim, paired, margin = comparison.claim, comparison.paired, comparison.margin
    name, reference, scope = comparison.name, comparison.reference, comparison.scope
    if comparison.is_unchanged:
        sentence = f"{name} is unchanged {scope}: its calls and scores are those of {reference}."
        if comparison.rows.edited.any():
            sentence = f"{name} has the calls and scores of {reference} {scope}, despite edits."
        return Judgement("pass", [sentence, *comparison.evidence()])

    def spelled(change: float) -> str:
        share = paired.share(change) if claim.relative or comparison.is_clicks else None
        return signed(change) + ("" if share is None else f" ({signed_percent(share)})")

    low, high = comparison.bounds
    allowed = f"{100 * claim.margin:g}%" if claim.relative else f"{margin:g}"
    evidence = comparison.evidence(
        f"difference {spelled(paired.test.difference)}, 90% interval {spelled(low)} to "
        f"{spelled(high)}, with a margin of {allowed}"
    )
    if low > -margin:
        sentence = f"{name} is no worse than {reference} {scope}, within a margin of {allowed}."
        return Judgement("pass", [sentence, *evidence])
    if high < -margin:
        sentence = f"{name} is worse than {reference} {scope}, beyond the margin of {allowed}."
        return Judgement("fail", [sentence, *evidence])

    sentence = (
        f"Cannot tell from {count(len(paired), 'user')} whether {name} is no worse than "
        f"{reference} {scope}, within a margin of {allowed}."
    )
    if claim.accepted:
        evidence.append(
            "Accepted scores cover only their own users. To decide with more, keep the old prompt "
            "in the study under another name, and compare with it directly."
        )
    return Judgement("inconclusive", [sentence, *evidence])


def judge_cost(comparison: Comparison) -> Judgement:
    margin, problems = comparison.claim.margin, comparison.problems
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    new, old = totals(comparison, cost)
    if new is None or old is None:
        sentence = f"Cannot tell whether {name} costs more than {rest}: a cost is unknown."
        advice = "It needs a price=, and replies that have token counts."
        return Judgement("inconclusive", [sentence, advice], has_evidence=False)
    change = f"{new / old - 1:+.1%}, " if old else ""
    limit = f"{change}with a margin of {margin:.1%}"
    holds = new <= round(old * (1 + margin), 12)
    if margin < 0 and old:
        limit = f"{new / old:.1%} as much, where at most {1 + margin:.1%} is allowed"
    elif margin < 0:
        limit, holds = "nothing can be saved on what is free", False
    sentence = (
        f"{name} costs {usd(1000 * new / problems)} USD per 1,000 {unit(comparison)}, against "
        f"{usd(1000 * old / problems)} for {rest}: {limit}."
    )
    return Judgement("pass" if holds else "fail", [sentence])


def judge_failures(comparison: Comparison) -> Judgement:
    margin, problems = comparison.claim.margin, comparison.problems
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    if not (answers := all_known(totals(comparison, answered))):
        sentence = f"Cannot tell whether {name} fails more often than {rest}: failures are unknown."
        return Judgement("inconclusive", [sentence], has_evidence=False)
    new, old = (problems - number for number in answers)
    sentence = (
        f"{name} fails on {round(new, 1):,.10g} of {count(problems, 'problem')}, against "
        f"{round(old, 1):,.10g} for {rest}: {100 * (new - old) / problems:+.1f} points, "
        f"with a margin of {100 * margin:.1f} points."
    )
    holds = round(new - old, 9) <= round(margin * problems, 9)
    return Judgement("pass" if holds else "fail", [sentence])


def unit(comparison: Comparison) -> str:
    """Return the word for what is paid for once: users, unless some have several problems."""
    rows = comparison.rows.new
    return "users" if len(rows.members) == rows.problems else "problems"


def totals(comparison: Comparison, measure: Measure) -> list[float | None]:
    """Return each side's sum of its problems' means over repeats, or None if one is unknown."""
    sums = (math.fsum(comparison.by_problem(side, measure).tolist()) for side in (0, 1))
    return [None if math.isnan(total) else round(total, 12) for total in sums]


def cost(row: Result) -> float | None:
    return row.cost


def answered(row: Result) -> int | None:
    return row.ranked and 1


def slowest(comparison: Comparison, side: int) -> float | None:
    """Return one side's latency at the claim's percentile, in its slowest cell."""
    cells = [_timed(table) for rows in comparison.cells.values() if (table := rows.sides[side])]
    seconds = [_percentile(latencies, comparison.claim.percentile) for latencies in cells]
    return max(all_known(seconds) or (), default=None)


def _timed(rows: ScoreTable) -> Floats:
    """Only calls are timed, so 0 seconds with no call say nothing of how long the code took."""
    latencies = rows.column("latency")
    may_be_free = [row.model is None or row.input_tokens == 0 for row in rows.rows]
    return np.delete(latencies, (latencies == 0) & may_be_free)


def _percentile(values: Floats, percent: float) -> float | None:
    if not len(values) or np.isnan(values).any():
        return None
    place = math.ceil(round(percent * len(values) / 100, 9))  # the nearest rank
    return float(np.sort(values)[max(place, 1) - 1])


def judge_latency(comparison: Comparison) -> Judgement:
    """Hold each cell to the limit by itself, so that a quick model cannot hide a slow one."""
    claim, name, scope = comparison.claim, comparison.name, comparison.scope
    limit = f"{claim.seconds:g} s at p{claim.percentile:g}"
    found, unknown = [], []
    for (cell, _), pairing in comparison.cells.items():
        if not (rows := pairing.new):
            continue
        if (seconds := _percentile(timed := _timed(rows), claim.percentile)) is None:
            cause = (
                "has an unknown latency" if len(timed) else "recorded no call, so nothing was timed"
            )
            unknown.append(f"{cell} {cause}")
            continue
        line = (
            f"{cell}: {seconds:g} s; {(timed > claim.seconds).sum():,} of "
            f"{count(len(timed), 'ranking')} took over {claim.seconds:g} s"
        )
        untimed = len(rows) - len(timed)
        found.append((seconds, line + (f", and {untimed:,} more made no call" if untimed else "")))
    found.sort(reverse=True)
    evidence = [line for _, line in found]
    if unknown:
        sentence = f"Cannot tell whether {name} takes longer than {limit} {scope}: {unknown[0]}."
        return Judgement("inconclusive", [sentence, *unknown[1:], *evidence], has_evidence=False)
    holds = (most := found[0][0]) <= claim.seconds
    sentence = f"{name} takes {'no ' if holds else ''}longer than {limit} {scope}: {most:g} s."
    return Judgement("pass" if holds else "fail", [sentence, *evidence])
