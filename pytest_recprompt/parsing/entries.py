"""Reading a list's entries: the candidate that each names by number or id, and its score."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from pytest_recprompt.data.problem import Problem
from pytest_recprompt.parsing.cleanup import unescape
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

_FIRST_CODE = 100_000_000
_SHORT_NUMERAL = re.compile(r"0|[1-9][0-9]{0,7}")
# A letter or a digit, but no East Asian one, since those scripts put no space around an id.
_LETTER = r"[^\W_\u2e80-\u9fff\uac00-\ud7af]"
_COMMA = re.compile(r"""["'`]? ?[,>] ?["'`]?|\r?\n(?=[\w-]+\r?\n)""")
_END_OF_ENTRY = re.compile(r"""["'`]?(?: ?[,>\]}\r\n]|\Z)""")
# The English words "A" and "I" must not be taken for candidates with those ids.
_ARTICLE = re.compile(r"[AaI](?:'| (?!and |then |or |is |first)[a-z])")
_ONE_WORD = re.compile(r"""(\w[^\s"'`*,()]*+)["'`*\\]*(?:\s*\Z| [-\u2013\u2014(]|(?<=:) )""")
_ID_FIELD = re.compile(
    r"""(?i:(?<![^\W_])(?:id|sku|item|product)|(?-i:Id))["']?: ?["']?#?(\d{1,9})["']?\s*(?:,|\Z)"""
)
_CODE_FIELD = re.compile(r""": ?["']?#(\d{9})["']?\s*(?:,|\Z)""")
_NUMERIC_FIELD = re.compile(r""": ?["']?(\d{1,9})["']?\s*(?:,|\Z)""")
_SET_APART = re.compile(
    r"(?:\A|[(\[|]|[-,:\u2013\u2014] )(?:\w+:? ?)?[*`\"']*#(\d{9})|#(\d{9})\W*\Z"
)
_PAIR = re.compile(
    r"#?(\d{1,9})[*`\"']*(?: [-\u2013\u2014|]|:| ?(?:[-=]>|\u2192)) ?[*`\"']*#?(\d{1,9})"
    r"(?:\W*\Z|[*`\"']*(?::| [-\u2013\u2014(|]))"
)

_VALUE = r"""[*_"'\\]{0,3}(?: ?[:=#]| of| is)? ?[*_"'\\]{0,3}(-?\d{1,9}(?:\.\d{1,20})?(?:e-\d+)?)"""
_RANK = re.compile(rf"(?<![^\W_])(?:rank|ranking|ranked|position|place){_VALUE}", re.IGNORECASE)
_SCORE = re.compile(rf"(?<![^\W_]){SCORE_WORD}{_VALUE}", re.IGNORECASE)
# "Item 4 (0.9)", "Alien: 7/10". Other numbers could be a price, a size or the public's rating.
_UNNAMED_SCORE = re.compile(
    r"\A(?:\w+: ?#?\d+|[^:,]*?)[\]*]{0,3}(?:[,:(|]| -) ?(-?[01]\.\d+|\d{1,3}(?=/10|%))"
    r"(?:/10+|%)?(?:\W*\Z|\)| [-|])"
)
_GRADE_IN_WORDS = re.compile(rf"{SCORE_WORD}[*\"']*: ?[*\"']*[a-z]", re.IGNORECASE)
_SAYS_WHAT = re.compile(
    rf"(?:({SCORE_WORD})|rank|position|place)[^.\n]{{0,20}}\s*\Z", re.IGNORECASE
)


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

    @property
    def has_looked_for_titles(self) -> bool:
        return "titles" in vars(self)

    def number(self, numeral: str | int) -> int:
        return int(numeral)

    def read(self, entry: str) -> int | None:
        """Return the number that a line or an element of a list gives, if it gives one."""
        text = entry[:LONGEST_ENTRY].lstrip(_DECORATION)
        if found := _ALONE.fullmatch(text) or self.labels.anywhere.match(text):
            return self.number(found[1])
        # Titles come before leading numbers, since "2001: A Space Odyssey" is a title.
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


class IdReader(NumberReader):
    """Tells which candidate an id stands for, in a text that `encode` has rewritten.

    Ids can be any text, so they are replaced by codes such as "#100000004". Lists of ids are then
    found as lists of numbers are. An id that is a short numeral stays as it is written, since only
    its place in the reply tells it from a score or from a list's numbering.
    """

    reads_ids = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._ids = [str(item["id"]) for item in problem.candidates]
        self._numbers: dict[int, int] = {}  # by numeral or code
        self._codes: dict[str, int] = {}  # by spelling
        for number, name in enumerate(self._ids, 1):
            if _SHORT_NUMERAL.fullmatch(name):
                self._numbers[int(name)] = number
            elif name.strip():
                self._numbers[_FIRST_CODE + number] = number
                self._codes |= dict.fromkeys(_spellings(name), _FIRST_CODE + number)
        self._made_up: dict[str, int] = {}
        # "b2" is not an id inside "b2-x", nor inside "b2.1" where ids hold dots.
        marks = re.escape("".join(set("".join(self._codes)) & set("./:+@~=&#|") | set("-_")))
        self._token = re.compile(rf"{_LETTER}++(?:[{marks}]{_LETTER}++)*+|\S")
        self._goes_on = re.compile(rf"(?<={_LETTER})[{marks}]?{_LETTER}|[+#]")
        self._shapes = {shape for name in self._codes for shape in _shapes(name)}

    def encode(self, text: str) -> str:
        """Replace each candidate's id with its code, and each word that looks like an id too."""
        lengths: dict[str, set[int]] = defaultdict(set)  # by an id's first token
        for name in self._codes:
            lengths[self._token.findall(name)[0]].add(len(name))
        parts, end, next_entry = [], 0, None
        for token in self._token.finditer(text):
            start = token.start()
            is_a_mark = len(token[0]) == 1 and token[0] not in lengths and not token[0].isalnum()
            if is_a_mark or start < end or _ARTICLE.match(text, start):
                continue
            names = (text[start : start + length] for length in lengths.get(token[0], ()))
            known = [
                name
                for name in names
                if name in self._codes and not self._goes_on.match(text, start + len(name))
            ]
            if known:
                name = max(known, key=len)
            elif self._is_made_up(token, after_id=start == next_entry):
                name = token[0]
            else:
                continue
            parts += [text[end:start].removesuffix("#"), f"#{self._code(name)}"]
            end = start + len(name)
            if text[end : end + 1].isalpha() or text.startswith("_", end):
                parts.append(" ")  # so that the code is a whole number
            next_entry = gap.end() if (gap := _COMMA.match(text, end)) else None
        return "".join([*parts, text[end:]])

    def number(self, numeral: str | int) -> int:
        return self._numbers.get(int(numeral), self.size + 1 + int(numeral))

    def read(self, entry: str) -> int | None:
        text = entry[:LONGEST_ENTRY].lstrip(" \n*`\"'")
        pair = _PAIR.match(text)
        if pair and self.number(pair[1]) > self.size and self._is_plainly_an_id(pair[2]):
            return self.number(pair[2])  # a seen item, and the candidate that it leads to
        if found := _SET_APART.search(text):
            return self.number(found[1] or found[2])
        if (number := super().read(entry)) is not None:
            return number
        if (found := re.match(NUMBER, text)) and self._is_plainly_an_id(found[0]):
            return self.number(found[0])
        return self.number(self._code(word[1])) if (word := _ONE_WORD.match(text)) else None

    def read_object(self, text: str) -> int | None:
        if found := _ID_FIELD.search(text) or _CODE_FIELD.search(text):
            return self.number(found[1])
        fields = _NUMERIC_FIELD.findall(text)
        return next(map(self.number, filter(self._is_plainly_an_id, fields)), None)

    def starts_entry(self, line: str) -> bool:
        first = re.match(NUMBER, line.lstrip("*`"))
        return bool(first and self._is_plainly_an_id(first[0])) or super().starts_entry(line)

    def mentioned(self, sentence: str) -> Iterator[int]:
        pattern = rf"(?i:({self.labels.label}|\[))?(?<![$\u20ac\xa3])({NUMBER})"
        for found in re.finditer(pattern, sentence):
            if found[1] or self._is_plainly_an_id(found[2]):
                yield self.number(found[2])

    def names_several(self, sentence: str) -> bool:
        return len(set(self.mentioned(sentence))) > 1

    def may_be_cut(self, numbers: Sequence[int]) -> bool:
        if numbers[-1] > self.size:
            return True
        last, listed = self._ids[numbers[-1] - 1], set(numbers)
        return any(
            name.startswith(last) and number not in listed
            for number, name in enumerate(self._ids, 1)
        )

    def _is_plainly_an_id(self, numeral: str) -> bool:
        """Tell whether a candidate has this id, and it is unlikely to be a count or a year."""
        value = int(numeral)
        return value in self._numbers and value > 100 and not 1900 <= value <= 2050

    def _is_made_up(self, token: re.Match[str], after_id: bool) -> bool:
        """Tell by its place or its shape whether an unknown word was meant as an id."""
        word, text = token[0], token.string
        if word.isdecimal():
            return len(word) > 8 and not text.endswith(".", 0, token.start())
        is_entry = after_id or text.endswith('id": "', 0, token.start())
        if is_entry and word[0].isalnum() and _END_OF_ENTRY.match(text, token.end()):
            return True
        return not word.isalpha() and not self._shapes.isdisjoint(_shapes(word))

    def _code(self, name: str) -> int:
        unused = 2 * _FIRST_CODE + len(self._made_up)
        return self._codes.get(name) or self._made_up.setdefault(name, unused)


def _spellings(name: str) -> set[str]:
    """Return an id as it is, and as JSON and Markdown escape it."""
    name = name.strip()
    if name.isascii() and name.isalnum():
        return {name}
    return {name, *map(unescape, (name, json.dumps(name)[1:-1], name.replace("_", r"\_")))}


def _shapes(word: str) -> list[str | int]:
    """Return the traits that a catalogue's ids share: their prefix, and their length if long."""
    prefix = re.split(r"\d", word, maxsplit=1)[0]
    if prefix == word:
        return []
    return [*([prefix.casefold()] if prefix else []), *([len(word)] if len(word) >= 8 else [])]


def best_first(entries: Sequence[tuple[int, str]]) -> list[int]:
    """Order (number, text) entries by the rank or score in each text, or else leave their order."""
    numbers = [number for number, _ in entries]
    for pattern, sign in ((_RANK, 1), (_SCORE, -1), (_UNNAMED_SCORE, -1)):
        found = [pattern.search(text, 0, LONGEST_ENTRY) for _, text in entries]
        if len(found) > 2 and not found[-1]:
            found.pop()  # the reply was cut off before the last score
        if all(found):
            return _in_order(numbers, [sign * float(match[1]) for match in found if match])
    is_graded = all(_GRADE_IN_WORDS.search(text, 0, LONGEST_ENTRY) for _, text in entries)
    return [] if is_graded and numbers == sorted(numbers) else numbers


def read_pairs(
    pairs: Sequence[tuple[str, str, str]], before: str, reader: NumberReader
) -> list[int]:
    """Return the ranking in (label, key, value) pairs, as in `{"4": 0.9}` or "Item 4: 9".

    They map places to candidates, candidates to ranks, or candidates to scores. `before` is the
    preceding text, which may say which. Where nothing does, the result is empty.
    """
    keys = [int(key) for _, key, _ in pairs]
    values = [float(value) for _, _, value in pairs]
    numbers = list(map(reader.number, keys))
    places = list(range(1, len(pairs) + 1))
    said = _SAYS_WHAT.search(before)
    if (said and said[1]) or not all(value.isdecimal() for _, _, value in pairs):
        return _in_order(numbers, [-value for value in values])
    if values in (places, places[::-1]) and numbers != sorted(numbers) and not said:
        return numbers  # whether ranks or scores, the values agree with the written order
    if sorted(keys) == places and not any(label.strip("#") for label, _, _ in pairs):
        named = _in_order([reader.number(value) for _, _, value in pairs], keys)
        if 2 * len({number for number in named if 1 <= number <= reader.size}) > len(named):
            # If a value repeats, the values could as well be the candidates' scores.
            return named if len(set(named)) == len(named) or max(numbers) > reader.size else []
    if sorted(values) == places:
        return _in_order(numbers, values) if said else []
    return _in_order(numbers, [-value for value in values])


def _in_order(numbers: Sequence[int], keys: Sequence[float]) -> list[int]:
    """Sort the numbers by their keys. Tied keys on rising numbers rank nothing, and give []."""
    if len(keys) > 1 and len(set(keys)) == 1 and list(numbers) == sorted(numbers):
        return []
    return [numbers[place] for place in sorted(range(len(keys)), key=keys.__getitem__)]
