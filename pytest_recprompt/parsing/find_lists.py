"""Finding everything in a reply that could be its ranking.

Each pattern either cannot backtrack or has a bounded reach, so the time is linear in the reply.
"""

import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from pytest_recprompt.parsing.line_lists import PLACE, list_lines, read_lines, read_place
from pytest_recprompt.parsing.numbers import NUMBER, NumberReader, best_first


class Form(Enum):
    SENTENCE = 0  # I recommend item 4, then item 9.
    BARE = 1  # 4, 9, 8
    LINES = 2  # 1. Item 4
    BRACKETS = 3  # [4, 9, 8]


class FoundList(NamedTuple):
    start: int
    form: Form
    numbers: list[int]


_INNERMOST = re.compile(r"\[([^\[\]]*+)(\]|\Z)")
_ELEMENT = re.compile(r"""(?:"[^"\n]{0,400}"|\([^()\n]{0,400}\)|[^,;>\n\u2192])++""")
_PLAIN_NUMBERS = re.compile(r"[\d\s,]*")
_OBJECT = re.compile(r"\{[^{}]*+")
_BETWEEN_OBJECTS = re.compile(r"[^\[\]]{0,80}")
_PAIR = re.compile(rf"""\b({PLACE})["']?\s{{0,9}}:\s{{0,9}}([^,{{}}\n]{{0,200}})""")
_KEY_OF_AN_ITEM = re.compile(r"[{,]\s{0,9}(\d{1,3}): \{")
_JOINT = re.compile(
    r"""[\]*`"'\\]{0,4}(?:\s{0,9}(?:[,;>\u2192]|[-=]>|\n)\s{0,9}(?:(?:and )?then |and )?"""
    r"""| and | then | {1,3})[\[*`"'\\]{0,4}"""
)
_UNIT = re.compile(r" ?(?:stars?|out of|points?|times|years?|percent)\b", re.IGNORECASE)
_NAMES_IDS = re.compile(
    r"(?:\b(?:rank\w*|order\w*|answer|recommend\w*|suggest\w*|picks?|choices?|top|best|list|result"
    r"|output|boxed|ids?|items?|products?|movies?|candidates?|prefer\w*|sort\w*|choose|go with)\b"
    r"[^.\d\n]{0,30}|^\W*|: *\W*|top \w+(?: \w+){0,2}:? )\Z",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\S))++")
_RECOMMENDS = re.compile(
    r"\b(?:recommend|suggest|best|first|top|(?:I|I'd|would|my) (?:choose|pick|choice))",
    re.IGNORECASE,
)
_NEGATION = re.compile(r"n't\b|\b(?:not|cannot|never|least|worst|last|avoid)\b", re.IGNORECASE)
_ONE_ANSWER = re.compile(
    rf"(?:\A\W{{0,20}}|\b(?:answer|ranking|pick|choice)(?: is)?\W{{1,9}})({NUMBER})\W{{0,20}}\Z",
    re.IGNORECASE,
)


def find_lists(text: str, reader: NumberReader) -> Iterator[FoundList]:
    yield from _in_brackets(text, reader)
    yield from _in_objects(text, reader)
    yield from _in_reordered_items(text, reader)
    yield from _in_lines(text, reader)
    # What is inside a list in brackets has been read, or refused, as a whole.
    outside = _INNERMOST.sub(lambda m: m[0] if len(m[1]) <= 3 else "~" * len(m[0]), text)
    yield from _in_runs(outside, reader)
    yield from _in_sentences(outside, reader)


def _in_brackets(text: str, reader: NumberReader) -> Iterator[FoundList]:
    for found in _INNERMOST.finditer(text):
        inside, closed = found.groups()
        if "{" in inside or re.search(r"\d\.\d", re.sub(r"\([^()]*+\)", "", inside)):
            continue  # objects are read elsewhere, and a list with fractions holds scores
        if _PLAIN_NUMBERS.fullmatch(inside):
            numbers = [reader.number(n) for n in re.findall(r"\d+", inside) if len(n) < 10]
        elif (
            len(elements := _ELEMENT.findall(inside)) == 1 and not inside.strip(" \"'\\#").isdigit()
        ):
            continue
        else:
            read = (
                None if re.match(r"\s*-\d", e) else reader.read(e.strip("- ")) for e in elements
            )
            numbers = [number for number in read if number is not None]
        breaks_off = inside[-1:].isalnum() if reader.reads_ids else inside[-1:].isdigit()
        if not closed and breaks_off and numbers and reader.may_be_cut(numbers):
            numbers.pop()
        yield FoundList(found.start(), Form.BRACKETS, numbers)


def _in_objects(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """JSON with an object for each candidate, or with one object from places to ids."""
    objects: list[tuple[int, str]] = []
    start = end = 0
    for found in _OBJECT.finditer(text):
        if objects and not _BETWEEN_OBJECTS.fullmatch(text, end, found.start()):
            yield FoundList(start, Form.BRACKETS, best_first(objects))
            objects = []
        end = found.end()
        pairs = [
            (read_place(place), reader.read(value)) for place, value in _PAIR.findall(found[0])
        ]
        if len(pairs) > 1 and [place for place, _ in pairs] == list(range(1, len(pairs) + 1)):
            numbers = [number for _, number in pairs if number]
            if len(set(numbers)) == len(pairs):
                yield FoundList(found.start(), Form.LINES, numbers)
        elif named := reader.labels.anywhere.search(found[0]):
            start = start if objects else found.start()
            objects.append((reader.number(named[1]), found[0]))
    if objects:
        yield FoundList(start, Form.BRACKETS, best_first(objects))


def _in_reordered_items(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """The candidates printed as in the prompt. In their given order, that is only a recital."""
    keys = list(_KEY_OF_AN_ITEM.finditer(text))
    numbers = [reader.number(key[1]) for key in keys]
    if numbers != sorted(numbers) and len(set(numbers)) == len(numbers):
        yield FoundList(keys[0].start(), Form.LINES, numbers)


def _in_lines(text: str, reader: NumberReader) -> Iterator[FoundList]:
    terse = len(text.split()) <= 3
    for lines in list_lines(text, reader):
        # A lone "Item 3 does not fit" is a remark, unless it is all that was said.
        if len(lines) > 1 or lines[0].place is not None or terse:
            yield FoundList(lines[0].start, Form.LINES, read_lines(lines, reader))


def _in_runs(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Numbers with only commas, arrows or spaces between them: "3,1,2", "[10] > [3] > [1]"."""
    runs: list[list[re.Match[str]]] = []
    for found in re.finditer(rf"(?i:{reader.labels.label})?({NUMBER})(?![.):] \S{{1,9}}\d)", text):
        previous = runs[-1][-1] if runs else None
        if previous and _JOINT.fullmatch(text, previous.end(), found.start()):
            runs[-1].append(found)
        else:
            runs.append([found])
    for run in runs:
        start = run[0].start(1)
        if len(run) < 2 or _UNIT.match(text, run[-1].end()):
            continue
        numbers = [reader.number(found[1]) for found in run]
        before = text[max(0, start - 60) : start].rpartition("\n")[2]
        if before.endswith("["):
            yield FoundList(start - 1, Form.BRACKETS, numbers)
        elif len(set(numbers)) >= max(reader.size, 3) or _NAMES_IDS.search(before):
            sentence = _SENTENCE.match(text[run[-1].end() : run[-1].end() + 60])
            remark = len(run) < reader.size and sentence and _NEGATION.search(sentence[0])
            if not remark:
                yield FoundList(start, Form.BARE, numbers)


def _in_sentences(text: str, reader: NumberReader) -> Iterator[FoundList]:
    if only := _ONE_ANSWER.search(text.strip()):
        yield FoundList(only.start(1), Form.SENTENCE, [reader.number(only[1])])
    advice = [
        (sentence.start(), number)
        for sentence in _SENTENCE.finditer(text)
        if (reader.reads_ids or _RECOMMENDS.search(sentence[0]))
        and not _NEGATION.search(sentence[0])
        for number in reader.mentioned(sentence[0])
    ]
    if advice:
        yield FoundList(advice[0][0], Form.SENTENCE, [number for _, number in advice])
