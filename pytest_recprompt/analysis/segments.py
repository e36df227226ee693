"""Scores and tests in each segment of the problems, such as `country=JP`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from pytest_recprompt.analysis import comparisons
from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.stats.columns import mean
from pytest_recprompt.analysis.stats.scores import Scores
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import Result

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


def analyse_segments(arrays: Arrays, rows: Sequence[Result]) -> Segmented:
    run, found = arrays.run, Segmented([], [], [])
    paired = defaultdict(list)
    for name, problems in sorted(_problems_by_value(arrays).items()):
        users = {value: len(set(whose)) for value, whose in problems.items()}
        listed = sorted(users, key=lambda value: (-users[value], value))
        if len(listed) > MOST_VALUES:
            listed = [value for value in listed[:MOST_VALUES] if users[value] > 1]
        groups: dict[str | None, list[Result]] = {value: [] for value in listed}
        for row in rows:
            if (group := groups.get(row.segments.get(name))) is not None:
                group.append(row)
        values = []
        for value in listed:
            # A user's problems may lie in several segments, so each has its own means.
            scores, slice = Scores(groups[value], run.metrics, run.k), f"{name}={value}"
            means = list(_means(arrays, scores))
            values.append(SegmentValue(value, slice, users[value], len(problems[value]), means))
            found.wilcoxon.extend(comparisons.wilcoxon_rows(scores, {slice: scores.everyone}, run))
            for test in comparisons.paired_rows(scores, {slice: scores.everyone}, run):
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


def _means(arrays: Arrays, scores: Scores) -> Iterator[SegmentScores]:
    for arm in arrays.arms:
        if arm in scores:
            users = ~np.isnan(scores.of(arm, arrays.lead))
            means = {name: mean(scores.of(arm, name)[users]) for name in arrays.run.metrics}
            yield SegmentScores(*arm, int(users.sum()), means)
