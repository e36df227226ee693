"""Each prompt on each model, summed up for every dataset and user type."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import msgspec
import numpy as np

from pytest_recprompt.analysis.comparisons import Pairs
from pytest_recprompt.analysis.stats.facts import Facts, Sheet
from pytest_recprompt.analysis.stats.paired import differences, paired_test
from pytest_recprompt.analysis.stats.scores import Arm, Floats, Mask, Scores
from pytest_recprompt.scores.metrics import METRICS


class Spread(msgspec.Struct, frozen=True):
    max: int
    min: int
    mean: float
    std: float | None


class ScoreRow(msgspec.Struct, frozen=True, kw_only=True):
    prompt: str
    model: str | None
    dataset: str | None
    user_type: str | None
    """None stands for all, here and in `dataset`."""
    users: int
    ndcg: float
    hit: float
    difference: float | None
    """In nDCG, from the baseline on the same model and users, with its 95% interval."""
    low: float | None
    high: float | None
    cost: float | None
    failure_rate: float | None
    short_rate: float | None
    half_rate: float | None
    incomplete_rate: float | None
    """Answers that rank something, but at most k candidates, at most half, or not all."""
    input_tokens: Spread | None
    output_tokens: Spread | None

    @property
    def cost_per_1000(self) -> float | None:
        return None if self.cost is None else 1000 * self.cost / self.users


class GainRow(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    """The baseline's, if the prompt is a ranker."""
    gain: float | None
    """The mean of the relative gains in nDCG and in Hit. None if the baseline scores 0."""


def score_rows(
    arms: Sequence[Arm], sheet: Sheet, scores: Scores, pairs: Pairs, k: int
) -> Iterator[ScoreRow]:
    datasets = [(None, sheet.everyone), *sheet.datasets.items()]
    types = [(None, sheet.everyone), *sheet.user_types.items()]
    for arm in arms:
        own = [pair for pair in pairs.get(arm[0], ()) if pair[0] == arm]
        for (dataset, inside), (user_type, of_type) in product(datasets, types):
            facts = sheet[arm].of(inside & of_type)
            if not len(facts.ndcg):
                continue
            changes = differences(*scores.paired(own, "ndcg", inside & of_type))
            test = paired_test(changes) if len(changes) else None
            low, high = (test and test.interval) or (None, None)
            partial = (facts.ranked > 0) & (facts.ranked < facts.candidates)
            yield ScoreRow(
                prompt=arm[0],
                model=arm[1],
                dataset=dataset,
                user_type=user_type,
                users=len(facts.ndcg),
                ndcg=mean(facts.ndcg),
                hit=mean(facts.hit),
                difference=test.difference if test else None,
                low=low,
                high=high,
                cost=total(facts.cost),
                failure_rate=_rate(facts.ranked == 0, facts),
                short_rate=_rate(facts.is_short(k), facts),
                half_rate=_rate(partial & (2 * facts.ranked <= facts.candidates), facts),
                incomplete_rate=_rate(partial, facts),
                input_tokens=_spread(facts.input_tokens),
                output_tokens=_spread(facts.output_tokens),
            )


def gain_rows(scores: Scores, pairs: Pairs) -> Iterator[GainRow]:
    for arm, reference in (pair for own in pairs.values() for pair in own):
        sides = [scores.paired([(arm, reference)], name, scores.everyone) for name in METRICS]
        if len(sides[0][0]):
            gains = [mean(new) / mean(old) - 1 for new, old in sides if old.any()]
            yield GainRow(arm[0], arm[1] or reference[1], sum(gains) / 2 if gains else None)


def mean(values: Floats) -> float:
    # Exactly rounded, so that equal scores tie in any order.
    return math.fsum(values.tolist()) / len(values)


def total(costs: Floats) -> float | None:
    return None if np.isnan(costs).any() else round(math.fsum(costs.tolist()), 12)


def _rate(counted: Mask, facts: Facts) -> float | None:
    return None if np.isnan(facts.ranked).any() else int(counted.sum()) / len(counted)


def _spread(tokens: Floats) -> Spread | None:
    if np.isnan(tokens).any():
        return None
    std = round(float(tokens.std(ddof=1)), 6) if len(tokens) > 1 else None
    return Spread(int(tokens.max()), int(tokens.min()), mean(tokens), std)
