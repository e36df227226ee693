"""The one protocol by which prompts and rankers meet the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from pytest_recprompt.cassettes.calls import Call, Header
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.data.problem import Case
from pytest_recprompt.engine.sources import Source
from pytest_recprompt.engine.transcripts import Exchange
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Price
from pytest_recprompt.parsing.answers import Reading
from pytest_recprompt.prompts.phrases import Phrases
from pytest_recprompt.prompts.prompt import Fallback
from pytest_recprompt.scores.results import all_known

_NO_RANKINGS = str, Mapping, set, frozenset


class Task(NamedTuple):
    """A problem to solve, with its items printed once for all cells."""

    case: Case
    phrases: Phrases
    repeat: int = 1
    order: list[int] | None = None
    """The candidate numbers as `phrases` shows them, if they are shuffled."""

    @property
    def name(self) -> tuple[str, int]:
        return self.case.problem.id, self.repeat

    @property
    def samples(self) -> str:
        """What the names of its samples start with, which makes a later repeat's calls new."""
        return f"repeat {self.repeat}/" if self.repeat > 1 else ""


class Outcome(ABC):
    """What a solver made of one problem."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.ranked: list[int] = []
        """Candidate numbers, best first."""
        self.calls: list[Call] = []
        self.retries: list[Call] = []
        """Those of the calls that asked for a ranking again."""
        self.shared_calls: dict[str, Call] = {}
        """Those of `chat.ask_once`."""
        self.overlap = 0.0
        """The seconds that were saved by making calls side by side."""
        self.attempts = 1
        self.finish_reason: str | None = None
        self.unreadable = self.cut_off = self.unknown_ids = 0
        self.wrong_id: RecpromptError | None = None
        """The error to raise if users' code never returns a candidate's id."""
        self.error: Exception | None = None
        """A MissingCallError, or why the cell must fail."""

    @property
    def latency(self) -> float | None:
        """The seconds of its calls, where of those made side by side the longest branch counts."""
        known = all_known([call.latency for call in self.calls])
        return None if known is None else sum(known, 0.0) - self.overlap

    @abstractmethod
    def exchanges(self) -> list[Exchange]:
        """The requests with their replies, for people to read."""

    @abstractmethod
    def header(self) -> Header:
        """The cassette's header, if it kept this problem in full."""

    @abstractmethod
    def explain(self, error: BaseException) -> RecpromptError:
        """An error in users' code, with the names of that code and of this problem."""

    def numbers_of(self, ids: Iterable[Any], source: str) -> list[int]:
        """The numbers of the candidates with these ids. Other ids are dropped, and counted."""
        if type(ids) is not list and (
            isinstance(ids, _NO_RANKINGS) or not isinstance(ids, Iterable)
        ):
            raise RecpromptError(
                f"{source} returned a {type(ids).__name__}. "
                "Return a list of candidate ids, best first."
            )
        known, numbers = self.case.numbers, []
        for item in ids:
            try:
                number = known.get(item) or self.case.numbers_by_text.get(str(item))
            except TypeError:
                raise self._not_an_id(item, source) from None
            if number:
                numbers.append(number)
            else:
                self.unknown_ids += 1
                self.wrong_id = self.wrong_id or self.explain(self._not_an_id(item, source))
        return list(dict.fromkeys(numbers))

    def count_own_readings(self, readings: Iterable[Reading], replies: list[str]) -> None:
        """Count what went wrong in the replies that users' code gave to the built-in parsers."""
        best: dict[str, Reading] = {}
        for reading in readings:  # it may try one parser after another
            best[reading.reply] = max(reading, best.get(reading.reply, reading))
        for reply, reading in best.items():
            times = replies.count(reply) or 1
            self.unreadable += times * (not reading.found)
            self.unknown_ids += times * reading.unknown
        self.cut_off = sum(call.finish_reason == "length" for call in self.calls)

    def _not_an_id(self, item: object, source: str) -> RecpromptError:
        return RecpromptError(
            f"{source} returned {item!r:.80}, which is not a candidate's id. "
            f"Return ids such as {next(iter(self.case.numbers))!r}, not numbers or items."
        )


Solve = Callable[[Task], Outcome]


def replay_merged(cassette: Cassette, replay: Callable[[Source], Outcome]) -> Outcome | None:
    """Return a problem's outcome from the first view of a merged cassette that has all its calls.

    A call that follows from several replies was recorded only for one side's combination of them.
    The result is None if the cassette is no merge, or if no view is whole.
    """
    for view in cassette.views():
        if not (outcome := replay(Source(view))).error:
            cassette.mark_played(view)
            return outcome
    return None


class Solver(Protocol):
    """A prompt on a model, or a ranker."""

    account: str
    """The name under which its calls are limited and billed."""
    price: Price | None
    """As its user declared it."""
    concurrency: int
    """How many problems it may work on at once."""
    fallback: Fallback
    makes_calls: bool
    is_pure: bool
    """Its outcomes follow from the cassette alone, so running it again is harmless and cheap.

    Code that is not pure runs once for each problem, and while no other cell does.
    """

    def running(self, source: Source) -> AbstractContextManager[Solve]:
        """Yields the function that solves a problem with the replies of this source."""

    def budget_price(self) -> Price | None:
        """The price at which its calls are planned, and held to a budget."""

    def notice(self) -> str | None:
        """What its user should know before paying for calls."""
