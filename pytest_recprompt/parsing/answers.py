"""The built-in parsers. Each returns candidate ids, best first; none means an unreadable reply."""

import re
from collections.abc import Iterable, Iterator

from pytest_recprompt.data.problem import ItemId, Problem
from pytest_recprompt.parsing.cleanup import plain_symbols, unescape, without_thoughts
from pytest_recprompt.parsing.find_lists import Form, FoundList, find_lists
from pytest_recprompt.parsing.ids import IdReader
from pytest_recprompt.parsing.line_lists import line_lists
from pytest_recprompt.parsing.numbers import NumberReader
from pytest_recprompt.parsing.pick_list import FINAL, pick_list
from pytest_recprompt.parsing.readings import Reading, note_reading

_JUST_A_LIST = re.compile(r"\s*\[((?:\d{1,9}, ?)*+\d{1,9})\]\s*")
# The example in the paper's instruction, in the sentence that introduces it. It may be cut off.
_PAPERS_EXAMPLE = re.compile(
    r"(?:\b10[123]\b[^\[\].\n]{0,120}?"
    r"|your (?:response|answer) in the [a-z ]{0,12}format(?: below)?|\bformat(?= [^:\s])"
    r"|\bexample|for instance|\be\.g\.|such as)[\s:,(`*\"']{0,9}"
    r"(?:\[? ?3, ?1, ?2(?: ?\]|(?![ ,]{0,9}\d))|\[3(?:, ?(?:1,? ?)?)?\Z)"
    r"|(?:\bIf [\w ]{1,40} IDs \[|\[101, ?(?:102, ?)?)10?\s{0,9}\Z",
    re.IGNORECASE,
)


def parse_numbers(reply: str, problem: Problem) -> list[ItemId]:
    """Read candidate numbers, in whatever form of list. This is the default parser.

    Repeated and out-of-range numbers are dropped. An empty result is a failure to rank.
    """
    if plain := _JUST_A_LIST.fullmatch(reply):
        written, size = dict.fromkeys(map(int, plain[1].split(","))), len(problem.candidates)
        numbers = [number for number in written if 1 <= number <= size]
        return _report(reply, problem, numbers, len(written) - len(numbers))
    text = plain_symbols(unescape(without_thoughts(reply)))
    if "3" in text or "1" in text:  # the pattern is slow, and needs one of them
        text = _PAPERS_EXAMPLE.sub("\n...\n", text)
    reader = NumberReader(problem)
    return _report(reply, problem, *pick_list(find_lists(text, reader), text, reader.size))


def parse_ids(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' own ids, numeric ones too, from JSON, a list, lines or prose.

    An id must be written exactly. Those that are no candidate's are dropped, and counted.
    """
    reader = IdReader(problem)
    text = plain_symbols(reader.encode(unescape(without_thoughts(reply))))
    return _report(reply, problem, *pick_list(find_lists(text, reader), text, reader.size))


def parse_titles(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' titles, for prompts that ask for them by name.

    Letter case, punctuation, a year and the place of an article do not matter.
    """
    text = unescape(without_thoughts(reply))
    reader = NumberReader(problem)
    final = max((cue.end() for cue in FINAL.finditer(text)), default=0)
    for part in dict.fromkeys((text[final:], text)):
        if numbers := _titles_in(part, reader):
            return _report(reply, problem, numbers)
    return _report(reply, problem, [])


def _titles_in(text: str, reader: NumberReader) -> list[int]:
    """Return a list's titles. Prose counts where no list does more than repeat the candidates."""
    lists = list(_title_lists(text, reader))
    listed, _ = pick_list(lists, text, reader.size)
    if listed != list(range(1, len(listed) + 1)):
        return listed
    after = max((found.end for found in lists), default=0)
    return list(reader.titles.mentioned(text[after:])) or listed


def _title_lists(text: str, reader: NumberReader) -> Iterator[FoundList]:
    """Yield each list of titles. Only the title that starts an entry counts."""
    for lines in line_lists(text, reader):
        by_place = sorted(lines, key=lambda line: line.place or 0)
        numbers = [number for line in by_place for number in reader.titles.leading(line.text)]
        if len(numbers) > 1:
            yield FoundList(lines[0].start, lines[-1].end, Form.LINES, numbers)


def _report(reply: str, problem: Problem, numbers: Iterable[int], unknown: int = 0) -> list[ItemId]:
    """Return the ids of these candidates, and note the reading for the engine's counts."""
    ids = [problem.candidates[number - 1]["id"] for number in dict.fromkeys(numbers)]
    note_reading(Reading(reply, len(ids), unknown))
    return ids
