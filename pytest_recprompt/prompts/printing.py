"""Items as the paper's figures print them: Python dicts, numbered from 1.

This text is part of every cassette key, so it may never change.
"""

import re
from collections.abc import Iterable, Mapping

from pytest_recprompt.data.problem import FEEDBACK_KEYS, HIDDEN_KEYS, Item

# What repr() escapes depends on Python's Unicode tables: a new emoji is escaped by one version
# and printed by the next. This fixed list gives every version the same text.
_ESCAPED = re.compile(
    r"[\\\x00-\x1f\x7f-\xa0\xad\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ud800-\uf8ff\ufeff]"
)


def print_item(item: Item) -> str:
    """The item itself, without the user's feedback."""
    return _literal(_without(item, HIDDEN_KEYS | FEEDBACK_KEYS))


def print_items(items: Iterable[Item]) -> str:
    return print_numbered(_without(item, HIDDEN_KEYS) for item in items)


def print_numbered(values: Iterable[object]) -> str:
    return _literal(dict(enumerate(values, 1)))


def _without(item: Item, keys: frozenset[str]) -> Item:
    return {key: value for key, value in item.items() if key not in keys}


def _literal(value: object) -> str:
    # Below U+0100, every version escapes what the list does. Above it, an escape starts like this.
    if "\\u" not in (fast := repr(value)) and "\\U" not in fast:
        return fast
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    if not isinstance(value, str):
        return fast
    text = _ESCAPED.sub(lambda match: ascii(match[0])[1:-1], value)
    if "'" in text and '"' not in text:
        return f'"{text}"'
    return "'" + text.replace("'", "\\'") + "'"
