"""The problems and conversations as JSON for the page's script, within the room that is left."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from pytest_recprompt.analysis.lookup import Compared, Lookup
from pytest_recprompt.scores.results import (
    Conversation,
    Result,
    candidate_count,
    grades_by_number,
    option_name,
)
from pytest_recprompt.text import printable, printable_lines, to_bytes, without_middle

_Item = TypeVar("_Item")

_LENGTHS = (20_000, 2000, 600)  # texts get shorter before any conversation is left out
_TOP = 30  # further down a ranking, only the relevant items are listed
_ENDINGS = {
    "length": "The reply was cut off at the token limit.",
    "context_overflow": "The request was too long for the model.",
    "content_filter": "The provider refused the request.",
}


class _Shared(dict[Hashable, int]):
    """Gives each value a place, so that one that recurs is stored once."""

    def __init__(self, shown: Callable[[Any], object]) -> None:
        self.encoded: list[bytes] = []
        self.size, self._shown = 0, shown

    def __missing__(self, value: Hashable) -> int:
        self.encoded.append(_json(self._shown(value)))
        self.size += len(self.encoded[-1]) + 1
        return self.setdefault(value, len(self))


def pack(lookup: Lookup, room: int) -> str:
    """Return as many problems and conversations as fit in `room` bytes, and what was left out."""
    run, sides = lookup.run, lookup.sides()
    head: dict[str, object] = {
        "sides": [
            {
                "name": printable(option_name(side[:2]))
                + (", as accepted" if side.accepted else ""),
                "model": printable(side.model or ""),
                "accepted": side.accepted,
                "references": references,
            }
            for side, references in zip(sides, lookup.references(), strict=True)
        ],
    }
    room -= len(_json(head)) + 200  # for the keys and counts that are added below
    texts = {text for chat in run.conversations for _, text in chat.turns}
    wanted = sum(len(to_bytes(text)) for text in texts)
    wanted += 200 * len(run.conversations)
    shared = _Shared(_all_printable)
    kept, problems = _fill(lookup.problems(), _problem, shared, room - min(room // 3, wanted))

    said = [
        (place, side, chat)
        for place, problem in enumerate(kept)
        for side, chat in sorted(problem.conversations.items())
    ]
    said.sort(key=lambda entry: entry[2].why == "all")
    for length in _LENGTHS:
        shared = _Shared(partial(_shortened, length))
        held, conversations = _fill(said, _conversation, shared, room - len(problems))
        if len(held) == len(said):
            break
    all_said = {(chat.prompt, chat.model, chat.dataset, chat.id) for chat in run.conversations}
    head["leftOut"] = {
        "problems": lookup.size() - len(kept),
        "conversations": len(all_said) - len(held),
        "shortened": length < _LENGTHS[0],
    }
    parts = (_json(head)[:-1], problems, conversations)
    return (b'%b,"problems":%b,"conversations":%b}' % parts).decode()


def _fill(
    items: Iterable[_Item], show: Callable[[_Item, _Shared], object], shared: _Shared, room: int
) -> tuple[list[_Item], bytes]:
    """Return the first items, as many as fit, and their JSON with the values that they share."""
    kept, encoded, used = [], [], 0
    for item in items:
        as_json = _json(show(item, shared))
        if (room := room - len(as_json) - 1) < shared.size:
            break
        kept.append(item)
        encoded.append(as_json)
        used = len(shared)
    parts = b",".join(shared.encoded[:used]), b",".join(encoded)
    return kept, b'{"shared":[%b],"items":[%b]}' % parts


def _problem(problem: Compared, shared: _Shared) -> dict[str, object]:
    """A side's result is the place of its outcome, then the numbers of its listed candidates."""
    first, titles = problem.first, problem.titles
    results: list[Sequence[int] | None] = []
    for row, score in zip(problem.rows, problem.scores, strict=True):
        if row is None:
            results.append(None)
            continue
        is_edited = bool(row.problem != first.problem and row.problem and first.problem)
        whole = row if is_edited or not candidate_count(first) else first
        ranking, ending = row.ranking or [], _ENDINGS.get(row.finish_reason or "", "")
        places = len(ranking), *(place or 0 for place, _ in row.grades)
        numbers, is_filled = ranking[:_TOP], max(places) > (row.ranked or 0)
        # The relevant items that have no place are either no candidates, or were not ranked.
        outside = sum(not place for place, _ in whole.grades) - len(whole.unranked_relevant)
        sizes = row.ranked, candidate_count(whole), len(numbers), outside
        outcome = score, *sizes, row.grades, ending, is_edited, is_filled
        below = _relevant_below(row, len(numbers), whole) if numbers else ()
        missed = [number or 0 for number, _ in row.unranked_relevant]
        results.append([shared[outcome], *numbers, *below, *missed])
    numbered: Iterable[tuple[int, str]] = enumerate(titles, 1)
    if len(titles) > _TOP:
        listed = {number for result in results if result for number in result[1:]}
        numbered = (pair for pair in numbered if pair[0] in listed)
    return {
        "dataset": shared[first.dataset],
        "type": shared[first.user_type or ""],
        "segments": shared[tuple(sorted(first.segments.items()))],
        "user": printable(first.user),
        "id": printable(first.id),
        "titles": {number: shared[title] for number, title in numbered},
        "results": results,
    }


def _relevant_below(row: Result, top: int, whole: Result) -> Iterator[int]:
    """Yield the numbers of the relevant items below the top, with 0 for one that is not known."""
    ranking = row.ranking or []
    for place, grade in row.grades:
        if place and top < place <= len(ranking):
            yield ranking[place - 1]
        elif place and top < place:  # the ranking is cut, but only one item may have this grade
            # An accepted row of an edited problem is all that is known of that problem.
            known = () if whole is row else grades_by_number(whole)
            alike = {number for number, its in known if its == grade}
            left = alike - {None, *ranking}
            yield (left.pop() or 0) if len(left) == 1 else 0


def _conversation(entry: tuple[int, int, Conversation], shared: _Shared) -> object:
    problem, side, conversation = entry
    return problem, side, [(shared[role], shared[text]) for role, text in conversation.turns]


def _all_printable(value: object) -> object:
    if isinstance(value, tuple):
        return list(map(_all_printable, value))
    return printable(value) if isinstance(value, str) else value


def _shortened(length: int, text: str) -> str:
    return printable_lines(without_middle(text, length))


def _json(value: object) -> bytes:
    # With no "<" in it, nothing can end the element that holds it. NaN becomes null.
    return msgspec.json.encode(value).replace(b"<", b"\\u003c")
