"""The built-in parsers. Each returns candidate ids, best first; none means an unreadable reply."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from pytest_recprompt.data.problem import ItemId, Problem
from pytest_recprompt.parsing.cleanup import plain_symbols, unescape, without_thoughts
from pytest_recprompt.parsing.find_lists import Form, FoundList, find_lists, find_title_lists
from pytest_recprompt.parsing.ids import IdReader
from pytest_recprompt.parsing.line_lists import line_lists
from pytest_recprompt.parsing.numbers import NumberReader
from pytest_recprompt.parsing.pick_list import json_objects, pick_list
from pytest_recprompt.parsing.readings import Reading, note_reading
from pytest_recprompt.parsing.titles import LONGEST_ENTRY, NAME_ALONE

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
_ANNOUNCES_ANSWER = re.compile(
    r"(?<![^\W_])(?:(?:final|revised|updated|corrected)(?:(?: \w+){0,2} (?:answer|rank|order|list"
    r"|recommend|suggest|pick|choice|select|decision|verdict|result|top)\w*(?: \w+){0,3})?"
    r"|(?<!(?-i:The) )answer|(?-i:answer)|correction)[*_\"']{0,3}(?: is\b| ?[:=\n])",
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
    return _report(reply, problem, *_read_numbers(text, reader))


def parse_ids(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' own ids, numeric ones too, from JSON, a list, lines or prose.

    An id must be written exactly. Those that are no candidate's are dropped, and counted.
    """
    reader = IdReader(problem)
    text = plain_symbols(reader.encode(unescape(without_thoughts(reply))))
    return _report(reply, problem, *_read_numbers(text, reader))


def parse_titles(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' titles, for prompts that ask for them by name.

    Letter case, punctuation, accents and an article do not matter. A title with another year or a
    subtitle of its own is another work.
    """
    text = unicodedata.normalize("NFC", unescape(without_thoughts(reply)))
    return _report(reply, problem, _read_titles(text, NumberReader(problem)))


def _read_numbers(text: str, reader: NumberReader) -> tuple[list[int], int]:
    return pick_list(find_lists(text, reader), text, reader.size) or ([], 0)


def _read_titles(text: str, reader: NumberReader) -> list[int]:
    """Return the titles of the list that is the answer, or else those that the prose mentions."""
    lists = list(find_title_lists(text, reader))
    prose = _blanked(text, _other_works(text, reader))
    if answer_start := _announced_answer(text, lists, reader):
        if later := [found for found in lists if found.start >= answer_start]:
            lists = later
        elif numbers := list(reader.titles.mentioned(prose[answer_start:])):
            lists.append(FoundList(answer_start, len(text), Form.SENTENCE, numbers))
    if (picked := pick_list(lists, text, reader.size)) is None:
        return []
    listed, _ = picked
    if listed != list(range(1, len(listed) + 1)):
        return listed
    # The list may only repeat the candidates in their given order, on the way to an answer.
    ends = [found.end for found in lists if any(found.numbers)]
    after = max([*ends, *(end for _, end in json_objects(text))]) if ends else 0
    return list(reader.titles.mentioned(prose[after:])) or listed


def _other_works(text: str, reader: NumberReader) -> Iterator[tuple[int, int]]:
    """Yield the spans of entries such as "Dead Heat" or "Jaws - scarier than Alien"."""
    for lines in line_lists(text, reader):
        for line in lines:
            is_heading = "\n" in text[line.start : min(line.end, line.start + LONGEST_ENTRY)]
            if NAME_ALONE.match(line.text) and not (is_heading or reader.titles.leading(line.text)):
                yield line.start, line.end


def _announced_answer(text: str, lists: list[FoundList], reader: NumberReader) -> int:
    """Return where the last "Final answer:" or its like ends, or 0. One in a list is an entry."""
    if not _ANNOUNCES_ANSWER.search(text):
        return 0
    spans = [*json_objects(text), *reader.titles.spans(text)]
    for found in lists:
        spans += [(part.start, part.end) for part in found.entries or [found]]
    return max((cue.end() for cue in _ANNOUNCES_ANSWER.finditer(_blanked(text, spans))), default=0)


def _blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Return the text with a placeholder for each character in these spans, which may overlap."""
    parts, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            parts += [text[done:start], "\0" * (end - max(start, done))]
            done = end
    return "".join([*parts, text[done:]])


def _report(reply: str, problem: Problem, numbers: Iterable[int], unknown: int = 0) -> list[ItemId]:
    """Return the ids of these candidates, and note the reading for the engine's counts."""
    ids = [problem.candidates[number - 1]["id"] for number in dict.fromkeys(numbers)]
    note_reading(Reading(reply, len(ids), unknown))
    return ids
