"""Between vcrpy's responses and recorded calls."""

import base64
import re
from concurrent.futures import Future
from http.client import responses
from typing import Any

from pytest_recprompt.cassettes.calls import Call, Http
from pytest_recprompt.cassettes.http.request import SECRET_FIELD, HttpRequest
from pytest_recprompt.cassettes.http.usage import Usage, read_usage
from pytest_recprompt.llm.prices import listed_price
from pytest_recprompt.llm.secrets import SECRET, known_secrets

Response = dict[str, Any]

_KEPT_HEADERS = ("content-encoding", "content-type", "link", "location")
_SECRET_VALUE = re.compile(rf'(?P<name>"(?:{SECRET_FIELD.pattern})"\s*:\s*")(?:[^"\\]|\\.)+', re.I)
_SHORTEST_KEY = 16  # anything shorter may be an ordinary word of the reply
_TURNED_DOWN = re.compile(
    rb"context.(length|window)|(prompt|input) is too long|content.(filter|policy)", re.IGNORECASE
)


class AskAgain(BaseException):
    """Another problem's identical request has, or will have, the response to this one."""

    def __init__(self, after: Future[None]) -> None:
        self.after = after


def is_an_answer(request: HttpRequest, response: Response) -> bool:
    """As against an outage or a bad key, which would not come again."""
    status: int = response["status"]["code"]
    if status in (400, 413, 422):
        return bool(_TURNED_DOWN.search(response["body"]["string"]))
    return status < 400 or (status == 404 and request.method in ("GET", "HEAD"))


def to_call(key: str, request: HttpRequest, response: Response, latency: float) -> Call:
    body: bytes = response["body"]["string"]
    secrets = [one for one in known_secrets(request.credentials) if len(one) >= _SHORTEST_KEY]

    def cleaned(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, SECRET)
        return text

    try:
        text, is_binary = cleaned(body.decode()), False
    except UnicodeDecodeError:
        text, is_binary = base64.b64encode(body).decode(), True
    text, grants = _SECRET_VALUE.subn(rf"\g<name>{SECRET}", text)
    headers = [
        (name.lower(), cleaned(value))
        for name, values in response["headers"].items()
        for value in ([values] if isinstance(values, str) else values)
        if name.lower() in _KEPT_HEADERS
    ]
    status = response["status"]["code"]
    usage = read_usage(text) if status < 300 else Usage()
    return Call(
        key=key,
        reply=text,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        finish_reason=usage.finish_reason,
        latency=round(latency, 3),
        price=listed_price(usage.model) if usage.model else None,
        http=Http(
            method=request.method,
            status=status,
            headers=tuple(sorted(headers)),
            base64=is_binary,
            redacted=bool(grants),
        ),
    )


def to_response(call: Call) -> Response:
    assert call.http
    body = base64.b64decode(call.reply) if call.http.base64 else call.reply.encode()
    headers: dict[str, list[str]] = {"content-length": [str(len(body))]}
    for name, value in call.http.headers:
        headers.setdefault(name, []).append(value)
    status = {"code": call.http.status, "message": responses.get(call.http.status, "")}
    return {"status": status, "headers": headers, "body": {"string": body}}
