"""Deciding which of a reply's lists is its answer, by their form and the words before each."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

from pytest_recprompt.parsing.find_lists import Form, FoundList
from pytest_recprompt.parsing.introductions import (
    Introduction,
    empty_keys,
    key_priority,
    read_introduction,
)

_LONGEST_INTRODUCTION = 120  # characters
_NO_ANSWER = re.compile(
    r"\b(?:answer|(?:final |(?<!\w ))ranking)(?: is)?[\s:=*`\"'>]{1,12}"
    r"(?:\[\s*\]|(?:none|null|n/a)\W*\Z)",
    re.IGNORECASE,
)
_LETTER = re.compile(r"[^\W\d]")
_IS_SPOKEN_OF = re.compile(r" (?:are|were)\b", re.IGNORECASE)


class _Merits(NamedTuple):
    """The signs that a list is the answer. Lists are compared by these, in this order."""

    is_trusted: bool
    """It is not called something else, and is no series of remarks in the given order."""
    is_list: bool
    is_reordered: bool
    is_stated: bool
    is_bracketed: bool
    is_unqualified: bool
    """No negative word comes before it, and no remark such as "were dropped" after it."""
    size: int
    start: int
    end: int


class _Contender(NamedTuple):
    """A list that could be the answer."""

    merits: _Merits
    numbers: list[int]
    """Its candidates, best first, without repeats."""
    unknown: int
    """How many of its entries name no candidate."""
    found: FoundList
    introduction: Introduction

    @property
    def is_final(self) -> bool:
        return self.introduction.is_final and not self.introduction.is_doubtful

    def precedence(self) -> tuple[_Merits, list[int], bool, int]:
        return self.merits, self.numbers, self.is_final, self.unknown


def pick_list(lists: Iterable[FoundList], text: str, size: int) -> tuple[list[int], int] | None:
    """Return the answer's candidate numbers, and how many of its entries are no candidate.

    The result is None if several lists could be the answer, or the answer has two readings.
    """
    lists = [found for found in lists if found.numbers or found.is_unclear]
    letter_in = cache(partial(_LETTER.search, text))  # many lists can share one long line
    judged = [
        contender
        for found, introduction in _outside_entries(lists, text)
        if (contender := _judge(found, introduction, text, size, letter_in))
    ]
    if (chosen := _chosen_by_key(judged, text)) is None:
        return None
    # A final answer, even an empty one, withdraws the lists before it.
    finals = [other.found.start for other in chosen if other.is_final and other.numbers]
    since = max([0, *finals, *(empty.start() for empty in _NO_ANSWER.finditer(text))])
    standing = [other for other in chosen if other.found.start >= since]
    if any(other.found.is_unclear for other in standing):
        return None
    if not (standing := [other for other in standing if other.numbers]):
        return [], max((other.unknown for other in chosen if not other.numbers), default=0)
    best = max(standing, key=_Contender.precedence)
    if best.introduction.may_be_rejected:
        # It is a list of rejected items if a plainly introduced list ranks other candidates.
        listed = set(best.numbers)
        rivals = [
            other
            for other in standing
            if other.merits.is_stated and other.merits.is_list and listed.isdisjoint(other.numbers)
            if not other.introduction.may_be_rejected
        ]
        best = max(rivals, key=_Contender.precedence, default=best)
    if not best.is_final and len(sections := _sections(best, standing)) > 1:
        return _read_sections(sections)
    longer = [other for other in chosen if _extends(other, best)]
    best = max([best, *longer], key=lambda other: other.merits.size)
    return best.numbers, best.unknown


def json_objects(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each outermost pair of braces. The last may be cut off."""
    depth = start = 0
    for brace in re.finditer(r"[{}]", text):
        if brace[0] == "{":
            start, depth = start if depth else brace.start(), depth + 1
        elif depth and not (depth := depth - 1):
            yield start, brace.end()
    if depth:
        yield start, len(text)


def _outside_entries(lists: list[FoundList], text: str) -> Iterator[tuple[FoundList, Introduction]]:
    """Yield the lists that are no part of another's entry, each with what introduces it.

    An entry's words are about its item. They neither hold the answer nor introduce the next list.
    """
    long_lists = [found for found in lists if len({line.start for line in found.entries}) > 1]
    entries = sorted(
        (line.start, line.end, line is found.entries[-1])
        for found in long_lists
        for line in found.entries
    )
    arrays = sorted(
        (found.start, found.end)
        for found in lists
        if len(found.numbers) > 1 and text.startswith("{", found.start)
    )
    ends = sorted(
        found.end for found in long_lists if ":" not in text[max(0, found.end - 4) : found.end]
    )
    for found in lists:
        start, before = found.start, bisect_right(ends, found.start)
        earliest = max(0, start - _LONGEST_INTRODUCTION, ends[before - 1] if before else 0)
        introduction = read_introduction(text[earliest:start], found.form)
        is_long = len(found.numbers) > 1
        if place := bisect_right(entries, (start,)):
            entry_start, entry_end, is_last = entries[place - 1]
            # The remark on the last candidate may go on to give the answer.
            is_set_apart = (
                is_long or "\n" in text[max(entry_start, start - _LONGEST_INTRODUCTION) : start]
            )
            is_answer = (
                is_last and is_set_apart and (introduction.is_final or introduction.names_a_ranking)
            )
            # A run of numbers can take in the numbering of the next line.
            is_inside = start < entry_end and found.end <= entry_end + len("\n100")
            if is_inside and not found.entries and not is_answer:
                continue
        place = bisect_right(arrays, (start,))
        is_field = place and found.end <= arrays[place - 1][1] and found.form is not Form.PAIRS
        if not is_field or (is_long and key_priority(introduction.key) > 1):
            yield found, introduction


def _chosen_by_key(contenders: list[_Contender], text: str) -> list[_Contender] | None:
    """Keep, of the lists in each JSON object, those whose key names the ranking.

    The result is None if an object has different lists and their keys do not decide.
    """
    objects = list(json_objects(text))

    def object_around(contender: _Contender) -> tuple[int, int] | None:
        start = contender.found.start
        place = bisect_right(objects, (start, len(text)))
        return objects[place - 1] if place and start < objects[place - 1][1] else None

    def priority(contender: _Contender) -> int:
        return key_priority(contender.introduction.key)

    chosen: list[_Contender] = []
    in_order = sorted(contenders, key=lambda contender: contender.found.start)
    for span, group in groupby(in_order, object_around):
        inside = list(group)
        if not span or not (keyed := [other for other in inside if other.introduction.key]):
            chosen += inside
            continue
        highest = max(map(priority, keyed))
        if highest < 0 or any(key_priority(key) > highest for key in empty_keys(text, *span)):
            continue
        named = [other for other in keyed if priority(other) == highest]
        longest = max(named, key=lambda other: other.merits.size)
        for other in named:
            is_its_top = longest.numbers[: other.merits.size] == other.numbers
            if other.introduction.key != longest.introduction.key and not is_its_top:
                return None
        chosen += named if highest else [other for other in inside if priority(other) == 0]
    return chosen


def _sections(best: _Contender, contenders: list[_Contender]) -> list[_Contender]:
    """Return `best` and the lists that are laid out like it but hold mostly other candidates."""

    def layout(contender: _Contender) -> str:
        if entries := contender.found.entries:
            return "bullets" if entries[0].place is None else "numbers"
        return contender.introduction.key

    def is_section(other: _Contender) -> bool:
        is_rejected = other.introduction.may_be_rejected and other.found.start > best.found.start
        shared = len(listed.intersection(other.numbers))
        is_different = 2 * shared <= min(other.merits.size, best.merits.size)
        is_alike = layout(best) != "" and layout(other) == layout(best)
        return is_alike and is_different and other.merits.is_stated and not is_rejected

    listed = set(best.numbers)
    return [other for other in contenders if other is best or is_section(other)]


def _read_sections(sections: list[_Contender]) -> tuple[list[int], int] | None:
    """Return the ranking in several sections, if their headings tell how they relate."""
    named = [section for section in sections if section.introduction.names_a_ranking]
    if len(joined := [section for section in named if not section.introduction.names_a_part]) != 1:
        return None
    # "Top picks" may go on under "Also good". Nothing before it is part of the ranking.
    later = [section for section in sections if section.found.start > joined[0].found.start]
    joined += [section for section in later if section.introduction.names_a_part]
    numbers = [number for section in joined for number in section.numbers]
    return list(dict.fromkeys(numbers)), sum(section.unknown for section in joined)


def _extends(whole: _Contender, part: _Contender) -> bool:
    """Tell whether `part` only repeats the top of `whole`, or is `whole` without its first line."""
    if whole.numbers[1:] == part.numbers and whole.found.start < part.found.start < whole.found.end:
        return True
    merits = whole.merits
    is_aside = part.merits.is_stated and not (merits.is_stated or merits.is_bracketed)
    return (
        whole.numbers[: part.merits.size] == part.numbers and merits.is_reordered and not is_aside
    )


def _judge(
    found: FoundList,
    introduction: Introduction,
    text: str,
    size: int,
    letter_in: Callable[[int, int], object],
) -> _Contender | None:
    """Return a list with its merits, or None if it cannot be the answer."""
    numbers = [number for number in dict.fromkeys(found.numbers) if 1 <= number <= size]
    if introduction.is_worst_first:
        numbers.reverse()
    is_reordered = numbers != list(range(1, len(numbers) + 1))
    if not is_reordered and introduction.is_the_candidates:
        return None
    # All the candidates in a new order are hardly ever anything but a ranking.
    if introduction.is_doubtful and not (is_reordered and len(numbers) == size > 5):
        return None
    # Remarks on candidates 1, 2, 3... are most often reasoning that comes before the answer.
    in_lines = found.form is Form.LINES
    has_words = in_lines and bool(letter_in(found.start, found.end))
    is_reasoning = has_words and not (
        is_reordered or introduction.is_final or introduction.names_a_ranking
    )
    merits = _Merits(
        is_trusted=not introduction.is_doubtful and not is_reasoning,
        is_list=len(numbers) > 2 or (len(numbers) == 2 and introduction.is_stated),
        is_reordered=is_reordered
        or introduction.is_final
        or (in_lines and not is_reasoning and len(numbers) < size),
        is_stated=introduction.is_stated and found.form is not Form.SENTENCE,
        is_bracketed=found.form is Form.BRACKETS,
        is_unqualified=not introduction.has_negative_word
        and not _IS_SPOKEN_OF.match(text, found.end),
        size=len(numbers),
        start=found.start,
        end=found.end,
    )
    return _Contender(merits, numbers, len(set(found.numbers)) - len(numbers), found, introduction)
