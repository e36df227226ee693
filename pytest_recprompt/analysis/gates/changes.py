"""What changed between the two sides of a claim: scores, cost, failures, latency, and where."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
import numpy as np

from pytest_recprompt.analysis.gates.comparison import Comparison, segment_name
from pytest_recprompt.analysis.gates.evidence import unscored
from pytest_recprompt.analysis.gates.relations import answered, latency
from pytest_recprompt.analysis.stats.paired import Share, mean
from pytest_recprompt.analysis.table import ROW_FIELDS, SegmentLabel
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import CellId, all_known

_MOST_SHOWN = 5


class Figure(msgspec.Struct, frozen=True):
    """One measure on both sides. None stands for unknown."""

    kind: Literal["score", "cost", "failure_rate", "latency"]
    label: str
    before: float | None
    now: float | None
    interval: tuple[float, float] | None = None
    """The interval of the change from `before` to `now`."""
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


class Change(msgspec.Struct, frozen=True):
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
    """The confidence of the scores' intervals in percent, as the gate's verdict uses them."""
    unchanged: bool = False
    """Its calls and its scores are those of the reference."""
    edit: list[str] = []
    segments: list[SegmentChange] = []
    losses: list[Loss] = []
    """These two are in the gate's metric, and for a gate on cost or failures in the first."""


def find_change(
    comparison: Comparison, metrics: Sequence[Metric], edit: list[str]
) -> Change | None:
    """Return both sides' figures, or None if they have no problem in common."""
    if not comparison.new:
        return None
    claim, name, scope = comparison.claim, comparison.name, comparison.scope
    timing, seconds = f"p{claim.percentile:g} latency", _slowest(comparison, 0)
    if claim.relation == "takes_no_longer_than":
        figures = [Figure("latency", timing, None, seconds)]
        return Change(name, None, scope, figures, timing, claim.by)

    lead = claim.metric if claim.is_on_scores else metrics[0]
    views = {metric: comparison.on(metric) for metric in (*metrics, lead)}
    known = [metric for metric, view in views.items() if not unscored(view)]
    level = 95 if claim.relation in ("beats", "loses_to") else 90
    unchanged = all(comparison.on(metric).is_unchanged for metric in known or ["ndcg"])
    figures = [
        _score(view, None if unchanged else level)
        if metric in known
        else Figure("score", view.label, None, None)
        for metric, view in views.items()
    ]
    problems, costs = comparison.problems, comparison.totals("cost")
    now, before = (None if total is None else 1000 * total / problems for total in costs)
    cost = Figure("cost", f"USD/1k {comparison.unit}", before, now)
    now, before = (None if n is None else 1 - n / problems for n in comparison.totals(answered))
    failures = Figure("failure_rate", "failure rate", before, now)
    figures += [cost, failures, Figure("latency", timing, _slowest(comparison, 1), seconds)]
    labels = {"costs_no_more_than": cost.label, "fails_no_more_than": failures.label}
    has_moved = lead in known and not unchanged
    return Change(
        name=name,
        reference=comparison.reference,
        scope=scope,
        figures=figures,
        judged=labels.get(claim.relation, views[lead].label),
        by=claim.by,
        accepted=claim.accepted,
        users=comparison.new.users,
        level=level,
        unchanged=unchanged,
        edit=edit,
        segments=list(_segments(views[lead])) if has_moved else [],
        losses=_losses(views[lead]) if has_moved else [],
    )


def _score(comparison: Comparison, level: int | None) -> Figure:
    """Return a metric's figure: at a level of 90 with a gate's bounds, at 95 with a t interval."""
    paired, ends = comparison.over_range, comparison.at_curves
    before, share = float(paired.old.mean()), paired.relative
    interval = comparison.bounds if level == 90 else paired.test.interval if level else None
    if share and level == 90:
        shares = [end.paired.share(bound) or 0 for end in ends for bound in end.bounds]
        share = Share(share.difference, min(shares), max(shares))
        interval = min(shares) * before, max(shares) * before
    return Figure("score", comparison.label, before, float(paired.new.mean()), interval, share)


def _slowest(comparison: Comparison, side: int) -> float | None:
    """Return one side's latency at the claim's percentile, in its slowest cell."""
    cells = filter(None, (pair[side].rows for pair in comparison.pairs))
    seconds = all_known(latency(rows, comparison.claim.percentile)[0] for rows in cells)
    return max(seconds or (), default=None)


def _losses(comparison: Comparison) -> list[Loss]:
    losses, measure = [], comparison.measure(comparison.claim.metric)
    for cell, new, old in ((new.cell, new.paired, old.paired) for new, old in comparison.pairs):
        now, before = (new.by_problem(side.problem_scores(measure)) for side in (new, old))
        changes = np.round(now - before, 12)
        new_rows, old_rows = new.first_rows().rows, old.first_rows().rows
        for place in np.argsort(changes, kind="stable")[: min(_MOST_SHOWN, (changes < 0).sum())]:
            ranks = old_rows[place].rank, new_rows[place].rank
            scores = float(before[place]), float(now[place])
            losses.append(Loss(cell, new_rows[place].id, *scores, ranks))
    return heapq.nsmallest(_MOST_SHOWN, losses, key=lambda loss: round(loss.now - loss.before, 12))


def _segments(comparison: Comparison) -> Iterator[SegmentChange]:
    """Yield the segments that moved most, weighed by the root of their users to skip flukes."""
    table, changes = comparison.new, np.subtract(*comparison.scores(comparison.claim.metric))
    sizes = {}
    for name in sorted({*ROW_FIELDS, *(name for row in table.rows for name in row.segments)}):
        for value, places in table.places(SegmentLabel(name)).items():
            if value is not None and 1 < len(places) < len(table):
                users = table.where(places).by_user(changes[places])
                if len(users) > 1 and (size := round(abs(mean(users)) * len(users) ** 0.5, 9)):
                    sizes[name, value] = size
    for name, value in heapq.nlargest(_MOST_SHOWN, sizes, key=sizes.__getitem__):
        part = comparison.split(name, value)[value]
        yield SegmentChange(segment_name(name, value), len(part.paired), _score(part, 95))
