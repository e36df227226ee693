"""Finding everything in a reply that could be its ranking.

Each pattern either cannot backtrack or has a bounded reach, so the time is linear in the reply.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from pytest_recprompt.scoring.entries import NUMBER, Entries


class Form(IntEnum):
    """From the least to the most like a deliberate answer."""

    SENTENCE = 0  # I recommend item 4, then item 9.
    BARE = 1  # 4, 9, 8
    LINES = 2  # 1. Item 4
    BRACKETS = 3  # [4, 9, 8]


class Listing(NamedTuple):
    start: int
    form: Form
    numbers: list[int]


_INNERMOST = re.compile(r"\[([^\[\]]*+)(\]|\Z)")
_ELEMENT = re.compile(r"""(?:"[^"\n]{0,400}"|\([^()\n]{0,400}\)|[^,;>\n\u2192])++""")
_PLAIN_NUMBERS = re.compile(r"[\d\s,]*")
_OBJECT = re.compile(r"\{[^{}]*+")
_PAIR = re.compile(r"""["']?(\d{1,3})["']?\s{0,9}:\s{0,9}([^,{}\n]{0,200})""")
_MARKER = re.compile(
    r"(?:[#>*_|]{0,6} ?){0,2}(?:(?:rank|place|top) ?#?)?(?:(?P<place>\d{1,3})(?:st|nd|rd|th)?"
    r"(?: place| choice)?[*_]{0,2}(?:[.):](?!\d)| ?\|| [-\u2013])"
    r"|(?P<ordinal>first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth)[*_]{0,2}:)"
    r"|(?P<bullet>[-*+\u2022] )",
    re.IGNORECASE,
)
_NEXT_MARKER = re.compile(r"(?<=\S)[,;]? (?=\d{1,3}[.)] )")
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()  # noqa: SIM905
_JOINT = re.compile(
    r"""[\]*`"'\\]{0,4}(?:\s{0,9}(?:[,;>\u2192]|[-=]>|\n)\s{0,9}(?:(?:and )?then |and )?"""
    r"""| and | then | {1,3})[\[*`"'\\]{0,4}"""
)
_UNIT = re.compile(r" ?(?:stars?|out of|points?|times|years?|percent)\b", re.IGNORECASE)
_NAMES_IDS = re.compile(
    r"(?:\b(?:rank\w*|order\w*|answer|recommend\w*|suggest\w*|picks?|choices?|top|best|list|result"
    r"|output|ids?|items?|products?|movies?|candidates?|prefer\w*|sort\w*|choose|go with)\b"
    r"[^.\d\n]{0,30}|^\W*|: *\W*|top \w+(?: \w+){0,2}:? )\Z",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\S))++")
_RECOMMENDS = re.compile(r"\b(?:recommend|suggest|best|first|top|choose|pick)", re.IGNORECASE)
_NEGATION = re.compile(r"n't\b|\b(?:not|cannot|never|least|worst|last|avoid)\b", re.IGNORECASE)
_ONE_ANSWER = re.compile(
    rf"(?:\A\W{{0,20}}|\b(?:answer|ranking|pick|choice)(?: is)?\W{{1,9}})({NUMBER})\W{{0,20}}\Z",
    re.IGNORECASE,
)


def find_listings(text: str, entries: Entries) -> Iterator[Listing]:
    yield from _in_brackets(text, entries)
    yield from _in_objects(text, entries)
    yield from _in_lines(text, entries)
    # What is inside a list in brackets has been read, or refused, as a whole.
    outside = _INNERMOST.sub(lambda m: m[0] if len(m[1]) <= 3 else "~" * len(m[0]), text)
    yield from _in_runs(outside, entries)
    yield from _in_sentences(outside, entries)


def _in_brackets(text: str, entries: Entries) -> Iterator[Listing]:
    for found in _INNERMOST.finditer(text):
        inside, closed = found.groups()
        if "{" in inside or re.search(r"\d\.\d", re.sub(r"\([^()]*+\)", "", inside)):
            continue  # objects are read elsewhere, and a list with fractions holds scores
        if _PLAIN_NUMBERS.fullmatch(inside):
            numbers = [int(digits) for digits in re.findall(r"\d+", inside) if len(digits) < 10]
        elif (
            len(elements := _ELEMENT.findall(inside)) == 1 and not inside.strip(" \"'\\").isdigit()
        ):
            continue
        else:
            read = (
                None if re.match(r"\s*-\d", e) else entries.read(e.strip("- ")) for e in elements
            )
            numbers = [number for number in read if number is not None]
        if not closed and inside[-1:].isdigit() and numbers:
            # Cut off at "1", which could have become "10".
            longer = range(10 * numbers[-1], min(10 * numbers[-1] + 9, entries.size) + 1)
            if set(longer) - set(numbers):
                numbers.pop()
        yield Listing(found.start(), Form.BRACKETS, numbers)


def _in_objects(text: str, entries: Entries) -> Iterator[Listing]:
    """JSON with an object for each candidate, or with one object from places to ids."""
    places: list[tuple[int, int]] = []
    start = end = 0
    for found in _OBJECT.finditer(text):
        if found.start() - end > 40 and places:
            yield Listing(start, Form.BRACKETS, [number for _, number in sorted(places)])
            places = []
        end = found.end()
        pairs = [(int(place), entries.read(value)) for place, value in _PAIR.findall(found[0])]
        if len(pairs) > 1 and [place for place, _ in pairs] == list(range(1, len(pairs) + 1)):
            numbers = [number for _, number in pairs if number]
            if len(set(numbers)) == len(pairs):
                yield Listing(found.start(), Form.LINES, numbers)
        elif named := entries.labels.anywhere.search(found[0]):
            start = start if places else found.start()
            place = re.search(r"""(?:rank|position)\\?["']? ?: ?(\d{1,3})\b""", found[0])
            places.append((int(place[1]) if place else len(places) + 1, int(named[1])))
    if places:
        yield Listing(start, Form.BRACKETS, [number for _, number in sorted(places)])


class _Line(NamedTuple):
    start: int
    place: int | None
    text: str


def list_lines(text: str, entries: Entries) -> Iterator[list[_Line]]:
    """The reply's lists that have an entry a line, numbered or not."""
    numbered: dict[int, _Line] = {}
    plain: list[_Line] = []
    for start, line in _lines(text):
        stripped = line.strip()
        marker = _MARKER.match(stripped)
        rest = stripped[marker.end() :] if marker else stripped
        if marker and not marker["bullet"]:
            place = int(marker["place"] or _ORDINALS.index(marker["ordinal"].lower()) + 1)
            if place == 1 and numbered and all(seen.place == 1 for seen in _ends(numbered)):
                numbered[-len(numbered)] = _Line(start, place, rest)  # Markdown's "1." throughout
                continue
            if place in numbered:
                yield list(numbered.values())
                numbered = {}
            numbered[place] = _Line(start, place, rest)
        elif line[:1].isspace() and (plain or numbered):
            continue  # a remark under an entry
        elif (
            marker or entries.labels.anywhere.match(rest.lstrip("*")) or re.match(r"\[\d+\]", rest)
        ):
            plain.append(_Line(start, None, rest))
            continue
        if plain:
            yield plain
            plain = []
    yield from filter(None, (list(numbered.values()), plain))


def _ends(numbered: dict[int, _Line]) -> tuple[_Line, _Line]:
    return next(iter(numbered.values())), next(reversed(numbered.values()))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for found in re.finditer(r"[^\n]++", text):
        line = found[0]
        inline = re.search(r"(?:^|: )(1[.)] )", line[:200])
        if inline and re.search(r" 2[.)] ", line):
            for part in _NEXT_MARKER.split(line[inline.start(1) :]):
                yield found.start() + inline.start(1), part
        elif line.strip():
            yield found.start(), line


def _in_lines(text: str, entries: Entries) -> Iterator[Listing]:
    for lines in list_lines(text, entries):
        read = [(line.place or 0, entries.read(line.text)) for line in lines]
        given = [(place, number) for place, number in read if number is not None]
        places = [place for place, _ in read]
        counts_up = all(one <= after for one, after in pairwise(places))
        counts_down = places == list(range(len(places), 0, -1))
        if not counts_up and not (counts_down and any(p != number for p, number in given)):
            # "4. Alien", "9. Emma": the markers are out of order, so they are the ids.
            numbers = [number or place for place, number in read]
        else:
            numbers = [number for _, number in sorted(given, key=lambda pair: pair[0])]
        alone = len(lines) == 1 and lines[0].place is None
        # A lone "Item 3 does not fit" is a remark, unless it is all that was said.
        if not alone or len(text.split()) <= 3:
            yield Listing(lines[0].start, Form.LINES, numbers)


def _in_runs(text: str, entries: Entries) -> Iterator[Listing]:
    """Numbers with only commas, arrows or spaces between them: "3,1,2", "[10] > [3] > [1]"."""
    runs: list[list[re.Match[str]]] = []
    for found in re.finditer(rf"(?i:{entries.labels.label})?({NUMBER})(?![.):] \S{{1,9}}\d)", text):
        previous = runs[-1][-1] if runs else None
        if previous and _JOINT.fullmatch(text, previous.end(), found.start()):
            runs[-1].append(found)
        else:
            runs.append([found])
    for run in runs:
        start = run[0].start(1)
        if len(run) < 2 or _UNIT.match(text, run[-1].end()):
            continue
        numbers = [int(found[1]) for found in run]
        before = text[max(0, start - 60) : start].rpartition("\n")[2]
        if before.endswith("["):
            yield Listing(start - 1, Form.BRACKETS, numbers)
        elif len(set(numbers)) >= max(entries.size, 3) or _NAMES_IDS.search(before):
            sentence = _SENTENCE.match(text[run[-1].end() : run[-1].end() + 60])
            remark = len(run) < entries.size and sentence and _NEGATION.search(sentence[0])
            if not remark:
                yield Listing(start, Form.BARE, numbers)


def _in_sentences(text: str, entries: Entries) -> Iterator[Listing]:
    if only := _ONE_ANSWER.search(text.strip()):
        yield Listing(only.start(1), Form.SENTENCE, [int(only[1])])
    for sentence in _SENTENCE.finditer(text):
        numbers = entries.labels.anywhere.findall(sentence[0])
        if numbers and _RECOMMENDS.search(sentence[0]) and not _NEGATION.search(sentence[0]):
            yield Listing(sentence.start(), Form.SENTENCE, [int(number) for number in numbers])
