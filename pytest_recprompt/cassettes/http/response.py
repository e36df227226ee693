"""A ranker's HTTP responses: which of them are stored, and in what form they are played back."""

import base64
import json
import re
from collections.abc import Mapping
from concurrent.futures import Future
from http.client import responses
from typing import Any

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Call, Http
from pytest_recprompt.cassettes.http.request import HttpRequest, json_object
from pytest_recprompt.cassettes.http.secrets import SHORTEST_KEY, masked_header, masked_response
from pytest_recprompt.cassettes.http.usage import Usage, events, parts, read_usage
from pytest_recprompt.llm.faults import BROKEN_OFF, rejection
from pytest_recprompt.llm.model import Price
from pytest_recprompt.llm.prices import cache_factors, listed_price
from pytest_recprompt.llm.secrets import SECRET, known_secrets

Response = dict[str, Any]

_KEPT_HEADERS = ("content-encoding", "content-type", "link", "location")


class AskAgain(BaseException):
    """Another problem's identical request has, or will have, the response to this one."""

    def __init__(self, after: Future[None]) -> None:
        self.after = after


def to_call(key: str, request: HttpRequest, response: Response, latency: float) -> Call:
    """Return the call to store for a response: priced, and without its credentials."""
    body: bytes = response["body"]["string"]
    status = response["status"]["code"]
    secrets = [text for text in known_secrets(request.credentials) if len(text) >= SHORTEST_KEY]

    def cleaned(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, SECRET)
        return text

    headers = sorted(
        (name.lower(), cleaned(value))
        for name, values in response["headers"].items()
        for value in ([values] if isinstance(values, str) else values)
        if name.lower() in _KEPT_HEADERS
    )
    masked_headers = [(name, masked_header(value, key)) for name, value in headers]
    try:
        text, is_binary = cleaned(body.decode()), False
        usage = read_usage(text) if status < 300 else Usage()
        reply = masked_response(text, key, is_from_model=usage.input_tokens != 0)
    except UnicodeDecodeError:
        kept = cleaned(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        reply = text = base64.b64encode(kept).decode()
        usage, is_binary = Usage(), True
    price = listed_price(usage.model, usage.input_tokens or 0) if usage.model else None
    return Call(
        key=key,
        reply=reply,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        reasoning_tokens=usage.reasoning_tokens,
        finish_reason=usage.finish_reason,
        latency=round(latency, 3),
        price=_with_cache_rates(price, usage),
        http=Http(
            method=request.method,
            status=status,
            headers=tuple(masked_headers),
            base64=is_binary,
            redacted=(reply, masked_headers) != (text, headers),
        ),
    )


def is_a_stored_outage(call: Call) -> bool:
    """Return whether a call is an outage with status 200, as older cassettes may hold."""
    http = call.http
    return bool(http and http.status < 300 and outage(http.method, http.status, call.reply))


def grants_a_credential(call: Call) -> bool:
    """Return whether recording must send a stored call again. A model's reply never is."""
    return bool(call.http and call.http.redacted and call.input_tokens == 0)


def corrected(call: Call) -> Call:
    """Return a stored call with the cached and reasoning tokens that older cassettes left out."""
    if not call.input_tokens or call.cached_tokens or call.reasoning_tokens:
        return call
    usage, price = read_usage(call.reply), call.price
    if usage.input_tokens != call.input_tokens:
        return call
    # Nothing marks a call that only wrote to the cache, but its rate is no longer the listed one.
    if usage.cached_tokens or (
        usage.cache_write_tokens and price == listed_price(usage.model or "")
    ):
        price = _with_cache_rates(price, usage)
    return replace(
        call,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        reasoning_tokens=usage.reasoning_tokens,
        price=price,
    )


def _with_cache_rates(price: Price | None, usage: Usage) -> Price | None:
    """Return the price with its input rate averaged over the plain, read and written tokens."""
    if not (price and usage.model and usage.input_tokens):
        return price
    hourly = usage.written_for_an_hour
    counts = usage.cached_tokens, usage.cache_write_tokens - hourly, hourly
    factors = cache_factors(usage.model)
    extra = sum(count * (factor - 1) for count, factor in zip(counts, factors, strict=True))
    return round(price[0] * (1 + extra / max(usage.input_tokens, sum(counts))), 8), price[1]


def to_response(call: Call) -> Response:
    """Return the response that vcrpy's stubs play for a stored call."""
    assert call.http
    body = base64.b64decode(call.reply) if call.http.base64 else call.reply.encode()
    headers: dict[str, list[str]] = {"content-length": [str(len(body))]}
    for name, value in call.http.headers:
        headers.setdefault(name, []).append(value)
    status = {"code": call.http.status, "message": responses.get(call.http.status, "")}
    return {"status": status, "headers": headers, "body": {"string": body}}


_NOT_FOUND = re.compile(r"not.?found|\b404\b", re.IGNORECASE)
_END_OF_A_STREAM = re.compile(
    r"^data: ?\[DONE]|\"(finish|stop)_reason\": ?\"|\"done\": ?true"
    r"|\"(message_stop|response\.(completed|incomplete))\"",
    re.MULTILINE,
)


def outage(method: str, status: int, body: str) -> str | None:
    """Return what is wrong with a response that must not be stored, or None for an answer."""
    if status >= 400:
        is_rejected = status in (400, 403, 413, 422) and rejection(body)
        return None if is_rejected or (status == 404 and method in ("GET", "HEAD")) else body
    if status >= 300:
        return None
    found = events(body)
    for part in parts(found):
        if error := _error(part):
            is_absent = method == "GET" and _NOT_FOUND.search(error)
            return None if is_absent or rejection(error) else error
        if _broke_off(part):
            return f"the reply broke off: {json.dumps(part)}"
    return f"no whole reply in {body!r}" if _lacks_a_reply(body, found) else None


def _error(part: Mapping[str, Any]) -> str | None:
    error = part.get("error")
    if isinstance(error, dict):
        return json.dumps(error) if any(error.values()) and error.get("code") != 0 else None
    if part.get("type") == "error" or part.get("object") == "error":
        return json.dumps(part)
    # Beside data, a text or a list of errors is only a remark.
    others = (value for name, value in part.items() if name not in ("errors", "extensions"))
    if any(value and isinstance(value, list | dict) for value in others):
        return None
    error = error or part.get("errors")
    return json.dumps(error) if error and isinstance(error, str | list) else None


def _broke_off(part: Mapping[str, Any]) -> bool:
    choices = [choice for choice in _list(part.get("choices")) if isinstance(choice, dict)]
    reasons = [choice.get(f"{kind}finish_reason") for choice in choices for kind in ("", "native_")]
    return (
        any(str(reason).lower() in BROKEN_OFF for reason in [*reasons, part.get("stop_reason")])
        or any(choice.get("error") for choice in choices)
        or (part.get("object") == "response" and part.get("status") == "failed")
    )


def _lacks_a_reply(body: str, found: list[dict[str, Any]]) -> bool:
    match json_object(body):
        case {"choices": [] | None}:
            return True
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            said = any(value for name, value in message.items() if name != "role")
            return not said and not choice.get("finish_reason")
        case whole if whole:
            return False
    if chunks := [event for event in found if "choices" in event]:
        return not any(chunk["choices"] for chunk in chunks) or not _END_OF_A_STREAM.search(body)
    if found and (found[0].get("type") in ("message_start", "response.created")):
        return not _END_OF_A_STREAM.search(body)
    # Gateways send white space or comments while they wait, and may then give up.
    is_cut_json = not found and re.match(r'\s*\{\s*"', body) and not body.rstrip().endswith("}")
    return bool(is_cut_json or (body and re.fullmatch(r"(\s|: [^\n]*+)++", body)))


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
