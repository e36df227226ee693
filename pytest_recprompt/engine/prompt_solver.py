"""A prompt on a model: the chat about a problem, and the attempts at a ranking."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from datetime import date
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Call, Header, MissingCallError
from pytest_recprompt.cassettes.changes import describe
from pytest_recprompt.data.problem import Case, ItemId, Problem
from pytest_recprompt.engine.solver import (
    Exchange,
    Outcome,
    Solve,
    Solver,
    Task,
    explained,
    replay_merged,
)
from pytest_recprompt.engine.sources import MADE_UP, Request, Source, StoppedError
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.key import RequestDigests, call_key, model_digest
from pytest_recprompt.llm.logprobs import ONE_TOKEN, choice_settings, option_logprobs
from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL, Model, Price
from pytest_recprompt.parsing.answers import Reading, Readings, parse_numbers, read_plain_list
from pytest_recprompt.prompts.chat import Chat, Message, closing_request
from pytest_recprompt.prompts.prompt import Prompt

_TURNED_DOWN = (CONTEXT_OVERFLOW, REFUSAL)

_Settings = Mapping[str, Any]
_Value = TypeVar("_Value")

_branch: ContextVar["_PromptOutcome"] = ContextVar("branch")
"""The branch of a `chat.map` that is running. Calls count there, whichever chat makes them."""


class _NoAnswerError(Exception):
    """The model turned a turn down or chose no option, so the problem is a failure."""


class PromptSolver(Solver):
    def __init__(self, prompt: Prompt, model: Model) -> None:
        self.prompt, self.model = prompt, model
        self.account = model.name if model.id == model.name else f"{model.name} ({model.id})"
        self.price, self.concurrency = model.price, model.concurrency
        self.fallback = prompt.fallback

    @contextmanager
    def running(self, source: Source) -> Iterator[Solve]:
        calls = _ModelCalls(self.model, source)

        def conduct(task: Task, calls: _ModelCalls = calls) -> Outcome:
            return _PromptOutcome(self.prompt, calls, task.case, task.samples).solve(task)

        def conduct_merged(task: Task) -> Outcome:
            merged = replay_merged(
                source.cassette, lambda side: conduct(task, _ModelCalls(self.model, side))
            )
            return merged or conduct(task)

        solve: Solve = conduct_merged if any(source.cassette.views()) else conduct
        yield self._live(solve, source) if source.is_live else solve

    def budget_price(self, input_tokens: float = 0) -> Price | None:
        from pytest_recprompt.llm.prices import budget_price  # a replay needs no price list

        return budget_price(self.model, input_tokens)

    def notice(self) -> str | None:
        from pytest_recprompt.llm.prices import retirement_notice

        return retirement_notice(self.model, date.today())

    def _live(self, solve: Solve, source: Source) -> Solve:
        """Make `solve` use the provider's cache, and keep its requests from any running ranker."""
        from pytest_recprompt.cassettes.http.attribution import outside_rankers
        from pytest_recprompt.engine.prompt_cache import with_prompt_cache

        def solve_outside_rankers(task: Task) -> Outcome:
            with outside_rankers():
                return solve(task)

        return with_prompt_cache(solve_outside_rankers, self, self.model, source)


class _ModelCalls:
    """One cell's calls: from its cassette, or else from the source. Safe for many threads."""

    def __init__(self, model: Model, source: Source) -> None:
        self.model, self.cassette, self._source = model, source.cassette, source
        self.spare_threads = threading.Semaphore(model.concurrency - 1 if source.is_live else 0)
        """The threads that the `chat.map` branches of all the cell's problems may take."""
        self._digest = self._model_digest({})
        self._supplying: dict[str, threading.Lock] = {}

    def digest(self, settings: _Settings) -> bytes:
        return self._model_digest(settings) if settings else self._digest

    def supply(self, request: Request, is_last: Callable[[Call], bool] | None) -> Call:
        def store(call: Call) -> None:
            try:
                if is_last and not call.last and is_last(call):
                    call = replace(call, last=True)
            finally:  # a parser that raises must not lose a paid reply
                self.cassette.add(call)

        # Problems that need the same call, such as one item's summary, wait for a single purchase.
        with self._supplying.setdefault(request.key, threading.Lock()):
            while not (call := self.cassette.get(request.key)):
                self._source.supply(request, store)
        return call

    def _model_digest(self, settings: _Settings) -> bytes:
        model = self.model
        return model_digest(model.name, model.id, model.revision, {**model.settings, **settings})


class _PromptOutcome(Outcome):
    """The calls of a problem, or of one branch of a `chat.map`, whose samples `path` names."""

    def __init__(self, prompt: Prompt, calls: _ModelCalls, case: Case, path: str) -> None:
        super().__init__(case, f"Prompt {prompt.name!r}")
        self._prompt, self._model_calls, self._path = prompt, calls, path
        self.sent: list[tuple[list[Message], _Settings]] = []
        self._exchanges: list[Exchange] = []
        self.replies: list[str] = []
        """The replies that the prompt's own code was given as text."""
        self._samples: dict[bytes, int] = {}
        self._digests = RequestDigests()
        self._maps = 0

    def solve(self, task: Task) -> Outcome:
        try:
            self.ranked = self._conduct(Chat(task.phrases, partial(_branch.get, self)))
        except _NoAnswerError:
            pass
        except Exception as error:
            self.error = self.error or self.explain(error)
        return self

    def exchanges(self) -> list[Exchange]:
        return self._exchanges

    def header(self) -> Header:
        return describe(self._model_calls.model, self.case.problem.id, self.sent)

    def explain(self, error: BaseException) -> RecpromptError:
        return explained(self.who, self.case.problem, error, self._model_calls.model.settings)

    def send(self, messages: list[Message], settings: _Settings, *, shared: bool) -> str:
        call = self._get(self._request(messages, settings, shared=shared)(1))
        if shared:
            self.shared_calls[call.key] = call
        else:
            self.calls.append(call)
            self.replies.append(call.reply)
        return _answered(call).reply

    def rank(self, messages: list[Message], settings: _Settings, shown: Problem) -> list[ItemId]:
        first = len(self.calls)
        numbers = self._ask_for_ranking(messages, settings, shown)
        if not numbers:
            _answered(self.calls[-1])
        self.unreadable += len(self.calls) - first - 1 + (not numbers)
        asked = {str(item["id"]) for item in shown.candidates}
        ids = [self.case.problem.candidates[number - 1]["id"] for number in numbers]
        ranked = [item_id for item_id in ids if str(item_id) in asked]
        self.unknown_ids += len(ids) - len(ranked)
        self.known_ids -= len(ids) - len(ranked)
        return ranked

    def choose(
        self, messages: list[Message], settings: _Settings, options: Sequence[str]
    ) -> list[float]:
        request = self._request(messages, {**ONE_TOKEN, **settings}, sorted(options))(1)
        call = self._get(request._replace(settings=choice_settings(request.model, settings)))
        self.calls.append(call)
        if not (logprobs := _answered(call).logprobs):
            self.unreadable += 1
            raise _NoAnswerError
        return option_logprobs(logprobs, call.reply, options)

    def branch(self, functions: Sequence[Callable[[], _Value]]) -> list[_Value]:
        """Run every function to its end whatever another raises, so timing decides no call."""
        self._maps += 1
        paths = [f"{self._path}{self._maps}.{place}/" for place in range(len(functions))]
        branches = [_PromptOutcome(self._prompt, self._model_calls, self.case, p) for p in paths]
        for branch in branches:
            branch.error = self.error
        context, exits = copy_context(), list[BaseException]()
        values: dict[int, _Value] = {}
        errors: dict[int, Exception] = {}

        def run(place: int) -> None:
            try:
                if not exits:
                    (branch_context := context.copy()).run(_branch.set, branches[place])
                    values[place] = branch_context.run(functions[place])
            except Exception as error:
                errors[place] = error
            except BaseException as error:
                exits.append(error)

        _run_with_spare_threads(run, len(functions), self._model_calls.spare_threads)
        self._join(branches)
        # A fault in the prompt's code must not pass for the model's failure.
        order = sorted(errors, key=lambda place: (isinstance(errors[place], _NoAnswerError), place))
        if order:
            self.finish_reason = branches[order[0]].finish_reason
        if exits or order:
            raise exits[0] if exits else errors[order[0]]
        return [values[place] for place in sorted(values)]

    def _join(self, branches: list["_PromptOutcome"]) -> None:
        """Add the branches' calls and counts to these, in the order of their items."""
        latencies = [branch.latency or 0.0 for branch in branches]  # `latency` checks for None
        self.overlap += sum(latencies) - max(latencies, default=0)
        for branch in branches:
            self.calls += branch.calls
            self.retries += branch.retries
            self.shared_calls |= branch.shared_calls
            self.sent += branch.sent
            self.replies += branch.replies
            self._exchanges += branch.exchanges()
            self.overlap += branch.overlap
            self.unreadable += branch.unreadable
            self.unknown_ids += branch.unknown_ids
            self.known_ids += branch.known_ids
            self.attempts = max(self.attempts, branch.attempts)
            self.finish_reason = branch.finish_reason or self.finish_reason
            self.wrong_id = self.wrong_id or branch.wrong_id
        # The cause of a stop comes before the calls that it stopped.
        self.error = min(
            filter(None, [outcome.error for outcome in (self, *branches)]),
            key=lambda error: (
                isinstance(error, MissingCallError),
                isinstance(error, StoppedError),
            ),
            default=None,
        )

    def _conduct(self, chat: Chat) -> list[int]:
        with Readings() as readings:
            ids = self._prompt(chat)
            if ids is None:
                return self._ask_for_ranking(*closing_request(chat))
            ranked = self.numbers_of(ids, "The prompt")
        # A prompt with a parser of its own still shows an unreadable reply when that is empty.
        empty = [Reading(reply, 0) for reply in self.replies if not reply.strip()]
        self.count_own_readings([*readings, *empty], self.replies)
        return ranked

    def _ask_for_ranking(
        self, messages: list[Message], settings: _Settings, shown: Problem
    ) -> list[int]:
        request = self._request(messages, settings, is_ranking=True)
        read = partial(self._read, shown, {})

        def is_last(call: Call) -> bool:
            return call.finish_reason in _TURNED_DOWN or bool(read(call))

        ranked: list[int] = []
        for attempt in range(1, self._prompt.attempts + 1):
            self.attempts = max(self.attempts, attempt)
            call = self._get(request(attempt), is_last)
            self.calls.append(call)
            if attempt > 1:
                self.retries.append(call)
            ranked = ranked or read(call)
            if call.finish_reason in _TURNED_DOWN or (ranked and call.last):
                break
            # The parser may have changed since the recording. Attempts that were paid for still
            # count, and a problem that was complete then needs no further one now.
            is_complete = ranked or call.last
            if is_complete and request(attempt + 1).key not in self._model_calls.cassette:
                break
        return ranked

    def _request(
        self,
        messages: list[Message],
        settings: _Settings,
        options: Sequence[str] = (),
        *,
        shared: bool = False,
        is_ranking: bool = False,
    ) -> Callable[[int], Request]:
        """Draw the next sample of a request. Returns the function that gives its nth attempt."""
        self.sent.append((messages, settings))
        # Only the options' logprobs are stored, so other options make another call.
        # A model's own function could change the messages that it is given, so these are copies.
        keyed = [*map(dict.copy, messages), *({"role": "option", "content": o} for o in options)]
        digest = self._digests.of(self._model_calls.digest(settings), keyed)
        model = self._model_calls.model
        sample = 1 if shared else self._samples.get(digest, 0) + 1
        if not shared:
            self._samples[digest] = sample
        # Each branch counts its own samples, so that none depends on which branch came first.
        name = 1 if shared else f"{self._path}{sample}"
        whole = {**model.settings, **settings} if settings else model.settings
        return lambda attempt: Request(
            call_key(digest, name, attempt), model, messages, whole, sample, is_ranking, options
        )

    def _get(self, request: Request, is_last: Callable[[Call], bool] | None = None) -> Call:
        if not (call := self._model_calls.cassette.get(request.key)):
            # A prompt that caught the gap goes on to calls that it would not make with the reply.
            if isinstance(self.error, MissingCallError):
                raise MissingCallError
            try:
                call = self._model_calls.supply(request, is_last)
            except (MissingCallError, RecpromptError) as error:
                # The prompt's own `except` must not turn an outage or a gap into a ranking.
                self.error = self.error or error
                raise
        if (call.cached_tokens or call.cache_write_tokens) and request.model.price is None:
            call = call.at_standard_price(request.model)
        self.finish_reason = call.finish_reason
        self._exchanges.append((request.messages, call.reply))
        return call

    def _read(self, shown: Problem, done: dict[str, list[int]], call: Call) -> list[int]:
        """Return the ranking in a reply. Each call is read once, so its wrong ids count once."""
        if call.finish_reason == MADE_UP:  # what follows a ranking is planned at its full size
            return self.numbers_of([item["id"] for item in shown.candidates], "The plan")
        if call.key not in done and call.finish_reason not in _TURNED_DOWN:
            done[call.key], unknown = self._parse(call.reply, shown)
            self.unknown_ids += unknown
            self.known_ids += len(done[call.key])
        return done.get(call.key, [])

    def _parse(self, reply: str, shown: Problem) -> tuple[list[int], int]:
        """Return the candidate numbers in a reply, and how many entries the parser dropped."""
        parse = self._prompt.parse
        # Most replies are a plain list, whose numbers need not be turned into ids and back.
        is_usual = not parse and shown is self.case.problem
        if is_usual and (plain := read_plain_list(reply, len(shown.candidates))):
            return plain
        with Readings() as readings:
            ids = parse(reply, shown.copy()) if parse else parse_numbers(reply, shown)
            numbers = [] if ids is None else self.numbers_of(ids, "The parser")
        return numbers, max([reading.unknown for reading in readings], default=0)


def _answered(call: Call) -> Call:
    if call.finish_reason in _TURNED_DOWN:
        raise _NoAnswerError
    return call


def _run_with_spare_threads(
    function: Callable[[int], None], count: int, spare: threading.Semaphore
) -> None:
    """Call the function, which may not raise, on `range(count)`, here and in any spare threads.

    Nothing waits for a thread to be spare, so calls can nest.
    """
    places, started = iter(range(count)), []

    def work(first: int) -> None:
        for place in chain([first], places):
            function(place)
        spare.release()

    for place in places:
        if place < count - 1 and spare.acquire(blocking=False):
            thread = threading.Thread(target=work, args=(place,), name="recprompt", daemon=True)
            thread.start()
            started.append(thread)
        else:
            function(place)
    for thread in started:
        thread.join()
