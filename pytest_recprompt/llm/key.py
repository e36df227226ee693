"""A call's key. It is part of the cassette format: any change throws away paid recordings."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import to_bytes

CREDENTIAL = re.compile(
    r"(^|[_-])(key|apikey|secret|password|credentials?|authorization|headers)($|[_-])"
    r"|(^|(^|_)(access|ad|api|auth|bearer|identity|session)_)token$",
    re.IGNORECASE,
)
# Settings that say how to reach a model, or how to bill it, and not what it generates.
_TRANSPORT = re.compile(
    r"^(aws|azure|vertex|watsonx|oci|litellm|ssl)_|(^|_)(timeout|retries|url|endpoint|cost)($|_)"
    r"|^(api_base|api_version|organization|project|project_id|region_name|tenant_id|client_id"
    r"|client|extra_query|metadata|user|safety_identifier|store|service_tier|logger_fn)$"
)
_REFUSED = {
    "model": "name the model with id=",
    "messages": "the prompt writes the messages",
    "stream": "replies are recorded whole",
    "n": "draw samples with chat.fork()",
    "num_retries": "use Model(max_retries=...)",
    "fallbacks": "another model's reply would be recorded under this one's name",
    "context_window_fallback_dict": "another model's reply would be recorded under this one's name",
}


def generation_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that can change a reply, as plain JSON data in a canonical form."""
    kept = {}
    for name, value in sorted(settings.items()):
        if value is None:
            continue
        if value and name in _REFUSED:
            raise RecpromptError(f"{name}= cannot be used: {_REFUSED[name]}.")
        if CREDENTIAL.search(name) or _TRANSPORT.search(name):
            continue
        if name == "extra_body" and isinstance(value, Mapping):
            value = {key: inner for key, inner in value.items() if not CREDENTIAL.search(key)}
        kept[name] = _plain(value, name)
    return kept


def _plain(value: Any, name: str) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list | tuple):
        return [_plain(element, name) for element in value]
    if isinstance(value, Mapping):
        plain = {str(key): _plain(inner, str(key)) for key, inner in value.items()}
        # A schema's properties are generated in their order, so there the order counts.
        return list(plain.items()) if name == "properties" else dict(sorted(plain.items()))
    if hasattr(value, "model_json_schema"):
        return _plain(value.model_json_schema(), name)
    raise RecpromptError(f"{name}= must be JSON data or a pydantic class to be recorded.")


def model_digest(name: str, id: str, revision: str | None, settings: Mapping[str, Any]) -> bytes:
    """Return the digest of a model's identity and generation settings."""
    identity = [name, id, revision, generation_settings(settings)]
    return hashlib.sha256(json.dumps(identity, separators=(",", ":")).encode()).digest()


def request_digest(model: bytes, messages: Sequence[Message]) -> bytes:
    """Return the digest of a model's digest and the messages sent to it."""
    return RequestDigests().of(model, messages)


class RequestDigests:
    """Digests a chat's requests. Each starts with the one before, which is not hashed again."""

    _last: tuple[bytes, Sequence[Message], Any] = b"", (), None

    def of(self, model: bytes, messages: Sequence[Message]) -> bytes:
        last_model, start, state = self._last
        if model == last_model and messages[: len(start)] == start:
            digest, rest = state.copy(), messages[len(start) :]
        else:
            digest, rest = hashlib.sha256(model), messages
        # Lengths keep the texts apart, at a fraction of the cost of JSON's escaping.
        for message in rest:
            content = to_bytes(message["content"])
            digest.update(f"{message['role']} {len(content)}\n".encode())
            digest.update(content)
        self._last = model, messages, digest
        return bytes(digest.digest())


def call_key(request: bytes, sample: int | str, attempt: int) -> str:
    """Return the cassette key of one sample and attempt of a request."""
    return hashlib.sha256(request + f"{sample} {attempt}".encode()).hexdigest()[:32]
