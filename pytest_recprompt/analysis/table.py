"""`ScoreTable`: rows of results as numpy columns, from which every statistic is computed."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count
from operator import attrgetter
from typing import Any, Literal, TypeVar, cast

import numpy as np

from pytest_recprompt.analysis.stats.paired import (
    Floats,
    Mask,
    PairedScores,
    Places,
    group_means,
    mean,
)
from pytest_recprompt.scores.clicks import (
    CLICKS,
    Bias,
    Curve,
    Requests,
    clicks,
    count_by_user,
    seen,
    user_weights,
)
from pytest_recprompt.scores.metrics import Metric, score_range
from pytest_recprompt.scores.results import (
    OptionId,
    Result,
    candidate_count,
    in_order,
    scores_of,
    user_weight,
)

_Label = TypeVar("_Label", bound=Hashable)

Measure = Callable[[Result], float | None]
"""A number for each row, with None for unknown. Equal measures share one computed column."""

OPTION = cast(Callable[[Result], OptionId], attrgetter("prompt", "model"))
"""Gives a plain tuple, which equals an `OptionId` and is quicker to make."""
DATASET: Callable[[Result], str] = attrgetter("dataset")
_USER, _ID = attrgetter("user"), attrgetter("id")

ROW_FIELDS = ("dataset", "user_type")
"""What a gate's `where` and `by` may name besides the dataset's own segments."""


@dataclass(frozen=True)
class SegmentLabel:
    """Labels a row with its value of a segment or of one of `ROW_FIELDS`, or else with None."""

    name: str

    def __call__(self, row: Result) -> str | None:
        name = self.name
        return row.segments.get(name, getattr(row, name) if name in ROW_FIELDS else None)


USER_TYPE: Callable[[Result], str | None] = attrgetter("user_type")


@dataclass(frozen=True)
class Clicks:
    """Measures `clicks` at one curve for each dataset. A row of any other dataset has none."""

    curves: tuple[tuple[str, Curve], ...]
    order: Literal["ranking", "random", "without_fallback"] = "ranking"

    @cached_property
    def _by_dataset(self) -> dict[str, Curve]:
        return dict(self.curves)

    def __call__(self, row: Result) -> float | None:
        if not (logged := row.logged) or (curve := self._by_dataset.get(row.dataset)) is None:
            return None
        clicked = logged.clicked
        if self.order == "random":
            return _mean_seen(logged.positions, curve) * sum(
                grade / seen(curve, shown) for shown, _, grade in clicked
            )
        if self.order == "without_fallback" and (ranked := row.ranked) is not None:
            last = max(sorted(logged.positions)[:ranked], default=ranked)
            clicked = tuple(click for click in clicked if click[1] and click[1] <= last)
        return _remembered_clicks(clicked, curve)


def _stored_clicks(row: Result) -> float:
    """Return a row's weighted `clicks`, for results whose run.json, with the bias, is missing."""
    return row.scores[CLICKS] * (user_weight(row) or 1)


_remembered_clicks = lru_cache(2**14)(clicks)


@lru_cache(2**10)
def _mean_seen(positions: tuple[int, ...], curve: Curve) -> float:
    return (
        sum(seen(curve, place) for place in positions) / len(positions) if positions else math.nan
    )


class _Store:
    """All the rows of a table, and each column that any part of that table has asked for."""

    def __init__(
        self,
        rows: Sequence[Result],
        k: int,
        biases: Mapping[str, Bias],
        requests: Mapping[str, Sequence[Requests]],
    ) -> None:
        self.rows, self.k = np.fromiter(rows, object, len(rows)), k
        self.biases, self.requests = biases, requests
        self.has_clicks = bool(rows and user_weight(rows[0]))
        self.columns: dict[Hashable, Floats] = {}
        self._labels: dict[Hashable, tuple[list[Any], Places]] = {}
        dataset, user, id = (self.labels(label)[1] for label in (DATASET, _USER, _ID))
        self.member = np.unique(dataset * len(rows) + user, return_inverse=True)[1]
        self.problem = np.unique(dataset * len(rows) + id, return_inverse=True)[1]
        self.user_of_member = np.zeros(len(rows), dtype=int)
        self.user_of_member[self.member] = user
        self.shares_users = bool(len(rows) and self.member.max() > user.max())

    def labels(self, label: Callable[[Result], _Label]) -> tuple[list[_Label], Places]:
        """Return the different labels in sorted order, and the place of each row's among them."""
        if label not in self._labels:
            seen: defaultdict[_Label, int] = defaultdict(count().__next__)
            numbers = np.fromiter(map(seen.__getitem__, map(label, self.rows)), int, len(self.rows))
            names = sorted(seen, key=_sort_key)
            self._labels[label] = names, np.argsort([seen[name] for name in names])[numbers]
        return self._labels[label]


def _sort_key(label: Any) -> Any:
    return in_order(label) if isinstance(label, tuple) else label or ""


def _renumbered(numbers: Places) -> tuple[Places, Places]:
    """Return the different numbers, and each number's place among them, without sorting."""
    lowest = numbers.min() if len(numbers) else 0
    is_used = np.bincount(numbers := numbers - lowest) > 0
    return is_used.nonzero()[0] + lowest, is_used.cumsum()[numbers] - 1


class ScoreTable:
    """Rows of results, with a numpy column for any field, metric or function of a row.

    A column is computed once, and shared by all the parts that `where` and `split` cut:

        table = ScoreTable.of(rows, k=3)
        shop = table.split(DATASET)["shop"]
        shop.paired([(("new", "small"), ("old", "small"))], "ndcg").test.interval

    A user is one id, in however many datasets. A member is a user of one dataset, which is what
    the paper's means and its mixed model count.
    """

    def __init__(
        self, store: _Store, index: Places, segments: tuple[tuple[str, str | None], ...] = ()
    ) -> None:
        self._store, self._index, self._segments = store, index, segments
        self._member_scores: dict[Metric | Measure, dict[OptionId, Floats]] = {}

    @classmethod
    def of(
        cls,
        rows: Sequence[Result],
        k: int,
        biases: Mapping[str, Bias] = {},
        requests: Mapping[str, Sequence[Requests]] = {},
    ) -> "ScoreTable":
        """Return the rows sorted, so that sums run in one order however the rows arrived.

        `biases` and `requests` are those of the datasets that are click logs.
        """
        table = cls(store := _Store(rows, k, biases, requests), np.arange(len(rows)))
        return table.where(
            np.lexsort((table.column("repeat"), store.problem, store.labels(OPTION)[1]))
        )

    def __len__(self) -> int:
        return len(self._index)

    @property
    def rows(self) -> list[Result]:
        return cast(list[Result], self._store.rows[self._index].tolist())

    def where(self, kept: Mask | Places) -> "ScoreTable":
        """Return the rows that a mask keeps, or those at the given places."""
        return ScoreTable(self._store, self._index[kept], self._segments)

    def as_segment(self, name: str, value: str | None) -> "ScoreTable":
        """Return the same rows, as those of a segment whose requests without a click count too."""
        return ScoreTable(self._store, self._index, (*self._segments, (name, value)))

    def without_rows(self) -> "ScoreTable":
        return ScoreTable(self._store, self._index[:0])

    def joined(self, *others: "ScoreTable") -> "ScoreTable":
        """Return these rows, followed by those of other parts of the same table."""
        index = np.concatenate([part._index for part in (self, *others)])
        return ScoreTable(self._store, index, self._segments)

    def places(self, label: Callable[[Result], _Label]) -> dict[_Label, Places]:
        """Return the places of the rows that have each label, with the labels in sorted order."""
        names, numbers = self._store.labels(label)
        order = np.argsort(numbers := numbers[self._index], kind="stable")
        found, starts = np.unique(numbers[order], return_index=True)
        return dict(zip([names[n] for n in found], np.split(order, starts)[1:], strict=True))

    def split(self, label: Callable[[Result], _Label]) -> dict[_Label, "ScoreTable"]:
        """Return a table for each label, such as for each `DATASET`."""
        parts = {name: self.where(places) for name, places in self.places(label).items()}
        if isinstance(label, SegmentLabel) or label is USER_TYPE:
            segment = getattr(label, "name", "user_type")
            return {name: part.as_segment(segment, cast(str, name)) for name, part in parts.items()}
        return parts

    def column(self, field: str | Measure) -> Floats:
        """Return a field of `Result`, or any measure, for each row. NaN stands for unknown."""
        if field not in (columns := self._store.columns):
            read = attrgetter(field) if isinstance(field, str) else field
            columns[field] = np.array(list(map(read, self._store.rows.tolist())), dtype=float)
        return columns[field][self._index]

    def scores(self, metric: Metric | Measure) -> Floats:
        """Return the rows' scores, to be averaged. A measure can stand for a metric anywhere."""
        scores = self.problem_scores(metric)
        return scores * self.click_weights if self.is_clicks(metric) else scores

    def problem_scores(self, metric: Metric | Measure) -> Floats:
        """Return each row's own score, which in `clicks` knows nothing of other requests."""
        if not isinstance(metric, str):
            return self.column(metric)
        store, name = self._store, ("metric", metric)
        if name not in store.columns:
            scores = scores_of(store.rows.tolist(), metric, store.k)
            store.columns[name] = np.array(scores, dtype=float)
        return store.columns[name][self._index]

    def is_clicks(self, metric: Metric | Measure) -> bool:
        return isinstance(metric, Clicks) or (metric == CLICKS and self._store.has_clicks)

    @cached_property
    def biases(self) -> dict[str, Bias]:
        """The position bias of each click log that has rows here."""
        known = self._store.biases
        return {
            name: known[name] for name in (self.places(DATASET) if known else ()) if name in known
        }

    @property
    def click_curves(self) -> list[Clicks]:
        """`clicks` at each curve of the bias, starting with the one that scores use."""
        biases = self._store.biases
        return [
            Clicks(tuple((name, b.curves[n % len(b.curves)]) for name, b in biases.items()))
            for n in range(max((len(bias.curves) for bias in self.biases.values()), default=0))
        ]

    @cached_property
    def click_weights(self) -> Floats:
        """Each row's factor in a mean of `clicks`, which stands for the requests with no click."""
        store = self._store
        requests = {name: store.requests[name] for name in self.biases if name in store.requests}
        if not requests:  # results.jsonl alone has only the weights of the whole dataset
            return np.nan_to_num(self.column(user_weight), nan=1)
        if (name := ("weights", *requests, self._segments)) not in store.columns:
            weights = user_weights(requests, self._segments)
            firsts = store.rows[np.unique(store.member, return_index=True)[1]]
            store.columns[name] = np.array([weights.get((r.dataset, r.user), 1) for r in firsts])
        return store.columns[name][store.member[self._index]]

    @property
    def share_with_click(self) -> float:
        """The share of the click logs' users who have a click, and so have rows."""
        requests = {name: self._store.requests.get(name, ()) for name in self.biases}
        total, clicked = count_by_user(requests, self._segments)
        return len(clicked) / len(total) if clicked else 1.0

    def shares_of_mean(self) -> Floats:
        """Return each row's share in the mean over members."""
        members, member = self._members
        return np.asarray(1 / np.bincount(member)[member] / len(members))

    @cached_property
    def _members(self) -> tuple[Places, Places]:
        return _renumbered(self._store.member[self._index])

    @cached_property
    def _problems(self) -> tuple[Places, Places]:
        return _renumbered(self._store.problem[self._index])

    @cached_property
    def _options(self) -> tuple[list[OptionId], Places]:
        names, numbers = self._store.labels(OPTION)
        used, places = _renumbered(numbers[self._index])
        return [names[number] for number in used], places

    @cached_property
    def _option_runs(self) -> tuple[Places, Places]:
        sizes = np.bincount(option := self._options[1])
        return np.argsort(option, kind="stable"), sizes.cumsum() - sizes

    @property
    def options(self) -> list[OptionId]:
        return self._options[0]

    @property
    def members(self) -> Places:
        """The members that have rows, by their places among those of the whole table."""
        return self._members[0]

    @property
    def users(self) -> int:
        return len(np.unique(self._store.user_of_member[self.members]))

    @property
    def problems(self) -> int:
        return len(self._problems[0])

    @property
    def total_cost(self) -> float | None:
        costs = self.column("cost")
        return None if np.isnan(costs).any() else round(math.fsum(costs.tolist()), 12)

    @property
    def failure_rate(self) -> float | None:
        ranked = self.column("ranked")
        return None if np.isnan(ranked).any() else mean(ranked == 0)

    @property
    def unknown_rate(self) -> float | None:
        """The share of the answers' entries that name no candidate. Older rows do not say."""
        entries = float(self.column("answer_entries").sum())
        return float(self.column("unknown_ids").sum()) / entries if entries > 0 else None

    def of_members(self, members: Places) -> "ScoreTable":
        """Return the rows of these members."""
        return self.where(np.isin(self._store.member[self._index], members))

    def first_rows(self) -> "ScoreTable":
        """Return the first row of each problem, in the order of `by_problem`."""
        return self.where(np.unique(self._problems[1], return_index=True)[1])

    def by_problem(self, values: Floats) -> Floats:
        """Average values, of which each row has one, over each problem's repeats."""
        return group_means(self._problems[1], values)

    def by_member(self, values: Floats) -> Floats:
        """Average the rows' values over each member's rows, whatever their options."""
        return group_means(self._members[1], values)

    def by_option(self, values: Floats) -> Floats:
        """Average the rows' values into an array of options by members, with NaN for no rows."""
        (options, option), (members, member) = self._options, self._members
        places, size = option * len(members) + member, len(options) * len(members)
        counts = np.bincount(places, minlength=size)
        means = np.bincount(places, values, size) / np.where(counts, counts, np.nan)
        return means.reshape(len(options), len(members))

    def by_user(self, values: Floats) -> Floats:
        """Average the rows' values within each cell of a user, and then over that user's cells."""
        return self.over_users(self.by_option(values))

    def over_users(self, means: Floats, *, per_dataset: bool = False) -> Floats:
        """Average one or more lines of members' means into a value for each user who has any."""
        means, joins = np.atleast_2d(means), self._store.shares_users and not per_dataset
        known = ~np.isnan(means)
        if len(means) == 1 and not joins:  # nothing to average
            return means[known]
        counts, totals = known.sum(axis=0), np.where(known, means, 0).sum(axis=0)
        if joins:
            users = self._store.user_of_member[self.members]
            counts, totals = np.bincount(users, counts), np.bincount(users, totals)
        return np.asarray(totals[counts > 0] / counts[counts > 0], dtype=float)

    def member_scores(self, metric: Metric | Measure) -> dict[OptionId, Floats]:
        """Return each option's score for each member, with NaN for one who has no result."""
        if metric not in self._member_scores:
            means = self.by_option(self.scores(metric))
            self._member_scores[metric] = dict(zip(self.options, means, strict=True))
        return self._member_scores[metric]

    def mean(self, metric: Metric | Measure) -> float:
        """Return the score of a table of one option: the mean of its members' means."""
        [scores] = self.member_scores(metric).values()
        return mean(scores)

    def totals(self, values: Floats | Mask, combine: np.ufunc = np.add) -> Floats:
        """Return the sum of each option's values, or what another operation makes of them."""
        order, starts = self._option_runs
        return np.asarray(combine.reduceat(values[order].astype(float), starts))

    def paired(
        self,
        pairs: Sequence[tuple[OptionId, OptionId]],
        metric: Metric | Measure,
        *,
        per_dataset: bool = False,
    ) -> PairedScores:
        """Return each user's score on both sides, averaged over the pairs in which they have both.

        With `per_dataset`, a user is counted anew in each dataset.
        """
        if isinstance(metric, str) and self.is_clicks(metric):
            # Requests without a click count only in the logs that both sides have run on.
            by_option, shared = self.member_scores(metric), np.zeros(len(self.members), dtype=bool)
            for new_option, old_option in (pair for pair in pairs if {*pair} <= by_option.keys()):
                shared |= ~np.isnan(by_option[new_option] + by_option[old_option])
            table = self.of_members(self.members[shared]) if not shared.all() else self
            curves: list[Measure] = [*table.click_curves] or [_stored_clicks]
            return PairedScores.over(
                [table.paired(pairs, c, per_dataset=per_dataset) for c in curves]
            )
        scores = self.member_scores(metric)
        found = [[scores[new], scores[old]] for new, old in pairs if {new, old} <= scores.keys()]
        sides = np.array(found, dtype=float).reshape(len(found), 2, len(self.members))
        lacking = 0 * (sides[:, 0] + sides[:, 1])  # NaN wherever either side is
        new, old = (self.over_users(sides[:, n] + lacking, per_dataset=per_dataset) for n in (0, 1))
        return PairedScores(new, old, self.widest_change(metric))

    def widest_change(self, metric: Metric | Measure) -> float:
        """Return the most by which two scores can differ, which is infinite if it is unknown."""
        if not isinstance(metric, str):
            return math.inf
        lowest, highest = score_range(metric, self._store.k)
        return highest - lowest


def candidates(row: Result) -> int | None:
    return candidate_count(row) or None


def is_partial(table: ScoreTable, depth: float) -> Mask:
    """Return which answers rank something, but leave some of the first `depth` places open."""
    ranked = table.column("ranked")
    return (ranked > 0) & (ranked < np.minimum(depth, table.column(candidates)))
