"""A problem is what a prompt or a ranker sees of one request. A case adds its answer."""

import hashlib
import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from pytest_recprompt.data.clicks import ClickLog
from pytest_recprompt.text import to_bytes

Item = Mapping[str, Any]
ItemId = str | int

HIDDEN_KEYS = frozenset({"id", "popularity", "meta"})
FEEDBACK_KEYS = frozenset({"rating", "review"})
_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One request to rank: a user's history, oldest first, and the candidates.

    Prompts, parsers, rankers and metrics are given one. To try a parser, make your own:

        Problem(user="u1", history=[{"title": "Heat"}], candidates=[{"id": 7, "title": "Up"}])
    """

    user: str
    history: list[Item]
    candidates: list[Item]
    user_type: str | None = None
    context: Any = None
    item: str = "item"
    """The dataset's word for one item: "product", "movie"."""
    domain: str = "item"
    id: str = ""
    """The problem's name in its dataset; by default its user."""
    segments: Mapping[str, str] = field(default_factory=dict)
    relevant: Mapping[ItemId, int] | None = None
    """Grades by item id. Only a metric gets them: for prompts and rankers this is None."""

    def __post_init__(self) -> None:
        if not self.id:
            object.__setattr__(self, "id", self.user)

    def copy(self) -> Self:
        """Return a deep copy: cells share a dataset, so users' code only ever gets copies."""
        return type(self)(**_copied(vars(self)))


def _copied(value: Any) -> Any:
    """Return a deep copy. Unlike deepcopy, it separates the equal items that a dataset shares."""
    if type(value) is dict:
        if _IMMUTABLE.issuperset(map(type, value.values())):
            return value.copy()
        return {key: _copied(part) for key, part in value.items()}
    if type(value) is list:
        return list(map(_copied, value))
    return value if type(value) in _IMMUTABLE else deepcopy(value)


@dataclass(frozen=True)
class Case:
    """A problem with its answer."""

    dataset: str
    problem: Problem
    relevant: Mapping[ItemId, int]
    """Grades above 0, by item id. An id need not be a candidate's."""
    retriever_order: bool = False
    """Whether its dataset says that the candidates are in a retriever's order, and not shuffled."""
    positions: tuple[int, ...] = ()
    """The place, from 1, at which each candidate was shown. There may be gaps and ties. Every case
    of a click log has them."""
    click_log: ClickLog | None = None
    """The same for all of a dataset's cases, and None if their labels are not clicks."""
    click_weights: tuple[float, float] | None = None
    """In a study with the `clicks` metric: its factors in a mean over users, and over problems."""

    @cached_property
    def numbers(self) -> dict[ItemId, int]:
        """Map each candidate's id to its number, which starts from 1."""
        return {item["id"]: number for number, item in enumerate(self.problem.candidates, 1)}

    @cached_property
    def numbers_by_text(self) -> dict[str, int]:
        """Map each id as text to its number, since a ranker may return 7 for "7"."""
        return {str(item): number for item, number in self.numbers.items()}

    @cached_property
    def positive(self) -> int | None:
        """Return the number of the only relevant item, if there is just one and it is shown."""
        return self.numbers.get(next(iter(self.relevant))) if len(self.relevant) == 1 else None

    @cached_property
    def digest(self) -> str:
        """Return a hash of the problem and answer. Accepted scores store it, so never change it."""
        problem = self.problem
        answer: object = self.positive
        if not answer or set(self.relevant.values()) != {1}:
            answer = {str(item): grade for item, grade in self.relevant.items()}
        parts = [problem.history, problem.candidates, answer, problem.context]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]

    @cached_property
    def shuffle(self) -> list[int]:
        """Return the problem's usual random order of candidate numbers, alike on all machines."""
        return self.random_order("")

    def random_order(self, name: str) -> list[int]:
        """Return the candidate numbers in an order that is fixed for this problem and name."""
        seed = to_bytes(f"{self.dataset}\0{self.problem.id}{name}")
        noise = hashlib.shake_128(seed).digest(8 * len(self.numbers))
        return sorted(self.numbers.values(), key=lambda n: noise[8 * n - 8 : 8 * n])
