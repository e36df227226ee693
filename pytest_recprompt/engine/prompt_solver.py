"""A prompt on a model: the chat about a problem, and the attempts at a ranking."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from functools import partial
from typing import Any

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Call, Header, MissingCallError
from pytest_recprompt.cassettes.changes import describe
from pytest_recprompt.data.problem import Problem
from pytest_recprompt.engine.solver import Outcome, Solve, Task
from pytest_recprompt.engine.sources import Request, Source
from pytest_recprompt.engine.transcripts import Exchange
from pytest_recprompt.engine.user_errors import explained
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.key import call_key, model_digest, request_digest
from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL, Model, Price
from pytest_recprompt.llm.prices import budget_price, retirement_notice
from pytest_recprompt.parsing.answers import parse_numbers
from pytest_recprompt.parsing.readings import Reading, collect_readings
from pytest_recprompt.prompts.chat import Chat, Message, closing_request
from pytest_recprompt.prompts.phrases import problem_in
from pytest_recprompt.prompts.prompt import ATTEMPTS, Prompt

_TURNED_DOWN = (CONTEXT_OVERFLOW, REFUSAL)

_Settings = Mapping[str, Any]


class _TurnedDownError(Exception):
    """The model turned a turn down, so the chat cannot go on and the problem is a failure."""


class PromptSolver:
    makes_calls = is_pure = True

    def __init__(self, prompt: Prompt, model: Model) -> None:
        self.prompt, self.model = prompt, model
        self.account = model.name if model.id == model.name else f"{model.name} ({model.id})"
        self.price, self.concurrency = model.price, model.concurrency
        self.fallback = prompt.fallback

    @contextmanager
    def running(self, source: Source) -> Iterator[Solve]:
        calls = _ModelCalls(self.model, source)
        yield lambda task: _PromptOutcome(self.prompt, calls, task)

    def budget_price(self) -> Price | None:
        return budget_price(self.model)

    def notice(self) -> str | None:
        return retirement_notice(self.model, date.today())


class _ModelCalls:
    """One cell's calls: from its cassette, or else from the source. Safe for many threads."""

    def __init__(self, model: Model, source: Source) -> None:
        self.model, self.cassette, self._source = model, source.cassette, source
        self._digest = self._model_digest({})
        self._supplying: dict[str, threading.Lock] = {}

    def digest(self, messages: list[Message], settings: _Settings) -> bytes:
        return request_digest(self._model_digest(settings) if settings else self._digest, messages)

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
    def __init__(self, prompt: Prompt, calls: _ModelCalls, task: Task) -> None:
        super().__init__(task.case)
        self._prompt, self._model_calls = prompt, calls
        self._sent: list[tuple[list[Message], _Settings]] = []
        self._exchanges: list[Exchange] = []
        self._samples: dict[bytes, int] = {}
        try:
            self.ranked = self._conduct(Chat(task.phrases, self._send))
        except _TurnedDownError:
            pass
        except Exception as error:
            self.error = self.error or self.explain(error)

    def exchanges(self) -> list[Exchange]:
        return self._exchanges

    def header(self) -> Header:
        return describe(self._model_calls.model, self.case.problem.id, self._sent)

    def explain(self, error: BaseException) -> RecpromptError:
        who, model = f"Prompt {self._prompt.name!r}", self._model_calls.model
        return explained(who, self.case.problem, error, model.settings)

    def _conduct(self, chat: Chat) -> list[int]:
        with collect_readings() as readings:
            ids = self._prompt(chat)
            if ids is None:
                return self._ask_for_ranking(chat, readings)
            ranked = self.numbers_of(ids, "The prompt")
        # A prompt with a parser of its own still shows an unreadable reply when that is empty.
        replies = [call.reply for call in self.calls]
        empty = [Reading(reply, 0) for reply in replies if not reply.strip()]
        self.count_own_readings([*readings, *empty], replies)
        return ranked

    def _send(self, messages: list[Message], settings: _Settings, *, shared: bool) -> str:
        call = self._get(messages, settings, *self._request(messages, settings, shared))
        if shared:
            self.shared_calls[call.key] = call
        else:
            self.calls.append(call)
        if call.finish_reason in _TURNED_DOWN:
            raise _TurnedDownError
        return call.reply

    def _ask_for_ranking(self, chat: Chat, readings: list[Reading]) -> list[int]:
        messages = closing_request(chat)
        digest, sample = self._request(messages, {}, shared=False)
        read = partial(self._read, problem_in(chat.phrases), readings, {})
        limit = self._prompt.attempts

        def is_last(call: Call) -> bool:
            return call.finish_reason in _TURNED_DOWN or bool(read(call))

        ranked: list[int] = []
        while True:
            call = self._get(messages, {}, digest, sample, is_last)
            self.calls.append(call)
            ranked = ranked or read(call)
            # Older cassettes mark every fifth attempt as the last, even an unreadable one.
            ended = call.last and (ranked or self.attempts != ATTEMPTS)
            if ended or call.finish_reason in _TURNED_DOWN or self.attempts == limit:
                return ranked
            # Attempts that an earlier parser needed were paid for, so they still count.
            following = call_key(digest, sample, self.attempts + 1)
            if ranked and following not in self._model_calls.cassette:
                return ranked
            self.attempts += 1

    def _request(
        self, messages: list[Message], settings: _Settings, shared: bool
    ) -> tuple[bytes, int]:
        """The request's digest, and how often this problem has now made that very request."""
        self._sent.append((messages, settings))
        digest = self._model_calls.digest(messages, settings)
        if shared:
            return digest, 1
        sample = self._samples[digest] = self._samples.get(digest, 0) + 1
        return digest, sample

    def _get(
        self,
        messages: list[Message],
        settings: _Settings,
        digest: bytes,
        sample: int,
        is_last: Callable[[Call], bool] | None = None,
    ) -> Call:
        calls, key = self._model_calls, call_key(digest, sample, self.attempts)
        if not (call := calls.cassette.get(key)):
            settings = {**calls.model.settings, **settings}
            request = Request(key, calls.model, messages, settings, sample, bool(is_last))
            try:
                call = calls.supply(request, is_last)
            except (MissingCallError, RecpromptError) as error:
                # The prompt's own `except` must not turn an outage or a gap into a ranking.
                self.error = self.error or error
                raise
        self.finish_reason = call.finish_reason
        self._exchanges.append((messages, call.reply))
        return call

    def _read(
        self, shown: Problem, readings: list[Reading], done: dict[str, list[int]], call: Call
    ) -> list[int]:
        """The ranking in a reply. Each call is read once, so that its wrong ids count once."""
        if call.key not in done and call.finish_reason not in _TURNED_DOWN:
            readings.clear()
            parse = self._prompt.parse
            ids = parse(call.reply, shown.copy()) if parse else parse_numbers(call.reply, shown)
            done[call.key] = [] if ids is None else self.numbers_of(ids, "The parser")
            self.unknown_ids += max([reading.unknown for reading in readings], default=0)
        return done.get(call.key, [])
