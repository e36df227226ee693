"""Where to ask Anthropic to cache: at the end of an opening that several requests share.

A write costs a quarter more than plain input and a read a tenth of it, so one read pays for it.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import to_bytes

MARKS = "recprompt_cache_marks"
"""The setting that takes a request's marks to the provider. It is added after the key is made."""

_MOST_MARKS = 4

# Before a blank line, and never so that a block is blank, which Anthropic refuses.
_BREAK = re.compile(r"(?<=\S)(?=\n\n+\S)")
# A change of any other setting, such as the schema or the thinking budget, may void the cache.
_KEEP_THE_CACHE = "max_tokens", "max_completion_tokens", "temperature", "top_p", "top_k", "stop"


class Opening(NamedTuple):
    """The start of a request, up to the end of a paragraph. Equal texts have equal openings."""

    message: int
    end: int
    """The place in that message's text."""
    size: int
    """The bytes up to there."""
    digest: bytes


def openings(
    messages: Sequence[Message], settings: Mapping[str, Any], shortest: float
) -> list[Opening]:
    """Return a request's openings of `shortest` bytes or more, the shortest first."""
    deciding = {name: settings[name] for name in sorted(settings) if name not in _KEEP_THE_CACHE}
    digest, size, found = hashlib.sha256(ascii(deciding).encode()), 0, []
    for place, message in enumerate(messages):
        digest.update(f"\0{message['role']}\0".encode())
        end = 0
        for paragraph in _BREAK.split(message["content"]):
            digest.update(data := to_bytes(paragraph))
            end, size = end + len(paragraph), size + len(data)
            if size >= shortest and paragraph.strip():
                found.append(Opening(place, end, size, digest.digest()))
    return found


def shared(requests: Collection[Sequence[Opening]]) -> set[Opening]:
    """Return the openings that two or more requests share, and after which they differ or end."""
    counts = Counter(opening for request in requests for opening in request)
    return {
        opening
        for request in requests
        for opening, longer in zip(request, [*request[1:], None], strict=False)
        if counts[opening] > max(1, counts[longer] if longer else 0)
    }


def expected_use(
    requests: Iterable[tuple[Sequence[Message], Mapping[str, Any]]], shortest: float
) -> tuple[int, int]:
    """Return the bytes that one problem's requests would read from the cache, and write to it."""
    by_request = [openings(messages, settings, shortest) for messages, settings in requests]
    marked, cached, read, written = shared(by_request), set[Opening](), 0, 0
    for request in by_request:
        marks = [opening for opening in request if opening in marked]
        known = max((mark.size for mark in marks if mark in cached), default=0)
        read += known
        written += marks[-1].size - known if marks else 0
        cached.update(marks)
    return read, written


def with_marks(messages: Sequence[Message], marks: Sequence[Opening]) -> list[dict[str, Any]]:
    """Return the messages, cut into blocks at the marks. Their text stays as it is."""
    marked: list[dict[str, Any]] = [*messages]
    for place in {mark.message for mark in marks}:
        text, start, blocks = messages[place]["content"], 0, list[dict[str, Any]]()
        for mark in (mark for mark in marks if mark.message == place):
            blocks.append({"type": "text", "text": text[start : mark.end]})
            # Anthropic takes few marks. Earlier ones still end a block, as when it was cached.
            if mark in marks[-_MOST_MARKS:]:
                blocks[-1]["cache_control"] = {"type": "ephemeral"}
            start = mark.end
        rest = [{"type": "text", "text": text[start:]}] if text[start:] else []
        marked[place] = {**messages[place], "content": blocks + rest}
    return marked
