"""The words in which providers report a context overflow, a refusal, throttling or a breakdown."""

import re

from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL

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
