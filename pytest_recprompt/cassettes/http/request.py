"""A ranker's HTTP request, without its host and its secrets. Its digest is part of the format."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from pytest_recprompt.cassettes.http import secrets
from pytest_recprompt.cassettes.http.secrets import AMBIGUOUS, masked_for_display
from pytest_recprompt.llm.key import CREDENTIAL
from pytest_recprompt.llm.secrets import SECRET, redact
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import to_bytes

Pairs = list[tuple[str, Any]]

_BYTES_PER_TOKEN, _OUTPUT_TOKENS = 3.5, 400


class HttpRequest:
    """One of vcrpy's requests, as it is matched and shown."""

    def __init__(self, request: Any) -> None:
        url, kind = urlsplit(request.uri), str(request.headers.get("content-type", ""))
        sent = request.body_bytes or b""
        if isinstance(sent, str):
            sent = to_bytes(sent)
        elif isinstance(sent, bytearray | memoryview):
            sent = bytes(sent)
        elif not isinstance(sent, bytes):  # aiohttp hands over json= as it was given
            sent = json.dumps(sent, default=str).encode()

        encode: Callable[[Pairs], bytes]
        if pairs := list(json_object(sent).items()):
            encode = _as_json
        elif "x-www-form-urlencoded" in kind and sent.isascii():
            pairs, encode = _pairs(sent.decode()), _as_form
        else:
            if boundary := re.search(r'boundary="?([^";]+)', kind):
                sent = sent.replace(boundary[1].encode(), b"boundary")
            encode = lambda _: sent  # noqa: E731

        def kept(public: Callable[[Pairs], Pairs]) -> tuple[Pairs, bytes]:
            return _by_name(public(query)), encode(_by_name(public(pairs)))

        query = _pairs(url.query)
        taken = {
            name: str(value)
            for name, value in request.headers.items()
            if CREDENTIAL.search(name) or name.lower().endswith(("token", "cookie"))
        }
        taken |= {
            name: value for name, value in query + pairs if secrets.is_a_credential(name, value)
        }
        self.method: str = request.method.upper()
        self.path: str = url.path
        self.query, body = kept(secrets.public_fields)
        self.body = secrets.masked_for_key(body.decode("latin-1")).encode("latin-1")
        self.fields = json_object(self.body)
        self.credentials = {"key": taken}
        """What was taken out, so that a response that quotes it can be cleaned."""
        self._earlier = kept(secrets.earlier_public_fields)
        """The query and the body as the keys of older cassettes cover them."""

    def digest(self, name: str, revision: str | None) -> bytes:
        """Return the digest that the request is stored under."""
        return self._digest(name, revision, self.query, self.body)

    def digests(self, name: str, revision: str | None, *, live: bool) -> list[bytes]:
        """Return the digests that the request may be found under, the most exact first."""
        forms = [self._earlier, (self.query, self.body)]
        if not live:  # a `code` that was a key when it was recorded has a made-up value now
            forms.append(([(n, SECRET if n == "code" else v) for n, v in self.query], self.body))
        distinct = [form for place, form in enumerate(forms) if form not in forms[:place]]
        return [self._digest(name, revision, *form) for form in distinct]

    def _digest(self, name: str, revision: str | None, query: Pairs, body: bytes) -> bytes:
        identity = json.dumps([name, revision, self.method, self.path, query])
        return hashlib.sha256(identity.encode() + body).digest()

    @cached_property
    def line(self) -> str:
        """The method, path and query, for messages."""
        query = "&".join(
            f"{name}={SECRET if name.lower() in AMBIGUOUS else masked_for_display(name, value)}"
            for name, value in self.query
        )
        return redact(f"{self.method} {self.path}?{query}".rstrip("?"), self.credentials)

    def shown(self) -> list[Message]:
        """Return it as a conversation: the request line and settings, then any chat messages."""
        fields, chat = masked_for_display("", self.fields), []
        match fields.get("messages"):
            case [*messages] if all(isinstance(turn, dict) and "role" in turn for turn in messages):
                chat = [(str(turn["role"]), _text(turn)) for turn in fields.pop("messages")]
        lines = [f"{name}: {_as_text(value)}" for name, value in fields.items()]
        if self.body and not self.fields:
            lines = [masked_for_display("", self.body.decode(errors="replace"))]
        return [
            {"role": role, "content": redact(text, self.credentials)}
            for role, text in [("request", "\n".join([self.line, *lines])), *chat]
        ]

    def estimated_tokens(self) -> tuple[float, float]:
        """Return the input and output tokens that it is expected to be billed for."""
        if not self.body:
            return 0, 0
        limits = (self.fields.get(f"max_{kind}tokens") for kind in ("", "completion_", "output_"))
        output = min([_OUTPUT_TOKENS, *(limit for limit in limits if isinstance(limit, int))])
        return len(self.body) / _BYTES_PER_TOKEN, output


def json_object(text: bytes | str) -> dict[str, Any]:
    """Return the JSON object that the text is, or else an empty one."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True, errors="surrogateescape")


def _by_name(pairs: Pairs) -> Pairs:
    return sorted(pairs, key=lambda pair: pair[0])


def _as_json(pairs: Pairs) -> bytes:
    return json.dumps(dict(pairs), separators=(",", ":")).encode()


def _as_form(pairs: Pairs) -> bytes:
    return urlencode(pairs, errors="surrogateescape").encode()


def _text(message: Mapping[str, Any]) -> str:
    rest = {name: value for name, value in message.items() if name != "role"}
    return _as_text(rest["content"] if list(rest) == ["content"] else rest)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
