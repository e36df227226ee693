"""Turn an item's raw text into plain text.

An HTML parser would take `vector<int>` or `<Untitled>` for a tag, and differs between Python
versions. This text is part of cassette keys, so the rules are spelt out here.
"""

import html
import html.entities
import re
import unicodedata
from typing import Any

from pytest_recprompt.prepare.raw.records import parse_literal
from pytest_recprompt.text import SURROGATES

_INLINE = "a|b|big|cite|code|em|font|i|s|small|span|strike|strong|sub|sup|tt|u|wbr"
_BLOCK = (
    "blockquote|body|br|center|d[dlt]|div|h[1-6r]|head|html|iframe|img|li|link|meta|noscript|[ou]l"
    r"|p|pre|t[dhr]|table|tbody|thead|\w:\w++"
)
_ENTITY = re.compile(r"&(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")
_HIDDEN = re.compile(r"<(script|style)\b.*?(</\1\s*>|\Z)|<!--.*?(-->|\Z)", re.I | re.S)
_TAG = re.compile(
    rf"""<(?=/?(?P<inline>(?:{_INLINE})\b)?)(?:
        /?(?:{_INLINE}|{_BLOCK})\s*+/?>
        | /[a-z][\w:-]*+\s*+>
        | [a-z][\w:-]*+\s++[\w:-]++\s*+=[^<>]*+>?  # with attributes, even if it is never closed
        | /?(?:{_BLOCK})\s*+/?\Z
    )""",
    re.I | re.X,
)
_UNSEEN = re.compile(rf"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ufeff{SURROGATES}]")
_MAX_NESTING = 8

# `clean` leaves a text that matches this as it is, so SQL need not call it for most titles.
IS_CLEAN = "[!-%'-;=-~]+(( | & )[!-%'-;=-~]+)*"


def clean(text: str) -> str:
    """Return the text without markup, entities, control characters or repeated spaces."""
    for _ in range(2):  # &amp;amp; is common
        text = _ENTITY.sub(_character, text)
    text = _TAG.sub(lambda tag: "" if tag["inline"] else " ", _HIDDEN.sub(" ", text))
    return unicodedata.normalize("NFC", " ".join(_UNSEEN.sub("", text).split()))


def shorten(text: str, limit: int) -> str:
    """Return at most `limit` characters, ending with a whole word if that loses little."""
    if len(text) <= limit:
        return text
    kept = text[: limit - 2]
    words = kept.rpartition(" ")[0]
    return (words if len(words) > 0.8 * limit else kept[:-1]) + "..."


def value_of(text: str) -> Any:
    """Return the list or mapping that a cell holds as JSON or a Python literal, or its text."""
    if text.startswith(("[", "{", "u'", 'u"', "'")):
        try:
            return parse_literal(text)
        except ValueError:
            pass
    return text


def flatten(value: Any, separator: str = ", ", depth: int = 0) -> str:
    """Return a value as text, with lists and mappings as a person would write them."""
    if isinstance(value, dict | list | tuple) and depth > _MAX_NESTING:
        return "..."
    if isinstance(value, dict):
        pairs = {key: flatten(inner, separator, depth + 1) for key, inner in value.items()}
        text = ", ".join(f"{key}: {inner}" for key, inner in pairs.items() if inner)
        return f"({text})" if depth and text else text
    if isinstance(value, list | tuple):
        parts = (flatten(inner, separator, depth + 1) for inner in value)
        return separator.join(filter(None, parts))
    if isinstance(value, set):
        return flatten(sorted(value, key=str), separator, depth)
    return "" if value is None else clean(str(value))


def _character(entity: re.Match[str]) -> str:
    is_known = entity[1].startswith("#") or f"{entity[1]};" in html.entities.html5
    return html.unescape(entity[0]) if is_known else entity[0]
