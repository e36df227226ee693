"""Results as arrays, with one place for each user."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pytest_recprompt.scores.metrics import METRICS, Metric
from pytest_recprompt.scores.results import Result, in_order

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Arm = tuple[str, str | None]
"""A prompt and a model, or a ranker and None."""


class Scores:
    def __init__(self, rows: Sequence[Result]) -> None:
        types = {(row.dataset, row.user): row.user_type for row in rows}
        # Sorted, so that sums run in one order however the rows arrived.
        users = sorted(types)
        places = {user: place for place, user in enumerate(users)}
        self._values: dict[Arm, Floats] = {}
        for row in rows:
            if (values := self._values.get((row.prompt, row.model))) is None:
                values = self._values[row.prompt, row.model] = np.full((2, len(users)), np.nan)
            place = places[row.dataset, row.user]
            values[0, place], values[1, place] = row.ndcg, row.hit
        self.arms = sorted(self._values, key=in_order)
        self.everyone: Mask = np.ones(len(users), dtype=bool)
        self.slices = {"all": self.everyone}
        for labels in ([dataset for dataset, _ in users], [types[user] for user in users]):
            for name in sorted({label for label in labels if label is not None}):
                self.slices[name] = np.array([label == name for label in labels])

    def __contains__(self, arm: Arm) -> bool:
        return arm in self._values

    def of(self, arm: Arm, metric: Metric) -> Floats:
        """NaN for a user who has no result."""
        values: Floats = self._values[arm][list(METRICS).index(metric)]
        return values

    def paired(
        self, pairs: Sequence[tuple[Arm, Arm]], metric: Metric, users: Mask
    ) -> tuple[Floats, Floats]:
        """Each user's score on either side, averaged over the pairs in which they have both."""
        sides = np.array(
            [[self.of(arm, metric)[users] for arm in pair] for pair in pairs], dtype=float
        ).reshape(len(pairs), 2, users.sum())
        both = ~np.isnan(sides).any(axis=1, keepdims=True)
        counts = both.sum(axis=(0, 1))
        totals = np.where(both, sides, 0).sum(axis=0)
        scores, references = totals[:, counts > 0] / counts[counts > 0]
        return scores, references
