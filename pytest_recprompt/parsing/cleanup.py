"""Preparing a reply to be read, by removing thoughts and rewriting escapes and unusual symbols."""

import json
import re
import unicodedata
from collections.abc import Iterable

# A tag is known by its name, whatever its brackets: <think>, [/THINK], <|end_of_thought|>.
_THOUGHT_TAG = re.compile(
    r"(?P<bracket>[<\[\u25c1\u3010\u27e8])(?=[|\uff5c/a-z])[|\uff5c]?(?P<slash>/)?(?:[a-z]{1,12}:)?"
    r"(?:(?:begin|start|inner|internal|(?P<end>end))[_ \u2581]?(?:of[_ \u2581])?)?"
    r"(?P<name>think(?:ing)?|thoughts?|reason(?:ing)?|analysis|scratch_?pad|reflection|monologue)"
    r"(?:_(?:start|begin|process|(?P<last>end)))?[|\uff5c]?[>\]\u25b7\u3011\u27e9]"
    r"|<\|channel\|?>(?:analysis|thought)|Here is my thought process:"
    r"|(?P<final><\|channel\|>final(?:<\|message\|>)?|<channel\|>|assistantfinal)"
    r"|(?P<response>Here is my response:)",
    re.IGNORECASE,
)
_THOUGHT_FENCE = re.compile(r"```(?:think(?:ing)?|thoughts?|reasoning)\n.*?(?:```|\Z)", re.DOTALL)
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})++|\\[\\/nrt]")
# Numbers in circles, in parentheses and on keycaps. Raised ones are footnotes, so they stay.
_ENCLOSED = "\u2460-\u249b\u24eb-\u24fe\u2776-\u2793\u3251-\u325f\u32b1-\u32bf\U0001f51f"
_ENCLOSED_NUMBER = re.compile(
    rf"([{_ENCLOSED}]|\d\ufe0f?\u20e3)"
    rf"(?:(?P<another>(?= ?(?:[{_ENCLOSED}]|\d\ufe0f?\u20e3)))|(?P<marks> ?(?=[^\Wa-z]|[\[*#])))?"
)
_PUNCTUATION = str.maketrans(
    "\uff3b\uff3d\u3010\u3011\uff08\uff09\uff5b\uff5d\uff0c\u3001\u060c\uff1a\uff1b\uff1e\u227b"
    "\uff1d\uff0e\xa0\u202f\u3000",
    "[][](){},,,:;>>=.   ",
)


def without_thoughts(reply: str) -> str:
    """Return the reply without what stands between a reasoning model's tags.

    The opening tag is missing if the chat template wrote it, and the closing tag if the reply was
    cut off.
    """
    reply = _THOUGHT_FENCE.sub("", reply)
    kept: list[str] = []
    start, opening = 0, None
    for tag in _THOUGHT_TAG.finditer(reply):
        if tag["response"] and not opening:
            continue
        if not any(tag.group("slash", "end", "last", "final", "response")):
            opening = opening or tag
            continue
        if opening:
            kept.append(reply[start : opening.start()])
        else:
            kept.clear()
        start, opening = tag.end(), None
    # An unclosed "[Reasoning]" is a heading, so the text after it stays.
    is_cut_off = opening and (opening["bracket"] != "[" or opening["name"] == "THINK")
    return "\n".join([*kept, reply[start : opening.start() if opening and is_cut_off else None]])


def unescape(text: str) -> str:
    """Return the text with JSON's escapes decoded, except for escaped quotation marks."""
    return _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text).replace("\r\n", "\n")


def plain_symbols(text: str) -> str:
    """Return the text with ASCII in place of enclosed numbers and other scripts' punctuation."""
    return text if text.isascii() else _ENCLOSED_NUMBER.sub(_digits, text.translate(_PUNCTUATION))


def blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Return the text with a NUL for each character in these spans, which hides them."""
    parts, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            parts += [text[done:start], "\0" * (end - max(start, done))]
            done = end
    return "".join([*parts, text[done:]])


def _digits(found: re.Match[str]) -> str:
    number = int(unicodedata.numeric(found[1][0], 10))  # only the keycap 10 has no value
    if found["marks"] is not None:
        return f"{number}. "  # it numbers the entry that follows
    return f"{number}" if found["another"] is None else f"{number} "
