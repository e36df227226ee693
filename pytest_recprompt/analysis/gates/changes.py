"""What changed between the two sides of a claim: scores, cost, failures, latency, and where."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec
import numpy as np

from pytest_recprompt.analysis.gates import evidence, relations
from pytest_recprompt.analysis.gates.comparison import Comparison, segment_name
from pytest_recprompt.analysis.stats.paired import Share, mean
from pytest_recprompt.analysis.table import ROW_FIELDS, SegmentLabel
from pytest_recprompt.scores.accepted import AcceptedCell
from pytest_recprompt.scores.metrics import Metric, metric_label
from pytest_recprompt.scores.results import CellId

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
    relative: Share | None = None
    """For `clicks`: the change and its interval, as shares of `before`."""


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
    if not comparison.rows.new:
        return None
    before, now = (relations.slowest(comparison, side) for side in (1, 0))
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
    views = {metric: comparison.on(metric) for metric in metrics}
    known = [metric for metric in metrics if not evidence.unscored(views[metric], accepted)]
    level = 95 if claim.relation in ("beats", "loses_to") else 90
    unchanged = all(comparison.on(metric).is_unchanged for metric in known or ["ndcg"])
    figures = [
        _score(views[metric], None if unchanged else level)
        if metric in known
        else Figure("score", metric_label(metric, comparison.k), None, None)
        for metric in metrics
    ]
    figures += [*_totals(comparison), latency]
    judged = [figure.label for figure in figures if figure.kind == kind]
    has_moved = lead in known and not unchanged
    return Change(
        name=name,
        reference=comparison.reference,
        scope=scope,
        figures=figures,
        judged=judged[metrics.index(lead) if kind == "score" else 0],
        by=claim.by,
        accepted=claim.accepted,
        users=comparison.rows.new.users,
        level=level,
        unchanged=unchanged,
        edit=edit,
        segments=list(_segments(views[lead])) if has_moved else [],
        losses=_losses(views[lead]) if has_moved else [],
    )


def _score(comparison: Comparison, level: int | None) -> Figure:
    paired, label = comparison.over_range, metric_label(comparison.claim.metric, comparison.k)
    before, ends = float(paired.old.mean()), comparison.at_curves
    interval, share = paired.test.interval if level else None, paired.relative
    if level == 90:
        interval = comparison.bounds
    if share and level == 90:
        shares = [end.paired.share(bound) or 0 for end in ends for bound in end.bounds]
        share = Share(share.difference, min(shares), max(shares))
        interval = min(shares) * before, max(shares) * before
    return Figure("score", label, before, float(paired.new.mean()), interval, share)


def _totals(comparison: Comparison) -> Iterator[Figure]:
    problems = comparison.problems
    costs = relations.totals(comparison, relations.cost)
    now, before = (None if cost is None else 1000 * cost / problems for cost in costs)
    yield Figure("cost", f"USD/1k {relations.unit(comparison)}", before, now)
    answers = relations.totals(comparison, relations.answered)
    now, before = (None if number is None else 1 - number / problems for number in answers)
    yield Figure("failure_rate", "failure rate", before, now)


def _losses(comparison: Comparison) -> list[Loss]:
    losses = []
    for (cell, _), (new, old, *_) in comparison.cells.items():
        measure = comparison.measure(comparison.claim.metric)
        now, before = (new.by_problem(side.problem_scores(measure)) for side in (new, old))
        changes = np.round(now - before, 12)
        new_rows, old_rows = new.first_rows().rows, old.first_rows().rows
        for place in np.argsort(changes, kind="stable")[: min(_MOST_SHOWN, (changes < 0).sum())]:
            ranks = old_rows[place].rank, new_rows[place].rank
            scores = float(before[place]), float(now[place])
            losses.append(Loss(cell, new_rows[place].id, *scores, ranks))
    return heapq.nsmallest(_MOST_SHOWN, losses, key=lambda loss: round(loss.now - loss.before, 12))


def _segments(comparison: Comparison) -> Iterator[SegmentChange]:
    """Yield those with the largest change times the root of their users, so none is a fluke."""
    table, changes = comparison.rows.new, np.subtract(*comparison.scores(comparison.claim.metric))
    sizes = {}
    for name in sorted({*ROW_FIELDS, *(name for row in table.rows for name in row.segments)}):
        for value, places in table.places(SegmentLabel(name)).items():
            if value is not None and 1 < len(places) < len(table):
                users = table.where(places).by_user(changes[places])
                if len(users) > 1 and (size := round(abs(mean(users)) * len(users) ** 0.5, 9)):
                    sizes[name, value] = size
    for name, value in heapq.nlargest(_MOST_SHOWN, sizes, key=sizes.__getitem__):
        part = comparison.within(name, value)
        yield SegmentChange(segment_name(name, value), len(part.paired), _score(part, 95))
