"""The built-in parsers, and a record of what they read for the engine's counts.

A parser returns candidate ids, best first. An empty list means that the reply is unreadable.
"""

import re
import unicodedata
from collections.abc import Iterable
from contextvars import ContextVar
from typing import NamedTuple, Self

from pytest_recprompt.data.problem import ItemId, Problem
from pytest_recprompt.parsing.cleanup import plain_symbols, unescape, without_thoughts
from pytest_recprompt.parsing.entries import IdReader, NumberReader
from pytest_recprompt.parsing.find_lists import find_lists
from pytest_recprompt.parsing.line_lists import line_lists
from pytest_recprompt.parsing.pick_list import pick_list
from pytest_recprompt.parsing.title_lists import count_unknown_titles, read_titles

_JUST_A_LIST = re.compile(r"\s*\[((?:\d{1,9}, ?)*+\d{1,9})\]\s*")
# Small models repeat the example "[3,1,2]" from the paper's instruction, whole or cut off.
_PAPERS_EXAMPLE = re.compile(
    r"(?:\b10[123]\b[^\[\].\n]{0,120}?"
    r"|your (?:response|answer) in the [a-z ]{0,12}format(?: below)?|\bformat(?= [^:\s])"
    r"|\bexample|for instance|\be\.g\.|such as)[\s:,(`*\"']{0,9}"
    r"(?:\[? ?3, ?1, ?2(?: ?\]|(?![ ,]{0,9}\d))|\[3(?:, ?(?:1,? ?)?)?\Z)"
    r"|(?:\bIf [\w ]{1,40} IDs \[|\[101, ?(?:102, ?)?)10?\s{0,9}\Z",
    re.IGNORECASE,
)


class Reading(NamedTuple):
    """What a built-in parser found in one reply."""

    reply: str
    found: int
    """How many candidates the reply ranks."""
    unknown: int = 0
    """How many of the reply's ids, numbers or titles name no candidate."""


class Readings(list[Reading]):
    """Collects the readings of all the built-in parsers that are called inside its `with` block.

    That lets the engine count unreadable replies even when a prompt calls a parser itself.
    """

    def __enter__(self) -> Self:
        self._token = _readings.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _readings.reset(self._token)


_readings: ContextVar[Readings | None] = ContextVar("readings", default=None)


def parse_numbers(reply: str, problem: Problem) -> list[ItemId]:
    """Read a list of candidate numbers, counted from 1, and return those candidates' ids.

    This is the default parser. It drops numbers that are repeated or out of range.

    >>> problem = Problem(user="u", history=[], candidates=[{"id": "b4"}, {"id": "b9"}])
    >>> parse_numbers("My ranking: [2, 7, 1]", problem)
    ['b9', 'b4']
    """
    if plain := read_plain_list(reply, len(problem.candidates)):
        return _counted_ids(reply, problem, *plain)
    text = plain_symbols(unescape(without_thoughts(reply)))
    if "3" in text or "1" in text:  # the pattern is slow, and needs one of them
        text = _PAPERS_EXAMPLE.sub("\n...\n", text)
    return _read_lists(reply, problem, text, NumberReader(problem))


def parse_ids(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' ids, numeric ones too, from JSON, a list, lines or prose.

    An id must be written exactly. Ids that belong to no candidate are dropped and counted.

    >>> problem = Problem(user="u", history=[], candidates=[{"id": "b4"}, {"id": "b9"}])
    >>> parse_ids('{"ranking": ["b9", "b7", "b4"]}', problem)
    ['b9', 'b4']
    """
    reader = IdReader(problem)
    text = plain_symbols(reader.encode(unescape(without_thoughts(reply))))
    return _read_lists(reply, problem, text, reader)


def parse_titles(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' titles, for prompts that ask for items by name, and return their ids.

    Letter case, punctuation, accents and articles do not matter. A title with another year or
    with a subtitle of its own is another work. Such entries are dropped and counted.

    >>> films = [{"id": 1, "title": "Amélie (2001)"}, {"id": 2, "title": "Dune (1984)"}]
    >>> parse_titles("Dune (2021), Amelie", Problem(user="u", history=[], candidates=films))
    [1]
    """
    text = unicodedata.normalize("NFC", unescape(without_thoughts(reply)))
    return _counted_ids(reply, problem, *read_titles(text, NumberReader(problem)))


def read_plain_list(reply: str, candidates: int) -> tuple[list[int], int] | None:
    """Return the numbers in a reply that is just a list, and how many more are out of range."""
    if not (plain := _JUST_A_LIST.fullmatch(reply)):
        return None
    written = dict.fromkeys(map(int, plain[1].split(",")))
    numbers = [number for number in written if 1 <= number <= candidates]
    return numbers, len(written) - len(numbers)


def _read_lists(reply: str, problem: Problem, text: str, reader: NumberReader) -> list[ItemId]:
    numbers, unknown = pick_list(find_lists(text, reader), text, reader.size) or ([], 0)
    if not (unknown or reader.reads_ids) and reader.has_looked_for_titles:
        # The entries may be titles. One that is a number and a title is not made up.
        lists = [
            [
                line
                for line in lines
                if reader.titles.leading(line.text) or not reader.read(line.text)
            ]
            for lines in line_lists(text, reader)
        ]
        unknown = count_unknown_titles("", lists, reader.titles, numbers) if numbers else 0
    return _counted_ids(reply, problem, numbers, unknown)


def _counted_ids(
    reply: str, problem: Problem, numbers: Iterable[int], unknown: int
) -> list[ItemId]:
    """Return the ids of these candidates, and note the reading for the engine's counts."""
    ids = [problem.candidates[number - 1]["id"] for number in dict.fromkeys(numbers)]
    if (readings := _readings.get()) is not None:
        readings.append(Reading(reply, len(ids), unknown))
    return ids
