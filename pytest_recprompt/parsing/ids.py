"""Reading the candidates' own ids.

Ids can be any text, so they are first replaced by codes such as "#100000004". Lists of ids are
then found as lists of numbers are. An id that is a short numeral stays as it is written, since
only its place in the reply tells it from a score or from a list's numbering.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_recprompt.data.problem import Problem
from pytest_recprompt.parsing.cleanup import unescape
from pytest_recprompt.parsing.numbers import NUMBER, NumberReader
from pytest_recprompt.parsing.titles import LONGEST_ENTRY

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


class IdReader(NumberReader):
    """Tells which candidate an id stands for, in a text that `encode` has rewritten."""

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
        # "b2" is no id inside "b2-x", nor inside "b2.1" where ids hold dots.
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
