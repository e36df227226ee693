"""Settings that the user did not choose, and what is sent in their place to a model that refuses.

A cassette key always holds the default, so replay does not need to know what a model takes.
"""

from collections.abc import Collection, Mapping
from typing import Any

from pytest_recprompt.llm.faults import Failure
from pytest_recprompt.llm.logprobs import FEW_TOKENS, DefaultCount
from pytest_recprompt.llm.model import Completion, DefaultTemperature, OutageError

_FALLBACKS = {"temperature": None, "top_logprobs": 5, "max_tokens": FEW_TOKENS}


class RefusedDefaultsError(OutageError):
    """The model refused these defaults in a batch, so the call needs their fallbacks."""

    def __init__(self, names: set[str], outcome: Completion | Failure) -> None:
        reply = outcome.reply if isinstance(outcome, Completion) else None
        tokens = reply and reply.input_tokens and (reply.input_tokens, reply.output_tokens or 0)
        super().__init__(f"It refuses {sorted(names)}.", billed=bool(reply), tokens=tokens or None)
        self.names = names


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
    return {name for name in sent if outcome.refuses(name)}
