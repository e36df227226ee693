"""Problems and datasets."""

import hashlib
import json
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

Item = Mapping[str, Any]
ItemId = str | int

HIDDEN_KEYS = frozenset({"id", "popularity", "meta"})
FEEDBACK_KEYS = frozenset({"rating", "review"})


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One user's history, oldest first, and candidates. It never holds the positive."""

    user: str
    history: list[Item]
    candidates: list[Item]
    user_type: str | None = None
    context: Any = None
    item: str = "item"
    """The dataset's word for one item: "product", "movie"."""
    domain: str = "item"

    def copy(self) -> Self:
        """A deep copy: cells share a dataset, so users' code only ever gets copies."""
        # Our own bytes, and twenty times as fast as copy.deepcopy.
        copy: Self = pickle.loads(pickle.dumps(self))
        return copy


@dataclass(frozen=True)
class Case:
    """A problem with what only the scoring may know."""

    dataset: str
    problem: Problem
    positive: int
    """The positive's candidate number, from 1."""

    @cached_property
    def numbers(self) -> dict[ItemId, int]:
        return {item["id"]: number for number, item in enumerate(self.problem.candidates, 1)}

    @cached_property
    def digest(self) -> str:
        """Accepted scores name their problems by this, so it may never change."""
        problem = self.problem
        parts = [problem.history, problem.candidates, self.positive, problem.context]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]

    @cached_property
    def shuffle(self) -> list[int]:
        """The problem's one random order of candidate numbers, the same on every machine."""
        seed = f"{self.dataset}\0{self.problem.user}".encode("utf-8", "surrogatepass")
        noise = hashlib.shake_128(seed).digest(8 * len(self.numbers))
        return sorted(self.numbers.values(), key=lambda n: noise[8 * n - 8 : 8 * n])
