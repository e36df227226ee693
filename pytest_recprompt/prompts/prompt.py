"""The `Prompt` class, and the `@prompt` decorator that makes one from a function or a file."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, get_args, overload

from pytest_recprompt.data.problem import ItemId, Problem
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.chat import Chat

Conduct = Callable[[Chat], Iterable[ItemId] | None]
Parser = Callable[[str, Problem], Iterable[ItemId] | None]
Fallback = Literal["random", "given", "none"]

ATTEMPTS = 5


class Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Prompt:
    """A named way to ask a model for a ranking. Make one with `@prompt` or `prompt.from_file`.

    Calling it with a chat runs its turns, so one prompt can use another:

        @prompt
        def careful(chat):
            rephrase(chat)
            chat.closing += " Check your answer."
    """

    name: str
    _conduct: Conduct = field(repr=False)
    parse: Parser | None = field(default=None, repr=False)
    attempts: int = field(default=ATTEMPTS, repr=False)
    fallback: Fallback = field(default="random", repr=False)
    _explicit: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """The options that were given. In `a >> b` those of `b` win, even if they are the defaults."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise RecpromptError(f"A prompt's name must be some text, not {self.name!r}.")
        if type(self.attempts) is not int or self.attempts < 1:
            raise RecpromptError(
                f"Prompt {self.name!r}: attempts= is a whole number from 1, not {self.attempts!r}."
            )
        if not (self.parse is None or callable(self.parse)):
            raise RecpromptError(
                f"Prompt {self.name!r}: parse= is a function such as parse_ids, not {self.parse!r}."
            )
        check_fallback(f"Prompt {self.name!r}", self.fallback)

    def __call__(self, chat: Chat) -> Iterable[ItemId] | None:
        return self._conduct(chat)

    def __rshift__(self, other: "Prompt") -> "Prompt":
        """Return a prompt that runs this one and then `other` in one chat: `rephrase >> react`.

        An option that is set on `other` overrides this prompt's.
        """
        check_prompt(other)

        def both(chat: Chat) -> Iterable[ItemId] | None:
            lead_in(self, chat)
            return other(chat)

        has_attempts = "attempts" in other._explicit or other.attempts != ATTEMPTS
        has_fallback = "fallback" in other._explicit or other.fallback != "random"
        return Prompt(
            f"{self.name}_then_{other.name}",
            both,
            other.parse or self.parse,
            other.attempts if has_attempts else self.attempts,
            other.fallback if has_fallback else self.fallback,
            self._explicit | other._explicit,
        )

    def named(self, name: str) -> "Prompt":
        """Return this prompt under another name, and so with other cassettes: `p.named("v2")`."""
        return dataclasses.replace(self, name=name)

    def on(self, model: str | Named | None = None, *, dataset: str | None = None) -> "PromptOn":
        """Return this prompt on one model or dataset, as the reference of a gate.

        This compares two models, and then two datasets of the same problems:

            study.expect(prod, model="new").no_worse_than(prod.on("old"), margin=0.05)
            study.expect(prod, dataset="h50").beats(prod.on(dataset="h5"))
        """
        return PromptOn(self, given_name(model), given_name(dataset))


@dataclass(frozen=True)
class PromptOn:
    """A prompt or a ranker on the model and the dataset of these names, as `on` returns it."""

    prompt: Named
    model: str | None
    dataset: str | None = None


def given_name(named: str | Named | None) -> str | None:
    """Return the name of a model or a dataset, which may be given as itself or by its name."""
    return named if named is None else getattr(named, "name", str(named))


class _PromptDecorator:
    __name__ = "prompt"

    @overload
    def __call__(
        self,
        function: Conduct,
        /,
        *,
        parse: Parser | None = None,
        attempts: int | None = None,
        fallback: Fallback | None = None,
    ) -> Prompt: ...
    @overload
    def __call__(
        self,
        /,
        *,
        parse: Parser | None = None,
        attempts: int | None = None,
        fallback: Fallback | None = None,
    ) -> Callable[[Conduct], Prompt]: ...
    def __call__(
        self,
        function: Conduct | None = None,
        /,
        *,
        parse: Parser | None = None,
        attempts: int | None = None,
        fallback: Fallback | None = None,
    ) -> Prompt | Callable[[Conduct], Prompt]:
        """Turn a function of a chat into a prompt, named after the function.

        If the function returns nothing, `chat.closing` is sent and `parse(reply, problem)` reads
        candidate ids from the reply, in up to `attempts` tries (5 by default). A function that
        ranks by itself returns the ids, best first. `fallback` orders the candidates that are
        left: at "random" (the default), or as "given" in the dataset. With "none" they are misses.

            @prompt(attempts=1)
            def dislikes(chat):
                chat.ask("List what this user would dislike.")
        """
        if function is None:
            return lambda conduct: self(conduct, parse=parse, attempts=attempts, fallback=fallback)
        if not callable(function) or not (parse is None or callable(parse)):
            raise RecpromptError("Write @prompt, or @prompt(parse=a_function), above a function.")
        name = getattr(function, "__name__", "prompt")
        if inspect.iscoroutinefunction(function):
            raise RecpromptError(f"The prompt {name!r} is async. Write it as a plain function.")
        return _new_prompt(name, function, parse, attempts, fallback)

    def from_file(
        self,
        path: str | os.PathLike[str],
        *,
        parse: Parser | None = None,
        attempts: int | None = None,
        fallback: Fallback | None = None,
        **settings: Any,
    ) -> Prompt:
        """Return the prompt that sends a Jinja file and nothing else, named by the file's stem.

        A YAML file holds `messages`, or `system` and `user`, and may hold `settings`. Any other
        file is the user's turn. A template sees `history`, `candidates`, `context` and `user`.
        `path` is relative to the calling file, or to the current folder in a notebook. The options
        are those of `@prompt`. Other keywords go to the model, and override the file's settings.

            prod = prompt.from_file("prod.yaml", parse=parse_ids, attempts=1, temperature=0)
        """
        from pytest_recprompt.prompts.template import TemplateFile

        file = beside_caller(path, "prompt.from_file")
        return _new_prompt(file.stem, TemplateFile(file, settings), parse, attempts, fallback)


prompt = _PromptDecorator()


def _new_prompt(
    name: str,
    conduct: Conduct,
    parse: Parser | None,
    attempts: int | None,
    fallback: Fallback | None,
) -> Prompt:
    options: dict[str, Any] = {"attempts": attempts, "fallback": fallback}
    explicit = {option: value for option, value in options.items() if value is not None}
    return Prompt(name, conduct, parse, **explicit, _explicit=frozenset(explicit))


def beside_caller(path: str | os.PathLike[str], function: str) -> Path:
    """Return a path that was given to a public function, relative to the file that called it."""
    if not isinstance(path, str | os.PathLike):
        raise RecpromptError(f"{function} takes a file's path, not {path!r:.80}.")
    return (Path(sys._getframe(2).f_globals.get("__file__") or "").parent / path).absolute()


def with_options_of(base: Prompt, name: str, conduct: Conduct) -> Prompt:
    """Return a new prompt that has the parser, attempts and fallback of `base`."""
    return dataclasses.replace(base, name=name, _conduct=conduct)


def check_fallback(owner: str, fallback: object) -> None:
    if fallback not in get_args(Fallback):
        raise RecpromptError(
            f'{owner}: fallback= is "random", "given" or "none", not {fallback!r}.'
        )


def check_prompt(value: object) -> None:
    if not isinstance(value, Prompt):
        name = getattr(value, "__name__", value)
        raise RecpromptError(
            f"{name!r} is not a prompt. Put @prompt above its function. Code of your own that "
            "ranks takes @ranker, and cannot be combined with a prompt."
        )


def lead_in(first: Prompt, chat: Chat) -> None:
    """Run a prompt as the first part of a longer chat, so it must not return a ranking."""
    if first(chat) is not None:
        raise RecpromptError(f"{first.name!r} returns a ranking, so no turn can follow it.")
