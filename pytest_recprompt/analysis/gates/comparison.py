"""The two sides of a claim within one segment, and their scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple

import msgspec

from pytest_recprompt.analysis.gates.pairing import ProblemCounts, ProblemPair, Segments
from pytest_recprompt.analysis.run import Claim
from pytest_recprompt.analysis.stats.bounds import bounds
from pytest_recprompt.analysis.stats.paired import differences, paired_test
from pytest_recprompt.analysis.stats.scores import Floats, Scores
from pytest_recprompt.scores.accepted import Conditions
from pytest_recprompt.scores.metrics import Metric, built_in, metric_label
from pytest_recprompt.scores.results import CellId, OptionId, Result, in_order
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

    def passes(self, claim: Claim) -> bool:
        """Return whether the gate passes as a test, before any xfail mark is applied."""
        is_allowed = claim.allow_inconclusive and self.has_evidence
        return self.verdict == "pass" or (self.verdict == "inconclusive" and is_allowed)


def segment_name(name: str, value: str | None) -> str:
    return f"problems with no {name}" if value is None else f"{name}={value}"


@dataclass(frozen=True)
class Comparison:
    claim: Claim
    k: int
    cells: Mapping[tuple[CellId, CellId], Sequence[ProblemPair]]
    """The problems of each of the claim's pairs of cells."""
    conditions: Mapping[tuple[CellId, CellId], tuple[Conditions, Conditions]]
    """How the scores of each of those cells were measured."""
    segments: Mapping[str, str | None] = field(default_factory=dict)
    """The values that it is narrowed to."""
    whole: "Comparison | None" = None
    """What it is narrowed from."""

    def on(self, metric: Metric) -> "Comparison":
        """Return the same comparison in another metric."""
        if metric == self.claim.metric:
            return self
        claim = msgspec.structs.replace(self.claim, metric=metric)
        return replace(self, claim=claim, whole=self.whole and self.whole.on(metric))

    def edited(self, edit: Callable[[ProblemPair], ProblemPair]) -> "Comparison":
        """Return the same comparison, with this edit made to each problem that both sides have."""
        cells = {
            pair: [edit(problem) if problem.is_complete else problem for problem in problems]
            for pair, problems in self.cells.items()
        }
        return replace(self, cells=cells, whole=self.whole or self)

    @cached_property
    def span(self) -> float:
        """The largest difference that the metric is taken to allow.

        That is 1, or for a custom metric the width of a wider range that holds 0 and its scores.
        """
        if self.whole:
            return self.whole.span
        if built_in(metric := self.claim.metric, self.k):
            return 1.0
        scores = [0.0, *(row.scores.get(metric, 0) for rows in self.sides for row in rows)]
        return max(1.0, max(scores) - min(scores))

    def bounds(self, changes: Floats) -> tuple[float, float]:
        """Return the one-sided 95% bounds of the users' mean change, on the metric's scale."""
        return bounds(changes, self.span)

    def split(self, name: str) -> dict[str | None, "Comparison"]:
        """Return a comparison for each value of a segment, in order, with None last."""
        cells = {pair: Segments(problems, name) for pair, problems in self.cells.items()}
        values = {value for cell in cells.values() for value in cell.groups}
        return {
            value: self._narrowed(cells, name, value)
            for value in sorted(values, key=lambda value: (value is None, value))
        }

    def within(self, name: str, value: str) -> "Comparison":
        cells = {pair: Segments(problems, name) for pair, problems in self.cells.items()}
        return self._narrowed(cells, name, value)

    def _narrowed(
        self, cells: Mapping[tuple[CellId, CellId], Segments], name: str, value: str | None
    ) -> "Comparison":
        problems = {pair: segments[value] for pair, segments in cells.items()}
        segments = {**self.segments, name: value}
        return replace(self, cells=problems, segments=segments, whole=self.whole or self)

    @cached_property
    def problems(self) -> list[ProblemPair]:
        return [problem for problems in self.cells.values() for problem in problems]

    @cached_property
    def compared(self) -> list[ProblemPair]:
        """The problems that both sides have."""
        return [problem for problem in self.problems if problem.is_complete]

    @cached_property
    def sides(self) -> tuple[list[Result], list[Result]]:
        """Each side's rows of the compared problems."""
        return (
            [row for problem in self.compared for row in problem.own],
            [row for problem in self.compared for row in problem.theirs],
        )

    @property
    def name(self) -> str:
        return self.claim.pairs[0][0].prompt

    @property
    def reference(self) -> str:
        pairs = self.claim.pairs
        name = "ACCEPTED" if self.claim.accepted else pairs[0][1].prompt
        changes_model = any(a.model and b.model and a.model != b.model for a, b in pairs)
        return f"{name}.on({pairs[0][1].model!r})" if changes_model else name

    @property
    def scope(self) -> str:
        """The models, datasets and segments, as in "on small (shop, country=JP)"."""
        pairs = [pair for pair, problems in self.cells.items() if problems] or self.claim.pairs
        models = ", ".join(dict.fromkeys(filter(None, (a.model or b.model for a, b in pairs))))
        parts = list(dict.fromkeys(cell.dataset for cell, _ in pairs))
        for name, value in self.segments.items():
            if name == "user_type" and value:
                parts.append(f"{value} users")
            elif name != "dataset" or value not in parts:
                parts.append(segment_name(name, value))
        return f"on {models} ({', '.join(parts)})" if models else f"on {', '.join(parts)}"


class Scored:
    """A comparison's scores, user by user."""

    def __init__(self, comparison: Comparison, more: Sequence[Metric] = ()) -> None:
        self._comparison, claim = comparison, comparison.claim
        rows: list[Result] = []
        arms: set[tuple[OptionId, OptionId]] = set()
        for own, theirs in comparison.compared:
            # Its own name keeps an accepted cell apart from the same cell of this run.
            name = f"accepted {own[0].prompt}" if claim.accepted else theirs[0].prompt
            rows += own
            rows += [msgspec.structs.replace(row, prompt=name, user=own[0].user) for row in theirs]
            arms.add(((own[0].prompt, own[0].model), (name, theirs[0].model)))
        self.arms = sorted(arms, key=lambda pair: in_order(pair[0] + pair[1]))
        self.scores = Scores(rows, [claim.metric, *more], comparison.k)
        self._sides = self.sides(claim.metric)
        self.changes = differences(*self._sides)
        """Each user's difference, where one id in several datasets is one user."""
        self.paired = paired_test(self.changes)

    def sides(self, metric: Metric) -> tuple[Floats, Floats]:
        """Return each user's score now, and in the reference."""
        return self.scores.paired(self.arms, metric, self.scores.everyone, by_id=True)

    def evidence(self, *findings: str) -> list[str]:
        comparison, paired = self._comparison, self.paired
        names = comparison.name, comparison.reference
        label = metric_label(comparison.claim.metric, comparison.k)
        lines = []
        for name, scores, rows in zip(names, self._sides, comparison.sides, strict=True):
            lines.append(f"{name:<{max(map(len, names))}}  {label} {scores.mean():.3f}")
            if all(row.ranked is not None for row in rows):
                lines[-1] += f", failure rate {fmean([row.ranked == 0 for row in rows]):.1%}"
        problems = len({(row.dataset, row.id) for row in comparison.sides[0]})
        size = count(paired.users, "user")
        size += f", with {count(problems, 'problem')}" if problems != paired.users else ""
        outcomes = f"wins/ties/losses {paired.wins}/{paired.ties}/{paired.losses}"
        return [*lines, *findings, f"n = {size}; {outcomes}"]
