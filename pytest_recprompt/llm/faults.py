"""What a failed request leads to: a recorded rejection, a retry, other settings, or an error.

Providers share no error codes, so much of this goes by the words of their messages.
"""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from pytest_recprompt.llm.logprobs import FEW_TOKENS, DefaultCount
from pytest_recprompt.llm.model import (
    CONTEXT_OVERFLOW,
    REFUSAL,
    Completion,
    DefaultTemperature,
    FatalError,
    Model,
    ModelError,
    OutageError,
    Reply,
)
from pytest_recprompt.llm.secrets import redact
from pytest_recprompt.text import printable

BROKEN_OFF = frozenset(
    {"error", "network_error", "abort", "timeout", "insufficient_system_resource"}
    | {"malformed_response", "malformed_model_output", "server_timeout"}
)
"""The finish reasons, in lower case, of a reply during which the provider broke down."""

OFF_SCHEMA = "schema_enforcement_failed"
"""Anthropic's finish reason for a reply that does not match its schema, and must be discarded."""

# The lookahead leaves out the class name RateLimitError, which litellm also gives a spent quota.
THROTTLED = re.compile(
    r"please wait|throttl|rate.?limit(?!error)|(tokens|requests).per.(min|hour|day)", re.IGNORECASE
)

_INPUT = r"\b(input|prompt|messages?|conversation)"
_OVERFLOW = re.compile(
    "|".join(
        [
            r"context.(length|window|size|limit).?(is |was |has been )?exceeded",
            r"(exceed|longer than|larger than|greater than|overflow|too (long|large) for)"
            r"[^.\n]{0,60}"
            r"(context.(length|window|size|limit)|max\w*.(input|prompt|model|sequence).len)",
            r"maximum (context|input|prompt) (length|limit) (is|of) \d",
            rf"{_INPUT} (is |was |are )?too long",
            rf"{_INPUT}.(tokens?|length)\b[^.\n]{{0,30}}exceed",
            rf"{_INPUT} exceeds[^.\n]{{0,30}}(token limit|max\w* length)",
            r"too many (input|prompt) tokens|prompt has too many tokens",
            r"exceeded model token limit|reduce the length of the (messages|prompt)",
            r"range of input length should be|`inputs` tokens \+ `max_new_tokens` must be",
            r"current length is \d+ while limit is",
        ]
    ),
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    "|".join(
        [
            r"content.(policy.violation|management.policy|filter(ing)?.policy)",
            r"ResponsibleAIPolicyViolation|code\W{1,6}content_filter\b",
            r"(blocked|filtered|rejected|flagged)[^.\n]{0,40}"
            r"(content (filter|policy|moderation)|safety system|usage polic)",
            r"your input was flagged|content exists risk|content violates usage guidelines",
            r"data.?inspection.?failed|may contain inappropriate content",
        ]
    ),
    re.IGNORECASE,
)


def rejection(text: str) -> str | None:
    """Return CONTEXT_OVERFLOW or REFUSAL if an error's text reports one, and otherwise None.

    A model gives these however often it is asked, so they are recorded. Throttling and spent
    quotas, which are often worded like an overflow, pass with time and are None.
    """
    if THROTTLED.search(text) or "quota" in text.lower():
        return None
    if _OVERFLOW.search(text):
        return CONTEXT_OVERFLOW
    return REFUSAL if _REFUSAL.search(text) else None


_LONGEST_WAIT = 600
# OpenAI's SDK retries 408, 409, 429 and 5xx. Bedrock's 424 is a fault of the model's host.
_RETRIED = (408, 409, 424, 429)
TIMED_OUT = (408, 504, 524)
"""The statuses after which a model may have gone on to finish. 524 is Cloudflare's."""
# The errors of HTTP clients and of sockets for a request that never reached the provider.
_UNSENT = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError"),
    *("InvalidURL", "LocalProtocolError", "UnsupportedProtocol"),
    *("ClientConnectorError", "ConnectionTimeoutError", "ConnectTimeoutError"),
    *("NewConnectionError", "ConnectionRefusedError", "gaierror", "SSLCertVerificationError"),
}
_TOO_LARGE = re.compile(r"request too large", re.IGNORECASE)
# Gemini asks for a wait of some seconds even when the quota is the day's, or is 0.
_NO_QUOTA_TODAY = re.compile(r"quotaId\W+\w+PerDay|Quota exceeded for metric: \S+ limit: 0\b")
# Anthropic sends these as a rate limit, though they last until the month or the contract ends.
_SPEND_LIMIT = re.compile(r"_spend_limit_reached")
_SETTING_NAMES = {
    "temperature": r"temperature",
    "top_logprobs": r"top.?logprobs|logprobs of \d",  # the second is vLLM's wording
    "max_tokens": r"max_(completion_|output_)?tokens",
}
# Errors that no retry can fix: their statuses, their words under other statuses, and our advice.
_FATAL = [
    (
        (402,),
        r"insufficient_quota|insufficient balance|credit balance|billing_hard_limit"
        r"|specified .{0,20}usage limits",
        "The account's quota or credit is used up.",
    ),
    (
        (401, 403),
        r"api.key|locate credentials|security token",
        "Set the provider's API key in the environment, or pass api_key= to the Model, "
        "and check that it may use this model.",
    ),
    (
        (404, 410),
        r"model_not_found|model identifier is invalid|end of its life|decommissioned"
        r"|model.{0,80} (deprecated|retired)|LLM Provider NOT provided",
        "The model is unknown there, or has been retired. Check the Model's id and api_base.",
    ),
]


class Failure(NamedTuple):
    """A failed request as the provider reported it, before litellm changed its status or text."""

    message: str
    """What to show the user."""
    text: str
    """The message with the response's body."""
    status: int
    headers: Mapping[str, str] = {}
    kind: str = ""
    """The name of litellm's error class."""
    broke_off: bool = False
    """The request reached the provider, and neither a whole reply nor an error status came back."""
    tokens: tuple[int, int] | None = None
    """The input and output tokens that the provider reported along with its error."""

    @classmethod
    def of(
        cls, error: Exception, sent: bool, body: str, earlier: BaseException | None
    ) -> "Failure":
        """Read litellm's error and its causes, except an `earlier` error from before the call."""
        causes = list(_causes(error, earlier))
        by_name: dict[str, Any] = {type(cause).__name__: cause for cause in causes}
        message, kind = str(error), type(error).__name__
        if http := by_name.get("HTTPStatusError"):
            response = http.response
            text = f"{message} {response.text}"
            return cls(message, text, response.status_code, response.headers, kind)
        if not _UNSENT.isdisjoint(by_name):
            return cls(message, message, 503, {}, kind)
        # Of an error inside a 200, litellm keeps the text in the first exception alone.
        if (inner := str(getattr(causes[-1], "message", ""))) not in message:
            message += inner
        statuses = [getattr(cause, "status_code", None) for cause in causes]
        status = next((code for code in reversed(statuses) if isinstance(code, int)), 0)
        # litellm gives 422 to any 200 that it cannot read. Other 4xx come from the body's code.
        has_a_code = 400 <= status < 500 and status not in (408, 422)
        headers = getattr(error, "litellm_response_headers", None) or {}
        return cls(message, message, status, headers, kind, sent and not has_a_code, _tokens(body))

    @property
    def rejection(self) -> str | None:
        """CONTEXT_OVERFLOW or REFUSAL if the model turns this request down for good."""
        if self.status == 429 or THROTTLED.search(self.text):
            return None
        # Some servers and gateways report an overflow as a 500, in words that litellm knows.
        if self.kind == "ContextWindowExceededError":
            return CONTEXT_OVERFLOW
        if self.status >= 500:
            return None
        return REFUSAL if self.kind == "ContentPolicyViolationError" else rejection(self.text)

    def refuses(self, setting: str) -> bool:
        """Return whether litellm or the provider refused the request and named this setting."""
        is_refusal = self.status in (400, 422) or self.kind == "UnsupportedParamsError"
        is_named = re.search(_SETTING_NAMES[setting], self.text, re.IGNORECASE)
        return is_refusal and not self.broke_off and bool(is_named)


def was_never_sent(error: BaseException | None) -> bool:
    """Return whether a client's error shows that its request did not reach the server."""
    return any(type(cause).__name__ in _UNSENT for cause in _causes(error, None))


def _causes(error: BaseException | None, earlier: BaseException | None) -> Iterator[BaseException]:
    seen = {id(earlier)}
    while error is not None and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__ or error.__context__


def _tokens(body: str) -> tuple[int, int] | None:
    counts = dict(re.findall(r'"(prompt|completion|total)_tokens":\s*(\d+)', body))
    read, written, total = (int(counts.get(name, 0)) for name in ("prompt", "completion", "total"))
    return (read, max(written, total - read)) if read else None


def model_error(failure: Failure, model: Model, settings: Mapping[str, Any]) -> ModelError:
    """Return the error to raise for a failure that is not a rejection, with advice for the user."""
    text, status = failure.text, failure.status
    said = f"Model {model.name!r} failed: {printable(redact(failure.message, settings)[:600])}\n"
    wait = _retry_after(failure)
    if failure.broke_off:
        advice = "No whole reply arrived. Check the model's host."
        return OutageError(said + advice, billed=True, tokens=failure.tokens)
    if status == 413 or _TOO_LARGE.search(text):
        return ModelError(
            f"{said}This request alone is over the provider's limit, so waiting cannot help. "
            "Shorten the prompt, lower max_tokens, or have the limit raised."
        )
    if _NO_QUOTA_TODAY.search(text):
        return FatalError(f"{said}The account has no quota left for this model today.")
    if _SPEND_LIMIT.search(text):
        return FatalError(f"{said}The account has reached its spend limit.")
    # A rate limit may mention the API key or the model, and must not be taken for a fatal error.
    is_a_limit = wait is not None or THROTTLED.search(text)
    for statuses, words, advice in _FATAL:
        if status in statuses or (not is_a_limit and re.search(words, text, re.IGNORECASE)):
            return FatalError(said + advice)
    if wait and wait > _LONGEST_WAIT:
        return FatalError(f"{said}The provider asks for a wait of {wait / 60:,.0f} minutes.")
    if failure.refuses("temperature"):
        return ModelError(f"{said}Leave temperature= out, or pass temperature=None to send none.")
    should_retry = failure.headers.get("x-should-retry")
    if should_retry == "false" and (status in _RETRIED or status >= 500):
        return ModelError(f"{said}The provider says that the request should not be repeated.")
    if should_retry == "true" or status in _RETRIED or status >= 500 or THROTTLED.search(text):
        advice = "Check that the model can be reached."
        if status == 429:
            advice = "If this goes on, lower the Model's concurrency= or requests_per_minute=."
        billed = status in TIMED_OUT or failure.tokens is not None
        return OutageError(said + advice, wait, billed=billed, tokens=failure.tokens)
    return ModelError(f"{said}Check the Model's settings.")


def _retry_after(failure: Failure) -> float | None:
    """Return the seconds that the provider asks to wait, in a header or, for Gemini, the body."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := failure.headers.get(name, "").strip()):
            return float(value) * unit
    if date := parsedate_tz(failure.headers.get("retry-after", "")):
        return max(0.0, mktime_tz(date) - time.time())
    delay = re.search(r"retryDelay\W+(\d+(\.\d+)?)s", failure.text)
    return float(delay[1]) if delay else None


# A default is a setting that the user did not choose. A model that refuses one gets its fallback.
# The cassette key always holds the default, so replay does not need to know what a model takes.
_FALLBACKS = {"temperature": None, "top_logprobs": 5, "max_tokens": FEW_TOKENS}


class RefusedDefaultsError(OutageError):
    """The model refused the defaults in `names`, so the call needs their fallbacks."""

    def __init__(self, names: set[str], reply: Reply | None = None) -> None:
        tokens = reply and reply.input_tokens and (reply.input_tokens, reply.output_tokens or 0)
        super().__init__(
            f"It refuses {sorted(names)}.", 0, billed=bool(reply), tokens=tokens or None
        )
        self.names = names


def defaults_in(settings: Mapping[str, Any]) -> set[str]:
    """Return the names of the settings that hold a default."""
    kinds = DefaultTemperature, DefaultCount
    return {name for name in _FALLBACKS if isinstance(settings.get(name), kinds)}


def with_fallbacks(settings: Mapping[str, Any], refused: Collection[str]) -> dict[str, Any]:
    """Return the settings with each refused default replaced. None means that none is sent."""
    fallbacks = {name: _FALLBACKS[name] for name in defaults_in(settings) if name in refused}
    return {**settings, **fallbacks}


def completion_or_error(
    outcome: Completion | Failure,
    model: Model,
    settings: Mapping[str, Any],
    defaults: Collection[str],
) -> Completion:
    """Return the completion of a request that was sent with these defaults, or raise its error."""
    if isinstance(outcome, Failure):
        refused = set(filter(outcome.refuses, defaults))
        raise RefusedDefaultsError(refused) if refused else model_error(outcome, model, settings)
    reply = outcome.reply
    # This is how OpenAI's models answer when the limit leaves no room for a visible token.
    had_no_room = reply.finish_reason == "length" and not (reply.text or reply.logprobs)
    if had_no_room and "max_tokens" in defaults:
        raise RefusedDefaultsError({"max_tokens"}, reply)
    return outcome
