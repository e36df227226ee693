"""A ranker's HTTP request, less its host and its secrets. Its digest is part of the format."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from pytest_recprompt.llm.key import CREDENTIAL
from pytest_recprompt.llm.secrets import SECRET, known_secrets, redact
from pytest_recprompt.prompts.chat import Message

# Strict, as a field that is left out can no longer tell two requests apart.
SECRET_FIELD = re.compile(
    r"(x[_-])?(api[_-]?key|password|secret|authorization|signature|sig|(client[_-]?)?assertion"
    r"|client[_-]?secret|(access|api|auth|id|refresh|session)[_-]?token|subscription[_-]?key)",
    re.IGNORECASE,
)
_MAYBE_SECRET = ("key", "token")
_BYTES_PER_TOKEN, _OUTPUT_TOKENS = 3.5, 400


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    query: list[tuple[str, str]]
    body: bytes
    fields: Mapping[str, Any]
    """Of a body that is a JSON object."""
    credentials: Mapping[str, Any]
    """What was taken out, so that a response that quotes it can be cleaned."""

    @classmethod
    def of(cls, request: Any) -> Self:
        """From vcrpy's request."""
        url, kind = urlsplit(request.uri), str(request.headers.get("content-type", ""))
        body = request.body_bytes or b""
        if isinstance(body, str):
            body = body.encode("utf-8", "surrogatepass")
        elif isinstance(body, bytearray | memoryview):
            body = bytes(body)
        elif not isinstance(body, bytes):  # aiohttp hands over json= as it was given
            body = json.dumps(body, default=str).encode()
        taken = {
            name: str(value)
            for name, value in request.headers.items()
            if CREDENTIAL.search(name) or name.lower().endswith(("token", "cookie"))
        }

        def public(pairs: Any) -> list[tuple[str, Any]]:
            taken.update({name: value for name, value in pairs if _is_secret(name, value)})
            kept = [(name, value) for name, value in pairs if not _is_secret(name, value)]
            return sorted(kept, key=lambda pair: pair[0])

        if fields := dict(public(json_object(body).items())):
            body = json.dumps(fields, separators=(",", ":")).encode()
        elif json_object(body):
            body = b"{}"
        elif "x-www-form-urlencoded" in kind and body.isascii():
            body = urlencode(public(_pairs(body.decode())), errors="surrogateescape").encode()
        elif boundary := re.search(r'boundary="?([^";]+)', kind):
            body = body.replace(boundary[1].encode(), b"boundary")
        query = public(_pairs(url.query))
        return cls(request.method.upper(), url.path, query, body, fields, {"key": taken})

    def digest(self, name: str, revision: str | None) -> bytes:
        identity = json.dumps([name, revision, self.method, self.path, self.query])
        return hashlib.sha256(identity.encode() + self.body).digest()

    @cached_property
    def line(self) -> str:
        query = "&".join(
            f"{name}={SECRET if name.lower() in _MAYBE_SECRET else value}"
            for name, value in self.query
        )
        return redact(f"{self.method} {self.path}?{query}".rstrip("?"), self.credentials)

    def shown(self) -> list[Message]:
        """As a conversation: the request line with its settings, and then any chat messages."""
        fields, chat = dict(self.fields), []
        match fields.get("messages"):
            case [*messages] if all(isinstance(one, dict) and "role" in one for one in messages):
                chat = [(str(one["role"]), _text(one)) for one in fields.pop("messages")]
        lines = [f"{name}: {_as_text(value)}" for name, value in fields.items()]
        if self.body and not self.fields:
            lines = [self.body.decode(errors="replace")]
        return [
            {"role": role, "content": redact(text, self.credentials)}
            for role, text in [("request", "\n".join([self.line, *lines])), *chat]
        ]


def estimated_tokens(request: HttpRequest) -> tuple[float, float]:
    """Return the input and output tokens that a request is expected to be billed for."""
    if not request.body:
        return 0, 0
    limits = (request.fields.get(f"max_{kind}tokens") for kind in ("", "completion_", "output_"))
    output = min([_OUTPUT_TOKENS, *(limit for limit in limits if isinstance(limit, int))])
    return len(request.body) / _BYTES_PER_TOKEN, output


def json_object(text: bytes | str) -> dict[str, Any]:
    """Empty for anything else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True, errors="surrogateescape")


def _is_secret(name: str, value: object) -> bool:
    if name.lower() in _MAYBE_SECRET:  # or what is being looked up
        return value in ("", None, *known_secrets({}))
    return bool(SECRET_FIELD.fullmatch(name))


def _text(message: Mapping[str, Any]) -> str:
    rest = {name: value for name, value in message.items() if name != "role"}
    return _as_text(rest["content"] if list(rest) == ["content"] else rest)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
