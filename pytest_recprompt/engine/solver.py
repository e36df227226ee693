"""The one interface by which prompts and rankers meet the engine."""

import sysconfig
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from pytest_recprompt.cassettes.calls import Call, Header, MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.data.problem import Case, Problem
from pytest_recprompt.engine.sources import Source
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Price
from pytest_recprompt.llm.secrets import redact
from pytest_recprompt.parsing.answers import Reading
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.prompts.phrases import Phrases
from pytest_recprompt.prompts.prompt import Fallback
from pytest_recprompt.scores.results import all_known

Exchange = tuple[Sequence[Message], str]
"""A request and its reply."""

_NO_RANKINGS = str, Mapping, set, frozenset
_PACKAGE = Path(__file__).parents[1]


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


class Outcome:
    """What a solver made of one problem. `who` names the prompt or the ranker in errors."""

    def __init__(self, case: Case, who: str) -> None:
        self.case, self.who = case, who
        self.ranked: list[int] = []
        """Candidate numbers, best first."""
        self.calls: list[Call] = []
        self.retries: list[Call] = []
        """The calls that asked for a ranking again."""
        self.shared_calls: dict[str, Call] = {}
        """The calls of `chat.ask_once`, which all problems share."""
        self.overlap = 0.0
        """The seconds that were saved by making calls side by side."""
        self.attempts = 1
        self.finish_reason: str | None = None
        self.unreadable = self.cut_off = self.unknown_ids = 0
        self.known_ids = 0
        """The entries that name a candidate, in all the replies that were read."""
        self.wrong_id: RecpromptError | None = None
        """The error to raise if users' code never returns a candidate's id."""
        self.error: Exception | None = None
        """A MissingCallError, or why the cell must fail."""

    @property
    def latency(self) -> float | None:
        """The seconds that its calls took. Of branches that ran at once, the longest counts."""
        known = all_known([call.latency for call in self.calls])
        return None if known is None else sum(known, 0.0) - self.overlap

    def exchanges(self) -> list[Exchange]:
        """Return the requests with their replies, for people to read."""
        return []

    def header(self) -> Header:
        """Return a cassette header that holds this problem's requests."""
        return Header()

    def explain(self, error: BaseException) -> RecpromptError:
        """Return an error of users' code with the names of that code and of this problem."""
        return explained(self.who, self.case.problem, error, {})

    def numbers_of(self, ids: Iterable[Any], source: str) -> list[int]:
        """Return the numbers of the candidates with these ids. Drop and count other ids."""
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
            self.known_ids += times * reading.found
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


class Solver(ABC):
    """A prompt on a model, or a ranker.

    The defaults suit a solver whose outcomes follow from the cassette alone, so that solving a
    problem again is harmless and cheap. A user's ranker is not like that, and overrides them.
    """

    account: str
    """The name under which its calls are limited and billed."""
    fallback: Fallback
    price: Price | None = None
    """The price that its user declared."""
    concurrency = 1
    """How many problems it may work on at once."""
    makes_calls = True
    most_wrong_ids: float = 20
    """Recording stops if so many problems get only unknown ids before any is ranked."""

    @abstractmethod
    def running(self, source: Source) -> AbstractContextManager[Solve]:
        """Yield the function that solves a problem with the replies of this source."""

    def check(self, tasks: Sequence[Task]) -> None:
        """Raise an error if it is plain beforehand that it cannot solve all of these."""
        return

    def threads(self, source: Source) -> int:
        """Return how many threads should solve the problems. With 0, the caller's thread does."""
        return self.concurrency if source.is_live else 0

    def remembering(self) -> "Solver":
        """Return a solver for one cell that may be given a problem any number of times."""
        return self

    def recall(self, task: Task, source: Source) -> Outcome:
        """Return the outcome of a problem that this solver has already been given."""
        with self.running(source) as solve:
            return solve(task)

    def unused_calls(self, cassette: Cassette, left_out: Iterable[Task]) -> list[str] | None:
        """Return what pruning may drop from a played cassette, or None if that cannot be told.

        The calls of the problems that were left out of the run stay.
        """
        with self.running(Source(cassette)) as solve:
            errors = (solve(task).error for task in left_out)
            if any(error and not isinstance(error, MissingCallError) for error in errors):
                return None
        return cassette.unplayed() + cassette.superseded()

    def unplayed_warning(self, path: Path) -> str | None:
        """Return a warning for when it has played none of the calls in this cassette."""
        return None

    def budget_price(self, input_tokens: float = 0) -> Price | None:
        """Return the price at which a call of this length is planned, and held to a budget."""
        return self.price

    def notice(self) -> str | None:
        """Return what its user should know before paying for calls."""
        return None


def problem_name(problem: Problem) -> str:
    return f"user {problem.user!r}" if problem.id == problem.user else f"problem {problem.id!r}"


def explained(
    who: str, problem: Problem, error: BaseException, settings: Mapping[str, Any]
) -> RecpromptError:
    """Return the error with its problem, and with the lines of users' own code that led to it."""
    said = str(error) if isinstance(error, RecpromptError) else f"{type(error).__name__}: {error}"
    ours = _PACKAGE, Path(sysconfig.get_path("stdlib"), "asyncio")
    theirs = [
        f"  {frame.filename}:{frame.lineno}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, ours))
    ]
    lines = [f"{who} failed on {problem_name(problem)}: {said}", *theirs[:5]]
    return RecpromptError(redact("\n".join(lines), settings))
