"""Every prompt against the baseline, in every slice of the users and segment of the problems."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from pytest_recprompt.analysis.arrays import Arrays, UserScores, baseline_pairs
from pytest_recprompt.analysis.run import Run
from pytest_recprompt.analysis.stats.columns import Columns, Places, group_means, mean
from pytest_recprompt.analysis.stats.mixed import mixed_model
from pytest_recprompt.analysis.stats.paired import ALPHA, differences, holm, paired_test, wilcoxon
from pytest_recprompt.analysis.stats.scores import Floats, Mask, Scores
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import OptionId, scores_of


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


MOST_VALUES = 30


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


class Segmented(NamedTuple):
    segments: list[Segment]
    wilcoxon: list[WilcoxonRow]
    paired: list[PairedRow]
    """Holm's correction covers all the segments and prompts of a metric."""


class _UserMeans:
    """As `Scores`, over only some of each user's rows: their problems may lie in several segments.

    It starts from arrays, as reading the rows again for every segment would be slow.
    """

    def __init__(
        self, ids: Places, rows: Mapping[OptionId, tuple[Places, dict[Metric, Floats]]]
    ) -> None:
        self.arms, self._ids = list(rows), ids
        self._means: dict[OptionId, dict[Metric, Floats]] = {}
        for arm, (users, scores) in rows.items():
            counts = np.bincount(users, minlength=len(ids))
            divisors = np.where(counts, counts, np.nan)
            self._means[arm] = {
                metric: np.bincount(users, values, len(ids)) / divisors
                for metric, values in scores.items()
            }

    def summary(self, arm: OptionId) -> SegmentScores:
        known = {metric: own[~np.isnan(own)] for metric, own in self._means[arm].items()}
        users = max(map(len, known.values()))
        return SegmentScores(*arm, users, {metric: mean(own) for metric, own in known.items()})

    def paired(
        self,
        pairs: Sequence[tuple[OptionId, OptionId]],
        metric: Metric,
        users: Mask,
        *,
        by_id: bool = False,
    ) -> tuple[Floats, Floats]:
        new, old = (np.array([self._means[pair[n]][metric] for pair in pairs]) for n in (0, 1))
        both = ~np.isnan(new + old) & users
        whose = self._ids[both.nonzero()[1]] if by_id else both.nonzero()[1]
        return group_means(whose, new[both]), group_means(whose, old[both])


def analyse_segments(arrays: Arrays) -> Segmented:
    run, found = arrays.run, Segmented([], [], [])
    if not (by_name := _problems_by_value(arrays)):
        return found
    columns = {arm: arrays.columns(arm, arrays.everyone) for arm in arrays.arms}
    scores = {arm: _row_scores(arrays, own) for arm, own in columns.items()}
    segments = {arm: [row.segments for row in own.rows] for arm, own in columns.items()}
    paired = defaultdict(list)
    for name, problems in sorted(by_name.items()):
        users = {value: len(set(whose)) for value, whose in problems.items()}
        listed = sorted(users, key=lambda value: (-users[value], value))
        if len(listed) > MOST_VALUES:
            listed = [value for value in listed[:MOST_VALUES] if users[value] > 1]
        numbers: dict[str | None, int] = {value: number for number, value in enumerate(listed)}
        labels = {
            arm: np.array([numbers.get(one.get(name), -1) for one in own])
            for arm, own in segments.items()
        }
        values = []
        for number, value in enumerate(listed):
            rows = {
                arm: (columns[arm].user[kept], {m: own[kept] for m, own in scores[arm].items()})
                for arm in arrays.arms
                if len(kept := np.flatnonzero(labels[arm] == number))
            }
            means, slice = _UserMeans(arrays.ids, rows), f"{name}={value}"
            summaries = [means.summary(arm) for arm in means.arms]
            values.append(SegmentValue(value, slice, users[value], len(problems[value]), summaries))
            found.wilcoxon.extend(wilcoxon_rows(means, {slice: arrays.everyone}, run))
            for test in paired_rows(means, {slice: arrays.everyone}, run):
                paired[test.metric].append(test)
        found.segments.append(Segment(name, values, len(users) - len(values)))
    for family in paired.values():
        found.paired.extend(corrected(family))
    return found


def _problems_by_value(arrays: Arrays) -> dict[str, dict[str, list[int]]]:
    """Return the user of each problem, by the names and values of its segments."""
    found: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    ids = arrays.ids.tolist()
    for user, row in arrays.problems:
        for name, value in row.segments.items():
            found[name][value].append(ids[user])
    return found


def _row_scores(arrays: Arrays, own: Columns) -> dict[Metric, Floats]:
    return {
        metric: np.array(scores_of(own.rows.tolist(), metric, arrays.run.k), dtype=float)
        for metric in arrays.run.metrics
    }
