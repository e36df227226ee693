"""Each prompt on each model, summed up for every dataset and user type."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from pytest_recprompt.analysis.comparisons import WilcoxonRow
from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.analysis.stats.paired import Floats, Mask, PairedScores, Share, mean
from pytest_recprompt.analysis.table import OPTION, USER_TYPE, ScoreTable, candidates, is_partial
from pytest_recprompt.scores.clicks import CLICKS
from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric
from pytest_recprompt.scores.results import OptionId, Result


class Spread(msgspec.Struct, frozen=True):
    max: int
    min: int
    mean: float
    std: float | None


class Difference(msgspec.Struct, frozen=True):
    """A change from the baseline in the first metric, with its 95% interval."""

    difference: float
    low: float | None
    high: float | None
    relative: Share | None = None
    """For `clicks`: the same as a share of the baseline's."""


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
    difference: float | None = None
    """These four are the `Difference` from the baseline, on the same model and users."""
    low: float | None = None
    high: float | None = None
    relative: Share | None = None
    by_model: dict[str, Difference]
    """A ranker's change from each model's baseline. Its `difference` is over all of them."""
    cost: float | None
    cost_per_1000: float | None
    """USD for 1,000 problems, each asked once."""
    failure_rate: float | None
    partial_rate: float | None
    """Answers that rank something, but do not reach the metrics' deepest cut-off."""
    short_rate: float | None
    half_rate: float | None
    incomplete_rate: float | None
    """The paper's three rates, of answers that rank at most k, at most half, or not all."""
    unknown_rate: float | None
    """The share of the answers' entries that name no candidate."""
    input_tokens: Spread | None
    first_attempt_tokens: Spread | None
    """The input tokens without those of retries: the prompt's own length."""
    output_tokens: Spread | None


class GainRow(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    """The prompt's model, or the baseline's if the prompt is a ranker."""
    gain: float | None
    """The mean of the metrics' relative gains. None if the baseline scores 0 on one."""


class MeanGain(msgspec.Struct, frozen=True):
    prompt: str
    gain: float | None
    """The mean over models."""
    net: int
    """The significant gains less the losses, over models and metrics."""


def score_rows(scored: ScoredRun) -> list[ScoreRow]:
    parts: dict[tuple[str | None, str | None], ScoreTable] = {}
    for dataset, table in [(None, scored.table), *scored.datasets.items()]:
        parts[dataset, None] = table
        for user_type, part in table.split(USER_TYPE).items():
            parts.setdefault((dataset, user_type), part)
    found = [_option_rows(scored, *names, part) for names, part in parts.items()]
    return [rows[option] for option in scored.options for rows in found if option in rows]


def _option_rows(
    scored: ScoredRun, dataset: str | None, user_type: str | None, table: ScoreTable
) -> dict[OptionId, ScoreRow]:
    """Sum up each option of one slice. Rates and tokens are computed for all options at once."""
    ranked, incomplete = table.column("ranked"), is_partial(table, math.inf)
    sizes = table.totals(np.ones(len(table))) + 0 * table.totals(ranked)  # NaN if it is unknown

    def rates(counted: Mask) -> list[float | None]:
        shares = (table.totals(counted) / sizes).tolist()
        return [None if math.isnan(share) else share for share in shares]

    tokens = table.column("input_tokens")
    figures: dict[str, Sequence[Any]] = {
        "failure_rate": rates(ranked == 0),
        "partial_rate": rates(is_partial(table, scored.depth or math.inf)),
        "short_rate": rates(is_partial(table, scored.run.k + 1)),
        "half_rate": rates(incomplete & (2 * ranked <= table.column(candidates))),
        "incomplete_rate": rates(incomplete),
        "input_tokens": _spreads(table, tokens),
        "first_attempt_tokens": _spreads(table, tokens - table.column(_retry_tokens)),
        "output_tokens": _spreads(table, table.column("output_tokens")),
    }
    scores = {name: table.member_scores(name) for name in (*PAPER_METRICS, *scored.run.metrics)}
    found = {}
    for place, (option, rows) in enumerate(table.split(OPTION).items()):
        pairs = [pair for pair in scored.pairs.get(option[0], ()) if pair[0] == option]
        pooled = _difference(scored, table.paired(pairs, scored.lead))
        present, cost = ~np.isnan(scores[scored.lead][option]), rows.total_cost
        means = {name: mean(by_option[option][present]) for name, by_option in scores.items()}
        if table.is_clicks(CLICKS):  # it may have run on only some of the slice's logs
            means[CLICKS] = rows.mean(CLICKS)
        found[option] = ScoreRow(
            prompt=option[0],
            model=option[1],
            dataset=dataset,
            user_type=user_type,
            users=int(np.count_nonzero(present)),
            problems=rows.problems,
            ndcg=means["ndcg"],
            hit=means["hit"],
            scores={metric: means[metric] for metric in scored.run.metrics},
            **(msgspec.structs.asdict(pooled) if pooled else {}),
            by_model={
                model: change
                for pair in (pairs if option[1] is None else ())
                if (model := pair[1][1])
                and (change := _difference(scored, table.paired([pair], scored.lead)))
            },
            unknown_rate=rows.unknown_rate,
            cost=cost,
            cost_per_1000=None if cost is None else 1000 * cost / len(rows),
            **{name: values[place] for name, values in figures.items()},
        )
    return found


def _difference(scored: ScoredRun, paired: PairedScores) -> Difference | None:
    if not paired:
        return None
    # A race stops on what it sees, so the usual interval does not hold.
    test, share = paired.test, paired.relative
    if scored.run.race:
        return Difference(test.difference, None, None, share and Share(share.difference))
    low, high = test.interval or (None, None)
    return Difference(test.difference, low, high, share)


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


def _spreads(table: ScoreTable, tokens: Floats) -> list[Spread | None]:
    """Return each option's spread, or None if any of its rows has no count."""
    extremes = (table.totals(tokens, extreme) for extreme in (np.maximum, np.minimum))
    sums = (table.totals(power) for power in (np.ones(len(table)), tokens, tokens**2))
    spreads: list[Spread | None] = []
    for figures in zip(*extremes, *sums, strict=True):
        if math.isnan(figures[0]):
            spreads.append(None)
            continue
        most, least, size, total, squares = map(int, figures)  # whole numbers lose no digits
        variance = max(0, size * squares - total**2) / size / max(1, size - 1)
        std = round(math.sqrt(variance), 6) if size > 1 else None
        spreads.append(Spread(most, least, total / size, std))
    return spreads
