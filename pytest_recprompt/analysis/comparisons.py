"""Every prompt against the baseline, in every slice: the three tests of report.json."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from pytest_recprompt.analysis.arrays import UserScores, baseline_pairs
from pytest_recprompt.analysis.run import Run
from pytest_recprompt.analysis.stats.mixed import mixed_model
from pytest_recprompt.analysis.stats.paired import differences, holm, paired_test, wilcoxon
from pytest_recprompt.analysis.stats.scores import Mask, Scores
from pytest_recprompt.analysis.wording import ALPHA
from pytest_recprompt.scores.metrics import Metric


class WilcoxonRow(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    """The baseline's, if the prompt is a ranker. None if both are rankers."""
    slice: str
    metric: Metric
    p_better: float
    p_worse: float

    @property
    def sign(self) -> int:
        """1 if the prompt is significantly better, -1 if worse, and otherwise 0."""
        return (self.p_better < ALPHA) - (self.p_worse < ALPHA)


class MixedRow(msgspec.Struct, frozen=True):
    prompt: str
    slice: str
    coef: float
    se: float
    p: float

    @property
    def sign(self) -> int:
        return _sign(self.coef, self.p)


class PairedRow(msgspec.Struct, frozen=True, kw_only=True):
    prompt: str
    slice: str
    metric: Metric
    difference: float
    low: float | None
    high: float | None
    p: float | None
    p_holm: float | None
    users: int
    wins: int
    ties: int
    losses: int

    @property
    def sign(self) -> int:
        """After Holm's correction."""
        return _sign(self.difference, self.p_holm)


def wilcoxon_rows(
    scores: UserScores, slices: Mapping[str, Mask], run: Run
) -> Iterator[WilcoxonRow]:
    for pairs in baseline_pairs(scores, run.baseline).values():
        for arm, reference in pairs:
            prompt, model = arm[0], arm[1] or reference[1]
            for name, users in slices.items():
                for metric in run.metrics:
                    changes = differences(*scores.paired([(arm, reference)], metric, users))
                    if len(changes):
                        yield WilcoxonRow(prompt, model, name, metric, *wilcoxon(changes))


def mixed_rows(scores: Scores, run: Run) -> Iterator[MixedRow]:
    for name, users in scores.slices.items():
        for prompt, effect in (mixed_model(scores, run.baseline, users) or {}).items():
            yield MixedRow(prompt, name, *effect)


def paired_rows(scores: UserScores, slices: Mapping[str, Mask], run: Run) -> Iterator[PairedRow]:
    """Return the tests, with Holm's correction over the prompts of each slice and metric."""
    prompts = baseline_pairs(scores, run.baseline)
    for name, users in slices.items():
        for metric in run.metrics:
            family = []
            for prompt, pairs in prompts.items():
                if len(changes := differences(*scores.paired(pairs, metric, users, by_id=True))):
                    test = paired_test(changes)
                    low, high = test.interval or (None, None)
                    row = PairedRow(
                        prompt=prompt,
                        slice=name,
                        metric=metric,
                        difference=test.difference,
                        low=low,
                        high=high,
                        p=test.p,
                        p_holm=None,
                        users=test.users,
                        wins=test.wins,
                        ties=test.ties,
                        losses=test.losses,
                    )
                    family.append(row)
            yield from corrected(family)


def corrected(family: Sequence[PairedRow]) -> list[PairedRow]:
    """Return the rows with Holm's correction over all of them."""
    adjusted = holm({str(n): row.p for n, row in enumerate(family) if row.p is not None})
    return [
        msgspec.structs.replace(row, p_holm=adjusted.get(str(n))) for n, row in enumerate(family)
    ]


def _sign(effect: float, p: float | None) -> int:
    return 0 if p is None or p >= ALPHA else 1 if effect > 0 else -1
