"""The two sides of a claim within one segment, and their scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from pytest_recprompt.analysis.gates.pairing import Pairing, ProblemCounts
from pytest_recprompt.analysis.position_bias import ClickCheck, Leaning
from pytest_recprompt.analysis.run import Claim
from pytest_recprompt.analysis.stats.bounds import bounds
from pytest_recprompt.analysis.stats.paired import Floats, Mask, PairedScores, mean
from pytest_recprompt.analysis.table import Clicks, Measure
from pytest_recprompt.scores.accepted import Conditions
from pytest_recprompt.scores.clicks import Bias
from pytest_recprompt.scores.metrics import BuiltIn, Metric, built_in, metric_label
from pytest_recprompt.scores.results import CellId, Result
from pytest_recprompt.text import count

Verdict = Literal["pass", "fail", "inconclusive"]


class Judgement(NamedTuple):
    verdict: Verdict
    lines: list[str]
    """A sentence, and then its evidence."""
    has_evidence: bool = True
    """Without it, no mark and no option lets the gate pass."""
    users_needed: int | None = None
    problems: ProblemCounts | None = None
    comparison: "Comparison | None" = None
    """What was judged, once `user_type` and `where` have narrowed it."""
    leaning: Leaning | None = None

    def passes(self, claim: Claim) -> bool:
        """Return whether the gate passes as a test, before any xfail mark is applied."""
        is_allowed = claim.allow_inconclusive and self.has_evidence
        return self.verdict == "pass" or (self.verdict == "inconclusive" and is_allowed)


def segment_name(name: str, value: str | None) -> str:
    return f"problems with no {name}" if value is None else f"{name}={value}"


def is_fallbacks(row: Result) -> bool:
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
        grades = [
            (place if place and place <= last else None, grade) for place, grade in row.grades
        ]
        return self.metric.score(tuple(grades))


@dataclass(frozen=True)
class Comparison:
    claim: Claim
    k: int
    cells: Mapping[tuple[CellId, CellId], Pairing]
    """The rows of each of the claim's pairs of cells."""
    conditions: Mapping[tuple[CellId, CellId], tuple[Conditions, Conditions]]
    """How the scores of each of those cells were measured."""
    segments: Mapping[str, str | None] = field(default_factory=dict)
    """The values that it is narrowed to."""
    whole: "Comparison | None" = None
    """What it is narrowed from."""
    fallback_ties: bool = False
    """A problem that the fallback won, for either side, counts as a tie."""
    side_without_fallback: int | None = None
    """This side is scored as if its fallback were "none"."""
    drops_repeats: bool = False
    """Only one side has some of the repeats, or asked them in a random order."""
    curve: int = 0
    """Which of the position bias's curves `clicks` is taken at."""

    @property
    def is_clicks(self) -> bool:
        return self.rows.new.is_clicks(self.claim.metric)

    @cached_property
    def at_curves(self) -> list["Comparison"]:
        """This comparison and, for `clicks` with a range of biases, those at the range's ends."""
        curves = len(self.rows.new.click_curves) if self.is_clicks else 1
        return [self, *(self._at(curve) for curve in range(1, curves))]

    def _at(self, curve: int) -> "Comparison":
        return replace(self, curve=curve, whole=self.whole and self.whole._at(curve))

    @cached_property
    def click_check(self) -> ClickCheck | None:
        """The same comparison in `clicks`, if it is in another metric on a click log."""
        logged = (now for now, _ in self.conditions.values() if now.bias)
        is_biased = any(self.claim.metric not in now.label_free for now in logged)
        curves = self.rows.new.click_curves if is_biased and not self.is_clicks else []
        if not curves or not all(clicks := [self.by_user(curve) for curve in curves]):
            return None
        names, label = (self.name, self.reference), metric_label(self.claim.metric, self.k)
        known = ~np.isnan(self.rows.old.column(curves[0]))
        sides = self.rows.new.where(known), self.rows.old.where(known)
        return ClickCheck(names, sides, label, self.paired, clicks)

    def on(self, metric: Metric) -> "Comparison":
        """Return the same comparison in another metric."""
        if metric == self.claim.metric:
            return self
        claim = msgspec.structs.replace(self.claim, metric=metric, relative=False)
        return replace(self, claim=claim, whole=self.whole and self.whole.on(metric))

    def first_repeat(self) -> "Comparison":
        cells = {pair: rows.first_repeat() for pair, rows in self.cells.items()}
        return replace(self, cells=cells, whole=self.whole or self)

    def split(self, name: str, *only: str) -> dict[str | None, "Comparison"]:
        """Return a comparison for each value of a segment, in order, or for the values given."""
        cells = {
            (cell, other): rows.split(name, None if cell.dataset == other.dataset else cell.dataset)
            for (cell, other), rows in self.cells.items()
        }
        values = only or {value for parts in cells.values() for value in parts}
        return {
            value: replace(
                self,
                cells={pair: parts[value] for pair, parts in cells.items()},
                segments={**self.segments, name: value},
                whole=self.whole or self,
            )
            for value in sorted(values, key=lambda value: (value is None, value))
        }

    def narrowed(self) -> "Comparison":
        """Return the part that the claim's `user_type` and `where` leave."""
        part = self.within("user_type", self.claim.user_type) if self.claim.user_type else self
        for name, value in self.claim.where.items():
            part = part.within(name, value)
        return part

    def within(self, name: str, value: str) -> "Comparison":
        return self.split(name, value)[value]

    @cached_property
    def rows(self) -> Pairing:
        """The rows of all the pairs of cells."""
        return Pairing.joined(self.cells.values())

    @property
    def problems(self) -> int:
        """How many problems are compared, where each counts once for each pair of cells."""
        return sum(rows.new.problems for rows in self.cells.values())

    def by_problem(self, side: int, measure: Measure) -> Floats:
        """Return one side's mean over the repeats of each of those problems."""
        tables = (rows[side] for rows in self.cells.values())
        return np.concatenate([table.by_problem(table.column(measure)) for table in tables])

    def measure(self, metric: Metric | Measure) -> Metric | Measure:
        """Return what scores a row. `clicks` is computed anew, at one curve for both sides."""
        if isinstance(metric, str) and self.rows.new.is_clicks(metric):
            return self.rows.new.click_curves[self.curve]
        return metric

    def scores(self, metric: Metric | Measure) -> tuple[Floats, Floats]:
        """Return the scores of the paired rows, now and in the reference."""
        metric = self.measure(metric)
        new, old = self.rows.new.problem_scores(metric), self.rows.old.problem_scores(metric)
        if isinstance(metric, Clicks):
            if (side := self.side_without_fallback) is not None:
                cut = self.rows[side].column(replace(metric, order="without_fallback"))
                new, old = (new, cut) if side else (cut, old)
            # Both sides have the requests of this run, and a row counts only if both have clicks.
            weights = self.rows.new.click_weights + 0 * (new + old)
            new, old = new * weights, old * weights
        elif (side := self.side_without_fallback) is not None and isinstance(metric, str):
            rows = self.rows.old if side else self.rows.new
            if known := built_in(metric, self.k):
                cut = rows.column(_WithoutFallback(known))
            else:  # it cannot be computed again, so a completed ranking can at best tie
                cut = np.where(
                    rows.column(_is_completed), np.minimum(new, old), rows.scores(metric)
                )
            new, old = (new, cut) if side else (cut, old)
        return np.where(self._is_tied(new, old), old, new), old

    def _is_tied(self, new: Floats, old: Floats) -> Mask:
        if not self.fallback_ties:
            return np.zeros(len(new), dtype=bool)
        now, before = (side.column(is_fallbacks) for side in self.rows[:2])
        return np.where(old > new, before, now) > 0

    def by_user(self, metric: Metric | Measure) -> PairedScores:
        """Return each user's score on both sides. A problem counts for its user in this run."""
        table = self.rows.new
        new, old = map(table.by_user, self.scores(metric))
        return PairedScores(new, old, table.widest_change(metric))

    @cached_property
    def paired(self) -> PairedScores:
        return self.by_user(self.claim.metric)

    @property
    def over_range(self) -> PairedScores:
        """As `paired`, but in `clicks` with tests that hold at every curve of the bias."""
        ends = [end.paired for end in self.at_curves]
        return PairedScores.over(ends) if self.is_clicks else self.paired

    @property
    def is_unchanged(self) -> bool:
        """Whether both sides made the same calls, and got the same scores."""
        new, old = self.scores(self.claim.metric)
        rows = zip(self.rows.new.rows, self.rows.old.rows, self._is_tied(new, old), strict=True)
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
        if np.isfinite(known := self.rows.new.widest_change(self.claim.metric)):
            return known
        scores = np.concatenate([[0], *(side.scores(self.claim.metric) for side in self.rows[:2])])
        return max(1.0, float(np.ptp(scores)))

    @cached_property
    def worst_loss(self) -> float:
        """The most that a user is taken to lose. In `clicks`, nobody loses more than they had."""
        if not self.is_clicks:
            return self.span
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

    def evidence(self, *findings: str) -> list[str]:
        """Return a line for each side's score, then the findings, then the size of the sample."""
        names, paired, lines = (self.name, self.reference), self.paired, []
        label, test = metric_label(self.claim.metric, self.k), paired.test
        for name, scores, rows in zip(names, (paired.new, paired.old), self.rows, strict=False):
            lines.append(f"{name:<{max(map(len, names))}}  {label} {scores.mean():.3f}")
            if (rate := rows.failure_rate) is not None:
                lines[-1] += f", failure rate {rate:.1%}"
        problems, size = self.rows.new.problems, count(test.users, "user")
        size += f", with {count(problems, 'problem')}" if problems != test.users else ""
        outcomes = f"wins/ties/losses {test.wins}/{test.ties}/{test.losses}"
        if self.is_clicks:
            biases = self.rows.new.biases.values()
            used = (str(Bias((bias.curves[self.curve % len(bias.curves)],))) for bias in biases)
            lines.append(f"at {' and '.join(dict.fromkeys(used))}")
        return [*lines, *findings, f"n = {size}; {outcomes}"]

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
        pairs = [pair for pair, rows in self.cells.items() if any(rows)] or self.claim.pairs
        models = ", ".join(dict.fromkeys(filter(None, (a.model or b.model for a, b in pairs))))
        parts = list(dict.fromkeys(cell.dataset for cell, _ in pairs))
        for name, value in self.segments.items():
            if name == "user_type" and value:
                parts.append(f"{value} users")
            elif name != "dataset" or value not in parts:
                parts.append(segment_name(name, value))
        return f"on {models} ({', '.join(parts)})" if models else f"on {', '.join(parts)}"
