"""Calling a model through litellm. Only recording imports this: litellm takes seconds to load."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_recprompt.llm.faults import THROTTLED, model_error
from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL, Model, Price, Reply
from pytest_recprompt.prompts.chat import Message

# Otherwise the import fetches a price list and loads any .env file in reach.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")

import litellm
from litellm import exceptions

litellm.suppress_debug_info = True

_TIMEOUT = 600
# Refusals that litellm passes on as plain bad requests: Bedrock's, and some of OpenAI's.
_OTHER_REFUSALS = re.compile(r"blocked by (our )?content filter|content_policy_violation")
# Finish reasons that litellm turns into "stop".
_BREAKDOWNS = ("error", "network_error", "abort", "insufficient_system_resource")


class _CutOffError(Exception):
    """The provider broke down in mid-reply, and says so only in the finish reason."""

    status_code = 502


def complete(
    model: Model, messages: Sequence[Message], settings: Mapping[str, Any]
) -> tuple[Reply, Price | None, float]:
    """The reply, litellm's price for it and its latency. An outage is raised, never returned."""
    try:
        return _complete_once(model, messages, settings)
    except Exception as error:
        raise model_error(error, model, settings) from None


def _complete_once(
    model: Model, messages: Sequence[Message], settings: Mapping[str, Any]
) -> tuple[Reply, Price | None, float]:
    sendable = [
        # Half a surrogate pair, as in a reply cut inside an emoji, cannot be sent as UTF-8.
        {**message, "content": re.sub(r"[\ud800-\udfff]", "\ufffd", message["content"])}
        for message in messages
    ]
    given = {name: value for name, value in settings.items() if value is not None}
    started = time.perf_counter()
    try:
        response = litellm.completion(
            model.id, sendable, **{"timeout": _TIMEOUT, **given, "max_retries": 0}
        )
    except exceptions.BadRequestError as error:
        if not (reason := _rejection(error)):
            raise
        return Reply("", 0, 0, finish_reason=reason), None, time.perf_counter() - started
    latency = time.perf_counter() - started
    reply = _reply(response)
    return reply, _price(model, response, reply), latency


def _rejection(error: Exception) -> str | None:
    """The finish reason of a request that the model turns down however often it is sent."""
    if THROTTLED.search(str(error)):
        return None
    if isinstance(error, exceptions.ContextWindowExceededError):
        return CONTEXT_OVERFLOW
    refused = isinstance(error, exceptions.ContentPolicyViolationError)
    said = f"{error} {getattr(error, 'body', '')}"
    return REFUSAL if refused or _OTHER_REFUSALS.search(said) else None


def _reply(response: Any) -> Reply:
    if not response.choices:
        raise _CutOffError("the provider sent no reply")
    choice, usage = response.choices[0], getattr(response, "usage", None)
    extras = getattr(choice, "provider_specific_fields", None) or {}
    if (native := str(extras.get("native_finish_reason")).lower()) in _BREAKDOWNS:
        raise _CutOffError(f"the provider broke off in mid-reply ({native})")
    refusal = getattr(choice.message, "refusal", None)
    text = choice.message.content or refusal or ""
    reason = REFUSAL if refusal else choice.finish_reason or "stop"
    # litellm fills in zeros for counts that the server does not send.
    if usage is None or not usage.prompt_tokens:
        return Reply(text, finish_reason=reason)
    # Some servers count reasoning in the total alone.
    output_tokens = max(usage.completion_tokens, usage.total_tokens - usage.prompt_tokens)
    return Reply(
        text,
        usage.prompt_tokens,
        None if text and not output_tokens else output_tokens,
        cached_tokens=getattr(usage.prompt_tokens_details, "cached_tokens", 0) or 0,
        reasoning_tokens=getattr(usage.completion_tokens_details, "reasoning_tokens", 0) or 0,
        finish_reason=reason,
    )


def _price(model: Model, response: Any, reply: Reply) -> Price | None:
    """The rates that this call was charged at, with any discount for cached tokens."""
    if not reply.input_tokens:
        return None
    try:
        input_cost, output_cost = litellm.cost_per_token(
            model.id,
            prompt_tokens=reply.input_tokens,
            completion_tokens=reply.output_tokens or 0,
            usage_object=response.usage,
            service_tier=getattr(response, "service_tier", None),
        )
    except Exception:  # litellm has no one error for a model that it cannot price
        return None
    if not input_cost:  # its list has zeros for models whose price it does not know
        return None
    return (
        round(1e6 * input_cost / reply.input_tokens, 8),
        round(1e6 * output_cost / (reply.output_tokens or 1), 8),
    )
