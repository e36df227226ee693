"""Every prompt against the baseline, in every slice: the three tests of report.json."""

from collections.abc import Iterator
from itertools import product

import msgspec

from pytest_recprompt.analysis.stats.mixed import mixed_model
from pytest_recprompt.analysis.stats.paired import Paired, differences, holm, paired_test, wilcoxon
from pytest_recprompt.analysis.stats.scores import Arm, Scores
from pytest_recprompt.scores.metrics import METRICS, Metric

Pairs = dict[str, list[tuple[Arm, Arm]]]


class WilcoxonRow(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    """The baseline's, if the prompt is a ranker. None if both are rankers."""
    slice: str
    metric: Metric
    p_better: float
    p_worse: float


class MixedRow(msgspec.Struct, frozen=True):
    prompt: str
    slice: str
    coef: float
    se: float
    p: float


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


def wilcoxon_rows(scores: Scores, baseline: str) -> Iterator[WilcoxonRow]:
    for pairs in baseline_pairs(scores, baseline).values():
        for arm, reference in pairs:
            prompt, model = arm[0], arm[1] or reference[1]
            for name, users in scores.slices.items():
                for metric in METRICS:
                    changes = differences(*scores.paired([(arm, reference)], metric, users))
                    if len(changes):
                        yield WilcoxonRow(prompt, model, name, metric, *wilcoxon(changes))


def mixed_rows(scores: Scores, baseline: str) -> Iterator[MixedRow]:
    for name, users in scores.slices.items():
        for prompt, effect in (mixed_model(scores, baseline, users) or {}).items():
            yield MixedRow(prompt, name, *effect)


def paired_rows(scores: Scores, baseline: str) -> Iterator[PairedRow]:
    for name, users in scores.slices.items():
        for metric in METRICS:
            family: dict[str, Paired] = {}
            for prompt, pairs in baseline_pairs(scores, baseline).items():
                if len(changes := differences(*scores.paired(pairs, metric, users))):
                    family[prompt] = paired_test(changes)
            adjusted = holm({key: test.p for key, test in family.items() if test.p is not None})
            for prompt, test in family.items():
                low, high = test.interval or (None, None)
                yield PairedRow(
                    prompt=prompt,
                    slice=name,
                    metric=metric,
                    difference=test.difference,
                    low=low,
                    high=high,
                    p=test.p,
                    p_holm=adjusted.get(prompt),
                    users=test.users,
                    wins=test.wins,
                    ties=test.ties,
                    losses=test.losses,
                )


def baseline_pairs(scores: Scores, baseline: str) -> Pairs:
    """Each other prompt beside the baseline on the same model. A ranker meets every model."""
    pairs: Pairs = {}
    references = [arm for arm in scores.arms if arm[0] == baseline]
    for (prompt, model), reference in product(scores.arms, references):
        if prompt != baseline and (model is None or reference[1] in (None, model)):
            pairs.setdefault(prompt, []).append(((prompt, model), reference))
    return pairs
