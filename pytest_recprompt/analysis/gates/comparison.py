"""The two sides of a claim, cut down to the problems that both have."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_recprompt.analysis.gates.claims import Claim
from pytest_recprompt.analysis.stats.paired import differences, paired_test
from pytest_recprompt.analysis.stats.scores import Scores
from pytest_recprompt.scores.metrics import metric_label
from pytest_recprompt.scores.results import CellId, Result, in_order
from pytest_recprompt.text import count

LEFT_OUT = "left out, as the other side lacks them"

Verdict = Literal["pass", "fail", "inconclusive"]
Results = Mapping[CellId, Sequence[Result]]


class ProblemCounts(msgspec.Struct, frozen=True):
    """How a run's problems differ from the accepted ones."""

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
    verdict: Verdict
    lines: list[str]
    """A sentence, and then its evidence."""
    has_evidence: bool = True
    """Without it, no mark and no option lets the gate pass."""


class Comparison:
    def __init__(self, claim: Claim, results: Results, accepted: Results) -> None:
        self.claim = claim
        self.rows: list[tuple[Result, Result]] = []
        self.unmatched: list[CellId] = []
        """Cells that share no problem with their reference."""
        self._left_out = [0, 0]
        for cell, other in claim.pairs:
            self._match(cell, results[cell], (accepted if claim.accepted else results)[other])

        cell, reference = claim.pairs[0]
        self.name = cell.prompt
        self.reference = "ACCEPTED" if claim.accepted else reference.prompt
        self.changes_model = any(a.model and b.model and a.model != b.model for a, b in claim.pairs)
        if self.changes_model:
            self.reference += f".on({reference.model!r})"

    def _match(self, cell: CellId, own: Sequence[Result], theirs: Sequence[Result]) -> None:
        references = {(row.user, row.problem): row for row in theirs}
        both = [
            (row, references[key]) for row in own if (key := (row.user, row.problem)) in references
        ]
        self._left_out[0] += len(own) - len(both)
        self._left_out[1] += len(theirs) - len(both)
        if not both:
            self.unmatched.append(cell)
        for row, other in both:
            if self.claim.user_type in (None, row.user_type):
                # Its own name keeps an accepted cell apart from the same cell of this run.
                name = f"accepted {other.prompt}" if self.claim.accepted else other.prompt
                self.rows.append((row, replace(other, prompt=name, user_type=row.user_type)))

    @property
    def scope(self) -> str:
        pairs = self.claim.pairs
        models = ", ".join(dict.fromkeys(filter(None, (a.model or b.model for a, b in pairs))))
        datasets = ", ".join(dict.fromkeys(cell.dataset for cell, _ in pairs))
        users = f", {self.claim.user_type} users" if self.claim.user_type else ""
        return f"on {models} ({datasets}{users})" if models else f"on {datasets}{users}"

    @property
    def unchanged(self) -> bool:
        return all(a.calls and (a.calls, a.rank) == (b.calls, b.rank) for a, b in self.rows)

    def left_out(self) -> list[str]:
        if not any(self._left_out):
            return []
        own, theirs = self._left_out
        return [
            f"{LEFT_OUT}: {count(own, 'problem')} of {self.name} and {theirs:,} of {self.reference}"
        ]


class Scored:
    """A comparison's scores, user by user."""

    def __init__(self, comparison: Comparison, k: int) -> None:
        self._comparison, self._k = comparison, k
        self.scores = Scores([row for pair in comparison.rows for row in pair])
        arms = {((a.prompt, a.model), (b.prompt, b.model)) for a, b in comparison.rows}
        ordered = sorted(arms, key=lambda pair: in_order(pair[0] + pair[1]))
        self._sides = self.scores.paired(ordered, comparison.claim.metric, self.scores.everyone)
        self.changes = differences(*self._sides)
        self.paired = paired_test(self.changes)

    def evidence(self, *findings: str) -> list[str]:
        comparison, paired = self._comparison, self.paired
        names = comparison.name, comparison.reference
        lines = []
        for side, name in enumerate(names):
            failures = fmean(pair[side].ranked == 0 for pair in comparison.rows)
            mean = (
                f"{metric_label(comparison.claim.metric, self._k)} {self._sides[side].mean():.3f}"
            )
            lines.append(f"{name:<{max(map(len, names))}}  {mean}, failure rate {failures:.1%}")
        return [
            *lines,
            *findings,
            f"n = {count(paired.users, 'user')}; wins/ties/losses "
            f"{paired.wins}/{paired.ties}/{paired.losses}",
            *comparison.left_out(),
        ]
