"""Calling a model through litellm. Only recording imports this: litellm takes seconds to load."""

import re
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_recprompt.llm.batches import BATCH_DEPLOYMENT
from pytest_recprompt.llm.cache_marks import MARKS, with_marks
from pytest_recprompt.llm.faults import (
    BROKEN_OFF,
    OFF_SCHEMA,
    Failure,
    RefusedDefaultsError,
    completion_or_error,
    defaults_in,
    with_fallbacks,
)
from pytest_recprompt.llm.key import model_digest
from pytest_recprompt.llm.logprobs import CHOICE, first_token_logprobs
from pytest_recprompt.llm.model import (
    REFUSAL,
    Completion,
    DefaultTemperature,
    Model,
    ModelError,
    OutageError,
    Price,
    Reply,
)
from pytest_recprompt.llm.prices import listed_id, listed_price
from pytest_recprompt.llm.secrets import environment_defaults
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import sendable

# With these, litellm fetches nothing and loads no .env file as it is imported.
SWITCHES = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}

with environment_defaults(SWITCHES):
    import litellm
    from litellm import anthropic_beta_headers_manager
    from litellm.constants import openai_compatible_providers
    from litellm.llms.openai_like.json_loader import JSONProviderRegistry

    # Loaded now from the bundled copy, it is not fetched at the first call to Anthropic.
    if anthropic_beta_headers_manager.loaded_beta_headers_config() is None:
        anthropic_beta_headers_manager.reload_beta_headers_config()

litellm.suppress_debug_info = True
litellm.disable_hf_tokenizer_download = True

_TIMEOUT = 600
# In any provider's JSON. A reply's own text cannot match, since its quotes are escaped.
_FINISH_REASON = re.compile(r'"(?:finish|stop|done)_?[rR]eason":\s*"([^"]+)"')

# The names of the defaults that were refused, by the digest of a model and its address.
_refused_defaults: dict[tuple[bytes, str], set[str]] = defaultdict(set)


class _TemperatureDropped(BaseException):
    """Stops a request before it is sent. litellm swallows an Exception from its logger_fn."""


class _Observer:
    """litellm's logger_fn for one request. It sees the traffic before litellm fills in gaps."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.sent = False
        self.body = ""
        self._users_logger = settings.get("logger_fn")
        temperature = settings.get("temperature", 1)  # 1 is what such models use anyway
        self._needs_temperature = not (
            isinstance(temperature, DefaultTemperature)
            or temperature == 1
            or settings.get("drop_params")
            or "temperature" in settings.get("additional_drop_params", ())
        )

    def __call__(self, details: dict[str, Any]) -> None:
        if details.get("log_event_type") == "pre_api_call":
            request = details["additional_args"].get("complete_input_dict")
            if self._needs_temperature and request and "temperature" not in str(request):
                raise _TemperatureDropped
            self.sent = True
        elif details.get("log_event_type") == "post_api_call":
            self.body += str(details["original_response"])
        if self._users_logger:
            self._users_logger(details)


def complete(model: Model, messages: Sequence[Message], settings: Mapping[str, Any]) -> Completion:
    """Call a model once, or raise a ModelError.

    An overflow or a refusal is a reply. A model that refuses one of our defaults is asked again
    with its fallback, and nothing else is repeated. If that refusal is billed, it is raised as a
    RefusedDefaultsError, so that the budget sees it before the caller asks again.
    """
    given = _without_none({**_for_a_choice(model, settings), BATCH_DEPLOYMENT: None})
    messages = [{**message, "content": sendable(message["content"])} for message in messages]
    marked = with_marks(messages, given.pop(MARKS, ()))
    digest = model_digest(model.name, model.id, None, given)
    known = _refused_defaults[digest, str(given.get("api_base"))]
    refused = set(known)
    while True:
        sent = _without_none(with_fallbacks(given, refused))
        outcome = _request(model, marked, sent)
        try:
            completion = completion_or_error(outcome, model, settings, defaults_in(sent))
        except RefusedDefaultsError as error:
            refused |= error.names
            if error.billed:
                known |= refused
                raise
        else:
            known |= refused
            return completion


def takes_logprobs(model: Model, settings: Mapping[str, Any]) -> bool:
    """Return whether litellm would pass a request for logprobs on. Nothing is sent."""
    return _passes_logprobs(model, _for_a_choice(model, settings))


def _without_none(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _for_a_choice(model: Model, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the settings of a `chat.choose` as this model needs them, and others as they are."""
    fitted = dict(settings)
    if not fitted.pop(CHOICE, False):
        return settings
    try:
        name, provider = _route(model, settings)
    except Exception:  # an unknown provider is for the call itself to report
        return fitted
    name = (settings.get("base_model") or name).removeprefix(f"{provider}/")
    if not (provider in ("openai", "azure") and litellm.supports_reasoning(name, provider)):
        return fitted
    if fitted.get("reasoning_effort") is None and not _passes_logprobs(model, fitted):
        fitted["reasoning_effort"] = "none"
    # OpenAI's reasoning models refuse the defaults, and a batch can take a day to say so.
    return with_fallbacks(fitted, ["top_logprobs", "max_tokens"])


def _passes_logprobs(model: Model, settings: Mapping[str, Any]) -> bool:
    deciding = "logprobs", "top_logprobs", "reasoning_effort", "allowed_openai_params", "base_model"
    given = {name: settings[name] for name in deciding if settings.get(name) is not None}
    try:
        name, provider = _route(model, settings)
        litellm.get_optional_params(name, custom_llm_provider=provider, drop_params=False, **given)
    except Exception as error:  # any other fault is for the call itself to report
        return not (type(error).__name__ == "UnsupportedParamsError" and "logprobs" in str(error))
    return True


def _route(model: Model, settings: Mapping[str, Any]) -> tuple[str, str]:
    """Return the provider's name for the model, and litellm's name for the provider."""
    routing = {name: settings.get(name) for name in ("custom_llm_provider", "api_base", "api_key")}
    name, provider, *_ = litellm.get_llm_provider(model.id, **routing)
    return name, provider


def _request(
    model: Model, messages: list[dict[str, Any]], settings: Mapping[str, Any]
) -> Completion | Failure:
    observer, earlier, started = _Observer(settings), sys.exception(), time.perf_counter()
    try:
        ours = {"logger_fn": observer, **_no_retries(model, settings)}
        response = litellm.completion(
            model.id, messages, **{"timeout": _TIMEOUT, **settings, **ours}
        )
        latency = time.perf_counter() - started
        return read_response(model, response, observer.body)._replace(latency=latency)
    except OutageError:
        raise
    except _TemperatureDropped:
        raise ModelError(
            f"Model {model.name!r} takes no temperature: litellm would leave "
            f"temperature={settings['temperature']} out of the request.\n"
            "Leave temperature= out, or pass temperature=None to send none."
        ) from None
    except Exception as error:
        failure = Failure.of(error, observer.sent, observer.body, earlier)
        return reply_if_rejected(model, failure, time.perf_counter() - started)


def reply_if_rejected(
    model: Model, failure: Failure, latency: float | None = None
) -> Completion | Failure:
    """Return an overflow or a refusal as an empty reply, and any other failure as it is."""
    if not (reason := failure.rejection):
        return failure
    reply = Reply("", *failure.tokens or (0, 0), finish_reason=reason)
    price = listed_price(listed_id(model), failure.tokens[0]) if failure.tokens else None
    return Completion(reply, price, latency, price)


def read_response(model: Model, response: Any, body: str) -> Completion:
    """Return the reply in a response with status 200, or raise an OutageError."""
    # litellm reports an unknown or a missing finish reason as "stop".
    reasons = {reason.lower() for reason in _FINISH_REASON.findall(body)}
    reply = _reply(response)
    if OFF_SCHEMA in reasons:
        reply = replace(reply, text="", finish_reason=OFF_SCHEMA)
    if breakdown := _breakdown(response, reply, reasons):
        read, written = reply.input_tokens, reply.output_tokens
        raise OutageError(
            f"Model {model.name!r} failed: {breakdown}.\nCheck the model's host.",
            billed=True,
            tokens=None if read is None or written is None else (read, written),
        )
    if not reply.input_tokens:
        return Completion(reply)
    usage, tier = response.usage, getattr(response, "service_tier", None)
    uncached = litellm.Usage(
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.total_tokens,
        completion_tokens_details=usage.completion_tokens_details,
    )
    standard = _price(model, reply, uncached, tier=None)
    return Completion(reply, standard, billed_price=_price(model, reply, usage, tier))


def _no_retries(model: Model, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that stop litellm from repeating a request by itself."""
    provider = _route(model, settings)[1]
    # For providers that it calls through OpenAI's SDK, litellm drops max_retries unless it is
    # allowed, and the SDK then retries twice. Others would send it in the request's body.
    compatible = [*openai_compatible_providers, "bigmodel"]
    if provider in compatible or JSONProviderRegistry.exists(provider):
        allowed = [*settings.get("allowed_openai_params", ()), "max_retries"]
        return {"max_retries": 0, "allowed_openai_params": allowed}
    return {"max_retries": 0}


def _breakdown(response: Any, reply: Reply, reasons: set[str]) -> str | None:
    """Return what is wrong with a response that has status 200 and is not the model's answer."""
    if broken := reasons & BROKEN_OFF:
        return f"the provider broke off in mid-reply ({min(broken)})"
    if not response.choices or not (reply.text or reasons or reply.finish_reason != "stop"):
        return "the provider sent no reply"
    extras = getattr(response.choices[0], "provider_specific_fields", None) or {}
    return "the provider sent an error with its reply" if extras.get("error") else None


def _reply(response: Any) -> Reply:
    text, reason, logprobs, usage = "", "stop", None, getattr(response, "usage", None)
    if response.choices:
        choice = response.choices[0]
        logprobs = first_token_logprobs(choice.model_dump(warnings=False).get("logprobs") or {})
        refusal = getattr(choice.message, "refusal", None)
        text = _tool_arguments(response) or choice.message.content or refusal or ""
        reason = REFUSAL if refusal else choice.finish_reason or "stop"
    # litellm fills in zeros for counts that the server does not send.
    if usage is None or not usage.prompt_tokens:
        return Reply(text, finish_reason=reason, logprobs=logprobs)
    # Some servers count reasoning in the total alone.
    output_tokens = max(usage.completion_tokens, usage.total_tokens - usage.prompt_tokens)
    return Reply(
        text,
        usage.prompt_tokens,
        None if text and not output_tokens else output_tokens,
        cached_tokens=getattr(usage.prompt_tokens_details, "cached_tokens", 0) or 0,
        cache_write_tokens=getattr(usage.prompt_tokens_details, "cache_write_tokens", 0) or 0,
        reasoning_tokens=getattr(usage.completion_tokens_details, "reasoning_tokens", 0) or 0,
        finish_reason=reason,
        logprobs=logprobs,
    )


def _tool_arguments(response: Any) -> str:
    """Return the arguments of a response's tool calls, one call to a line."""
    arguments = []
    # litellm makes a choice of each part that the Responses API gives.
    for choice in response.choices:
        message = choice.message.model_dump(warnings=False)
        for call in message.get("tool_calls") or [{"function": message.get("function_call")}]:
            match call:
                case {"function": {"arguments": str(text)}} | {"custom": {"input": str(text)}}:
                    arguments.append(text)
    return "\n".join(text for text in arguments if text.strip() not in ("", "{}"))


def _price(model: Model, reply: Reply, usage: Any, tier: str | None) -> Price | None:
    """Return litellm's average rates for a reply's tokens, given their details and a tier."""
    assert reply.input_tokens
    try:
        input_cost, output_cost = litellm.cost_per_token(
            listed_id(model),
            prompt_tokens=reply.input_tokens,
            completion_tokens=reply.output_tokens or 0,
            usage_object=usage,
            service_tier=tier,
        )
    except Exception:  # litellm has no one error for a model that it cannot price
        return None
    if not input_cost:  # its list has zeros for models whose price it does not know
        return None
    return (
        round(1e6 * input_cost / reply.input_tokens, 8),
        round(1e6 * output_cost / (reply.output_tokens or 1), 8),
    )
