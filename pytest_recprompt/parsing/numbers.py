"""Reading which candidate number one entry of a list gives."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from pytest_recprompt.data.problem import Problem
from pytest_recprompt.parsing.titles import LONGEST_ENTRY, Titles

NUMBER = r"(?<![\w.])\d{1,9}(?![\w%/]|\.\d|-\d)"
"""Matches a whole number that is not part of 4.5, 8/10, 90%, 3D or 1-10."""
SCORE_WORD = r"(?:scores?|relevanc[ey]|probabilit(?:y|ies)|similarity|predicted[ _]ratings?)"

_DECORATION = " \t\r\n*_`'\"\\\u2018\u2019\u201c\u201d[]{}<>()#"
_ALONE = re.compile(r"(\d{1,9})[\W_]*")
_LEADING = re.compile(
    rf"({NUMBER})[*_`'\"\]]*\s*(?:[:|]|[-\u2013\u2014]\s|\.\s|\)|\((?!\d{{4}}\)|stars?|out of))"
    rf"|({NUMBER})(?:\]|, \d?\.\d| +(?://|#))"
)
# Any word is a label where a score follows: "Doc: 4, Relevance: 9".
_BEFORE_SCORE = re.compile(
    rf"(?!rank|place|step)[^\W\d]{{1,20}}\W{{1,4}}({NUMBER})\W{{1,6}}(?:\w+ )?{SCORE_WORD}", re.I
)
_AFTER_TITLE = re.compile(r"[^()\d][^():]*?(?:\(\d{4}\)[*_\s]*)?\((\d{1,3})\)")


class Labels(NamedTuple):
    """Patterns for a number that is said to be a candidate's: "Item 4", "ID: 4", "#4"."""

    label: str
    anywhere: re.Pattern[str]
    aside: re.Pattern[str]


@lru_cache(maxsize=64)
def _labels_for(item: str) -> Labels:
    noun = (
        rf"(?:{re.escape(item)}|item|product|movie|candidate|option|number|no\.|ids?|sku|index"
        r"|doc(?:ument)?|passage)"
    )
    nouns = rf"(?<![^\W_]){noun}(?:[ _-]?{noun}){{0,2}}"
    label = rf"(?:{nouns}[*_\"'\\]{{0,3}} ?[:=#]? ?[\"'\\\[*]{{0,3}}#?|#)"
    number = r"(\d{1,9})(?![\w%/]|\.\d)"
    return Labels(
        label,
        re.compile(rf"(?<![^\W_]){label}{number}", re.IGNORECASE),
        re.compile(rf"(?:[(\[\"'|]|[-,:\u2013\u2014] )\**{label}{number}|\[(\d{{1,3}})\]", re.I),
    )


class NumberReader:
    """Tells which candidate a numeral or an entry of a list stands for.

    Its methods return candidate numbers, from 1. A number out of range names no candidate.
    """

    reads_ids = False

    def __init__(self, problem: Problem) -> None:
        self.size = len(problem.candidates)
        self.labels = _labels_for(problem.item)
        self._problem = problem

    @cached_property
    def titles(self) -> Titles:
        return Titles(self._problem)

    def number(self, numeral: str | int) -> int:
        return int(numeral)

    def read(self, entry: str) -> int | None:
        """Return the number that a line or an element of a list gives, if it gives one."""
        text = entry[:LONGEST_ENTRY].lstrip(_DECORATION)
        if found := _ALONE.fullmatch(text) or self.labels.anywhere.match(text):
            return self.number(found[1])
        # Titles come before leading numbers, since "2001: A Space Odyssey" is no number.
        if len(named := self.titles.leading(text)) == 1 and not self.reads_ids:
            return named[0]
        found = None if named and self.reads_ids else _LEADING.match(text)
        found = found or _BEFORE_SCORE.match(text) or self.labels.aside.search(text)
        found = found or _AFTER_TITLE.match(text)
        return self.number(found[found.lastindex or 0]) if found else None

    def read_object(self, text: str) -> int | None:
        """Return the number that a JSON object gives as its candidate's, if it gives one."""
        found = self.labels.anywhere.search(text)
        return self.number(found[1]) if found else None

    def starts_entry(self, line: str) -> bool:
        """Tell whether a line is an entry of a list although it has no bullet or numbering."""
        text = line.lstrip("*")
        labelled = self.labels.anywhere.match(text) or _BEFORE_SCORE.match(text)
        return bool(labelled or re.match(r"\[#?\d+]", text))

    def mentioned(self, sentence: str) -> Iterator[int]:
        """Yield the numbers that a sentence labels as candidates: "item 4", "[4]"."""
        for found in re.finditer(rf"(?i){self.labels.anywhere.pattern}|\[(\d{{1,4}})\]", sentence):
            yield self.number(found[1] or found[2])

    def names_several(self, sentence: str) -> bool:
        """Tell whether a sentence names several ids, which makes it a ranking."""
        return False

    def may_be_cut(self, numbers: Sequence[int]) -> bool:
        """Tell whether a cut-off list may end inside a number, as "[4, 1" may inside 10."""
        longer = range(10 * numbers[-1], min(10 * numbers[-1] + 9, self.size) + 1)
        return bool(set(longer) - set(numbers))
