"""Lists that have an entry a line: numbered, bulleted or in a table."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from pytest_recprompt.parsing.numbers import NumberReader, best_first

_ORDINALS = "first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth"
PLACE = rf"1000|\d{{1,3}}|{_ORDINALS}"

_MARKER = re.compile(
    rf"(?:[#>*_|]{{0,6}} ?){{0,2}}(?:(?:rank|place|top) ?#?)?(?P<place>{PLACE})(?:st|nd|rd|th)?"
    r"(?: place| choice)?[*_]{0,2}(?:[.):](?!\d)| ?\|| [-\u2013])"
    r"|[-*+\u2022] ",
    re.IGNORECASE | re.ASCII,
)
_FIRST_INLINE = re.compile(r"(?:^|: )(1[.)] )")
_NEXT_INLINE = re.compile(r"(?<=\S)[,;]? (?=\d{1,3}[.)] )")


class Line(NamedTuple):
    start: int
    place: int | None
    text: str


def read_place(word: str) -> int:
    return int(word) if word.isdecimal() else _ORDINALS.split("|").index(word.lower()) + 1


def list_lines(text: str, reader: NumberReader) -> Iterator[list[Line]]:
    numbered: list[Line] = []
    places: set[int] = set()
    plain: list[Line] = []
    for start, line in _lines(text):
        stripped = line.strip()
        marker = _MARKER.match(stripped)
        rest = stripped[marker.end() :] if marker else stripped
        if marker and marker["place"]:
            place = read_place(marker["place"])
            # A repeated place starts a new list, except in Markdown's "1." on every line.
            if place in places and places != {1}:
                yield numbered
                numbered, places = [], set()
            numbered.append(Line(start, place, rest))
            places.add(place)
        elif line[:1].isspace() and (plain or numbered):
            continue  # a remark under an entry
        elif marker or reader.labels.anywhere.match(rest.lstrip("*")) or re.match(r"\[\d+]", rest):
            plain.append(Line(start, None, rest))
            continue
        if plain:
            yield plain
            plain = []
    yield from filter(None, (numbered, plain))


def read_lines(lines: list[Line], reader: NumberReader) -> list[int]:
    """The candidate numbers of one list, best first."""
    read = [(line.place or 0, reader.read(line.text), line.text) for line in lines]
    places = [place for place, _, _ in read]
    counts_up = all(one <= after for one, after in pairwise(places))
    contradicted = sum(
        0 < (n or 0) <= reader.size and n != reader.number(place) for place, n, _ in read
    )
    is_numbering = counts_up or (reader.reads_ids and max(places) <= len(places))
    if not is_numbering and contradicted <= len(read) / 2:
        return list(
            map(reader.number, places)
        )  # "4. Alien", "9. Emma": markers out of order are the ids
    read.sort(key=lambda entry: entry[0])
    given = [(number, text) for _, number, text in read if number is not None]
    numbers = [number for number, _ in given]
    # Only a walk through the candidates is in no order of its own.
    return best_first(given) if numbers == sorted(numbers) else numbers


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its offset. "1. a 2. b" counts as two; a table's ranks move to the front."""
    rank_column = None
    for found in re.finditer(r"[^\n]++", text):
        line = found[0]
        cells = [cell.strip(" *").lower() for cell in line.split("|")]
        if len(cells) < 3:
            rank_column = None
        elif "rank" in cells:
            rank_column = cells.index("rank")
        elif rank_column is not None and rank_column < len(cells):
            line = f"{cells.pop(rank_column)}. {' | '.join(filter(None, cells))}"
        inline = _FIRST_INLINE.search(line, 0, 200)
        if inline and re.search(r" 2[.)] ", line):
            for part in _NEXT_INLINE.split(line[inline.start(1) :]):
                yield found.start() + inline.start(1), part
        elif line.strip():
            yield found.start(), line
