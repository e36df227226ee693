"""What a model's response says, in OpenAI's and Anthropic's shapes, whole or streamed."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pytest_recprompt.cassettes.http.request import json_object

_CUT_OFF = ("length", "max_tokens", "max_output_tokens")
_KEYS_OF_A_MODEL = {"choices", "stop_reason", "stopReason", "eval_count", "incomplete_details"}


class Usage(NamedTuple):
    """A response's tokens. The input includes the cache's, and the output includes reasoning."""

    input_tokens: int | None = 0
    output_tokens: int | None = 0
    model: str | None = None
    finish_reason: str = "stop"
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    written_for_an_hour: int = 0
    """How many of the tokens written to the cache stay there for an hour, at a higher rate."""
    reasoning_tokens: int = 0


def read_usage(body: str) -> Usage:
    """Return a response's tokens: 0 if it is not from a model, and None if a model gave none."""
    counts: dict[str, int] = {}
    model, finish_reason, is_from_model = None, "stop", False
    for part in parts(events(body)):
        for name, value in _counts(_object(part, "usage") or _object(part, "usageMetadata")):
            counts[name] = max(value, counts.get(name, 0))  # a stream's counts are running totals
        model = part["model"] if isinstance(part.get("model"), str) else model
        is_from_model |= bool(_KEYS_OF_A_MODEL & part.keys()) or part.get("object") == "response"
        finish_reason = "length" if _is_cut_off(part) else finish_reason

    def most(*names: str) -> int:
        return max(counts.get(name, 0) for name in names)

    # Anthropic's input_tokens leave out those read from its cache or written to it.
    cache_tokens = most("cache_read_input_tokens") + most("cache_creation_input_tokens")
    input_tokens = counts.get("prompt_tokens", most("input_tokens") + cache_tokens)
    if not input_tokens:  # some servers send zeros for counts that they do not keep
        if is_from_model or any("token" in name.lower() for name in counts):
            return Usage(None, None, model, finish_reason)
        return Usage()
    stated = most("completion_tokens", "output_tokens")
    # Some servers count reasoning in the total alone.
    output_tokens = max(stated, most("total_tokens") - input_tokens)
    has_output = output_tokens or {"completion_tokens", "output_tokens"} & counts.keys()
    is_an_embedding = "prompt_tokens" in counts and not is_from_model
    return Usage(
        input_tokens,
        output_tokens if has_output or is_an_embedding else None,
        model,
        finish_reason,
        cached_tokens=most("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens"),
        cache_write_tokens=most("cache_write_tokens", "cache_creation_input_tokens"),
        written_for_an_hour=most("ephemeral_1h_input_tokens"),
        reasoning_tokens=max(most("reasoning_tokens"), output_tokens - stated if stated else 0),
    )


def reply_text(body: str) -> str:
    """Return what the model said, or else the whole body."""
    said = []
    for event in events(body):
        match event:
            case (
                {"choices": [{"message": {"content": str(text)}}]}
                | {"choices": [{"delta": {"content": str(text)}}]}
                | {"content": [*_, {"text": str(text)}]}
                | {"delta": {"text": str(text)}}
                | {"output": [*_, {"content": [{"text": str(text)}]}]}
                | {"type": "response.output_text.delta", "delta": str(text)}
            ):
                said.append(text)
    return "".join(said) if said else body


def events(body: str) -> list[dict[str, Any]]:
    """Return the JSON object that a body is, or those of a stream of events or of JSON lines."""
    if whole := json_object(body):
        return [whole]
    lines = [line for line in body.split("\n") if line.startswith(("data:", "{"))]
    return [event for line in lines if (event := json_object(line.removeprefix("data:")))]


def parts(events: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """Yield each event, and the response or the part of one that a stream's event wraps."""
    for event in events:
        yield from [event, *(_object(event, name) for name in ("message", "response", "delta"))]


def _counts(usage: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    for name, value in usage.items():
        if type(value) is int:
            yield name, value
        elif name.endswith("_details") or name == "cache_creation":
            yield from _counts(_object(usage, name))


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
