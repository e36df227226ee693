"""What a cell's run yields."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple, TypeVar

import msgspec

_Number = TypeVar("_Number", int, float)

Why = Literal["failure", "disagreement", "baseline"]


class CellId(NamedTuple):
    prompt: str
    model: str | None
    """A ranker has none."""
    dataset: str

    def __str__(self) -> str:
        return "-".join(filter(None, self))


def in_order(names: Iterable[str | None]) -> list[str]:
    """A sort key for names among which is a ranker's missing model."""
    return [name or "" for name in names]


class Result(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One user in one cell: a row of results.jsonl. None stands for unknown."""

    dataset: str
    user: str
    user_type: str | None = None
    model: str | None
    prompt: str
    rank: int
    """The positive's place, from 1."""
    ndcg: float
    hit: float
    ranking: list[int] | None = None
    """All the candidate numbers, best first."""
    positive: int | None = None
    ranked: int | None = None
    """How many candidates the model itself ranked; 0 is a failure."""
    attempts: int | None = None
    finish_reason: str | None = None
    latency: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    problem: str | None = None
    calls: str | None = None
    """Digests of the problem and of the calls' keys: they tell what has changed since."""


class Conversation(msgspec.Struct, frozen=True, kw_only=True):
    """What was said about one user in one cell. Long texts have lost their middle."""

    prompt: str
    model: str | None
    dataset: str
    user: str
    why: Why
    """Why it was sampled. The baseline's stands beside another prompt's, for the same user."""
    candidates: list[str]
    """Their titles, in the order of their numbers."""
    turns: list[tuple[str, str]]
    """Each has a role (system, user or assistant) and a text."""


@dataclass(frozen=True, repr=False)
class CellResult:
    """A cell's rows, and their means and totals."""

    rows: Sequence[Result]
    shared_cost: float | None = 0.0
    """USD for the calls of `chat.ask_once`, which `cost` leaves out."""

    @property
    def users(self) -> int:
        return len(self.rows)

    @property
    def ndcg(self) -> float:
        return fmean(row.ndcg for row in self.rows)

    @property
    def hit(self) -> float:
        return fmean(row.hit for row in self.rows)

    @property
    def cost(self) -> float | None:
        """USD for all the users; None if a price or a token count is unknown."""
        return total_cost(row.cost for row in self.rows)

    @property
    def failure_rate(self) -> float:
        """The share of users for whom the model ranked nothing."""
        return fmean(row.ranked == 0 for row in self.rows)

    def __repr__(self) -> str:
        return (
            f"CellResult(users={self.users}, ndcg={self.ndcg:.3f}, hit={self.hit:.3f}, "
            f"failure_rate={self.failure_rate:.3f}, cost={self.cost})"
        )


def all_known(values: Iterable[_Number | None]) -> list[_Number] | None:
    """A sum or a mean with an unknown part is unknown."""
    known = []
    for value in values:
        if value is None:
            return None
        known.append(value)
    return known


def total_cost(costs: Iterable[float | None]) -> float | None:
    known = all_known(costs)
    return None if known is None else round(math.fsum(known), 12)


def total_tokens(counts: Iterable[int | None]) -> int | None:
    known = all_known(counts)
    return None if known is None else sum(known)
