"""Rankers: users' own code, evaluated beside the prompts."""

import dataclasses
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import overload

from pytest_recprompt.data.problem import ItemId, Problem
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import is_price

Ranking = Iterable[ItemId] | Awaitable[Iterable[ItemId]]
Rank = Callable[[Problem], Ranking]


@dataclass(frozen=True)
class Ranker:
    """A function of a problem, with a name. Make one with `@ranker`."""

    name: str
    _rank: Rank = field(repr=False)
    _price: tuple[float, float] | None = field(default=None, repr=False)
    _revision: str | None = field(default=None, repr=False)
    _uses_http: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise RecpromptError(f"A ranker's name must be some text, not {self.name!r}.")

    def __call__(self, problem: Problem) -> Ranking:
        return self._rank(problem)

    def named(self, name: str) -> "Ranker":
        return dataclasses.replace(self, name=name)


@overload
def ranker(
    function: Rank, /, *, price: tuple[float, float] | None = None, revision: str | None = None
) -> Ranker: ...
@overload
def ranker(
    *, price: tuple[float, float] | None = None, revision: str | None = None
) -> Callable[[Rank], Ranker]: ...
def ranker(
    function: Rank | None = None,
    /,
    *,
    price: tuple[float, float] | None = None,
    revision: str | None = None,
) -> Ranker | Callable[[Rank], Ranker]:
    """Turn a function, plain or async, that returns candidate ids best first into a ranker.

    Its HTTP calls are recorded. `price` is USD per million input and output tokens; without it,
    the model that each response names is looked up. Change `revision` when a service changes
    behind the same requests.
    """
    if function is None:
        return lambda function: ranker(function, price=price, revision=revision)
    if not callable(function):
        raise RecpromptError("Write @ranker, or @ranker(price=(0.4, 1.6)), above a function.")
    name = getattr(function, "__name__", "ranker")
    if price is not None and not is_price(price):
        raise RecpromptError(
            f"Ranker {name!r}: price= is (input, output) in USD per million tokens, not {price!r}."
        )
    if not isinstance(revision, str | None):
        raise RecpromptError(f"Ranker {name!r}: revision= is some text, not {revision!r}.")
    return Ranker(name, function, price and (price[0], price[1]), revision)
