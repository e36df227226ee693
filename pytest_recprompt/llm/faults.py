"""What a provider's error means: try again, stop the model, or fail this one cell."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from pytest_recprompt.llm.model import FatalError, Model, ModelError, OutageError
from pytest_recprompt.llm.secrets import redact
from pytest_recprompt.text import printable

# litellm reads overflows and refusals from the message, and Bedrock's throttling resembles one.
THROTTLED = re.compile(r"please wait|throttl|rate.?limit", re.IGNORECASE)

_LONGEST_WAIT = 600
# Each has its statuses, and the words of providers that send it under another status.
_FATAL = [
    (
        (402,),
        r"insufficient_quota|insufficient balance|credit balance",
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


def model_error(error: Exception, model: Model, settings: Mapping[str, Any]) -> ModelError:
    text, status = str(error), getattr(error, "status_code", None) or 0
    said = f"Model {model.name!r} failed: {printable(redact(text, settings)[:600])}\n"
    retry_after = _retry_after(getattr(error, "litellm_response_headers", None) or {})
    # A limit that names the key, or that says when it ends, is still only a limit.
    is_a_limit = retry_after is not None or THROTTLED.search(text.replace("RateLimitError", ""))
    for statuses, words, advice in _FATAL:
        named = not is_a_limit and re.search(words, f"{text} {getattr(error, 'body', '')}", re.I)
        if status in statuses or named:
            return FatalError(said + advice)
    if retry_after and retry_after > _LONGEST_WAIT:
        return FatalError(f"{said}The provider asks for a wait of {retry_after / 60:,.0f} minutes.")
    if status in (408, 429) or status >= 500 or THROTTLED.search(text):
        advice = "Check that the model can be reached."
        return OutageError(said + advice, retry_after, billed=status == 408)
    return ModelError(f"{said}Check the Model's settings; temperature=None sends no temperature.")


def _retry_after(headers: Mapping[str, Any]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := str(headers.get(name, "")).strip()):
            return float(value) * unit
    date = parsedate_tz(str(headers.get("retry-after", "")))
    return max(0.0, mktime_tz(date) - time.time()) if date else None
