"""Reading a ranking from a reply as a person would. Parsers return candidate ids, best first."""

import re
from collections.abc import Iterable, Iterator

from pytest_recprompt.data.problem import ItemId, Problem
from pytest_recprompt.parsing.find_lists import Form, FoundList, find_lists
from pytest_recprompt.parsing.ids import IdReader
from pytest_recprompt.parsing.line_lists import list_lines
from pytest_recprompt.parsing.numbers import NumberReader
from pytest_recprompt.parsing.pick_list import FINAL, pick_list
from pytest_recprompt.parsing.readings import Reading, note_reading

_JUST_A_LIST = re.compile(r"\s*\[((?:\d{1,9}, ?)*+\d{1,9})\]\s*")
_THOUGHT = re.compile(r"<(/?)(?:think|thinking|thought|reasoning)>", re.IGNORECASE)
_WIDE_PUNCTUATION = str.maketrans("\uff3b\uff3d\u3010\u3011\uff0c\u3001\uff1a\uff1e", "[][],,:>")
# The instruction's example, in the sentence that introduces it. It may be cut off.
_RECITAL = re.compile(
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
        written = dict.fromkeys(map(int, plain[1].split(",")))
        numbers = [number for number in written if 1 <= number <= len(problem.candidates)]
        return _report(reply, problem, numbers, len(written) - len(numbers))
    text = _RECITAL.sub("\n...\n", _tidy(_without_thoughts(reply)))
    reader = NumberReader(problem)
    return _report(reply, problem, *pick_list(find_lists(text, reader), text, reader.size))


def parse_ids(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' own ids, numeric ones too, from JSON, a list, lines or prose.

    An id must be written exactly. Those that are no candidate's are dropped, and counted.
    """
    reader = IdReader(problem)
    text = _tidy(reader.encode(_without_thoughts(reply).replace("\\n", "\n")))
    return _report(reply, problem, *pick_list(find_lists(text, reader), text, reader.size))


def parse_titles(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' titles, for prompts that ask for them by name.

    Letter case, punctuation, a year and the place of an article do not matter.
    """
    text = _without_thoughts(reply)
    reader = NumberReader(problem)
    final = max((cue.end() for cue in FINAL.finditer(text)), default=0)
    for part in dict.fromkeys((text[final:], text)):
        if numbers := _titles_in(part, reader):
            return _report(reply, problem, numbers)
    return _report(reply, problem, [])


def _titles_in(text: str, reader: NumberReader) -> list[int]:
    """A list outranks the prose around it, unless it only walks through the candidates."""
    lists = list(_title_lists(text, reader))
    listed, _ = pick_list((listing for listing, _ in lists), text, reader.size)
    if listed != list(range(1, len(listed) + 1)):
        return listed
    after = max((end for _, end in lists), default=0)
    return list(reader.titles.mentioned(text[after:])) or listed


def _title_lists(text: str, reader: NumberReader) -> Iterator[tuple[FoundList, int]]:
    """Each list of titles, and where it ends. An entry's title outranks those in its remark."""
    for lines in list_lines(text, reader):
        by_place = sorted(lines, key=lambda line: line.place or 0)
        numbers = [number for line in by_place for number in reader.titles.leading(line.text)]
        if len(numbers) > 1:
            end = text.find("\n", lines[-1].start)
            yield FoundList(lines[0].start, Form.LINES, numbers), len(text) if end < 0 else end


def _report(reply: str, problem: Problem, numbers: Iterable[int], unknown: int = 0) -> list[ItemId]:
    """Return the ids of these candidates, and note the reading for the engine's counts."""
    ids = [problem.candidates[number - 1]["id"] for number in dict.fromkeys(numbers)]
    note_reading(Reading(reply, len(ids), unknown))
    return ids


def _tidy(text: str) -> str:
    return text.translate(_WIDE_PUNCTUATION).replace("\r\n", "\n").replace("\\n", "\n")


def _without_thoughts(reply: str) -> str:
    """A thought may lack its first tag, which the template wrote, or its last, if cut off."""
    kept: list[str] = []
    start, thinking = 0, False
    for tag in _THOUGHT.finditer(reply):
        if not thinking:
            kept = [] if tag[1] else kept
            kept.append("" if tag[1] else reply[start : tag.start()])
        start, thinking = tag.end(), not tag[1]
    return "\n".join(kept if thinking else [*kept, reply[start:]])
