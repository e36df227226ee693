"""A model as a study declares it, its replies and errors, and what a report says about it."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import msgspec

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.key import generation_settings
from pytest_recprompt.prompts.chat import Message

Price = tuple[float, float]
"""USD per million input tokens, and per million output tokens."""

CONTEXT_OVERFLOW, REFUSAL = "context_overflow", "content_filter"


class DefaultTemperature(float):
    """The temperature of a Model that was given none. A model that refuses it is sent none.

    It counts in the cassette key as the plain number, whether or not it is sent.
    """


_DEFAULT_TEMPERATURE = DefaultTemperature(0.1)


class ModelError(RecpromptError):
    """A call gave no reply: an outage, a refused key or a bad setting."""


class FatalError(ModelError):
    """No call to this model can work: a refused key, an exhausted quota or a retired model."""


class NoLogprobsError(FatalError):
    """The model cannot answer `chat.choose`."""

    def __init__(self, model: "Model") -> None:
        fix = 'return Reply(text, logprobs={"Yes": -0.1, "No": -2.4}) from its function'
        super().__init__(
            f"Model {model.name!r} gives no logprobs, which chat.choose needs. Leave out the "
            f"prompts that use it, or {fix if model.call else 'use a model that gives them'}."
        )


class OutageError(ModelError):
    """A rate limit, a server's fault or a broken reply: the same call may work later."""

    def __init__(
        self,
        message: str,
        retry_after: float | None = None,
        *,
        billed: bool = False,
        tokens: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds that the provider asks to wait, if it said so."""
        self.billed = billed
        """The provider may charge for the call all the same: it timed out, or broke off."""
        self.tokens = tokens
        """The input and output tokens that it charges for, if it said so."""


@dataclass(frozen=True)
class Reply:
    """A model's text with its token counts. A count that is not known is None, never 0.

    Model("mine", call=lambda messages: Reply("[2, 1]", input_tokens=900, output_tokens=6))
    """

    text: str
    input_tokens: int | None = None
    """This includes the tokens that were read from the provider's cache or written to it."""
    output_tokens: int | None = None
    """This includes the reasoning tokens."""
    _: KW_ONLY
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    finish_reason: str = "stop"
    """"context_overflow" and "content_filter" fail the problem at once, with no further attempt."""
    logprobs: Mapping[str, float | None] | None = None
    """The likeliest first tokens, each with the natural logarithm of its probability, or None."""

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not isinstance(self.finish_reason, str):
            raise RecpromptError("A Reply's text and finish_reason must be strings.")
        known = [count for count in (self.input_tokens, self.output_tokens) if count is not None]
        for count in (*known, self.cached_tokens, self.cache_write_tokens, self.reasoning_tokens):
            if type(count) is not int or count < 0:
                raise RecpromptError(f"A Reply's token counts must be ints from 0, not {count!r}.")
        logprobs = {} if self.logprobs is None else self.logprobs
        if not isinstance(logprobs, Mapping) or not all(map(_is_logprob, logprobs.items())):
            raise RecpromptError(
                "A Reply's logprobs map tokens to the logarithms of their probabilities, "
                f"which are 0 or less, not {logprobs!r:.80}."
            )


class Completion(NamedTuple):
    """A reply as it comes from a provider, with litellm's prices for it."""

    reply: Reply
    price: Price | None = None
    """The standard price, which is the same however a reply was bought."""
    latency: float | None = None
    billed_price: Price | None = None
    """The average rates that were paid, with the cache and the service tier counted."""


def _is_logprob(entry: tuple[object, object]) -> bool:
    token, value = entry
    is_in_range = isinstance(value, Real) and value <= 1e-4  # it may be rounded up
    return isinstance(token, str) and (value is None or is_in_range)


class Model:
    """An LLM under a name, reached through litellm or through `call(messages)`.

    `id` is litellm's name for it, by default `name`. `price` is USD per million input and output
    tokens. `concurrency` caps the calls in flight and `requests_per_minute` their pace, over all
    workers. `max_retries` caps the repeats of one call after an outage. Change `revision` when
    the model behind the name has changed, so that its calls are recorded anew.

    `temperature` is 0.1 by default, or none for a model that refuses one; `None` sends none.
    Other keywords go to litellm.

        Model("luna-fast", id="gpt-6-luna", reasoning_effort="none")
    """

    def __init__(
        self,
        name: str,
        *,
        id: str | None = None,
        call: Callable[[list[Message]], str | Reply] | None = None,
        price: Price | None = None,
        temperature: float | None = _DEFAULT_TEMPERATURE,
        concurrency: int = 8,
        requests_per_minute: float | None = None,
        max_retries: int | None = None,
        revision: str | int | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise RecpromptError(f"A model's name must be some text, not {name!r}.")
        retries = 0 if max_retries is None else max_retries
        pace = 1 if requests_per_minute is None else requests_per_minute
        is_pace = isinstance(pace, int | float) and 0 < pace < math.inf
        for valid, rule in [
            (id is None or isinstance(id, str), "id= is litellm's name for the model"),
            (call is None or callable(call), "call= is a function of the messages"),
            (is_price(price), "price= is (input, output), in USD per million tokens"),
            (type(concurrency) is int and concurrency > 0, "concurrency= is an int from 1"),
            (is_pace, "requests_per_minute= is a number above 0"),
            (type(retries) is int and retries >= 0, "max_retries= is an int from 0"),
        ]:
            if not valid:
                raise RecpromptError(f"Model {name!r}: {rule}.")
        self.name = name
        self.id = id or name
        self.price = None if price is None else (float(price[0]), float(price[1]))
        self.concurrency = concurrency
        self.requests_per_minute = requests_per_minute
        self.revision = None if revision is None else str(revision)
        self.call = call
        self.max_retries = max_retries
        self.settings = {"temperature": temperature, **settings}
        generation_settings(self.settings)  # so that a bad one is refused where it is written

    def replace(self, **changes: Any) -> "Model":
        """Return a copy with other arguments: `model.replace(name="cold", temperature=0)`."""
        names = ("name", "id", "price", "concurrency", "requests_per_minute", "revision")
        arguments = {name: getattr(self, name) for name in names}
        arguments |= {"call": self.call, "max_retries": self.max_retries, **self.settings}
        return Model(**arguments | changes)

    def __repr__(self) -> str:
        # Settings stay out: they may hold a key.
        return f"Model({self.name!r})"


def is_price(price: object) -> bool:
    """Return whether this is None or a pair of finite rates from 0."""
    return price is None or (
        isinstance(price, tuple | list)
        and len(price) == 2
        and all(isinstance(rate, int | float) and 0 <= rate < math.inf for rate in price)
    )


# Any other text could be a credential under a name that we do not know.
_SAFE_TEXT = {"effort", "reasoning_effort", "summary", "tool_choice", "type", "verbosity"}
_LONGEST_SETTING = 100


class ModelIdentity(msgspec.Struct, frozen=True, kw_only=True):
    """The id, revision and settings that a model had in a run."""

    name: str
    id: str | None
    """litellm's name for the model. None stands for a `call=` function that was given no id."""
    revision: str | None = None
    settings: dict[str, Any] = {}
    """The settings that can change a reply. Free text and long values are given as a digest."""
    defaults: list[str] = []
    """The names of the settings that the user did not choose, which a model may refuse."""

    @classmethod
    def of(cls, model: Model) -> Self:
        if model.call:  # a function is given no settings
            id = None if model.id == model.name else model.id
            return cls(name=model.name, id=id, revision=model.revision)
        settings = generation_settings(model.settings)
        is_default = isinstance(model.settings["temperature"], DefaultTemperature)
        return cls(
            name=model.name,
            id=model.id,
            revision=model.revision,
            settings={name: _shown(name, value) for name, value in settings.items()},
            defaults=["temperature"] if is_default else [],
        )


def fingerprint(value: object) -> str:
    """Return a short digest that tells two values apart without showing either."""
    return "sha256:" + hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def _shown(name: str, value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if len(json.dumps(value)) <= _LONGEST_SETTING:
        if isinstance(value, dict):
            return {key: _shown(key, inner) for key, inner in value.items()}
        if isinstance(value, str) and name in _SAFE_TEXT:
            return value
    return fingerprint(value)
