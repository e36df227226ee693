"""What the rows say besides their scores, as arrays that line up with those of `Scores`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pytest_recprompt.analysis.stats.scores import Arm, Floats, Mask
from pytest_recprompt.scores.results import Result


class Facts(NamedTuple):
    """Of one prompt on one model, with a place for each user. NaN is unknown, or no result."""

    ndcg: Floats
    hit: Floats
    cost: Floats
    input_tokens: Floats
    output_tokens: Floats
    ranked: Floats
    cut_off: Floats
    candidates: Floats
    positive: Floats
    inverse_rank: Floats
    """The positive's place, if the ranking were a list of each candidate's place."""
    first: Floats
    second: Floats
    third: Floats
    """The model's own picks: 0 where it made none, whatever the random order put there."""

    def of(self, users: Mask) -> "Facts":
        """Those of these users who have a result."""
        return Facts(*np.array(self)[:, users & self.present])

    @property
    def present(self) -> Mask:
        return ~np.isnan(self.ndcg)

    def is_short(self, k: int) -> Mask:
        """The paper's partial answer: some candidates but not all, and no more than k."""
        return (self.ranked > 0) & (self.ranked <= k) & (self.ranked < self.candidates)


class Sheet:
    """A study's facts, and which users belong to each dataset and user type."""

    def __init__(self, rows: Sequence[Result]) -> None:
        types = {(row.dataset, row.user): row.user_type for row in rows}
        users = sorted(types)
        places = {user: place for place, user in enumerate(users)}
        by_arm: dict[Arm, list[Result]] = defaultdict(list)
        for row in rows:
            by_arm[row.prompt, row.model].append(row)
        self._facts: dict[Arm, Facts] = {}
        for arm, own in by_arm.items():
            values = np.full((len(Facts._fields), len(users)), np.nan)
            filled = [places[row.dataset, row.user] for row in own]
            values[:, filled] = np.array([_facts(row) for row in own], dtype=float).T
            self._facts[arm] = Facts(*values)
        self.everyone: Mask = np.ones(len(users), dtype=bool)
        self.datasets = _masks([dataset for dataset, _ in users])
        self.user_types = _masks([types[user] for user in users])

    def __getitem__(self, arm: Arm) -> Facts:
        return self._facts[arm]


def _facts(row: Result) -> tuple[float | None, ...]:
    ranking, positive = row.ranking or [], row.positive or 0
    picks = [*ranking[: min(3, row.ranked or 0)], 0, 0, 0]
    return (
        row.ndcg,
        row.hit,
        row.cost,
        row.input_tokens,
        row.output_tokens,
        row.ranked,
        None if row.ranked is None else row.finish_reason == "length",
        len(ranking) or None,
        row.positive,
        ranking[positive - 1] if 0 < positive <= len(ranking) else None,
        *picks[:3],
    )


def _masks(labels: Sequence[str | None]) -> dict[str, Mask]:
    names = sorted({label for label in labels if label is not None})
    return {name: np.array([label == name for label in labels]) for name in names}
