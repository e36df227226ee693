"""Rankers: users' own code, evaluated beside the prompts."""

import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict, Unpack, overload

from pytest_recprompt.data.problem import Case, ItemId, Problem
from pytest_recprompt.engine.solver import Outcome, Solve, Solver, Task
from pytest_recprompt.engine.sources import Source
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Price, is_price
from pytest_recprompt.prompts.prompt import Fallback, PromptOn, check_fallback, given_name

Ranking = Iterable[ItemId] | Awaitable[Iterable[ItemId]]
Rank = Callable[[Problem], Ranking]


@dataclass(frozen=True)
class Ranker:
    """A function of a problem, with a name. Make one with `@ranker`."""

    name: str
    _rank: Rank = field(repr=False)
    price: Price | None = field(default=None, repr=False)
    revision: str | None = field(default=None, repr=False)
    concurrency: int = field(default=1, repr=False)
    fallback: Fallback = field(default="random", repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise RecpromptError(f"A ranker's name must be some text, not {self.name!r}.")
        who, concurrency = f"Ranker {self.name!r}", self.concurrency
        for option, valid, rule in [
            ("price", is_price(self.price), "(input, output) in USD per million tokens"),
            ("revision", isinstance(self.revision, str | None), "some text"),
            ("concurrency", type(concurrency) is int and concurrency > 0, "a whole number from 1"),
        ]:
            if not valid:
                raise RecpromptError(f"{who}: {option}= is {rule}, not {getattr(self, option)!r}.")
        check_fallback(who, self.fallback)
        object.__setattr__(self, "price", self.price and tuple(self.price))

    def __call__(self, problem: Problem) -> Ranking:
        return self._rank(problem)

    def named(self, name: str) -> Self:
        return dataclasses.replace(self, name=name)

    def on(self, *, dataset: str) -> PromptOn:
        """Return this ranker on another dataset of the same problems, as the reference of a gate.

        For example, `study.expect(knn, dataset="h50").beats(knn.on(dataset="h5"))`.
        """
        return PromptOn(self, None, given_name(dataset))


class BuiltInRanker(Ranker):
    """A ranker of ours, which is known to call nothing."""

    def check(self, problems: Sequence[Problem]) -> None:
        """Raise an error if it cannot rank all of a cell's problems."""

    def rank_case(self, case: Case, repeat: int) -> Ranking:
        """Rank with what prompts may not see, such as the places at which items were shown."""
        return self(case.problem)


class _Options(TypedDict, total=False):
    price: Price | None
    revision: str | None
    concurrency: int
    fallback: Fallback


@overload
def ranker(function: Rank, /, **options: Unpack[_Options]) -> Ranker: ...
@overload
def ranker(**options: Unpack[_Options]) -> Callable[[Rank], Ranker]: ...
def ranker(
    function: Rank | None = None, /, **options: Unpack[_Options]
) -> Ranker | Callable[[Rank], Ranker]:
    """Turn a function, plain or async, that returns candidate ids best first into a ranker.

    Its HTTP calls are recorded. `price` is USD per million input and output tokens; without it,
    the model that each response names is looked up. Change `revision` when a service changes
    behind the same requests. `concurrency` is how many problems it works on at once, by default
    one. `fallback` orders the candidates that it leaves out: at "random", or as "given". With
    "none" they are misses.

        @ranker
        def newest_first(problem):
            return [item["id"] for item in sorted(problem.candidates, key=lambda i: -i["year"])]
    """
    if function is None:
        return lambda function: ranker(function, **options)
    if not callable(function):
        raise RecpromptError("Write @ranker, or @ranker(price=(0.4, 1.6)), above a function.")
    return Ranker(getattr(function, "__name__", "ranker"), function, **options)


class BuiltInSolver(Solver):
    """Runs a built-in ranker, which needs no cassette and no patched HTTP client."""

    makes_calls = False

    def __init__(self, ranker: BuiltInRanker) -> None:
        self._ranker, self.fallback = ranker, ranker.fallback
        self.account = f"{ranker.name} (a ranker)"

    @contextmanager
    def running(self, source: Source) -> Iterator[Solve]:
        yield self._solve

    def check(self, tasks: Sequence[Task]) -> None:
        self._ranker.check([task.case.problem for task in tasks if task.repeat == 1])

    def threads(self, source: Source) -> int:
        return 0

    def _solve(self, task: Task) -> Outcome:
        outcome = Outcome(task.case, f"Ranker {self._ranker.name!r}")
        outcome.finish_reason = "stop"
        try:
            # It gets the dataset's order, for which `as_given` stands, even in a shuffled repeat.
            ids: Any = self._ranker.rank_case(task.case, task.repeat)
            outcome.ranked = outcome.numbers_of(ids, "It")
        except Exception as error:
            outcome.error = outcome.explain(error)
        return outcome
