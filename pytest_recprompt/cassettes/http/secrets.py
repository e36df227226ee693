"""Finding credentials in queries, JSON, XML and forms.

A field that is left out of a request's key can no longer tell two requests apart, so the rules for
keys are strict. Those for what is shown or stored are wider.
"""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import unquote

from pytest_recprompt.llm.secrets import SECRET, known_secrets

_CERTAIN = (
    r"(x[_-])?(api[_-]?key|(client|api|app)[_-]?secret|client[_-]?assertion|saml[_-]?assertion"
    r"|(access|api|auth|authorization|bearer|id|refresh|session|security|subject|actor"
    r"|web[_-]?identity)[_-]?token|(subscription|secret|private)[_-]?key|code[_-]?verifier"
    r"|(aws[_-]?)?(secret[_-]?access[_-]?key|access[_-]?key[_-]?id|session[_-]?token)"
    r"|(amz|goog|oss)-(signature|credential|security-token)|oauth_(signature|token(_secret)?))"
)
# Deep inside a body, these may be an item's attributes.
_LIKELY = r"(x[_-])?(password|secret|authorization|signature|sig|assertion)"
_CREDENTIAL = re.compile(f"{_CERTAIN}|{_LIKELY}", re.IGNORECASE)
_CREDENTIAL_IN_EARLIER_KEYS = re.compile(
    r"(x[_-])?(api[_-]?key|password|secret|authorization|signature|sig|(client[_-]?)?assertion"
    r"|client[_-]?secret|(access|api|auth|id|refresh|session)[_-]?token|subscription[_-]?key)",
    re.IGNORECASE,
)
AMBIGUOUS = ("key", "token", "code")  # a credential, or what is being looked up
_FUNCTION_KEY = re.compile(r"[\w+/ %-]{54,70}(==|%3D%3D)", re.IGNORECASE)  # Azure Functions' `code`
SHORTEST_KEY = 16  # anything shorter may be an ordinary word

# What changes with a signature, by a field that marks its scheme.
_SIGNED_WITH = {
    "x-amz-signature": ("x-amz-date", "x-amz-expires"),
    "x-goog-signature": ("x-goog-date", "x-goog-expires"),
    "x-oss-signature": ("x-oss-date", "x-oss-expires"),
    "oauth_signature": ("oauth_timestamp", "oauth_nonce", "oauth_consumer_key"),
    "signatureversion": ("timestamp",),
    "key-pair-id": ("policy", "key-pair-id"),
    "signature": ("expires", "nonce", "googleaccessid"),
    "sig": ("expires", "nonce"),
    "sv": ("st", "se", "skt", "ske", "skoid", "sktid"),
}
_NOW = 900  # seconds

_QUERY = re.compile(r"(?:[?#]|\A(?=[\w.-]+=))(?:[^\s\"'<>\\]|\\/|\\u0026|\\u003d)+")
_PAIR = re.compile(
    r"(?P<before>(?:\A|[?#]|&amp;|&|\\u0026)(?P<name>[\w.-]+)(?:=|\\u003d))"
    r"(?P<value>\[secret]|(?:[\w%.~+/=:-]|\\/|\\u003d)+)"
)
_PASSWORD_IN_A_URL = re.compile(r"(://[^\s/@:\"\\]*:)[^\s/@\"\\]+(?=@)")
_NAMED_VALUES = [
    re.compile(r'(?P<before>"(?P<name>[\w.-]+)"\s*:\s*")(?P<value>[^"\\]*+(?:\\.[^"\\]*+)*+)'),
    re.compile(r"(?P<before><(?:\w+:)?(?P<name>[\w.-]+)(?:\s[^<>]*+)?>)(?P<value>[^<\"]++)(?=</)"),
    re.compile(r'(?P<before>; name="(?P<name>[\w.-]+)"\r\n\r\n)(?P<value>[^\r]+)'),
]
_EXPIRES = re.compile(r'["<](expir\w*|token_?type)[">]', re.IGNORECASE)

# The stand-in that a stored response has for each ambiguous credential that it granted. It is the
# process's, as a client may keep a token from one cell to the next.
_stand_ins: dict[str, str] = {}


def public_fields(pairs: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Return a query's or a body's fields without credentials, and without a signature's date."""
    fields = {name.lower(): value for name, value in pairs}
    dated = _changing_with_a_signature(fields)
    return [
        (name, SECRET if _is_a_secret_code(name, value, fields) else _as_replayed(value))
        for name, value in earlier_public_fields(pairs)
        if not _CREDENTIAL.fullmatch(name) and name.lower() not in dated
    ]


def earlier_public_fields(pairs: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Return the fields that the keys of older cassettes cover. This rule may never change."""
    return [
        (name, value)
        for name, value in pairs
        if not _CREDENTIAL_IN_EARLIER_KEYS.fullmatch(name)
        and not (name.lower() in ("key", "token") and value in ("", None, *known_secrets({})))
    ]


def is_a_credential(name: str, value: object) -> bool:
    """Return whether a field's value should be kept out of a response that quotes it."""
    return bool(_CREDENTIAL.fullmatch(name)) or _is_a_secret_code(name, value, {})


def masked_for_key(text: str) -> str:
    """Return a request's body with only what is surely a credential masked."""
    return _masked(text, re.compile(_CERTAIN, re.IGNORECASE))


def masked_for_display(name: str, value: Any) -> Any:
    """Return a field's value with all that may be a credential masked, at any depth."""
    if isinstance(value, dict):
        return {key: masked_for_display(key, inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [masked_for_display("", inner) for inner in value]
    if not isinstance(value, str):
        return value
    if _CREDENTIAL.fullmatch(name) or (name.lower() in AMBIGUOUS and _is_long(value)):
        return SECRET
    return _masked(value, _CREDENTIAL)


def masked_response(text: str, key: str, *, is_from_model: bool) -> str:
    """Return a response's body with the credentials that it grants masked."""
    if is_from_model:  # its `signature` and its `token`s are part of the reply
        return masked_for_key(text)
    expires, places = bool(_EXPIRES.search(text)), count(1)

    def mask(match: re.Match[str]) -> str:
        name, value = match["name"].lower(), match["value"]
        if name == "secretstring":
            return match["before"] + _masked_secret_string(value)
        if name == "token" and _is_long(value) and (expires or value.startswith("eyJ")):
            return match["before"] + _stand_in(value, key, next(places))
        return match[0]

    return _NAMED_VALUES[0].sub(mask, _masked(text, _CREDENTIAL))


def masked_header(value: str, key: str) -> str:
    """Return a response's header with the credentials in its URLs masked."""

    def mask(pair: re.Match[str]) -> str:
        if pair["name"].lower() in AMBIGUOUS and _is_long(pair["value"]):
            return pair["before"] + _stand_in(pair["value"], key, pair["name"])
        return pair[0]

    return _PAIR.sub(mask, _masked(value, _CREDENTIAL))


def _masked(text: str, names: re.Pattern[str]) -> str:
    def mask(match: re.Match[str]) -> str:
        is_secret = match["value"] and names.fullmatch(match["name"])
        return match["before"] + SECRET if is_secret else match[0]

    for pattern in _NAMED_VALUES:
        text = pattern.sub(mask, text)
    return _PASSWORD_IN_A_URL.sub(rf"\1{SECRET}", _QUERY.sub(_masked_query, text))


def _masked_query(query: re.Match[str]) -> str:
    fields = {pair["name"].lower(): pair["value"] for pair in _PAIR.finditer(query[0])}
    secret = {
        name
        for name, value in fields.items()
        if re.fullmatch(_CERTAIN, name)
        or (is_a_credential(name, value) and (_is_long(value) or value == SECRET))
    }
    if not secret:
        return query[0]
    secret |= _changing_with_a_signature(fields)
    return _PAIR.sub(
        lambda pair: pair["before"] + SECRET if pair["name"].lower() in secret else pair[0],
        query[0],
    )


def _changing_with_a_signature(fields: Mapping[str, Any]) -> set[str]:
    if not any(name.endswith("signature") or name == "sig" for name in fields):
        return set()
    names = {name for mark in _SIGNED_WITH.keys() & fields.keys() for name in _SIGNED_WITH[mark]}
    # Any other time than the present is what is being looked up.
    return names | {name for name in ("timestamp", "ts") if _is_now(fields.get(name))}


def _is_now(value: Any) -> bool:
    with suppress(TypeError, ValueError, OverflowError):
        return any(abs(float(value) / unit - time.time()) < _NOW for unit in (1, 1000))
    return bool(value == SECRET)


def _is_a_secret_code(name: str, value: object, beside: Mapping[str, Any]) -> bool:
    if name.lower() != "code" or not isinstance(value, str):
        return False
    is_a_key = _FUNCTION_KEY.fullmatch(value) or value in known_secrets({})
    return bool(is_a_key) or beside.get("grant_type") == "authorization_code"


def _is_long(value: str) -> bool:
    return len(value) >= SHORTEST_KEY and " " not in value


def _stand_in(value: str, key: str, place: object) -> str:
    """Return a mask that differs from call to call, as the value may be a look-up after all."""
    stand_in = f"secret-{key[:12]}-{place}"
    _stand_ins[value] = _stand_ins[unquote(value.replace("\\/", "/"))] = stand_in
    return stand_in


def _as_replayed(value: Any) -> Any:
    return _stand_ins.get(value, value) if isinstance(value, str) else value


def _masked_secret_string(escaped: str) -> str:
    """Mask what AWS Secrets Manager returns. Code that reads it as JSON still finds its names."""
    with suppress(ValueError, AttributeError):
        names = json.loads(json.loads(f'"{escaped}"')).keys()
        return json.dumps(json.dumps(dict.fromkeys(names, SECRET)))[1:-1]
    return SECRET
