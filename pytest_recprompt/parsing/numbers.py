"""Reading one entry of a list: a line, or what stands between two commas."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from pytest_recprompt.data.problem import Problem
from pytest_recprompt.parsing.titles import Titles

NUMBER = r"(?<![\w.])\d{1,9}(?![\w%/]|\.\d|-\d)"
"""A whole number: no part of 4.5, 8/10, 90%, 3D or 1-10."""

_LONGEST_ENTRY = 600  # characters that are read; it bounds the work for each entry
_DECORATION = " \t\r\n*_`'\"\\\u2018\u2019\u201c\u201d[]{}<>()#"
_ALONE = re.compile(r"(\d{1,9})[\W_]*")
_LEADING = re.compile(
    rf"({NUMBER})[*_`'\"\]]*\s*(?:[:|]|[-\u2013\u2014]\s|\.\s|\)|\((?!\d{{4}}\)|stars?|out of))"
    rf"|({NUMBER})(?:\]|, \d?\.\d| +(?://|#))"
)
_AFTER_TITLE = re.compile(r"[^()\d][^():]*?(?:\(\d{4}\)[*_\s]*)?\((\d{1,3})\)")
_STATED = r"""[*_"'\\]{0,3} ?[:=#]? ?[*_"'\\]{0,3}(\d{1,9}(?:\.\d{1,9})?)"""
_STATED_PLACE = re.compile(rf"(?<![^\W_])(?:rank|ranking|ranked|position|place){_STATED}", re.I)
_STATED_SCORE = re.compile(rf"(?<![^\W_])(?:score|relevance){_STATED}", re.I)


def best_first(entries: Sequence[tuple[int, str]]) -> list[int]:
    """The numbers of (number, text) entries: by the rank or score in every text, else as given."""
    for pattern, sign in ((_STATED_PLACE, 1), (_STATED_SCORE, -1)):
        found = (pattern.search(text, 0, _LONGEST_ENTRY) for _, text in entries)
        keys = [sign * float(match[1]) for match in found if match]
        if len(keys) == len(entries):
            return [entries[place][0] for place in sorted(range(len(keys)), key=keys.__getitem__)]
    return [number for number, _ in entries]


class Labels(NamedTuple):
    """Patterns for a number that is said to be a candidate's: "Item 4", "ID: 4", "#4"."""

    label: str
    anywhere: re.Pattern[str]
    aside: re.Pattern[str]


@lru_cache(maxsize=64)
def labels_for(item: str) -> Labels:
    noun = rf"(?:{re.escape(item)}|item|product|movie|candidate|option|number|no\.|ids?)"
    label = rf"(?:{noun}(?:[ _-]?{noun}){{0,2}}[*_\"'\\]{{0,3}} ?[:=#]? ?[\"'\\\[*]{{0,3}}|#)"
    number = r"(\d{1,9})(?![\w%/]|\.\d)"
    return Labels(
        label,
        re.compile(rf"(?<![^\W_]){label}{number}", re.IGNORECASE),
        re.compile(rf"(?:[(\[\"'|]|[-,:\u2013\u2014] )\**{label}{number}|\[(\d{{1,3}})\]", re.I),
    )


class NumberReader:
    """Tells which candidate a numeral or an entry of a list stands for.

    Its methods return candidate numbers, from 1. Any other number is one that the model made up.
    """

    reads_ids = False

    def __init__(self, problem: Problem) -> None:
        self.size = len(problem.candidates)
        self.labels = labels_for(problem.item)
        self._problem = problem

    @cached_property
    def titles(self) -> Titles:
        return Titles(self._problem)

    def number(self, numeral: str | int) -> int:
        return int(numeral)

    def trim(self, entry: str) -> str:
        return entry[:_LONGEST_ENTRY].lstrip(_DECORATION)

    def read(self, entry: str) -> int | None:
        """Return the number that a line or an element of a list gives, if it gives one."""
        text = self.trim(entry)
        if found := _ALONE.fullmatch(text) or self.labels.anywhere.match(text):
            return self.number(found[1])
        # Titles come before leading numbers, since "2001: A Space Odyssey" is no number.
        if len(named := self.titles.leading(text)) == 1 and not self.reads_ids:
            return named[0]
        found = None if named and self.reads_ids else _LEADING.match(text)
        found = found or self.labels.aside.search(text) or _AFTER_TITLE.match(text)
        return self.number(found[found.lastindex or 0]) if found else None

    def mentioned(self, text: str) -> Iterator[int]:
        """Yield the numbers that running text calls candidates, as in "item 4"."""
        return map(self.number, self.labels.anywhere.findall(text))

    def may_be_cut(self, numbers: Sequence[int]) -> bool:
        """Whether the last of a list that breaks off could have gone on, as "1" to "10"."""
        longer = range(10 * numbers[-1], min(10 * numbers[-1] + 9, self.size) + 1)
        return bool(set(longer) - set(numbers))
