"""The chat that a prompt conducts."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Protocol, Self, TypeVar

from pytest_recprompt.data.problem import Item, ItemId, Problem
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.phrases import THANKS, Phrases, default_opening, problem_in

Message = dict[str, str]

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


class Caller(Protocol):
    """The part of the engine that makes a chat's model calls and counts them."""

    def send(
        self, messages: list[Message], settings: Mapping[str, Any], *, shared: bool
    ) -> str: ...

    def rank(
        self, messages: list[Message], settings: Mapping[str, Any], shown: Problem
    ) -> list[ItemId]: ...

    def choose(
        self, messages: list[Message], settings: Mapping[str, Any], options: Sequence[str]
    ) -> list[float]:
        """Return the logprob of each option, or minus infinity. At least one is finite."""

    def branch(self, functions: Sequence[Callable[[], _Value]]) -> list[_Value]: ...


class Probabilities(dict[str, float]):
    """The answer of `chat.choose`: each option with its share of the options' probability."""

    _logprobs: Mapping[str, float]

    @classmethod
    def _of(cls, logprobs: Mapping[str, float]) -> Self:
        highest = max(logprobs.values())
        weights = {option: math.exp(logprob - highest) for option, logprob in logprobs.items()}
        total = math.fsum(weights.values())
        shares = cls({option: weight / total for option, weight in weights.items()})
        shares._logprobs = logprobs
        return shares

    def log_odds(self, option: str) -> float:
        """Return the log odds of an option against the others, as in `answer.log_odds("Yes")`.

        Sort by these, since they still differ where probabilities round to 1. An option that is
        not among the likeliest tokens gets all the probability that the others leave.
        """
        others = [logprob for name, logprob in self._logprobs.items() if name != option]
        for_it, against = (
            logprob_left(self._logprobs.values()) if side == -math.inf else side
            for side in (self._logprobs[option], logprob_sum(others))
        )
        return round(for_it - against, 6)  # the precision of a cassette


class Chat:
    """One conversation about one problem.

    `system`, `opening` and `closing` start as the paper's text. If you change one, every later
    call uses the new text.

        @prompt
        def dislikes(chat):
            chat.system = "You are a film critic."
            chat.ask("List what this user would dislike.")

    To put worked examples first, set `opening = ""`, script them with `ask(text, reply=...)`, and
    show the problem in the `closing`.
    """

    system: str | None = Phrases.default_sys_inst
    _phrases: Phrases
    _caller: Callable[[], Caller]
    _opening: str | None = None
    _closing: str | None = None
    _examples: Sequence[Message] = ()  # a prompt file's messages before its last
    _settings: Mapping[str, Any] = {}  # a prompt file's, which go with the closing
    _turns: tuple[tuple[str, str], ...] = ()
    _answer: str | None = None
    _is_mapping = False

    def __init__(self, phrases: Phrases, caller: Callable[[], Caller]) -> None:
        vars(self).update(_phrases=phrases, _caller=caller)  # bypasses __setattr__

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("system", "opening", "closing"):
            if name != "system" or value is not None:
                _check_text(value, f"chat.{name}")
            self._check_may_change()
        elif not name.startswith("_"):
            # `chat.sytem = ...` would otherwise score the Baseline under another name.
            raise RecpromptError(
                f"chat.{name} cannot be set; chat.system, chat.opening and chat.closing can."
            )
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
        return self._after_opening("")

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
        """Send a turn and return the reply. With `reply=`, script the reply and call nothing.

        For example:

            taste = chat.ask("Describe this user's taste.", max_tokens=200)
            chat.ask("Do you understand?", reply="Yes.")
        """
        _check_text(text, "The text of chat.ask")
        self._check_may_change()
        if reply is None:
            if self._settings and text == self.closing:
                settings = {**self._settings, **settings}
            reply = self._answer = self._caller().send(self._messages(text), settings, shared=False)
        else:
            _check_text(reply, "reply=")
            self._answer = None
        self._turns += ((text, reply),)
        return reply

    def ask_once(self, text: str, *, system: str | None = None, **settings: Any) -> str:
        """Ask outside the conversation, once for all users. Its cost is reported separately.

        For example, `chat.ask_once(f"Summarize {item['title']}.")` is bought once for each title.
        """
        _check_text(text, "The text of chat.ask_once")
        messages = [*_system_turn(system), {"role": "user", "content": text}]
        return self._caller().send(messages, settings, shared=True)

    def rank(self, candidates: Iterable[Item] | None = None) -> list[ItemId]:
        """Send the closing, about these candidates or all, and return the ids that were ranked.

        The prompt's parser and attempts apply. The chat stays as it was.

            best_of_first_ten = chat.rank(chat.problem.candidates[:10])[:1]
        """
        fork = self.fork()
        if candidates is not None:
            fork.show(candidates=candidates)
            old, new = self._phrases, fork.phrases
            if old.candidates_info not in self.opening + self.closing:
                raise RecpromptError(
                    "chat.rank cannot put other candidates into an opening of your own. On a "
                    "fork, call show(candidates=...), then write the opening, then call rank()."
                )
            fork.opening = self.opening.replace(old.candidates_info, new.candidates_info)
            closing = self.closing.replace(old.candidates_info, new.candidates_info)
            fork.closing = closing.replace(old.task_inst, new.task_inst)
        has_candidates = problem_in(fork.phrases).candidates
        return self._caller().rank(*closing_request(fork)) if has_candidates else []

    def choose(self, text: str, options: Iterable[str], **settings: Any) -> Probabilities:
        """Ask for one token, and return each option's probability. They sum to 1.

        If the likeliest tokens hold no option, the problem is a failure. The chat stays as it was.

            chat.choose("Would this user like Heat?", ["Yes", "No"])  # {"Yes": 0.9, "No": 0.1}
        """
        _check_text(text, "The text of chat.choose")
        given = [options] if isinstance(options, str) else list(options)
        plain = [plain_token(option) if isinstance(option, str) else "" for option in given]
        if not all(plain) or len(set(plain)) < max(len(plain), 2):
            raise RecpromptError(
                "chat.choose takes two or more options that differ in more than case, "
                f'such as ["Yes", "No"], not {options!r:.80}.'
            )
        logprobs = self._caller().choose(self._messages(text), settings, plain)
        return Probabilities._of(dict(zip(given, logprobs, strict=True)))

    def map(self, fn: Callable[[Self, _Item], _Value], items: Iterable[_Item]) -> list[_Value]:
        """Return `fn(fork, item)` for each item, in order. While recording they run at once.

        For example, `chat.map(lambda fork, half: fork.rank(half), halves)` ranks each half.
        """
        branches = [partial(fn, self.fork(), item) for item in items]
        was_mapping, self._is_mapping = self._is_mapping, True
        try:
            return self._caller().branch(branches)
        finally:
            self._is_mapping = was_mapping

    def show(
        self, *, history: Iterable[Item] | None = None, candidates: Iterable[Item] | None = None
    ) -> None:
        """Rewrite the opening to show these items. Numbers in an answer then refer to them.

        For example, `chat.show(history=chat.problem.history[-5:])` shows only the newest five.
        """
        self._check_may_change()
        shown = problem_in(self._phrases)
        problem = dataclasses.replace(
            shown,
            history=shown.history if history is None else _copies(history),
            candidates=shown.candidates if candidates is None else _copies(candidates),
        )
        if any("id" not in item for item in problem.candidates):
            raise RecpromptError('Each candidate given to chat.show must keep its "id".')
        self._phrases, self._opening = Phrases(problem), None
        vars(self).pop("problem", None)

    def fork(self) -> Self:
        """Return an independent copy. Asking two forks the same thing draws two samples.

        For example, `[chat.fork().ask(chat.closing) for _ in range(3)]` gives three rankings.
        """
        fork = copy.copy(self)
        vars(fork).pop("problem", None)
        vars(fork).pop("_is_mapping", None)
        return fork

    def _check_may_change(self) -> None:
        # What the other branches sent would depend on which of them ran first.
        if self._is_mapping:
            raise RecpromptError("In chat.map, use the fork that the function gets, not the chat.")

    def _messages(self, text: str) -> list[Message]:
        """Return the conversation so far, with `text` as its next turn."""
        messages = []
        for asked, said in self._turns:
            messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
        messages.append({"role": "user", "content": text})
        messages[0]["content"] = self._after_opening(messages[0]["content"])
        return [*_system_turn(self.system), *self._examples, *messages]

    def _after_opening(self, turn: str) -> str:
        """Return the first message, which is the opening and then this turn."""
        if self._opening is None:
            return default_opening(self._phrases, turn)
        return "\n\n".join(filter(None, (self._opening, turn)))


def closing_request(chat: Chat) -> tuple[list[Message], Mapping[str, Any], Problem]:
    """Return the messages that ask for the ranking, their settings, and the problem as shown."""
    return chat._messages(chat.closing), chat._settings, problem_in(chat.phrases)


def use_messages(chat: Chat, messages: list[Message], settings: Mapping[str, Any]) -> None:
    """Replace the paper's text with these messages. The last becomes the closing."""
    *earlier, last = messages
    chat.system = earlier.pop(0)["content"] if messages[0]["role"] == "system" else None
    chat.opening, chat.closing = "", last["content"]
    chat._examples, chat._settings = earlier, settings


def copy_wording(source: Chat, chat: Chat) -> None:
    """Make a chat show the problem and ask for the ranking as `source` does, without its turns."""
    if source.phrases is not chat.phrases:
        chat.show(history=source.problem.history, candidates=source.problem.candidates)
    chat.system, chat.opening, chat.closing = source.system, source.opening, source.closing
    chat._examples, chat._settings = source._examples, source._settings


def plain_token(token: str) -> str:
    """Return a token or an option without its case and spaces, which tokenizers write as ▁ or Ġ."""
    return token.lstrip("▁Ġ").strip().casefold()


def logprob_sum(logprobs: Iterable[float]) -> float:
    """Return the logprob that one of these tokens comes."""
    *lower, highest = sorted(logprobs)
    if highest == -math.inf:
        return highest
    return min(highest + math.log1p(sum(math.exp(low - highest) for low in lower)), 0.0)


def logprob_left(logprobs: Iterable[float]) -> float:
    """Return the logprob that none of these tokens comes."""
    left = -math.expm1(logprob_sum(logprobs))
    return math.log(left) if left > 0 else -math.inf


def _copies(items: Iterable[Item]) -> list[Item]:
    given = list(items)
    if not all(isinstance(item, Mapping) for item in given):
        raise RecpromptError("Pass whole items, such as those of chat.problem.candidates, not ids.")
    return [dict(item) for item in given]


def _system_turn(text: str | None) -> list[Message]:
    return [{"role": "system", "content": text}] if text else []


def _check_text(value: object, what: str) -> None:
    if not isinstance(value, str):
        raise RecpromptError(f"{what} must be a string, not {type(value).__name__}.")
