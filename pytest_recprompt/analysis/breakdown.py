"""Each prompt on each model, summed up for every dataset and user type."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean

import msgspec
import numpy as np

from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.comparisons import WilcoxonRow
from pytest_recprompt.analysis.stats.columns import Columns, mean
from pytest_recprompt.analysis.stats.paired import paired_test
from pytest_recprompt.analysis.stats.scores import Floats, Mask
from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric
from pytest_recprompt.scores.results import OptionId


class Spread(msgspec.Struct, frozen=True):
    max: int
    min: int
    mean: float
    std: float | None


class Difference(msgspec.Struct, frozen=True):
    """In the first metric, with its 95% interval."""

    difference: float
    low: float | None
    high: float | None


class ScoreRow(msgspec.Struct, frozen=True, kw_only=True):
    prompt: str
    model: str | None
    dataset: str | None
    user_type: str | None
    """None stands for all, here and in `dataset`."""
    users: int
    problems: int
    ndcg: float
    hit: float
    scores: dict[Metric, float]
    difference: float | None
    """In the first metric, from the baseline on the same model and users, with its 95% interval."""
    low: float | None
    high: float | None
    by_model: dict[str, Difference]
    """A ranker's change from each model's baseline. Its `difference` is over all of them."""
    cost: float | None
    cost_per_1000: float | None
    """Of 1,000 problems, each asked once."""
    failure_rate: float | None
    partial_rate: float | None
    """Answers that rank something, but do not reach the metrics' deepest cut-off."""
    short_rate: float | None
    half_rate: float | None
    incomplete_rate: float | None
    """The paper's: answers that rank something, but at most k, at most half, or not all."""
    input_tokens: Spread | None
    first_attempt_tokens: Spread | None
    """The input tokens without those of retries: the prompt's own length."""
    output_tokens: Spread | None


class GainRow(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    """The baseline's, if the prompt is a ranker."""
    gain: float | None
    """The mean of the metrics' relative gains. None if the baseline scores 0 on one."""


class MeanGain(msgspec.Struct, frozen=True):
    prompt: str
    gain: float | None
    """The mean over models."""
    net: int
    """The significant gains less the losses, over models and metrics."""


def score_rows(arrays: Arrays) -> Iterator[ScoreRow]:
    datasets = [(None, arrays.everyone), *arrays.datasets.items()]
    types = [(None, arrays.everyone), *arrays.user_types.items()]
    depth = arrays.depth or math.inf
    for arm in arrays.arms:
        pairs = [pair for pair in arrays.pairs.get(arm[0], ()) if pair[0] == arm]
        every = arrays.columns(arm, arrays.everyone)
        first_attempts = every.input_tokens - _retry_tokens(every)
        for (dataset, inside), (user_type, of_type) in product(datasets, types):
            users = inside & of_type
            own = arrays.columns(arm, users)
            if not len(own.rows):
                continue
            pooled = _change(arrays, pairs, users)
            by_model = {
                model: change
                for pair in (pairs if arm[1] is None else ())
                if (model := pair[1][1]) and (change := _change(arrays, [pair], users))
            }
            incomplete, cost = own.is_partial(math.inf), own.total_cost
            means = arrays.means(arm, users, {*PAPER_METRICS, *arrays.run.metrics})
            yield ScoreRow(
                prompt=arm[0],
                model=arm[1],
                dataset=dataset,
                user_type=user_type,
                users=own.users,
                problems=own.problems,
                ndcg=means["ndcg"],
                hit=means["hit"],
                scores={metric: means[metric] for metric in arrays.run.metrics},
                difference=pooled.difference if pooled else None,
                low=pooled.low if pooled else None,
                high=pooled.high if pooled else None,
                by_model=by_model,
                cost=cost,
                cost_per_1000=None if cost is None else 1000 * cost / len(own.rows),
                failure_rate=_rate(own.ranked == 0, own),
                partial_rate=_rate(own.is_partial(depth), own),
                short_rate=_rate(own.is_partial(arrays.run.k + 1), own),
                half_rate=_rate(incomplete & (2 * own.ranked <= own.candidates), own),
                incomplete_rate=_rate(incomplete, own),
                input_tokens=_spread(own.input_tokens),
                first_attempt_tokens=_spread(first_attempts[users[every.user]]),
                output_tokens=_spread(own.output_tokens),
            )


def _change(
    arrays: Arrays, pairs: Sequence[tuple[OptionId, OptionId]], users: Mask
) -> Difference | None:
    if not pairs or not len(changes := arrays.changes(pairs, users)):
        return None
    test = paired_test(changes)
    # A race stops on what it sees, so the usual interval does not hold.
    low, high = test.interval if test.interval and not arrays.run.race else (None, None)
    return Difference(test.difference, low, high)


def _retry_tokens(own: Columns) -> Floats:
    """Older rows do not say what their retries took."""
    tokens = [row.retry_tokens or (None if (row.attempts or 1) > 1 else 0) for row in own.rows]
    return np.array(tokens, dtype=float)


def gain_rows(arrays: Arrays) -> Iterator[GainRow]:
    for arm, reference in (pair for own in arrays.pairs.values() for pair in own):
        sides = [
            arrays.scores.paired([(arm, reference)], metric, arrays.everyone)
            for metric in arrays.run.metrics
        ]
        if len(sides[0][0]):
            means = [(mean(new), mean(old)) for new, old in sides]
            # A rise is a gain on a metric whose scores are negative, too.
            gains = [math.copysign(1, old) * (new / old - 1) for new, old in means if old]
            gain = fmean(gains) if len(gains) == len(sides) else None
            yield GainRow(arm[0], arm[1] or reference[1], gain)


def mean_gains(gains: Sequence[GainRow], tests: Sequence[WilcoxonRow]) -> list[MeanGain]:
    """Return a row for each prompt, the highest net count first."""
    overall = [test for test in tests if test.slice == "all"]
    rows = []
    for prompt in dict.fromkeys(row.prompt for row in gains):
        known = [row.gain for row in gains if row.prompt == prompt and row.gain is not None]
        net = sum(test.sign for test in overall if test.prompt == prompt)
        rows.append(MeanGain(prompt, fmean(known) if known else None, net))
    return sorted(rows, key=lambda row: (-row.net, -(row.gain or 0)))


def _rate(counted: Mask, own: Columns) -> float | None:
    return None if np.isnan(own.ranked).any() else int(counted.sum()) / len(counted)


def _spread(tokens: Floats) -> Spread | None:
    if np.isnan(tokens).any():
        return None
    std = round(float(tokens.std(ddof=1)), 6) if len(tokens) > 1 else None
    return Spread(int(tokens.max()), int(tokens.min()), mean(tokens), std)
