"""Every prompt against the baseline, in every slice of the users and segment of the problems."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from pytest_recprompt.analysis.scored_run import Pairs, ScoredRun, baseline_pairs
from pytest_recprompt.analysis.stats.mixed import mixed_model
from pytest_recprompt.analysis.stats.paired import ALPHA, Share, holm, wilcoxon
from pytest_recprompt.analysis.table import OPTION, USER_TYPE, ScoreTable, SegmentLabel
from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric

MOST_VALUES = 30
"""How many values of one segment a report lists."""

Slices = dict[str, ScoreTable]


class WilcoxonRow(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    """The prompt's model, or the baseline's if the prompt is a ranker. None if both are."""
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
    relative: Share | None = None
    """For `clicks`: the change as a share of the baseline's."""

    @property
    def sign(self) -> int:
        """1 if the prompt is better after Holm's correction, -1 if worse, and otherwise 0."""
        return _sign(self.difference, self.p_holm)


class SegmentScores(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    users: int
    scores: dict[Metric, float]


class SegmentValue(msgspec.Struct, frozen=True):
    value: str
    slice: str
    users: int
    problems: int
    scores: list[SegmentScores]


class Segment(msgspec.Struct, frozen=True):
    name: str
    values: list[SegmentValue]
    """Those with the most users first."""
    left_out: int
    """How many more values it has."""


class Tests(NamedTuple):
    wilcoxon: list[WilcoxonRow]
    lmem: list[MixedRow]
    paired: list[PairedRow]


def against_baseline(scored: ScoredRun, segments: Slices) -> Tests:
    """Test every prompt on all the users, on each dataset and user type, and in each segment."""
    types = {name: rows for name, rows in scored.table.split(USER_TYPE).items() if name is not None}
    slices, metrics = {"all": scored.table, **scored.datasets, **types}, scored.run.metrics
    tests = Tests(list(_wilcoxon_rows(scored.pairs, slices, metrics)), [], [])
    for name, table in slices.items():
        scores = [table.member_scores(metric) for metric in PAPER_METRICS]
        effects = mixed_model(scores, scored.run.baseline) or {}
        tests.lmem.extend(MixedRow(prompt, name, *effect) for prompt, effect in effects.items())
        tests.paired.extend(_paired_rows(scored.pairs, {name: table}, metrics))
    in_grid_order = baseline_pairs(list(scored.options), scored.run.baseline)
    for name, table in segments.items():
        tests.wilcoxon.extend(_wilcoxon_rows(in_grid_order, {name: table}, metrics))
    # Segments are many looks at the same data, so one correction covers them all.
    tests.paired.extend(_paired_rows(in_grid_order, segments, metrics))
    return tests


def segment_slices(scored: ScoredRun) -> tuple[list[Segment], Slices]:
    """Return each segment with its scores, and the rows of each value that it lists."""
    segments, slices = [], {}
    for name in sorted({name for row in scored.problems.rows for name in row.segments}):
        split = scored.table.split(SegmentLabel(name))
        parts = {value: part for value, part in split.items() if value is not None}
        users = {value: part.users for value, part in parts.items()}
        listed = sorted(users, key=lambda value: -users[value])
        if len(listed) > MOST_VALUES:
            listed = [value for value in listed[:MOST_VALUES] if users[value] > 1]
        values = []
        for value in listed:
            slices[slice := f"{name}={value}"] = part = parts[value]
            options, metrics = part.split(OPTION), scored.run.metrics
            scores = [
                SegmentScores(*option, len(rows.members), {m: rows.mean(m) for m in metrics})
                for option in scored.options
                if (rows := options.get(option))
            ]
            values.append(SegmentValue(value, slice, users[value], part.problems, scores))
        segments.append(Segment(name, values, len(users) - len(values)))
    return segments, slices


def _wilcoxon_rows(
    prompts: Pairs, slices: Slices, metrics: Sequence[Metric]
) -> Iterator[WilcoxonRow]:
    for option, baseline in (pair for pairs in prompts.values() for pair in pairs):
        prompt, model = option[0], option[1] or baseline[1]
        for name, table in slices.items():
            # Ranks would miss the few large gains on which a mean of clicks rests.
            for metric in (metric for metric in metrics if not table.is_clicks(metric)):
                if paired := table.paired([(option, baseline)], metric):
                    yield WilcoxonRow(prompt, model, name, metric, *wilcoxon(paired.changes))


def _paired_rows(prompts: Pairs, slices: Slices, metrics: Sequence[Metric]) -> Iterator[PairedRow]:
    """Yield the paired tests, with Holm's correction over these slices for each metric."""
    for metric in metrics:
        found = {
            (prompt, name): (paired.test, paired.relative)
            for name, table in slices.items()
            for prompt, pairs in prompts.items()
            if (paired := table.paired(pairs, metric))
        }
        adjusted = holm({key: test.p for key, (test, _) in found.items() if test.p is not None})
        for (prompt, name), (test, relative) in found.items():
            low, high = test.interval or (None, None)
            yield PairedRow(
                prompt=prompt,
                slice=name,
                metric=metric,
                difference=test.difference,
                low=low,
                high=high,
                p=test.p,
                p_holm=adjusted.get((prompt, name)),
                users=test.users,
                wins=test.wins,
                ties=test.ties,
                losses=test.losses,
                relative=relative,
            )


def _sign(effect: float, p: float | None) -> int:
    return 0 if p is None or p >= ALPHA else 1 if effect > 0 else -1
