"""What each kind of gate claims, and how one comparison is judged by it."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement
from pytest_recprompt.analysis.run import Relation
from pytest_recprompt.analysis.stats.bounds import lower_bound, users_to_show
from pytest_recprompt.analysis.stats.mixed import Effect, mixed_model
from pytest_recprompt.analysis.stats.paired import Floats, PairedScores, wilcoxon
from pytest_recprompt.analysis.table import ScoreTable
from pytest_recprompt.scores.clicks import Bias
from pytest_recprompt.scores.metrics import PAPER_METRICS, built_in
from pytest_recprompt.scores.results import OptionId, Result, all_known
from pytest_recprompt.text import count, signed, signed_percent, usd

_NO_FIT = "mixed model: no fit, as the scores are constant"


def _judge_superiority(comparison: Comparison) -> Judgement:
    """Judge `beats` or `loses_to`: the paper's test and the paired test must agree."""
    claim, paired, findings = comparison.claim, comparison.paired.test, dict(_findings(comparison))
    interval = "no interval, as the differences do not vary"
    if paired.interval:
        interval = "95% interval {} to {}".format(*map(signed, paired.interval))
    difference = f"difference {signed(paired.difference)}, {interval}"
    if comparison.is_clicks and (share := PairedScores.over([comparison.paired]).relative):
        difference += f"; that is {share}"
    evidence = _evidence(comparison, difference, *findings)

    verb = ("beats", "beat") if claim.relation == "beats" else ("loses to", "lose to")
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    if paired.users > max(1, paired.ties) and all(findings.values()):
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
    elif _NO_FIT in findings and claim.test == "lmem":
        cause = "the scores are constant"
    else:
        sentence = f"{name} is not shown to {verb[1]} {rest}, at alpha = {claim.alpha:g}.{needs}"
        return Judgement("fail", [sentence, *evidence], users_needed=needed)
    sentence = f"Cannot tell whether {comparison.in_words}: {cause}.{needs}"
    return Judgement("inconclusive", [sentence, *evidence], users_needed=needed)


def _users_needed(comparison: Comparison, fewest: int) -> int | None:
    """Return the users that would show the claim, or None where more would not help."""
    claim, span, paired = comparison.claim, comparison.span, comparison.paired
    lead = paired.test.difference * (1 if claim.relation == "beats" else -1)
    needed = users_to_show(lead / span, paired.changes / span, claim.alpha) if lead > 1e-9 else 0
    return max(needed, fewest) if max(needed, fewest) > len(paired) else None


def _findings(comparison: Comparison) -> Iterator[tuple[str, bool]]:
    """Yield a line for each test that must agree with the claim, and whether it does."""
    claim, paired, k = comparison.claim, comparison.paired, comparison.k
    side, test, alpha = claim.favoured, claim.test, claim.alpha
    several = len({cell.model for cell, _ in claim.pairs}) > 1
    if not test and several and all(a.model == b.model for a, b in claim.pairs):
        test = "lmem"
    # The mixed model is of nDCG and Hit at the study's k.
    fits = test == "lmem" and built_in(claim.metric, k) in [built_in(m, k) for m in PAPER_METRICS]
    if effect := _mixed_effect(comparison) if fits else None:
        text = f"mixed model p = {effect.p:.3g} (two-sided, effect {signed(effect.coef)})"
        yield text, effect.p < alpha and (effect.coef > 0, effect.coef < 0)[side]
    elif fits:
        # A prompt that is always right against one always wrong still deserves its verdict.
        yield _NO_FIT, not claim.test
    if comparison.is_clicks and not claim.test:
        # Ranks would miss the few large gains on which a mean of clicks rests, and the t test
        # alone overlooks a rare large loss.
        changes, *worst = comparison.bounded_changes()
        bound = lower_bound(-changes if side else changes, alpha, -worst[side])
        end, rare, wanted = (("lower", "loss", "above"), ("upper", "gain", "below"))[side]
        text = (
            f"{end} bound {signed(-bound if side else bound)} (one-sided, allowing for a rare "
            f"large {rare}), which must be {wanted} 0"
        )
        yield text, bound > 0
    elif not (effect or test == "paired" or (fits and claim.test)):
        p = wilcoxon(paired.changes)[side]
        yield f"Wilcoxon p = {p:.3g} (one-sided)", p < alpha
    if claim.test in (None, "paired") and (tails := paired.test.tails):
        yield f"paired test p = {tails[side]:.3g} (one-sided)", tails[side] < alpha


def _mixed_effect(comparison: Comparison) -> Effect | None:
    """Fit the paper's mixed model to the two sides, which are on the same models."""
    table = comparison.new
    options = [OptionId(side, model) for side in ("new", "old") for _, model in table.options]
    means = (np.vstack([*map(table.by_option, comparison.scores(m))]) for m in PAPER_METRICS)
    effects = mixed_model([dict(zip(options, lines, strict=True)) for lines in means], "old")
    return effects["new"] if effects else None


def _judge_regression(comparison: Comparison) -> Judgement:
    """Judge `no_worse_than`, by whether the bounds of the change lie on one side of the margin."""
    claim, paired, margin = comparison.claim, comparison.paired, comparison.margin
    name, reference, scope = comparison.name, comparison.reference, comparison.scope
    if comparison.is_unchanged:
        sentence = f"{name} is unchanged {scope}: its calls and scores are those of {reference}."
        if comparison.counts.edited:
            sentence = f"{name} has the calls and scores of {reference} {scope}, despite edits."
        return Judgement("pass", [sentence, *_evidence(comparison)])

    def spelled(change: float) -> str:
        share = paired.share(change) if claim.relative or comparison.is_clicks else None
        return signed(change) + ("" if share is None else f" ({signed_percent(share)})")

    low, high = comparison.bounds
    allowed = f"{100 * claim.margin:g}%" if claim.relative else f"{margin:g}"
    evidence = _evidence(
        comparison,
        f"difference {spelled(paired.test.difference)}, 90% interval {spelled(low)} to "
        f"{spelled(high)}, with a margin of {allowed}",
    )
    within = f"{comparison.in_words}, within a margin of {allowed}."
    if low > -margin:
        return Judgement("pass", [within, *evidence])
    if high < -margin:
        sentence = f"{name} is worse than {reference} {scope}, beyond the margin of {allowed}."
        return Judgement("fail", [sentence, *evidence])
    if claim.accepted:
        evidence.append(
            "Accepted scores cover only their own users. To decide with more, keep the old prompt "
            "in the study under another name, and compare with it directly."
        )
    sentence = f"Cannot tell from {count(len(paired), 'user')} whether {within}"
    return Judgement("inconclusive", [sentence, *evidence])


def _evidence(comparison: Comparison, *findings: str) -> list[str]:
    """Return a line for each side's score, then the findings, then the size of the sample."""
    names, paired, lines = (comparison.name, comparison.reference), comparison.paired, []
    for name, scores, rows in zip(names, (paired.new, paired.old), comparison.sides, strict=True):
        lines.append(f"{name:<{max(map(len, names))}}  {comparison.label} {scores.mean():.3f}")
        if (rate := rows.failure_rate) is not None:
            lines[-1] += f", failure rate {rate:.1%}"
    if comparison.is_clicks:
        biases = comparison.new.biases.values()
        used = (str(Bias((bias.curves[comparison.curve % len(bias.curves)],))) for bias in biases)
        lines.append(f"at {' and '.join(dict.fromkeys(used))}")
    test, problems = paired.test, comparison.new.problems
    size = count(test.users, "user")
    size += f", with {count(problems, 'problem')}" if problems != test.users else ""
    outcomes = f"wins/ties/losses {test.wins}/{test.ties}/{test.losses}"
    return [*lines, *findings, f"n = {size}; {outcomes}"]


def _judge_cost(comparison: Comparison) -> Judgement:
    margin, problems = comparison.claim.margin, comparison.problems
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    new, old = comparison.totals("cost")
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
        f"{name} costs {usd(1000 * new / problems)} USD per 1,000 {comparison.unit}, against "
        f"{usd(1000 * old / problems)} for {rest}: {limit}."
    )
    return Judgement("pass" if holds else "fail", [sentence])


def _judge_failures(comparison: Comparison) -> Judgement:
    margin, problems = comparison.claim.margin, comparison.problems
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    if not (answers := all_known(comparison.totals(answered))):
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


def answered(row: Result) -> int | None:
    """Return 1 if the model ranked anything, 0 if not, and None if that is unknown."""
    return row.ranked and 1


def latency(rows: ScoreTable, percentile: float) -> tuple[float | None, Floats]:
    """Return the latency at a percentile, or None if it is unknown, and all that were timed."""
    # Only calls are timed, so 0 seconds with no call say nothing of how long the code took.
    may_be_free = [row.model is None or row.input_tokens == 0 for row in rows.rows]
    timed = np.delete(rows.column("latency"), (rows.column("latency") == 0) & may_be_free)
    if not len(timed) or np.isnan(timed).any():
        return None, timed
    place = math.ceil(round(percentile * len(timed) / 100, 9))  # the nearest rank
    return float(np.sort(timed)[max(place, 1) - 1]), timed


def _judge_latency(comparison: Comparison) -> Judgement:
    """Hold each cell to the limit by itself, so that a quick model cannot hide a slow one."""
    claim, name, scope = comparison.claim, comparison.name, comparison.scope
    limit = f"{claim.seconds:g} s at p{claim.percentile:g}"
    found, unknown = [], []
    for cell, rows in ((new.cell, new.paired) for new, _ in comparison.pairs if new.paired):
        seconds, timed = latency(rows, claim.percentile)
        if seconds is None:
            untimed = "recorded no call, so nothing was timed"
            unknown.append(f"{cell} {'has an unknown latency' if len(timed) else untimed}")
            continue
        line = (
            f"{cell}: {seconds:g} s; {(timed > claim.seconds).sum():,} of "
            f"{count(len(timed), 'ranking')} took over {claim.seconds:g} s"
        )
        more = len(rows) - len(timed)
        found.append((seconds, line + (f", and {more:,} more made no call" if more else "")))
    evidence = [line for _, line in sorted(found, reverse=True)]
    if unknown:
        sentence = f"Cannot tell whether {name} takes longer than {limit} {scope}: {unknown[0]}."
        return Judgement("inconclusive", [sentence, *unknown[1:], *evidence], has_evidence=False)
    holds = (most := max(found)[0]) <= claim.seconds
    sentence = f"{name} takes {'no ' if holds else ''}longer than {limit} {scope}: {most:g} s."
    return Judgement("pass" if holds else "fail", [sentence, *evidence])


JUDGES: dict[Relation, Callable[[Comparison], Judgement]] = {
    "beats": _judge_superiority,
    "loses_to": _judge_superiority,
    "no_worse_than": _judge_regression,
    "costs_no_more_than": _judge_cost,
    "fails_no_more_than": _judge_failures,
    "takes_no_longer_than": _judge_latency,
}
