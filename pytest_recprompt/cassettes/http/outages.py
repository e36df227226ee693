"""Telling a service's answer, which is stored, from an outage, which would not come again."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pytest_recprompt.cassettes.http.request import json_object
from pytest_recprompt.cassettes.http.usage import events, parts
from pytest_recprompt.llm.rejections import BROKEN_OFF, rejection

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
    for part in (part for event in found for part in parts(event)):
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
    choices = [one for one in _list(part.get("choices")) if isinstance(one, dict)]
    reasons = [one.get(f"{kind}finish_reason") for one in choices for kind in ("", "native_")]
    return (
        any(str(reason).lower() in BROKEN_OFF for reason in [*reasons, part.get("stop_reason")])
        or any(one.get("error") for one in choices)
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
