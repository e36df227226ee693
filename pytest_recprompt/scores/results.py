"""Rows of results, and a cell's means and totals."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec.structs import force_setattr

from pytest_recprompt.scores.clicks import CLICKS, Logged
from pytest_recprompt.scores.metrics import Grades, Metric, built_in

_Number = TypeVar("_Number", int, float)

NEARLY_ALL = 0.9
"""From this share of failures on, a score is taken to be the fallback's."""

Why = Literal["failure", "disagreement", "baseline", "all"]
Held = Literal["sample", "all", "none"]
"""Whose conversations the reports hold."""


class OptionId(NamedTuple):
    """The names of a prompt and its model, or of a ranker."""

    prompt: str
    model: str | None


def option_name(option: tuple[str, str | None]) -> str:
    """Return an option's name as outputs print it, such as "rephrase on small"."""
    prompt, model = option
    return prompt if model is None else f"{prompt} on {model}"


class CellId(NamedTuple):
    prompt: str
    model: str | None
    """A ranker has none."""
    dataset: str

    @property
    def option(self) -> OptionId:
        return OptionId(self.prompt, self.model)

    def __str__(self) -> str:
        return "-".join(filter(None, self))


def in_order(names: Iterable[str | None]) -> list[str]:
    """A sort key for names among which is a ranker's missing model."""
    return [name or "" for name in names]


class Result(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One problem in one cell: a row of results.jsonl. None stands for unknown."""

    dataset: str
    user: str
    user_type: str | None = None
    model: str | None
    prompt: str
    rank: int | None
    """The place of the first relevant item, from 1. None if the ranking has none."""
    ndcg: float
    hit: float
    """Both at the study's k, whatever its metrics."""
    ranking: list[int] | None = None
    """Candidate numbers, best first: all of them, unless the fallback is "none"."""
    unranked: int = 0
    """How many candidates `ranking` lacks."""
    unranked_relevant: Grades = ()
    """The number and the grade of each relevant candidate that `ranking` lacks."""
    positive: int | None = None
    """The number of the one relevant candidate, where the problem has just one relevant item."""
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
    id: str = ""
    """The problem's; by default its user."""
    repeat: int = 1
    shown_at: int | None = None
    """Where a shuffled repeat showed the most relevant candidate, from 1."""
    segments: Mapping[str, str] = {}
    grades: Grades = ()
    """Each relevant item's place in `ranking`, and its grade; by default one item at `rank`."""
    scores: dict[Metric, float] = {}
    """By the names of the study's metrics; by default `ndcg` and `hit`."""
    unreadable: int = 0
    cut_off: int = 0
    """Of the replies that a prompt or ranker read by itself: those with no ranking in them, and
    those that ended at the token limit."""
    unknown_ids: int = 0
    """Ids or titles in the answers that match none of the candidates, and were dropped."""
    answer_entries: int | None = None
    """The entries of all the answers, with `unknown_ids` among them."""
    retry_tokens: int | None = 0
    """The part of `input_tokens` that went on asking again. Older rows have 0 for unknown."""
    logged: Logged | None = None
    """The clicks and their places, if the problem is from a click log."""

    def __post_init__(self) -> None:
        # Rows of format 1, and rows made from a rank alone, have none of these.
        if not self.id:
            force_setattr(self, "id", self.user)
        if not self.grades:
            force_setattr(self, "grades", ((self.rank, 1),))
        if not self.scores:
            force_setattr(self, "scores", {"ndcg": self.ndcg, "hit": self.hit})


def candidate_count(row: Result) -> int:
    """Return how many candidates a row's problem has, or 0 if the row does not say."""
    return len(row.ranking or ()) + row.unranked


def grades_by_number(row: Result) -> Grades:
    """Return each relevant item's candidate number and grade. An item that is none has None."""
    if not candidate_count(row):
        return row.grades
    ranking = row.ranking or []
    inside = [(ranking[place - 1], grade) for place, grade in row.grades if place]
    outside = [(None, grade) for place, grade in row.grades if not place]
    for _, grade in row.unranked_relevant:
        outside.remove((None, grade))
    return (*sorted([*inside, *row.unranked_relevant]), *outside)


def score_of(row: Result, metric: Metric, k: int) -> float | None:
    """A row's score. A built-in metric follows from the grades; another may be unknown."""
    if (score := row.scores.get(metric)) is None and (known := built_in(metric, k)):
        return known.score(row.grades)
    return score


def scores_of(rows: Sequence[Result], metric: Metric, k: int) -> list[float | None]:
    try:
        return [row.scores[metric] for row in rows]
    except KeyError:
        return [score_of(row, metric, k) for row in rows]


class Conversation(msgspec.Struct, frozen=True, kw_only=True):
    """The turns of one problem's chat in one cell. Long texts are shortened in the middle."""

    prompt: str
    model: str | None
    dataset: str
    user: str
    why: Why
    """Why it was sampled. The baseline's stands beside another prompt's, for the same user."""
    candidates: list[str]
    """A failure's or a disagreement's titles, in the order of their numbers."""
    turns: list[tuple[str, str]]
    """Each has a role (system, user or assistant) and a text."""
    id: str = ""
    """The problem's; by default its user."""

    def __post_init__(self) -> None:
        if not self.id:
            force_setattr(self, "id", self.user)


@dataclass(frozen=True, repr=False)
class CellResult:
    """A cell's rows, and their means and totals. A user's problems are averaged first."""

    rows: Sequence[Result]
    shared_cost: float | None = 0.0
    """USD for the calls of `chat.ask_once`, which `cost` leaves out."""

    @property
    def prompt(self) -> str:
        return self.rows[0].prompt

    @property
    def model(self) -> str | None:
        """None for a ranker."""
        return self.rows[0].model

    @property
    def dataset(self) -> str:
        return self.rows[0].dataset

    @property
    def users(self) -> int:
        return len({row.user for row in self.rows})

    @property
    def problems(self) -> int:
        return len({row.id for row in self.rows})

    @property
    def ndcg(self) -> float:
        return mean_over_users(self.rows, [row.ndcg for row in self.rows])

    @property
    def hit(self) -> float:
        return mean_over_users(self.rows, [row.hit for row in self.rows])

    @property
    def scores(self) -> dict[Metric, float]:
        """Each metric's mean over users."""
        columns = self._columns().items()
        return {name: mean_over_users(self.rows, values, name) for name, values in columns}

    @property
    def scores_by_problem(self) -> dict[Metric, float]:
        """Each metric's mean over problems, as trec_eval averages."""
        columns = self._columns().items()
        return {name: mean_over_problems(self.rows[0], values, name) for name, values in columns}

    @property
    def cost(self) -> float | None:
        """USD for all the problems and repeats; None if a price or a token count is unknown."""
        return total_cost(row.cost for row in self.rows)

    @property
    def failure_rate(self) -> float:
        """The share of problems for which the model ranked nothing."""
        return fmean(row.ranked == 0 for row in self.rows)

    def _columns(self) -> dict[Metric, list[float]]:
        return {name: [row.scores[name] for row in self.rows] for name in self.rows[0].scores}

    def __repr__(self) -> str:
        scores = "".join(f"{name}={score:.3f}, " for name, score in self.scores.items())
        return (
            f"CellResult(users={self.users}, {scores}"
            f"failure_rate={self.failure_rate:.3f}, cost={self.cost})"
        )


def user_weight(row: Result) -> float | None:
    """Return the factor for a row's `clicks`, or None if it has no built-in metric of that name."""
    return row.logged.user_weight if row.logged else None


def mean_over_users(rows: Sequence[Result], values: Sequence[float], metric: Metric = "") -> float:
    """Return the mean of the users' means of a metric's values, of which each row has one."""
    by_user: dict[str, list[float]] = defaultdict(list)
    for row, value in zip(rows, values, strict=True):
        by_user[row.user].append(value * (user_weight(row) or 1) if metric == CLICKS else value)
    return fmean([math.fsum(scores) / len(scores) for scores in by_user.values()])


def mean_over_problems(row: Result, values: Sequence[float], metric: Metric) -> float:
    """Return the mean of a metric's values in one cell. `row` is any of that cell's rows."""
    weight = row.logged.problem_weight if row.logged and metric == CLICKS else None
    return fmean(values) * (weight or 1)


def all_known(values: Iterable[_Number | None]) -> list[_Number] | None:
    """Return the values as a list, or None if any of them is unknown."""
    known: list[Any] = list(values)
    return None if None in known else known


def total_cost(costs: Iterable[float | None]) -> float | None:
    known = all_known(costs)
    return None if known is None else round(math.fsum(known), 12)


def total_tokens(counts: Iterable[int | None]) -> int | None:
    known = all_known(counts)
    return None if known is None else sum(known)
