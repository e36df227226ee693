"""Reading lists that have one entry on each line: numbered, bulleted or in a table."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from pytest_recprompt.parsing.entries import SCORE_WORD, NumberReader, best_first

_ORDINALS = "first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth"
PLACE = rf"1000|\d{{1,3}}|{_ORDINALS}"

_MARKER = re.compile(
    rf"(?:[#>*_|]{{0,6}} ?){{0,2}}(?:(?:rank|place|top) ?#?)?(?P<place>{PLACE})(?:st|nd|rd|th)?"
    r"(?: place| choice)?[*_]{0,2}(?:[.):](?!\d)| ?\|| [-\u2013])"
    r"|[-*+\u2022] |\|",
    re.IGNORECASE | re.ASCII,
)
_FIRST_INLINE = re.compile(r"(?:^|: )(1[.)] )")
_NEXT_INLINE = re.compile(r"(?<=\S)[,;]? (?=\d{1,3}[.)] )")
_JUST_A_SCORE = re.compile(rf"[-*\s]*+(?:\w+ )?{SCORE_WORD}\**:", re.IGNORECASE)
_TIE = re.compile(r"(?:\w+ )?\[?#?\d+\]?(?:(?:,| =| and) (?:\w+ )?\[?#?\d+\]?)++")
_VERDICT = re.compile(r"\A\W*+(?:\w+:? )?#?\d+[\]*]*(?: [a-z]|\W+(?i:yes|not?|irrelevant)\b)")


class Line(NamedTuple):
    """An entry of a list. The indented remarks below it are in its span, but not in `text`."""

    start: int
    end: int
    place: int | None
    """The number that the line is marked with, as in "1." or "First:"."""
    text: str


def read_place(word: str) -> int:
    return int(word) if word.isdecimal() else _ORDINALS.split("|").index(word.lower()) + 1


def line_lists(text: str, reader: NumberReader) -> Iterator[list[Line]]:
    """Yield the lines of each list, without their markers."""
    numbered: list[Line] = []
    places: set[int] = set()
    plain: list[Line] = []
    indent = 0  # of the latest entry
    end = 0
    for start, line_end, line in _split_lines(text):
        previous_end, end = end, line_end
        stripped = line.strip()
        depth = len(line) - len(line.lstrip())
        marker = _MARKER.match(stripped)
        rest = stripped[marker.end() :] if marker else stripped
        if marker and marker["place"]:
            place = read_place(marker["place"])
            # A repeated place starts a new list, except in Markdown's "1." on every line.
            if place in places and places != {1}:
                yield numbered
                numbered, places = [], set()
            numbered.append(Line(start, end, place, rest))
            places.add(place)
            indent = depth
        elif (above := plain or numbered) and _JUST_A_SCORE.match(line):
            above[-1] = above[-1]._replace(text=f"{above[-1].text[:300]}, {rest}")
            continue
        elif above and depth > indent:
            # A remark under an entry belongs to it, unless other text has come between them.
            if above[-1].end >= previous_end:
                above[-1] = above[-1]._replace(end=end)
            continue
        elif marker or reader.starts_entry(rest):
            plain.append(Line(start, end, None, rest))
            indent = depth
            continue
        if plain:
            yield plain
            plain = []
    yield from filter(None, (numbered, plain))


def read_lines(lines: list[Line], reader: NumberReader) -> list[int]:
    """Return the candidate numbers of one list, best first."""
    # "2. 9, 8" is a tie, unless every line has two numbers: then the second may be a score.
    tied = [_TIE.fullmatch(line.text.strip()) for line in lines]
    entries = [
        (line.place or 0, reader.read(text), text)
        for line, tie in zip(lines, tied, strict=True)
        for text in (re.split("[,=]| and ", line.text) if tie and not all(tied) else [line.text])
    ]
    if not reader.reads_ids and any(number is None for _, number, _ in entries):
        # Some titles can be read only beside the list's other entries.
        texts = [
            text if number is None or reader.titles.leading(text) else ""
            for _, number, text in entries
        ]
        if (titles := reader.titles.in_entries(texts)) is None:
            return []
        entries = [
            (place, candidate, text)
            for (place, number, text), named in zip(entries, titles, strict=True)
            for candidate in (named if named and number is None else [number])
        ]
    places = [place for place, _, _ in entries]
    marked = list(map(reader.number, places))
    counts_up = all(place <= following for place, following in pairwise(places))
    if reader.reads_ids:
        is_numbering = max(places) <= len(places) or (counts_up and places[0] <= 1)
    else:
        is_numbering = counts_up
    unlike_marker = sum(
        number != reader.number(place)
        for place, number, _ in entries
        if number and number <= reader.size
    )
    if not is_numbering and unlike_marker <= len(entries) / 2:
        return marked  # "4. Alien", "9. Emma": the markers are the candidates
    entries.sort(key=lambda entry: entry[0])
    given = [(number, text) for _, number, text in entries if number is not None]
    numbers = [number for number, _ in given]
    if any(places) and numbers != sorted(numbers):
        return numbers  # a list's numbering counts for more than its entries' scores
    ranked = best_first(given)
    # Comments on each candidate in the given order are not a ranking.
    return [] if ranked == list(range(1, len(given) + 1)) and are_verdicts(lines) else ranked


def are_verdicts(lines: list[Line]) -> bool:
    """Tell whether unnumbered lines comment on candidates: "[1] is off topic", "[2]: yes"."""
    return lines[0].place is None and any(_VERDICT.match(line.text) for line in lines)


def _split_lines(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield each line with its span. "1. a 2. b" is two lines, and a table's row is rewritten."""
    header: list[str] = []
    for found in re.finditer(r"[^\n]++", text):
        line = found[0]
        cells = [cell.strip(" *") for cell in line.strip("| ").split("|")] if "|" in line else []
        if len(cells) < 2:
            header = []
        elif not header and not re.search(r"\d", line):
            header = [cell.lower() for cell in cells]
        elif len(cells) == len(header):
            line = _table_row(header, cells)
        inline = _FIRST_INLINE.search(line, 0, 200)
        if inline and re.search(r" 2[.)] ", line):
            for part in _NEXT_INLINE.split(line[inline.start(1) :]):
                yield found.start() + inline.start(1), found.end(), part
        elif line.strip():
            yield *found.span(), line


def _table_row(header: list[str], cells: list[str]) -> str:
    """Return a row as a line of a list, with its rank in front and its score named."""
    rank = cells[header.index("rank")] if "rank" in header else None
    scored = [bool(re.search(SCORE_WORD, name[:40])) for name in header]
    rest = " | ".join(
        f"score: {cell}" if is_score else cell
        for name, cell, is_score in zip(header, cells, scored, strict=True)
        if name != "rank"
    )
    if rank is not None:
        return f"{rank}. {rest}"
    return f"- {rest}" if re.search(r"\bid\b|item|candidate|doc", header[0]) else f"| {rest}"
