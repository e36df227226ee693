"""Which of a reply's lists is its answer, judged by the words that lead up to each."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pytest_recprompt.parsing.find_lists import Form, FoundList

_REACH = 120  # characters before a list that can bear on it


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


FINAL = _pattern(
    r"(?<![^\W_])(?:(?:final|revised|updated|corrected)(?:[ _]\w+){0,4}|answer|correction)"
    r"[*_\"']{0,3}(?: is\b| ?[:=\n])"
)
_CLAUSE_BREAK = _pattern(r"[.!?](?!\w)|[;,\]\n]|\b(?:but|so|however)\b")
_DECORATION = " \t\n*_`\"'\\({[#>-|"
_INTRODUCES = _pattern(r"(?:\A|[:=]|\b(?:is|are|be))\Z")
_OTHER_NUMBERS = r"(?<![^\W_])(?:ratings?|rated|scores?|stars?|years?|history|watched|confidences?)"
_LABELS_OTHER_NUMBERS = _pattern(rf"{_OTHER_NUMBERS}(?: (?:is|are|were|items|given))*\W*\Z")
_MENTIONS_OTHER_NUMBERS = _pattern(rf"{_OTHER_NUMBERS}\b")
_ABOUT_RANKING = _pattern(
    r"\b(?:rank|order|sort|recommend|analy|match|align|according|considering)|\b(?:by|on|from)\b"
)
_REJECTS = _pattern(
    r"n['\u2019]t\b|(?<![^\W_])(?:not|cannot|unable|least|worst|weak\w*|lower|bottom|rest|others"
    r"|remaining|exclude\w*|rejected|dislike\w*|avoid|previous\w*)(?![^\W_])"
)
_BEST_FIRST = _pattern(r"\b(?:best|most|top|highest)\b.{0,30}?\bto (?:the )?(?:worst|least|bottom)")
_WORST_FIRST = _pattern(r"\b(?:worst|least)\b.{0,30}?\bto (?:the )?(?:best|most)\b")
_LABELS_CANDIDATES = _pattern(r"\A\W*(?:the |here are the )?candidates?(?: \w+){0,2}\W*\Z")


class _Reading(NamedTuple):
    """A list with its merits, which compare in this order."""

    is_trusted: bool
    is_list: bool
    is_reordered: bool
    is_stated: bool
    is_bracketed: bool
    size: int
    start: int
    numbers: list[int]
    is_final: bool
    unknown: int


def pick_list(listings: Iterable[FoundList], text: str, size: int) -> tuple[list[int], int]:
    """Return the answer's candidate numbers, and how many of its entries are no candidate."""
    readings = [reading for one in listings if (reading := _read(one, text, size))]
    made_up = max((one.unknown for one in readings if not one.numbers), default=0)
    readings = [one for one in readings if one.numbers]
    since = max((one.start for one in readings if one.is_final), default=0)
    if not (best := max((one for one in readings if one.start >= since), default=None)):
        return [], made_up
    # "So the top three are..." repeats the start of a fuller list.
    fuller = (
        one for one in readings if one.numbers[: best.size] == best.numbers and one.is_reordered
    )
    best = max((best, *fuller), key=lambda one: one.size)
    return best.numbers, best.unknown


def _read(listing: FoundList, text: str, size: int) -> _Reading | None:
    numbers = [number for number in dict.fromkeys(listing.numbers) if 1 <= number <= size]
    before = text[max(0, listing.start - _REACH) : listing.start]
    lead = re.sub(r"```\w*", "", before).rstrip(_DECORATION)
    starts_line = "\n" in before[len(lead) :]
    clause = _CLAUSE_BREAK.split(lead)[-1].strip()
    is_stated = starts_line or listing.form is Form.LINES or bool(_INTRODUCES.search(clause))
    if _WORST_FIRST.search(clause):
        numbers.reverse()
    is_reordered = numbers != list(range(1, len(numbers) + 1))
    is_final = is_stated and bool(FINAL.search(clause + "\n"))

    is_doubtful = _is_something_else(clause, is_stated)
    if not is_reordered and _LABELS_CANDIDATES.search(clause):
        return None
    # All the candidates in a new order are hardly ever anything but a ranking.
    if is_doubtful and not (is_reordered and len(numbers) == size > 5):
        return None
    # Lines 1, 2, 3... are most often a walk through the candidates on the way to the answer.
    is_walk = listing.form is Form.LINES and not is_reordered and not is_final
    return _Reading(
        is_trusted=not is_doubtful and not is_walk,
        is_list=len(numbers) > 2 or (len(numbers) == 2 and is_stated),
        is_reordered=is_reordered or is_final,
        is_stated=is_stated and listing.form is not Form.SENTENCE,
        is_bracketed=listing.form is Form.BRACKETS,
        size=len(numbers),
        start=listing.start,
        numbers=numbers,
        is_final=is_final and not is_doubtful,
        unknown=len(set(listing.numbers)) - len(numbers),
    )


def _is_something_else(clause: str, is_stated: bool) -> bool:
    """After "her ratings were" come ratings, but after "sorted by rating" comes a ranking."""
    if _REJECTS.search(clause) and not (_BEST_FIRST.search(clause) or _WORST_FIRST.search(clause)):
        return True
    other_numbers = _LABELS_OTHER_NUMBERS if is_stated else _MENTIONS_OTHER_NUMBERS
    return bool(other_numbers.search(clause)) and not _ABOUT_RANKING.search(clause)
