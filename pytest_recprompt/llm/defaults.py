"""Settings that the user did not choose, and what is sent in their place to a model that refuses.

A cassette key always holds the default, so replay does not need to know what a model takes.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from pytest_recprompt.llm.faults import Failure
from pytest_recprompt.llm.key import model_digest
from pytest_recprompt.llm.logprobs import FEW_TOKENS, DefaultCount
from pytest_recprompt.llm.model import Completion, DefaultTemperature, Model, OutageError

_FALLBACKS = {"temperature": None, "top_logprobs": 5, "max_tokens": FEW_TOKENS}
_NAMED_AS = {
    "temperature": r"temperature",
    "top_logprobs": r"top.?logprobs|logprobs of \d",  # the second is vLLM's wording
    "max_tokens": r"max_(completion_|output_)?tokens",
}


class RefusedDefaultsError(OutageError):
    """A call in a batch must be made again, with the fallbacks of the defaults that it `names`."""

    def __init__(self, names: set[str], outcome: Completion | Failure) -> None:
        reply = outcome.reply if isinstance(outcome, Completion) else None
        tokens = reply and reply.input_tokens and (reply.input_tokens, reply.output_tokens or 0)
        super().__init__(f"It refuses {sorted(names)}.", billed=bool(reply), tokens=tokens or None)
        self.names = names


class RefusedDefaults:
    """The names of the defaults that each model, with its settings and address, has refused."""

    def __init__(self) -> None:
        self._names: dict[tuple[bytes, str], set[str]] = defaultdict(set)

    def of(self, model: Model, settings: Mapping[str, Any]) -> set[str]:
        """Return the set for this model, which the caller adds to."""
        digest = model_digest(model.name, model.id, None, settings)
        return self._names[digest, str(settings.get("api_base"))]


def defaults_in(settings: Mapping[str, Any]) -> set[str]:
    """Return the names of the settings that hold a default."""
    kinds = DefaultTemperature, DefaultCount
    return {name for name in _FALLBACKS if isinstance(settings.get(name), kinds)}


def with_fallbacks(settings: Mapping[str, Any], refused: Collection[str]) -> dict[str, Any]:
    """Return the settings with each refused default replaced. None means that none is sent."""
    fallbacks = {name: _FALLBACKS[name] for name in defaults_in(settings) if name in refused}
    return {**settings, **fallbacks}


def refused_in(outcome: Completion | Failure, sent: Collection[str]) -> set[str]:
    """Return those of the defaults that were `sent` which the outcome of a request refuses."""
    if isinstance(outcome, Completion):
        reply = outcome.reply
        # This is how OpenAI's models answer when the limit leaves no room for a visible token.
        had_no_room = reply.finish_reason == "length" and not (reply.text or reply.logprobs)
        return {"max_tokens"}.intersection(sent) if had_no_room else set()
    is_refusal = outcome.status in (400, 422) or outcome.kind == "UnsupportedParamsError"
    if not is_refusal or outcome.broke_off:
        return set()
    return {name for name in sent if re.search(_NAMED_AS[name], outcome.text, re.IGNORECASE)}
