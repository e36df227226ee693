"""Results as arrays, with one place for each user of each dataset."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric
from pytest_recprompt.scores.results import OptionId, Result, in_order, scores_of

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Scores:
    """Each user's mean score over their problems, for every arm and metric."""

    def __init__(self, rows: Sequence[Result], metrics: Sequence[Metric] = (), k: int = 3) -> None:
        types = {(row.dataset, row.user): row.user_type for row in rows}
        # Sorted, so that sums run in one order however the rows arrived.
        users = sorted(types)
        places = {user: place for place, user in enumerate(users)}
        by_arm: dict[OptionId, list[Result]] = defaultdict(list)
        for row in rows:
            by_arm[row.prompt, row.model].append(row)
        self._values: dict[OptionId, dict[Metric, Floats]] = {}
        for arm, own in by_arm.items():
            own.sort(key=attrgetter("id", "repeat"))
            whose = np.array([places[row.dataset, row.user] for row in own])
            self._values[arm] = {
                metric: means_at(whose, scores_of(own, metric, k), len(users))
                for metric in dict.fromkeys([*PAPER_METRICS, *metrics])
            }
        ids = {name: place for place, name in enumerate(sorted({name for _, name in users}))}
        self._ids = np.array([ids[name] for _, name in users], dtype=int)
        self._share_ids = len(ids) < len(users)
        self.arms = sorted(self._values, key=in_order)
        self.everyone: Mask = np.ones(len(users), dtype=bool)
        self.slices = {"all": self.everyone}
        for labels in ([dataset for dataset, _ in users], [types[user] for user in users]):
            for name in sorted({label for label in labels if label is not None}):
                self.slices[name] = np.array([label == name for label in labels])

    def __contains__(self, arm: OptionId) -> bool:
        return arm in self._values

    def of(self, arm: OptionId, metric: Metric) -> Floats:
        """Return each user's score, with NaN for one who has no result."""
        return self._values[arm][metric]

    def paired(
        self,
        pairs: Sequence[tuple[OptionId, OptionId]],
        metric: Metric,
        users: Mask,
        *,
        by_id: bool = False,
    ) -> tuple[Floats, Floats]:
        """Each user's score on either side, averaged over the pairs in which they have both.

        With `by_id`, as in the paired test, one id in several datasets is one user.
        """
        if len(pairs) == 1 and not (by_id and self._share_ids):  # nothing to average
            new, old = (self.of(arm, metric) for arm in pairs[0])
            kept = users & ~np.isnan(new + old)
            return new[kept], old[kept]
        sides = np.array(
            [[self.of(arm, metric)[users] for arm in pair] for pair in pairs], dtype=float
        ).reshape(len(pairs), 2, users.sum())
        both = ~np.isnan(sides).any(axis=1, keepdims=True)
        counts = both.sum(axis=(0, 1))
        totals = np.where(both, sides, 0).sum(axis=0)
        if by_id:
            counts = np.bincount(self._ids[users], counts)
            totals = np.array([np.bincount(self._ids[users], side) for side in totals])
        scores, references = totals[:, counts > 0] / counts[counts > 0]
        return scores, references


def means_at(places: NDArray[np.int_], values: Sequence[float | None], size: int) -> Floats:
    """The mean of the values at each place; NaN where there is none, or one is unknown."""
    counts = np.bincount(places, minlength=size)
    totals = np.bincount(places, np.array(values, dtype=float), minlength=size)
    return totals / np.where(counts, counts, np.nan)
