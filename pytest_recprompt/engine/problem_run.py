"""One prompt on one problem: the chat, the attempts at a ranking, and the score."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.data.problem import Case, Problem
from pytest_recprompt.engine.explaining import explained
from pytest_recprompt.engine.recorder import MissingCallError, Recorder
from pytest_recprompt.engine.score import candidate_numbers, score
from pytest_recprompt.engine.transcripts import Exchange
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.key import call_key
from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL
from pytest_recprompt.parsing.answers import parse_numbers
from pytest_recprompt.prompts.chat import Chat, Message
from pytest_recprompt.prompts.phrases import Phrases
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scores.results import Result

ATTEMPTS = 5
_TURNED_DOWN = (CONTEXT_OVERFLOW, REFUSAL)


class _TurnedDownError(Exception):
    """The model turned a turn down, so the chat cannot go on and the problem is a failure."""


class ProblemRun:
    def __init__(self, prompt: Prompt, case: Case, phrases: Phrases, recorder: Recorder) -> None:
        self.sent: list[tuple[list[Message], Mapping[str, Any]]] = []
        self.calls: list[Call] = []
        self.exchanges: list[Exchange] = []
        self.shared_calls: dict[str, Call] = {}
        self._prompt, self._case, self._phrases, self._recorder = prompt, case, phrases, recorder
        self._samples: dict[bytes, int] = {}
        self._attempts = 1
        self._finish_reason: str | None = None
        self._fault: Exception | None = None

    def result(self, k: int) -> Result:
        model = self._recorder.model
        try:
            ranked = self._conduct()
        except _TurnedDownError:
            ranked = []
        except Exception as error:
            who, user = f"Prompt {self._prompt.name!r}", self._case.problem.user
            raise self._fault or explained(who, user, error, model.settings) from None
        # A prompt's own `except` must not turn an outage or a missing recording into a ranking.
        if self._fault:
            raise self._fault
        return score(
            self._case,
            ranked,
            self.calls,
            k=k,
            prompt=self._prompt.name,
            model=model.name,
            price=model.price,
            attempts=self._attempts,
            finish_reason=self._finish_reason,
        )

    def _conduct(self) -> list[int]:
        chat = Chat(self._phrases, self._send)
        ids = self._prompt(chat)
        if ids is None:
            return self._ask_for_ranking(chat)
        return candidate_numbers(self._case, ids, "The prompt")

    def _send(self, messages: list[Message], settings: Mapping[str, Any], *, shared: bool) -> str:
        request, sample = self._request(messages, settings, shared)
        call = self._get(call_key(request, sample, 1), messages, settings)
        if shared:
            self.shared_calls[call.key] = call
        else:
            self.calls.append(call)
        if call.finish_reason in _TURNED_DOWN:
            raise _TurnedDownError
        return call.reply

    def _ask_for_ranking(self, chat: Chat) -> list[int]:
        messages = chat._messages(chat.closing)
        request, sample = self._request(messages, {}, shared=False)
        read = partial(self._read, chat.phrases._problem)

        def is_last(call: Call) -> bool:
            turned_down = call.finish_reason in _TURNED_DOWN
            return self._attempts == ATTEMPTS or turned_down or bool(read(call))

        ranked: list[int] = []
        while True:
            call = self._get(call_key(request, sample, self._attempts), messages, {}, is_last)
            self.calls.append(call)
            ranked = ranked or read(call)
            if call.last or call.finish_reason in _TURNED_DOWN or self._attempts == ATTEMPTS:
                return ranked
            # Attempts that an earlier parser needed were paid for, so they still count.
            following = call_key(request, sample, self._attempts + 1)
            if ranked and following not in self._recorder.cassette:
                return ranked
            self._attempts += 1

    def _request(
        self, messages: list[Message], settings: Mapping[str, Any], shared: bool
    ) -> tuple[bytes, int]:
        """The request's digest, and how often this problem has now made that very request."""
        self.sent.append((messages, settings))
        request = self._recorder.digest(messages, settings)
        if shared:
            return request, 1
        sample = self._samples[request] = self._samples.get(request, 0) + 1
        return request, sample

    def _get(self, key: str, messages: list[Message], *options: Any) -> Call:
        try:
            call = self._recorder.get(key, messages, *options)
        except (MissingCallError, RecpromptError) as fault:
            self._fault = self._fault or fault
            raise
        self._finish_reason = call.finish_reason
        self.exchanges.append((messages, call.reply))
        return call

    def _read(self, shown: Problem, call: Call) -> list[int]:
        if call.finish_reason in _TURNED_DOWN:
            return []
        parse = self._prompt.parse
        ids = parse(call.reply, shown.copy()) if parse else parse_numbers(call.reply, shown)
        return [] if ids is None else candidate_numbers(self._case, ids, "The parser")
