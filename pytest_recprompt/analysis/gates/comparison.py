"""The two sides of a claim within one segment, and their scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from pytest_recprompt.analysis.gates.pairing import Pair, Side, is_edited
from pytest_recprompt.analysis.position_bias import ClickCheck, Leaning
from pytest_recprompt.analysis.run import Claim
from pytest_recprompt.analysis.stats.bounds import bounds
from pytest_recprompt.analysis.stats.paired import Floats, Mask, PairedScores, mean
from pytest_recprompt.analysis.table import Clicks, Measure, ScoreTable
from pytest_recprompt.scores.accepted import AcceptedCell, Conditions
from pytest_recprompt.scores.clicks import Bias, Requests
from pytest_recprompt.scores.metrics import BuiltIn, Metric, built_in, metric_label
from pytest_recprompt.scores.results import CellId, CellResult, Result, total_cost

Verdict = Literal["pass", "fail", "inconclusive"]

_VERBS = {
    "beats": "beats {reference}",
    "loses_to": "loses to {reference}",
    "no_worse_than": "is no worse than {reference}",
    "costs_no_more_than": "costs no more than {reference}",
    "fails_no_more_than": "fails no more often than {reference}",
    "takes_no_longer_than": "takes no longer than {seconds:g} s",
}


class ProblemCounts(msgspec.Struct, frozen=True):
    """How a run's problems differ from the accepted ones. It is false if they do not."""

    edited: int = 0
    gone: int = 0
    added: int = 0

    def __bool__(self) -> bool:
        return any((self.edited, self.gone, self.added))

    def __str__(self) -> str:
        return (
            f"Problems since the scores were accepted: {self.edited:,} edited, "
            f"{self.gone:,} gone, {self.added:,} added."
        )


class Judgement(NamedTuple):
    """The verdict on a claim, before it is a test's outcome."""

    verdict: Verdict
    lines: list[str]
    """A sentence, and then its evidence."""
    has_evidence: bool = True
    """Without it, no mark and no option lets the gate pass."""
    users_needed: int | None = None
    comparison: "Comparison | None" = None
    """What was judged, once `user_type` and `where` have narrowed it."""
    leaning: Leaning | None = None

    def passes(self, claim: Claim) -> bool:
        """Return whether the gate passes as a test, before any xfail mark is applied."""
        is_allowed = claim.allow_inconclusive and self.has_evidence
        return self.verdict == "pass" or (self.verdict == "inconclusive" and is_allowed)


@dataclass(frozen=True)
class Comparison:
    """A claim's pairs of cells. Side 0 is the new one, which is judged, and 1 the reference."""

    claim: Claim
    k: int
    pairs: Sequence[Pair]
    accepted: Mapping[CellId, AcceptedCell]
    drops_repeats: bool
    """Only one side has some of the repeats, or asked them in a random order."""
    segments: Mapping[str, str | None] = field(default_factory=dict)
    """The values that it is narrowed to."""
    whole: "Comparison | None" = None
    """What it is narrowed from."""
    fallback_ties: bool = False
    """A problem that the fallback won, for either side, counts as a tie."""
    side_without_fallback: int | None = None
    """This side is scored as if its fallback were "none"."""
    curve: int = 0
    """Which of the position bias's curves `clicks` is taken at."""

    def on(self, metric: Metric) -> "Comparison":
        """Return the same comparison in another metric."""
        claim = msgspec.structs.replace(self.claim, metric=metric, relative=False)
        return self if metric == self.claim.metric else self._with(claim=claim)

    @cached_property
    def at_curves(self) -> list["Comparison"]:
        """This comparison and, for `clicks` with a range of biases, those at the range's ends."""
        curves = len(self.new.click_curves) if self.is_clicks else 1
        return [self, *(self._with(curve=curve) for curve in range(1, curves))]

    def _with(self, **changes: Any) -> "Comparison":
        return replace(self, **changes, whole=self.whole and self.whole._with(**changes))

    def first_repeat(self) -> "Comparison":
        pairs = [pair.first_repeat() for pair in self.pairs]
        return replace(self, pairs=pairs, whole=self.whole or self)

    def split(self, name: str, *only: str) -> dict[str | None, "Comparison"]:
        """Return a comparison for each value of a segment, in order, or for the values given."""
        splits = [pair.split(name) for pair in self.pairs]
        values = only or {value for parts in splits for value in parts}
        return {
            value: replace(
                self,
                pairs=[parts[value] for parts in splits],
                segments={**self.segments, name: value},
                whole=self.whole or self,
            )
            for value in sorted(values, key=lambda value: (value is None, value))
        }

    def narrowed(self) -> "Comparison":
        """Return the part that the claim's `user_type` and `where` leave."""
        part = self
        for name, value in [("user_type", self.claim.user_type), *self.claim.where.items()]:
            part = part if value is None else part.split(name, value)[value]
        return part

    @cached_property
    def sides(self) -> tuple[ScoreTable, ScoreTable]:
        """Each side's paired rows, over all the pairs of cells."""
        new, old = (ScoreTable.joined(*(pair[n].paired for pair in self.pairs)) for n in (0, 1))
        for segment in self.segments.items():
            new, old = new.as_segment(*segment), old.as_segment(*segment)
        return new, old

    @property
    def new(self) -> ScoreTable:
        return self.sides[0]

    def unpaired(self, side: int) -> ScoreTable:
        return ScoreTable.joined(*(pair[side].unpaired for pair in self.pairs))

    def all_rows(self, side: int) -> ScoreTable:
        return self.sides[side].joined(self.unpaired(side))

    @cached_property
    def counts(self) -> ProblemCounts:
        edited = np.array([is_edited(*rows) for pair in self.pairs for rows in pair.rows()], bool)
        parts = self.new.where(edited), self.unpaired(1), self.unpaired(0)
        return ProblemCounts(*(part.problems for part in parts))

    @property
    def problems(self) -> int:
        """How many problems are compared, where each counts once for each pair of cells."""
        return sum(pair.new.paired.problems for pair in self.pairs)

    def totals(self, measure: str | Measure) -> list[float | None]:
        """Return each side's sum of its problems' means over repeats, or None if one is unknown."""
        totals = []
        for side in (0, 1):
            tables = (pair[side].paired for pair in self.pairs)
            means = np.concatenate([table.by_problem(table.column(measure)) for table in tables])
            totals.append(None if np.isnan(means).any() else round(math.fsum(means.tolist()), 12))
        return totals

    @property
    def is_clicks(self) -> bool:
        return self.new.is_clicks(self.claim.metric)

    def measure(self, metric: Metric | Measure) -> Metric | Measure:
        """Return what scores a row. `clicks` is computed anew, at one curve for both sides."""
        if isinstance(metric, str) and self.new.is_clicks(metric):
            return self.new.click_curves[self.curve]
        return metric

    def scores(self, metric: Metric | Measure) -> tuple[Floats, Floats]:
        """Return the scores of the paired rows, now and in the reference."""
        metric = self.measure(metric)
        scores = [rows.problem_scores(metric) for rows in self.sides]
        if (side := self.side_without_fallback) is not None:
            rows = self.sides[side]
            if isinstance(metric, Clicks):
                scores[side] = rows.column(replace(metric, order="without_fallback"))
            elif isinstance(metric, str) and (known := built_in(metric, self.k)):
                scores[side] = rows.column(_WithoutFallback(known))
            else:  # it cannot be computed again, so a completed ranking can at best tie
                is_completed = rows.column(_is_completed)
                scores[side] = np.where(is_completed, np.minimum(*scores), scores[side])
        new, old = scores
        if isinstance(metric, Clicks):
            # Both sides have the requests of this run, and a row counts only if both have clicks.
            weights = self.new.click_weights + 0 * (new + old)
            new, old = new * weights, old * weights
        return np.where(self._is_tied(new, old), old, new), old

    def _is_tied(self, new: Floats, old: Floats) -> Mask:
        if not self.fallback_ties:
            return np.zeros(len(new), dtype=bool)
        now, before = (rows.column(is_left_to_fallback) for rows in self.sides)
        return np.where(old > new, before, now) > 0

    def by_user(self, metric: Metric | Measure) -> PairedScores:
        """Return each user's score on both sides. A problem counts for its user in this run."""
        new, old = map(self.new.by_user, self.scores(metric))
        return PairedScores(new, old, self.new.widest_change(metric))

    @cached_property
    def paired(self) -> PairedScores:
        return self.by_user(self.claim.metric)

    @property
    def over_range(self) -> PairedScores:
        """As `paired`, but in `clicks` with tests that hold at every curve of the bias."""
        ends = [end.paired for end in self.at_curves]
        return PairedScores.over(ends) if self.is_clicks else self.paired

    @cached_property
    def click_check(self) -> ClickCheck | None:
        """The same comparison in `clicks`, if it is in another metric on a click log."""
        is_biased = any(pair.new.conditions.biases(self.claim.metric) for pair in self.pairs)
        curves = self.new.click_curves if is_biased and not self.is_clicks else []
        if not curves or not all(clicks := [self.by_user(curve) for curve in curves]):
            return None
        known = ~np.isnan(self.sides[1].column(curves[0]))
        sides = self.new.where(known), self.sides[1].where(known)
        return ClickCheck((self.name, self.reference), sides, self.label, self.paired, clicks)

    @property
    def is_unchanged(self) -> bool:
        """Whether both sides made the same calls, and got the same scores."""
        new, old = self.scores(self.claim.metric)
        rows = zip(self.new.rows, self.sides[1].rows, self._is_tied(new, old), strict=True)
        return bool((new == old).all()) and all(
            now.calls and now.calls == before.calls and (is_tied or now.grades == before.grades)
            for now, before, is_tied in rows
        )

    @cached_property
    def span(self) -> float:
        """The largest difference that the metric is taken to allow.

        That is 1, or for a custom metric the width of a wider range that holds 0 and its scores.
        In `clicks` it is the highest score of any user.
        """
        if self.is_clicks:
            highest = max(self.worst_loss, float(self.paired.new.max()))
            return max(highest, self.whole.span if self.whole else 0) or 1
        if self.whole:
            return self.whole.span
        if np.isfinite(known := self.new.widest_change(self.claim.metric)):
            return known
        scores = np.concatenate([[0], *(rows.scores(self.claim.metric) for rows in self.sides)])
        return max(1.0, float(np.ptp(scores)))

    @cached_property
    def worst_loss(self) -> float:
        """The most `clicks` that a user is taken to lose: nobody loses more than they had."""
        return max(float(self.paired.old.max()), self.whole.worst_loss if self.whole else 0)

    @property
    def margin(self) -> float:
        """The loss that `no_worse_than` allows, on the metric's scale."""
        return self.claim.margin * (abs(mean(self.paired.old)) if self.claim.relative else 1)

    def bounded_changes(self) -> tuple[Floats, float, float]:
        """Return the users' changes that `bounds` are taken of, and the largest loss and gain.

        A relative margin is itself estimated from the reference's scores. So each user's part of
        its error is added to their change, which leaves the mean as it is.
        """
        changes, old = self.paired.changes, self.paired.old
        if self.claim.relative:
            changes = changes + self.claim.margin * np.sign(mean(old)) * (old - mean(old))
        gain = max(self.span, float(np.abs(changes).max()))
        loss = max(self.worst_loss, -float(changes.min())) if self.is_clicks else gain
        return changes, loss, gain

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The one-sided 95% bounds of the users' mean change, on the metric's scale."""
        return bounds(*self.bounded_changes())

    @property
    def label(self) -> str:
        return metric_label(self.claim.metric, self.k)

    @property
    def unit(self) -> str:
        """The word for what is paid for once: users, unless some have several problems."""
        return "users" if len(self.new.members) == self.new.problems else "problems"

    @property
    def name(self) -> str:
        return self.claim.pairs[0][0].prompt

    @property
    def reference(self) -> str:
        """The reference as the gate spells it, such as "prod.on('small')"."""
        pairs = self.claim.pairs
        first, arguments = pairs[0][1], []
        if any(a.model and b.model and a.model != b.model for a, b in pairs):
            arguments.append(repr(first.model))
        if any(a.dataset != b.dataset for a, b in pairs):
            arguments.append(f"dataset={first.dataset!r}")
        name = "ACCEPTED" if self.claim.accepted else first.prompt
        return f"{name}.on({', '.join(arguments)})" if arguments else name

    @property
    def scope(self) -> str:
        """The models, datasets and segments, as in "on small (shop, country=JP)"."""
        filled = [(new.cell, old.cell) for new, old in self.pairs if new.rows or old.rows]
        pairs = filled or self.claim.pairs
        models = ", ".join(dict.fromkeys(filter(None, (a.model or b.model for a, b in pairs))))
        parts = list(dict.fromkeys(cell.dataset for cell, _ in pairs))
        for name, value in self.segments.items():
            if name == "user_type" and value:
                parts.append(f"{value} users")
            elif name != "dataset" or value not in parts:
                parts.append(segment_name(name, value))
        return f"on {models} ({', '.join(parts)})" if models else f"on {', '.join(parts)}"

    @property
    def in_words(self) -> str:
        """The claim as a clause, such as "new beats old on small (shop)"."""
        claim, reference = self.claim, self.reference
        if claim.margin < 0:
            reference = f"{1 + claim.margin:.1%} of {reference}"
        verb = _VERBS[claim.relation].format(reference=reference, seconds=claim.seconds)
        return f"{self.name} {verb} {self.scope}"

    def cannot_tell(self, cause: str, *more: str) -> Judgement:
        """Return the judgement that evidence is missing, which nothing excuses."""
        lines = [f"Cannot tell whether {self.in_words}: {cause}.", *more]
        return Judgement("inconclusive", lines, has_evidence=False)


def compare(
    claim: Claim,
    results: Mapping[CellId, CellResult],
    k: int,
    accepted: Mapping[CellId, AcceptedCell],
    conditions: Mapping[CellId, Conditions],
    requests: Mapping[str, Sequence[Requests]],
) -> Comparison:
    """Pair the rows of a claim's cells with those of their references."""
    judged = {cell: results[cell] for cell, _ in claim.pairs}
    references = {
        other: accepted[other].result(k, results[cell].rows) if claim.accepted else results[other]
        for other, cell in {other: cell for cell, other in claim.pairs}.items()
    }
    now = {cell: conditions.get(cell, Conditions()) for cell in (*judged, *references)}
    before = {other: accepted[other].conditions for other in references} if claim.accepted else now
    biases: dict[str, Bias] = {}
    for cell, other in claim.pairs:
        if bias := now[cell].bias:
            biases[cell.dataset] = biases[other.dataset] = bias.joined(before[other].bias)

    def sides(
        cells: Mapping[CellId, CellResult], measured: Mapping[CellId, Conditions]
    ) -> dict[CellId, Side]:
        rows = [row for result in cells.values() for row in _with_shared_cost(result)]
        table = ScoreTable.of(rows, k, biases, requests)
        parts, empty = table.split(attrgetter(*CellId._fields)), table.without_rows()
        return {cell: Side(cell, measured[cell], parts.get(cell, empty), empty) for cell in cells}

    new_sides, old_sides = sides(judged, now), sides(references, before)
    pairs, drops_repeats = [], False
    for new, old in ((new_sides[cell], old_sides[other]) for cell, other in claim.pairs):
        # An edit since acceptance is compared, as it can be the regression.
        pair = Pair.of(new, old, pairs_edits=claim.accepted)
        # Only the first repeat is never shuffled, and a shuffle changes scores and cached costs.
        if old.conditions.shuffle not in (None, bool(new.conditions.shuffle)):
            pair = pair.first_repeat()
        drops_repeats |= len(pair.new.rows) + len(pair.old.rows) < len(new.rows) + len(old.rows)
        pairs.append(pair)
    return Comparison(claim, k, pairs, accepted, drops_repeats)


def _with_shared_cost(result: CellResult) -> Sequence[Result]:
    """Return the rows, each with its problem's part of the cost of the shared calls."""
    if result.shared_cost == 0 or not result.rows:
        return result.rows
    part = result.shared_cost and result.shared_cost / result.problems
    return [msgspec.structs.replace(row, cost=total_cost([row.cost, part])) for row in result.rows]


def segment_name(name: str, value: str | None) -> str:
    return f"problems with no {name}" if value is None else f"{name}={value}"


def is_left_to_fallback(row: Result) -> bool:
    """Return whether the model left every relevant candidate for the fallback to place."""
    return row.ranked is not None and row.ranked < (row.rank or 1)


def _is_completed(row: Result) -> bool:
    return row.ranked != len(row.ranking or ())


@dataclass(frozen=True)
class _WithoutFallback:
    """Scores only what the model itself ranked."""

    metric: BuiltIn

    def __call__(self, row: Result) -> float:
        last = np.inf if row.ranked is None else row.ranked
        grades = ((rank if rank and rank <= last else None, grade) for rank, grade in row.grades)
        return self.metric.score(tuple(grades))
