"""Asking for one token's logprobs, and reading the options' probabilities from them."""

import math
from collections.abc import Iterable, Sequence

from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL, Model, NoLogprobsError, Reply
from pytest_recprompt.prompts.chat import plain_token

Logprobs = tuple[tuple[str, float], ...]

ONE_TOKEN = {"max_tokens": 1, "max_completion_tokens": None, "logprobs": True, "top_logprobs": 20}
"""The settings of `chat.choose`. They are part of its cassette keys."""

_ABSENT = -9999  # OpenAI's mark for a token that is not among the likeliest


def summed(tokens: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Return the logprob of each plain token, over all the ways in which it is written."""
    sums: dict[str, float] = {}
    for token, logprob in tokens:
        if logprob > _ABSENT:
            low, high = sorted([float(logprob), sums.get(plain := plain_token(token), -math.inf)])
            sums[plain] = min(high + math.log1p(math.exp(low - high)), 0.0)
    return sums


def of_options(model: Model, reply: Reply, options: Sequence[str]) -> Logprobs:
    """Return the logprobs of the options that the reply has, which are all that is stored."""
    said_nothing = not reply.text and reply.finish_reason == "stop"
    if not (reply.logprobs or said_nothing or reply.finish_reason in (CONTEXT_OVERFLOW, REFUSAL)):
        raise NoLogprobsError(model)
    sums = summed((reply.logprobs or {}).items())
    return tuple((option, round(sums[option], 6)) for option in options if option in sums)


def probabilities(logprobs: Logprobs, options: Sequence[str]) -> list[float]:
    """Return the options' shares of their joint probability. One that is absent has none."""
    known = dict(logprobs)
    highest = max(known.values())
    weights = [math.exp(known.get(option, -math.inf) - highest) for option in options]
    total = math.fsum(weights)
    return [weight / total for weight in weights]
