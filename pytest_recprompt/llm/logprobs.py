"""Asking for one token's logprobs, and reading the options' probabilities from them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL, Model, NoLogprobsError, Reply
from pytest_recprompt.prompts.chat import logprob_left, logprob_sum, plain_token

Logprobs = tuple[tuple[str, float], ...]

ONE_TOKEN = {"max_tokens": 1, "max_completion_tokens": None, "logprobs": True, "top_logprobs": 20}
"""What the cassette key of a `chat.choose` holds, whatever `choice_settings` sends."""

FEW_TOKENS = 16
"""The least output limit that all of OpenAI's APIs accept."""

CHOICE = "recprompt_choice"
"""The setting that marks a request as a `chat.choose`. It is never sent."""

_LIMITS = "max_tokens", "max_completion_tokens"
_ABSENT = -9999  # OpenAI's mark for a token that is not among the likeliest
_CERTAIN = -1e-4


class DefaultCount(int):
    """A count in the settings of `chat.choose` that is replaced if the model refuses it."""


def choice_settings(model: Model, turn: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings to send for a `chat.choose`: the turn's, the model's, or the defaults."""
    settings = {**model.settings, "logprobs": True, CHOICE: True}
    if settings.get("top_logprobs") is None:
        settings["top_logprobs"] = DefaultCount(20)
    is_limited_by_turn = any(turn.get(name) for name in _LIMITS)
    for name in _LIMITS:
        # A longer limit is meant for rankings, and would pay for text that nobody reads.
        if is_limited_by_turn or (settings.get(name) or 0) > FEW_TOKENS:
            settings[name] = None
    if not (is_limited_by_turn or any(settings.get(name) for name in _LIMITS)):
        settings["max_tokens"] = DefaultCount(1)
    return {**settings, **turn}


def first_token_logprobs(logprobs: Mapping[str, Any]) -> dict[str, float] | None:
    """Return the likeliest first tokens in a response's `logprobs`, or None if it has none."""
    match logprobs:
        case {"content": [{"token": str(token)} as first, *_]}:
            sampled = first.get("logprob")
            others = [(top["token"], top.get("logprob")) for top in first.get("top_logprobs") or ()]
        case {"tokens": [str(token), *_], "token_logprobs": [sampled, *_]}:  # Together
            others = list(((logprobs.get("top_logprobs") or [None])[0] or {}).items())
        case _:
            return None
    # With no alternatives, every answer would look certain.
    if not others and sampled is not None and sampled < _CERTAIN:
        return None
    # Some hosts list only the alternatives to the token that they sampled.
    is_listed = any(other == token and _is_known(logprob) for other, logprob in others)
    return summed(others if is_listed else [(token, sampled), *others])


def summed(tokens: Iterable[tuple[str, float | None]]) -> dict[str, float]:
    """Return the logprob of each plain token, over all the ways in which it is written."""
    sums: dict[str, float] = {}
    for token, logprob in tokens:
        sums.setdefault(plain := plain_token(token), -math.inf)
        if logprob is not None and _is_known(logprob):
            sums[plain] = logprob_sum([sums[plain], float(logprob)])
    return sums


def _is_known(logprob: float | None) -> bool:
    return logprob is not None and logprob > _ABSENT


def of_options(model: Model, reply: Reply, options: Sequence[str]) -> Logprobs:
    """Return the logprobs of the options that the reply has, which are all that is stored."""
    said_nothing = not reply.text and reply.finish_reason == "stop"
    if not (reply.logprobs or said_nothing or reply.finish_reason in (CONTEXT_OVERFLOW, REFUSAL)):
        raise NoLogprobsError(model)
    sums = summed((reply.logprobs or {}).items())
    return tuple(
        (option, round(sums[option], 6)) for option in options if _is_known(sums.get(option))
    )


def option_logprobs(stored: Logprobs, text: str, options: Sequence[str]) -> list[float]:
    """Return each option's logprob in a recorded call. One that is absent has minus infinity."""
    known = dict(stored)
    # The option that the model said is not impossible, even if the host gave no number for it.
    known.setdefault(plain_token(text), logprob_left(known.values()))
    return [known.get(option, -math.inf) for option in options]
