"""What a response says of its tokens, in OpenAI's and Anthropic's shapes, whole or streamed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_recprompt.cassettes.http.request import json_object

_CUT_OFF = ("length", "max_tokens", "max_output_tokens")


class Usage(NamedTuple):
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    model: str | None = None
    finish_reason: str = "stop"


def read_usage(body: str) -> Usage:
    """No tokens for a response that is not a model's; unknown for a model's that gives none."""
    counts: dict[str, Any] = {}
    model, finish_reason, is_a_models = None, "stop", False
    for event in _events(body):
        # A stream's first and last events wrap the object that a whole response is.
        for part in (event, *(_object(event, name) for name in ("message", "response", "delta"))):
            usage = _object(part, "usage") or _object(part, "usageMetadata")
            counts |= {name: value for name, value in usage.items() if type(value) is int}
            model = part["model"] if isinstance(part.get("model"), str) else model
            is_a_models |= bool({"choices", "stop_reason", "eval_count"} & part.keys())
            finish_reason = "length" if _is_cut_off(part) else finish_reason
    if "prompt_tokens" in counts:
        # An embedding has no completion.
        output = counts.get("completion_tokens", None if is_a_models else 0)
        return Usage(counts["prompt_tokens"], output, model, finish_reason)
    if "input_tokens" in counts:
        # Anthropic counts what its cache served, or took in, apart.
        names = "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
        total = sum(counts.get(name, 0) for name in names)
        return Usage(total, counts.get("output_tokens"), model, finish_reason)
    if is_a_models or any("token" in name.lower() for name in counts):
        return Usage(None, None, model, finish_reason)
    return Usage()


def reply_text(body: str) -> str:
    """What the model said, or else the whole body."""
    match json_object(body):
        case {"choices": [{"message": {"content": str(text)}}]}:
            return text
        case {"content": [*_, {"text": str(text)}]}:
            return text
    return body


def _events(body: str) -> list[dict[str, Any]]:
    if whole := json_object(body):
        return [whole]
    return [json_object(line[5:]) for line in body.split("\n") if line.startswith("data:")]


def _object(parent: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return value if isinstance(value := parent.get(name), dict) else {}


def _is_cut_off(part: Mapping[str, Any]) -> bool:
    match part:
        case (
            {"choices": [{"finish_reason": reason}, *_]}
            | {"incomplete_details": {"reason": reason}}
            | {"stop_reason": reason}
        ):
            return reason in _CUT_OFF
    return False
