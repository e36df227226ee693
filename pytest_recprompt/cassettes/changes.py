"""What a cassette says it was recorded with, and how that differs from now."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, zip_longest
from os.path import commonprefix
from typing import Any

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Header
from pytest_recprompt.llm.key import generation_settings
from pytest_recprompt.llm.model import Model, fingerprint
from pytest_recprompt.prompts.chat import Message

Sent = Sequence[tuple[list[Message], Mapping[str, Any]]]
"""One problem's requests, each with its turn's settings."""

_CONTEXT, _LONGEST_CHANGE, _MOST_LINES = 60, 400, 40


def describe(model: Model, problem_id: str, sent: Sent) -> Header:
    """Return the header of a cassette that keeps these requests in full."""
    requests = [messages for messages, _ in sent]
    turn_settings = [_shown(settings) for _, settings in sent if settings]
    return Header(
        model={"name": model.name, "id": model.id, "revision": model.revision},
        settings=_shown(model.settings),
        turn_settings=[
            shown for n, shown in enumerate(turn_settings) if shown not in turn_settings[:n]
        ],
        user=problem_id,
        # Leave out each request that the next one only continues or repeats.
        requests=[a for a, b in pairwise([*requests, []]) if b[: len(a)] != a],
    )


def _shown(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        # Text may be a credential under a name that we do not know.
        name: value if isinstance(value, int | float) else fingerprint(value)
        for name, value in generation_settings(settings).items()
    }


def changes(recorded: Header, current: Header, since: str = "recorded") -> list[str]:
    """Return lines that say how the model, its settings and the conversation have changed."""
    whose = "The model's" if "id" in recorded.model else "The ranker's"
    lines = [
        *_changed(whose, recorded.model, current.model),
        *_changed("The model's", recorded.settings, current.settings),
    ]
    for old, new in zip_longest(recorded.turn_settings, current.turn_settings):
        lines += _changed("A turn's", old or {}, new or {})
    if diff := list(_diff(_lines(recorded.requests), _lines(current.requests))):
        more = [f"  and {len(diff) - _MOST_LINES:,} more lines"] if len(diff) > _MOST_LINES else []
        lines += [
            f"The conversation for problem {recorded.user!r} changed (- {since}, + current):",
            *diff[:_MOST_LINES],
            *more,
        ]
    return lines


def edit(accepted: Header, current: Header, *, with_text: bool) -> list[str]:
    """Return lines that say what was edited since a cell was accepted, leaving replies out."""
    if not (accepted.model and current.model):
        return []
    sides = []
    for header in (accepted, current):
        requests = header.requests if with_text and accepted.user == current.user else []
        asked = [[turn for turn in turns if turn["role"] != "assistant"] for turns in requests]
        sides.append(replace(header, requests=asked))
    return changes(sides[0], sides[1], since="accepted")


def _changed(whose: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        if (before := old.get(name)) != (after := new.get(name)):
            hidden = any(str(value).startswith("sha256:") for value in (before, after))
            yield f"{whose} {name} changed" + ("." if hidden else f" from {before!r} to {after!r}.")


def _lines(requests: Sequence[Sequence[Message]]) -> list[str]:
    return [
        line
        for messages in requests
        for message in messages
        for line in (f"[{message['role']}]", *message["content"].split("\n"))
    ]


def _diff(old: list[str], new: list[str]) -> Iterator[str]:
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(1):
        if group[0][1]:
            yield "  ..."
        for tag, a, a_end, b, b_end in group:
            removed, added = old[a:a_end], new[b:b_end]
            if tag == "equal":
                yield from (f"  {_cut(line, 0, 0, 2 * _CONTEXT)}" for line in removed)
                continue
            # A line of items runs to thousands of characters: show where it starts to differ.
            shared = [_shared_ends(*pair) for pair in zip(removed, added, strict=False)]
            for sign, lines in (("-", removed), ("+", added)):
                for line, ends in zip_longest(lines, shared):
                    same_start, same_end = ends or (0, 0)
                    yield f"{sign} {_cut(line, same_start, same_end, _LONGEST_CHANGE)}"


def _shared_ends(old: str, new: str) -> tuple[int, int]:
    """Return the lengths of the start and of the end that two lines have in common."""
    start = len(commonprefix([old, new]))  # noqa: RUF071
    return start, len(commonprefix([old[start:][::-1], new[start:][::-1]]))  # noqa: RUF071


def _cut(line: str, same_start: int, same_end: int, longest: int) -> str:
    start = max(0, same_start - _CONTEXT)
    end = min(len(line), len(line) - same_end + _CONTEXT, start + longest)
    return f"{'...' if start else ''}{line[start:end]}{'...' if end < len(line) else ''}"
