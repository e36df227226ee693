"""Scores and tests in each segment of the problems, such as `country=JP`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from pytest_recprompt.analysis import comparisons
from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.stats.columns import Columns, Places, group_means, mean
from pytest_recprompt.analysis.stats.scores import Arm, Floats, Mask
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import scores_of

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
    wilcoxon: list[comparisons.WilcoxonRow]
    paired: list[comparisons.PairedRow]
    """Holm's correction covers all the segments and prompts of a metric."""


class _UserMeans:
    """As `Scores`, over only some of each user's rows: their problems may lie in several segments.

    It starts from arrays, as reading the rows again for every segment would be slow.
    """

    def __init__(
        self, ids: Places, rows: Mapping[Arm, tuple[Places, dict[Metric, Floats]]]
    ) -> None:
        self.arms, self._ids = list(rows), ids
        self._means: dict[Arm, dict[Metric, Floats]] = {}
        for arm, (users, scores) in rows.items():
            counts = np.bincount(users, minlength=len(ids))
            divisors = np.where(counts, counts, np.nan)
            self._means[arm] = {
                metric: np.bincount(users, values, len(ids)) / divisors
                for metric, values in scores.items()
            }

    def summary(self, arm: Arm) -> SegmentScores:
        known = {metric: own[~np.isnan(own)] for metric, own in self._means[arm].items()}
        users = max(map(len, known.values()))
        return SegmentScores(*arm, users, {metric: mean(own) for metric, own in known.items()})

    def paired(
        self, pairs: Sequence[tuple[Arm, Arm]], metric: Metric, users: Mask, *, by_id: bool = False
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
            found.wilcoxon.extend(comparisons.wilcoxon_rows(means, {slice: arrays.everyone}, run))
            for test in comparisons.paired_rows(means, {slice: arrays.everyone}, run):
                paired[test.metric].append(test)
        found.segments.append(Segment(name, values, len(users) - len(values)))
    for family in paired.values():
        found.paired.extend(comparisons.corrected(family))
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
