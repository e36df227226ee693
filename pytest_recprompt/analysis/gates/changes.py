"""What changed between the two sides of a claim: scores, cost, failures, latency, and where."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal

import msgspec
import numpy as np

from pytest_recprompt.analysis.gates import evidence, limits
from pytest_recprompt.analysis.gates.comparison import Comparison, Scored, segment_name
from pytest_recprompt.analysis.gates.pairing import ROW_FIELDS, ProblemPair, segment_of
from pytest_recprompt.analysis.gates.regression import has_same_calls_and_scores
from pytest_recprompt.analysis.stats.paired import differences, paired_test
from pytest_recprompt.scores.accepted import AcceptedCell
from pytest_recprompt.scores.metrics import Metric, metric_label
from pytest_recprompt.scores.results import CellId, Result, score_of

Kind = Literal["score", "cost", "failure_rate", "latency"]

_JUDGED: dict[str, Kind] = {
    "costs_no_more_than": "cost",
    "fails_no_more_than": "failure_rate",
    "takes_no_longer_than": "latency",
}
_MOST_SHOWN = 5


class Figure(msgspec.Struct, frozen=True):
    """One measure on both sides. None stands for unknown."""

    kind: Kind
    label: str
    before: float | None
    now: float | None
    interval: tuple[float, float] | None = None
    """Of the change."""


class SegmentChange(msgspec.Struct, frozen=True):
    name: str
    users: int
    figure: Figure


class Loss(msgspec.Struct, frozen=True):
    cell: CellId
    problem: str
    before: float
    now: float
    ranks: tuple[int | None, int | None]
    """The place of the first relevant candidate, before and now, in the first repeat."""


class Change(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    reference: str | None
    """None for a limit on latency, which compares with nothing."""
    scope: str
    figures: list[Figure]
    judged: str
    """The label of the figure that the gate is about."""
    by: str | None = None
    accepted: bool = False
    users: int = 0
    level: int = 90
    """Of the scores' intervals, in percent. They are those that the gate's verdict rests on."""
    unchanged: bool = False
    """Its calls and its scores are those of the reference."""
    edit: list[str] = []
    segments: list[SegmentChange] = []
    losses: list[Loss] = []
    """These two are in the gate's metric, and for a gate on cost or failures in the first."""


def find_change(
    comparison: Comparison,
    metrics: Sequence[Metric],
    accepted: Mapping[CellId, AcceptedCell],
    edit: list[str],
) -> Change | None:
    claim, kind = comparison.claim, _JUDGED.get(comparison.claim.relation, "score")
    name, scope = comparison.name, comparison.scope
    if not comparison.compared:
        return None
    before, now = (limits.slowest(comparison, side) for side in (1, 0))
    latency = Figure("latency", f"p{claim.percentile:g} latency", before, now)
    if kind == "latency":
        figure = msgspec.structs.replace(latency, before=None)
        return Change(
            name=name,
            reference=None,
            scope=scope,
            figures=[figure],
            judged=figure.label,
            by=claim.by,
        )

    lead = claim.metric if kind == "score" else metrics[0]
    metrics = list(dict.fromkeys([*metrics, lead]))
    known = [one for one in metrics if not evidence.unscored(comparison.on(one), accepted)]
    level = 95 if claim.relation in ("beats", "loses_to") else 90
    scored = Scored(comparison.on((known or ["ndcg"])[0]), known)
    unchanged = all(has_same_calls_and_scores(comparison.on(one)) for one in known or ["ndcg"])
    figures = [
        _score(comparison.on(metric), scored, None if unchanged else level)
        if metric in known
        else Figure("score", metric_label(metric, comparison.k), None, None)
        for metric in metrics
    ]
    figures += [*_totals(comparison), latency]
    judged = [one.label for one in figures if one.kind == kind]
    moved = _moved(comparison.on(lead)) if lead in known and not unchanged else []
    return Change(
        name=name,
        reference=comparison.reference,
        scope=scope,
        figures=figures,
        judged=judged[metrics.index(lead) if kind == "score" else 0],
        by=claim.by,
        accepted=claim.accepted,
        users=scored.paired.users,
        level=level,
        unchanged=unchanged,
        edit=edit,
        segments=list(_segments(comparison.on(lead), moved)),
        losses=_losses(moved),
    )


def _score(comparison: Comparison, scored: Scored, level: int | None) -> Figure:
    metric = comparison.claim.metric
    now, before = scored.sides(metric)
    changes, interval = differences(now, before), None
    if level == 90:
        interval = comparison.bounds(changes)
    elif level:
        interval = paired_test(changes).interval
    label = metric_label(metric, comparison.k)
    return Figure("score", label, float(before.mean()), float(now.mean()), interval)


def _totals(comparison: Comparison) -> Iterator[Figure]:
    problems = len(comparison.compared)
    costs = limits.totals(comparison, lambda row: row.cost)
    now, before = (None if one is None else 1000 * one / problems for one in costs)
    yield Figure("cost", f"USD/1k {limits.unit(comparison)}", before, now)
    answered = limits.totals(comparison, lambda row: row.ranked and 1)
    now, before = (None if one is None else 1 - one / problems for one in answered)
    yield Figure("failure_rate", "failure rate", before, now)


_Moved = list[tuple[ProblemPair, float, float]]


def _moved(comparison: Comparison) -> _Moved:
    """Return each problem with its score before and now."""

    def score(rows: Sequence[Result]) -> float:
        return fmean([score_of(row, comparison.claim.metric, comparison.k) or 0 for row in rows])

    return [(one, score(one.theirs), score(one.own)) for one in comparison.compared]


def _losses(moved: _Moved) -> list[Loss]:
    worst = heapq.nsmallest(_MOST_SHOWN, moved, key=lambda one: round(one[2] - one[1], 12))
    return [
        Loss(
            CellId(own[0].prompt, own[0].model, own[0].dataset),
            own[0].id,
            before,
            now,
            (theirs[0].rank, own[0].rank),
        )
        for (own, theirs), before, now in worst
        if round(now - before, 12) < 0
    ]


def _segments(comparison: Comparison, moved: _Moved) -> Iterator[SegmentChange]:
    """Return those with the largest change times the root of their users, so none is a fluke."""
    groups: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for problem, before, now in moved:
        row = problem.first
        for name in {*row.segments, *ROW_FIELDS}:
            if (value := segment_of(row, name)) is not None:
                groups[name, value][row.user].append(now - before)
    sizes = {
        segment: round(abs(fmean(map(fmean, users.values()))) * np.sqrt(len(users)), 9)
        for segment, users in sorted(groups.items())
        if len(users) > 1 and sum(map(len, users.values())) < len(moved)
    }
    for name, value in heapq.nlargest(_MOST_SHOWN, sizes, key=sizes.__getitem__):
        if sizes[name, value]:
            scored = Scored(part := comparison.within(name, value))
            figure = _score(part, scored, 95)
            yield SegmentChange(segment_name(name, value), scored.paired.users, figure)
