"""Each prompt on each model, summed up for every dataset and user type."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

import msgspec
import numpy as np

from pytest_recprompt.analysis.comparisons import WilcoxonRow
from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.analysis.stats.paired import Floats, Mask, PairedScores, mean
from pytest_recprompt.analysis.table import OPTION, USER_TYPE, ScoreTable, candidates, is_partial
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import OptionId, Result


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
    unknown_rate: float | None
    """The share of the answers' entries that name no candidate."""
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


def score_rows(scored: ScoredRun) -> Iterator[ScoreRow]:
    parts: dict[tuple[str | None, str | None], ScoreTable] = {}
    for dataset, table in [(None, scored.table), *scored.datasets.items()]:
        parts[dataset, None] = table
        for user_type, part in table.split(USER_TYPE).items():
            parts.setdefault((dataset, user_type), part)
    split = {names: part.split(OPTION) for names, part in parts.items()}
    for option in scored.options:
        for names, part in parts.items():
            if rows := split[names].get(option):
                yield _score_row(scored, option, *names, rows, part)


def _score_row(
    scored: ScoredRun,
    option: OptionId,
    dataset: str | None,
    user_type: str | None,
    rows: ScoreTable,
    all_options: ScoreTable,
) -> ScoreRow:
    pairs = [pair for pair in scored.pairs.get(option[0], ()) if pair[0] == option]
    pooled = _difference(scored, all_options.paired(pairs, scored.lead))
    by_model = {
        model: change
        for pair in (pairs if option[1] is None else ())
        if (model := pair[1][1])
        and (change := _difference(scored, all_options.paired([pair], scored.lead)))
    }
    ranked, incomplete, cost = rows.column("ranked"), is_partial(rows, math.inf), rows.total_cost
    is_known = not np.isnan(ranked).any()

    def rate(counted: Mask) -> float | None:
        return int(np.count_nonzero(counted)) / len(rows) if is_known else None

    return ScoreRow(
        prompt=option[0],
        model=option[1],
        dataset=dataset,
        user_type=user_type,
        users=len(rows.members),
        problems=rows.problems,
        ndcg=rows.mean("ndcg"),
        hit=rows.mean("hit"),
        scores={metric: rows.mean(metric) for metric in scored.run.metrics},
        difference=pooled.difference if pooled else None,
        low=pooled.low if pooled else None,
        high=pooled.high if pooled else None,
        by_model=by_model,
        cost=cost,
        cost_per_1000=None if cost is None else 1000 * cost / len(rows),
        failure_rate=rows.failure_rate,
        partial_rate=rate(incomplete & (ranked < (scored.depth or math.inf))),
        short_rate=rate(incomplete & (ranked <= scored.run.k)),
        unknown_rate=rows.unknown_rate,
        half_rate=rate(incomplete & (2 * ranked <= rows.column(candidates))),
        incomplete_rate=rate(incomplete),
        input_tokens=_spread(rows.column("input_tokens")),
        first_attempt_tokens=_spread(rows.column("input_tokens") - rows.column(_retry_tokens)),
        output_tokens=_spread(rows.column("output_tokens")),
    )


def _difference(scored: ScoredRun, paired: PairedScores) -> Difference | None:
    if not paired:
        return None
    # A race stops on what it sees, so the usual interval does not hold.
    interval = None if scored.run.race else paired.test.interval
    return Difference(paired.test.difference, *(interval or (None, None)))


def _retry_tokens(row: Result) -> int | None:
    """Return the tokens spent on asking again, or None for an older row that does not say."""
    return row.retry_tokens or (None if (row.attempts or 1) > 1 else 0)


def gain_rows(scored: ScoredRun) -> Iterator[GainRow]:
    table, metrics = scored.table, scored.run.metrics
    for option, baseline in (pair for pairs in scored.pairs.values() for pair in pairs):
        sides = [table.paired([(option, baseline)], name, per_dataset=True) for name in metrics]
        if sides[0]:
            means = [(mean(paired.new), mean(paired.old)) for paired in sides]
            # A rise is a gain on a metric whose scores are negative, too.
            gains = [math.copysign(1, old) * (new / old - 1) for new, old in means if old]
            gain = fmean(gains) if len(gains) == len(sides) else None
            yield GainRow(option[0], option[1] or baseline[1], gain)


def mean_gains(gains: Sequence[GainRow], tests: Sequence[WilcoxonRow]) -> list[MeanGain]:
    """Return a row for each prompt, the highest net count first."""
    overall = [test for test in tests if test.slice == "all"]
    rows = []
    for prompt in dict.fromkeys(row.prompt for row in gains):
        known = [row.gain for row in gains if row.prompt == prompt and row.gain is not None]
        net = sum(test.sign for test in overall if test.prompt == prompt)
        rows.append(MeanGain(prompt, fmean(known) if known else None, net))
    return sorted(rows, key=lambda row: (-row.net, -(row.gain or 0)))


def _spread(tokens: Floats) -> Spread | None:
    if np.isnan(tokens).any():
        return None
    std = round(float(tokens.std(ddof=1)), 6) if len(tokens) > 1 else None
    return Spread(int(tokens.max()), int(tokens.min()), mean(tokens), std)
