"""The chat that a prompt conducts."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Protocol, Self

from pytest_recprompt.data.problem import Item, Problem
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.phrases import THANKS, Phrases, problem_in

Message = dict[str, str]


class Send(Protocol):
    def __call__(
        self, messages: list[Message], settings: Mapping[str, Any], *, shared: bool
    ) -> str: ...


class Chat:
    """One conversation about one problem.

    `system`, `opening` and `closing` start as the paper's text. Every later call sees a rewrite.
    """

    def __init__(self, phrases: Phrases, send: Send) -> None:
        self.system: str | None = phrases.default_sys_inst
        self._phrases = phrases
        self._send = send
        self._opening: str | None = None
        self._closing: str | None = None
        self._turns: tuple[tuple[str, str], ...] = ()
        self._answer: str | None = None

    def __setattr__(self, name: str, value: object) -> None:
        # `chat.sytem = ...` would otherwise score the Baseline under another name.
        if not name.startswith("_") and name not in ("system", "opening", "closing"):
            raise RecpromptError(
                f"chat.{name} cannot be set; chat.system, chat.opening and chat.closing can."
            )
        if name in ("opening", "closing") or (name == "system" and value is not None):
            _check_text(value, f"chat.{name}")
        super().__setattr__(name, value)

    @cached_property
    def problem(self) -> Problem:
        """This chat's own copy of the problem, without its answer."""
        return problem_in(self._phrases).copy()

    @property
    def phrases(self) -> Phrases:
        """The paper's standard phrases for this problem, by their names in its Table 2."""
        return self._phrases

    @property
    def answer(self) -> str | None:
        """What the model said last; None before the first turn and after a scripted one."""
        return self._answer

    @property
    def opening(self) -> str:
        """The text before the first turn: the history and the candidates."""
        if self._opening is None:
            return f"{self._phrases.user_info}\n\n{self._phrases.candidates_info}"
        return self._opening

    @opening.setter
    def opening(self, text: str) -> None:
        self._opening = text

    @property
    def closing(self) -> str:
        """The request for the ranking, sent when the prompt returns nothing."""
        task_inst = self._phrases.task_inst
        text = task_inst if self._closing is None else self._closing
        # After a turn, the paper's task_inst becomes its final_inst. Other text stays as it is.
        return THANKS + text if self._turns and text.startswith(task_inst) else text

    @closing.setter
    def closing(self, text: str) -> None:
        self._closing = text

    def ask(self, text: str, *, reply: str | None = None, **settings: Any) -> str:
        """Send a turn and return the reply. With `reply=`, script the reply and call nothing."""
        _check_text(text, "The text of chat.ask")
        if reply is None:
            reply = self._answer = self._send(self._messages(text), settings, shared=False)
        else:
            _check_text(reply, "reply=")
            self._answer = None
        self._turns += ((text, reply),)
        return reply

    def ask_once(self, text: str, *, system: str | None = None, **settings: Any) -> str:
        """Ask outside the conversation, once for all users. Its cost is reported apart."""
        _check_text(text, "The text of chat.ask_once")
        messages = [*_system_turn(system), {"role": "user", "content": text}]
        return self._send(messages, settings, shared=True)

    def show(
        self, *, history: Iterable[Item] | None = None, candidates: Iterable[Item] | None = None
    ) -> None:
        """Write the opening anew from these items. Answers then count these candidates."""
        shown = problem_in(self._phrases)
        problem = dataclasses.replace(
            shown,
            history=shown.history if history is None else [dict(item) for item in history],
            candidates=shown.candidates if candidates is None else [dict(c) for c in candidates],
        )
        if any("id" not in item for item in problem.candidates):
            raise RecpromptError('Each candidate given to chat.show must keep its "id".')
        self._phrases, self._opening = Phrases(problem), None
        vars(self).pop("problem", None)

    def fork(self) -> Self:
        """An independent copy. Asking two forks the same thing draws two samples."""
        fork = copy.copy(self)
        vars(fork).pop("problem", None)
        return fork

    def _messages(self, text: str) -> list[Message]:
        """The conversation so far, and `text` as its next turn."""
        contents = [*(said for turn in self._turns for said in turn), text]
        contents[0] = "\n\n".join(filter(None, (self.opening, contents[0])))
        return _system_turn(self.system) + [
            {"role": "assistant" if place % 2 else "user", "content": content}
            for place, content in enumerate(contents)
        ]


def closing_request(chat: Chat) -> list[Message]:
    """The messages that ask for the ranking."""
    return chat._messages(chat.closing)


def _system_turn(text: str | None) -> list[Message]:
    return [{"role": "system", "content": text}] if text else []


def _check_text(value: object, what: str) -> None:
    if not isinstance(value, str):
        raise RecpromptError(f"{what} must be a string, not {type(value).__name__}.")
