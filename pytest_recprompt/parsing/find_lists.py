"""Finding every list of numbers or ids in a reply that could be its ranking."""

import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from pytest_recprompt.parsing.cleanup import blanked
from pytest_recprompt.parsing.entries import NUMBER, NumberReader, best_first, read_pairs
from pytest_recprompt.parsing.line_lists import (
    PLACE,
    Line,
    are_verdicts,
    line_lists,
    read_lines,
    read_place,
)


class Form(Enum):
    """The way in which a list is written."""

    SENTENCE = 0  # I recommend item 4, then item 9.
    BARE = 1  # 4, 9, 8
    LINES = 2  # 1. Item 4
    PAIRS = 3  # {"4": 0.9, "9": 0.7}
    BRACKETS = 4  # [4, 9, 8]


class FoundList(NamedTuple):
    """A list in a reply, with the positions at which it starts and ends."""

    start: int
    end: int
    form: Form
    numbers: list[int]
    """Candidate numbers, best first. A number out of range stands for an unknown item."""
    entries: Sequence[Line] = ()
    """The lines that are about an item, if the list has one entry on each line."""
    is_unclear: bool = False
    """Whether it names candidates but can be read in two ways."""


_Read = Callable[[str], int | None]

_INNERMOST = re.compile(r"\[([^\[\]]++)(\]|\Z)")
_BRACKETED_LIST = re.compile(r"\[(?!#?\d+\])[^\[\]]*+(?:\]|\Z)")
_NESTED = re.compile(r"""\[(?=[^\[\]]*+\[)(?:[\d\s,.#"']++|\[[\d\s,.#"']++\])++\]""")
_ELEMENT = re.compile(r"""(?:"[^"\n]{0,400}"|\([^()\n]{0,400}\)|[^,;>\n\u2192])++""")
_PLAIN_NUMBERS = re.compile(r"[\d\s,=]*")
_ENDS_STATEMENT = re.compile(r"""[ *`"'\\$]{0,9}(?:[\n.!}<(-]|,\s*"|\Z)""")
_CALLED_THE_ANSWER = re.compile(r"(?i:answer|ranking|pick|choice)(?: is)?\W{1,9}\Z")
_ASIDE = re.compile(r"\([^()]*+\)")
_TIE = rf"[\[({{]#?{NUMBER}(?: ?[,=] ?#?{NUMBER})++[\])}}]"
_SIGN = re.compile(r"[<=>~/\u2192\u223c\u2248\u2265]")
# After "[4]" in a chain, a title may come before the ">", or other punctuation may replace it.
_BETWEEN_LINKS = re.compile(
    rf"(?:(?<=\])[^\[\]<>=.\n]{{0,80}}?)?[*\s]*+-?{_SIGN.pattern}{{1,3}}\s{{0,3}}\**"
    r"|(?<=\])(?:[^\w.\[\]\n]{1,5}|,? and |,? then )"
)
_OBJECT = re.compile(r"\{[^{}]*+")
_BETWEEN_OBJECTS = re.compile(r"[^\[\]]{0,80}")
_PLACE_AND_VALUE = re.compile(rf"""\b({PLACE})["']?\s{{0,9}}:\s{{0,9}}([^,{{}}\n]{{0,200}})""")
_KEY_OF_AN_OBJECT = re.compile(r"""[{,]\s{0,9}["']?#?(\d{1,9})["']?: (\{[^{}]{0,600})""")
_BETWEEN_PAIRS = re.compile(r"""[,;]?\s{1,20}(?:[-*] )?|[,;]""")
_JOINT = re.compile(
    r"""[\]*`"'\\]{0,4}(?:\s{0,9}(?:[,;>\u2192]|[-=]>|\n)\s{0,9}(?:(?:and )?then |and )?"""
    r"""| and | then | {1,3})[\[*`"'\\]{0,4}"""
)
_UNIT = re.compile(r" ?(?:stars?|out of|points?|times|years?|percent)\b", re.IGNORECASE)
_INTRODUCES_NUMBERS = re.compile(
    r"(?:\b(?:rank\w*|order\w*|answer|recommend\w*|suggest\w*|picks?|choices?|top|best|list|result"
    r"|output|boxed|ids?|items?|products?|movies?|candidates?|prefer\w*|sort\w*|choose|go with)\b"
    r"[^.\d\n]{0,30}|^\W*|: *\W*|\w>|top \w+(?: \w+){0,2}:? )\Z",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\S))++")
_RECOMMENDS = re.compile(
    r"\b(?:recommend|suggest|best|first|top\b|most\b|(?:I|I'd|would|my) (?:choose|pick|choice|go))",
    re.IGNORECASE,
)
_NEGATION = re.compile(r"n't\b|\b(?:not|cannot|never|least|worst|last|avoid)\b", re.IGNORECASE)
_ONE_ANSWER = re.compile(
    rf"(?:\A\W{{0,20}}|\b(?:answer|ranking|pick|choice)(?: is)?\W{{1,9}})({NUMBER})\W{{0,20}}\Z",
    re.IGNORECASE,
)
_HEAD = re.compile(r"[^:(\[]{0,200}?(?=[:(\[]| - |\Z)")


def find_lists(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield the lists of every form. They may overlap, and `pick_list` chooses among them."""
    # A later step must not read a part of these forms, even of one that was too unclear to read.
    for find in (_pairs, _chains, _nested_lists):
        lists = list(find(text, reader))
        yield from lists
        text = blanked(text, [(found.start, found.end) for found in lists])
    yield from _brackets(text, reader)
    yield from object_lists(text, reader.read, reader.read_object)
    yield from _keyed_objects(text, reader)
    yield from _lines(text, reader)
    if re.search(r"\d", text):
        text = blanked(text, map(re.Match.span, _BRACKETED_LIST.finditer(text)))
        yield from _runs(text, reader)
        yield from _sentences(text, reader)


def _pairs(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield maps from number to number: `{"4": 0.9, "9": 0.7}`, or "Item 4: 9" on each line."""
    if not re.search(r"\d[^\w,]{1,9}\d", text):
        return
    pair = re.compile(
        rf"""["'\[*]{{0,3}}((?i:{reader.labels.label})?)(?<![^\W_])(?<!\.)(\d{{1,9}})"""
        r"""["'\]*]{0,3}(?: ?[:=]|(?<=\]) )\** ?["']?#?"""
        r"""(-?\d{1,9}(?:\.\d{1,20})?(?:e-\d+)?)(?:/\d+|%)?["']?(?= *(?:[,;}\n]|\Z))"""
    )
    for run in _adjacent(pair.finditer(text), _BETWEEN_PAIRS):
        start, pairs = run[0].start(), [(match[1], match[2], match[3]) for match in run]
        numbers = read_pairs(pairs, text[max(0, start - 40) : start], reader)
        yield FoundList(start, run[-1].end(), Form.PAIRS, numbers)


def _chains(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield chains, which may hold ties and remarks: "[4] > [9] = [8]", "4 (new) > (9, 8)"."""
    if not _SIGN.search(text):
        return
    link = re.compile(
        rf"({_TIE})|\[#?{NUMBER}\]|(?i:{reader.labels.label}(?<!\[)(?<!\[#))?{NUMBER}"
    )
    text = re.sub(r"(?<=[\d\]]) \([^()\n]*+\)", lambda aside: " " * len(aside[0]), text)
    for run in _adjacent(link.finditer(text), _BETWEEN_LINKS):
        start, end = run[0].start(), run[-1].end()
        chain = text[start:end]
        numbers = [number for match in run for number in _numbers_in(match[0], reader)]
        if not _SIGN.search(chain) or (
            any(match[1] for match in run) and len(set(numbers)) < len(numbers)
        ):
            continue  # "[2, 4, 9] -> [4, 9, 2]" is two lists
        if chain[0] == "[" or (len(numbers) > 2 and re.search("[<>\u2192\u2265]", chain)):
            form = Form.BRACKETS if chain[0] == "[" else Form.BARE
            # "<" may mean "is worse than" or "comes before".
            yield FoundList(start, end, form, [] if "<" in chain else numbers)


def _nested_lists(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield lists that hold ties, as `[4, [9, 8], 2]`, or scores, as `[[4, 0.9], [9, 0.7]]`."""
    for found in _NESTED.finditer(text):
        rows = [
            re.findall(r"[\d.]+", row) for row in re.findall(r"\[.*?\]|[\d.]+", found[0][1:], re.S)
        ]
        numbers = [
            reader.number(numeral)
            for row in rows
            for numeral in row
            if re.fullmatch(r"\d{1,9}", numeral)
        ]
        if "." in found[0]:
            entries = list(zip(numbers, map(", ".join, rows), strict=False))
            numbers = best_first(entries) if len(numbers) == len(rows) > 1 else []
        elif len(rows) > 1 and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
            numbers = []  # the rows could be ties, whole-number scores or several rankings
        yield FoundList(*found.span(), Form.BRACKETS, numbers)


def _brackets(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield lists in square brackets. The last may lack its closing bracket."""
    for found in _INNERMOST.finditer(text):
        inside, closed = found.groups()
        if "{" in inside:
            continue
        is_single = inside.strip(" \"'\\#").isdigit()
        if is_single and not (
            _ENDS_STATEMENT.match(text, found.end())
            or _CALLED_THE_ANSWER.search(text, max(0, found.start() - 20), found.start())
            or (found.start() < 9 and _opens_the_reply(found))
        ):
            continue  # "[3] is a comedy" only speaks of a candidate
        if _PLAIN_NUMBERS.fullmatch(inside):
            numbers = _numbers_in(inside, reader)
        elif re.search(r"\d\.\d", _ASIDE.sub("", inside)):
            continue  # a list with fractions holds scores
        else:
            elements = _ELEMENT.findall(inside)
            if len(elements) == 1 and not is_single:
                continue
            entries = [
                (number, element)
                for element in elements
                if not re.match(r"\s*-\d", element)
                and (number := reader.read(element.strip("- "))) is not None
            ]
            numbers = best_first(entries)
        breaks_off = inside[-1].isalnum() if reader.reads_ids else inside[-1].isdigit()
        if not closed and breaks_off and numbers and reader.may_be_cut(numbers):
            numbers.pop()
        yield FoundList(*found.span(), Form.BRACKETS, numbers)


def _opens_the_reply(found: re.Match[str]) -> bool:
    """Tell whether the reply is one candidate and a reason: "[4] because she likes drama"."""
    before, after = found.string[: found.start()], found.string[found.end() :]
    return not (before.strip(" \n*`") or "[" in after or _NEGATION.search(after[:200]))


def object_lists(text: str, read: _Read, read_object: _Read) -> Iterator[FoundList]:
    """Yield lists such as `[{"id": 4}, {"id": 9}]` and `{"first": 4, "second": 9}`."""
    objects: list[tuple[int, str]] = []
    start = end = 0
    for found in _OBJECT.finditer(text):
        if objects and not _BETWEEN_OBJECTS.fullmatch(text, end, found.start()):
            yield FoundList(start, end, Form.BRACKETS, best_first(objects))
            objects = []
        end = found.end()
        pairs = [
            (read_place(key), read(value)) for key, value in _PLACE_AND_VALUE.findall(found[0])
        ]
        if len(pairs) > 1 and [place for place, _ in pairs] == list(range(1, len(pairs) + 1)):
            numbers = [number for _, number in pairs if number]
            if len(set(numbers)) == len(pairs):
                yield FoundList(*found.span(), Form.LINES, numbers)
        elif (number := read_object(found[0])) is not None:
            start = start if objects else found.start()
            objects.append((number, found[0]))
    if objects:
        yield FoundList(start, end, Form.BRACKETS, best_first(objects))


def _keyed_objects(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield `{4: {...}, 9: {...}}`. In rising order it is a copy of the prompt, and is skipped."""
    keys = list(_KEY_OF_AN_OBJECT.finditer(text))
    numbers = [reader.number(key[1]) for key in keys]
    if len(set(numbers)) == len(numbers):
        numbers = best_first([(number, key[2]) for number, key in zip(numbers, keys, strict=True)])
        if numbers != sorted(numbers):
            yield FoundList(keys[0].start(), keys[-1].end(), Form.LINES, numbers)


def _lines(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield numbered lists, bulleted lists and tables."""
    is_terse = len(text.split(maxsplit=3)) <= 3
    for lines in line_lists(text, reader):
        # A lone "Item 3 does not fit" is a remark, unless it is all that was said.
        if len(lines) > 1 or lines[0].place is not None or is_terse:
            form = Form.SENTENCE if are_verdicts(lines) else Form.LINES
            numbers = read_lines(lines, reader)
            entries = [line for line in lines if numbers and _starts_with_item(line, reader)]
            yield FoundList(lines[0].start, lines[-1].end, form, numbers, entries)


def _starts_with_item(line: Line, reader: NumberReader) -> bool:
    """Tell an entry such as "Item 4: ..." from a step of reasoning, such as "Ranking: ..."."""
    head = _HEAD.match(line.text)
    return reader.starts_entry(line.text.lstrip()) or bool(head and reader.read(head[0]))


def _runs(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield numbers with only commas, "and" or spaces between them: "3,1,2", "[10], [3], [1]"."""
    number = rf"(?i:{reader.labels.label})?({NUMBER})(?![.):] \S{{1,10}}\d)"
    for run in _adjacent(re.finditer(number, text), _JOINT):
        start, end = run[0].start(1), run[-1].end()
        if _UNIT.match(text, end):
            continue
        numbers = [reader.number(found[1]) for found in run]
        before = text[max(0, start - 60) : start].rpartition("\n")[2]
        if (
            len(run) == 2
            and "\n" in text[start:end]
            and run[1].start() < run[1].start(1)
            and re.search(r"[a-z]", before)
        ):
            continue  # these are one line's score and the next line's candidate
        if before.endswith(("[", "[#")):
            yield FoundList(start - 1, end, Form.BRACKETS, numbers)
        elif len(set(numbers)) >= max(reader.size, 3) or _INTRODUCES_NUMBERS.search(before):
            rest = _SENTENCE.match(text[end : end + 60])
            if not (len(run) < reader.size and rest and _NEGATION.search(rest[0])):
                yield FoundList(start, end, Form.BARE, numbers)


def _sentences(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield a reply's single number, and the candidates that its sentences recommend."""
    if only := _ONE_ANSWER.search(text):
        yield FoundList(*only.span(1), Form.SENTENCE, [reader.number(only[1])])
    advice = [
        (sentence, number)
        for sentence in _SENTENCE.finditer(text)
        if not _NEGATION.search(sentence[0])
        if _RECOMMENDS.search(sentence[0]) or reader.names_several(sentence[0])
        for number in reader.mentioned(sentence[0])
    ]
    if advice:
        numbers = [number for _, number in advice]
        yield FoundList(advice[0][0].start(), advice[-1][0].end(), Form.SENTENCE, numbers)


def _numbers_in(text: str, reader: NumberReader) -> list[int]:
    return [reader.number(numeral) for numeral in re.findall(r"\d+", text) if len(numeral) < 10]


def _adjacent(
    matches: Iterator[re.Match[str]], joint: re.Pattern[str]
) -> Iterator[list[re.Match[str]]]:
    """Return each series of two or more matches with only a `joint` between neighbours."""
    runs: list[list[re.Match[str]]] = []
    for found in matches:
        if not (runs and joint.fullmatch(found.string, runs[-1][-1].end(), found.start())):
            runs.append([])
        runs[-1].append(found)
    return (run for run in runs if len(run) > 1)
