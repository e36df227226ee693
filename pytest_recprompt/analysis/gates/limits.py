"""The gates on cost, failures and latency. They compare what was recorded, with no test."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement
from pytest_recprompt.scores.results import Result, all_known
from pytest_recprompt.text import count, usd


def judge_cost(comparison: Comparison) -> Judgement:
    margin, problems = comparison.claim.margin, len(comparison.compared)
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    own, theirs = totals(comparison, lambda row: row.cost)
    if own is None or theirs is None:
        sentence = f"Cannot tell whether {name} costs more than {rest}: a cost is unknown."
        advice = "It needs a price=, and replies that have token counts."
        return Judgement("inconclusive", [sentence, advice], has_evidence=False)
    change = f"{own / theirs - 1:+.1%}, " if theirs else ""
    limit = f"{change}where {margin:+.1%} is allowed"
    holds = own <= round(theirs * (1 + margin), 12)
    if margin < 0 and theirs:
        limit = f"{own / theirs:.1%} as much, where at most {1 + margin:.1%} is allowed"
    elif margin < 0:
        limit, holds = "nothing can be saved on what is free", False
    sentence = (
        f"{name} costs {usd(1000 * own / problems)} USD per 1,000 {unit(comparison)}, against "
        f"{usd(1000 * theirs / problems)} for {rest}: {limit}."
    )
    return Judgement("pass" if holds else "fail", [sentence])


def judge_failures(comparison: Comparison) -> Judgement:
    margin, problems = comparison.claim.margin, len(comparison.compared)
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    if not (answers := all_known(totals(comparison, lambda row: row.ranked and 1))):
        sentence = f"Cannot tell whether {name} fails more often than {rest}: failures are unknown."
        return Judgement("inconclusive", [sentence], has_evidence=False)
    own, theirs = (problems - answered for answered in answers)
    sentence = (
        f"{name} fails on {round(own, 1):,.10g} of {count(problems, 'problem')}, against "
        f"{round(theirs, 1):,.10g} for {rest}: {100 * (own - theirs) / problems:+.1f} points, "
        f"where {100 * margin:+.1f} are allowed."
    )
    holds = round(own - theirs, 9) <= round(margin * problems, 9)
    return Judgement("pass" if holds else "fail", [sentence])


def unit(comparison: Comparison) -> str:
    """Return the word for what is paid for once: users, unless some have several problems."""
    rows = comparison.sides[0]
    users = {(row.dataset, row.user) for row in rows}
    return "users" if len(users) == len({(row.dataset, row.id) for row in rows}) else "problems"


def totals(
    comparison: Comparison, value: Callable[[Result], float | None]
) -> Iterator[float | None]:
    """Yield each side's sum of its problems' means over repeats; None if a value is unknown."""
    for side in zip(*comparison.compared, strict=True):
        problems = [all_known(map(value, rows)) for rows in side]
        means = all_known(math.fsum(one) / len(one) if one else None for one in problems)
        yield round(math.fsum(means), 12) if means else None


def slowest(comparison: Comparison, side: int) -> float | None:
    """Return one side's latency at the claim's percentile, in its slowest cell."""
    cells = [
        all_known(_timed(rows))
        for problems in comparison.cells.values()
        if (rows := [row for problem in problems for row in problem[side]])
    ]
    percent = comparison.claim.percentile
    return max(
        all_known(_percentile(one, percent) if one else None for one in cells) or (), default=None
    )


def _timed(rows: Iterable[Result]) -> list[float | None]:
    """Only calls are timed, so 0 seconds with no call say nothing of how long the code took."""
    return [
        row.latency
        for row in rows
        if not (row.latency == 0 and (row.model is None or row.input_tokens == 0))
    ]


def _percentile(values: Sequence[float], percent: float) -> float:
    place = math.ceil(round(percent * len(values) / 100, 9))  # the nearest rank
    return sorted(values)[max(place, 1) - 1]


def judge_latency(comparison: Comparison) -> Judgement:
    """Hold each cell to the limit by itself, so that a quick model cannot hide a slow one."""
    claim, name, scope = comparison.claim, comparison.name, comparison.scope
    limit = f"{claim.seconds:g} s at p{claim.percentile:g}"
    found, unknown = [], []
    for (cell, _), problems in comparison.cells.items():
        if not (rows := [row for problem in problems for row in problem.own]):
            continue
        if not (latencies := all_known(timed := _timed(rows))):
            cause = "has an unknown latency" if timed else "recorded no call, so nothing was timed"
            unknown.append(f"{cell} {cause}")
            continue
        seconds = _percentile(latencies, claim.percentile)
        line = (
            f"{cell}: {seconds:g} s; {sum(one > claim.seconds for one in latencies):,} of "
            f"{count(len(latencies), 'ranking')} took over {claim.seconds:g} s"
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
