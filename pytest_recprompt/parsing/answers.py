"""Reading a ranking from a reply as a person would. Parsers return candidate ids, best first."""

import re
from collections.abc import Iterable, Iterator

from pytest_recprompt.data.problem import ItemId, Problem
from pytest_recprompt.parsing.choosing import FINAL, choose
from pytest_recprompt.parsing.entries import Entries
from pytest_recprompt.parsing.lines import list_lines
from pytest_recprompt.parsing.listings import Form, Listing, find_listings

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
        return _ids(map(int, plain[1].split(",")), problem)
    text = _RECITAL.sub("\n...\n", _without_thoughts(reply).translate(_WIDE_PUNCTUATION))
    text = text.replace("\r\n", "\n").replace("\\n", "\n")
    entries = Entries(problem)
    return _ids(choose(find_listings(text, entries), text, entries.size), problem)


def parse_titles(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' titles, for prompts that ask for them by name.

    Letter case, punctuation, a year and the place of an article do not matter.
    """
    text = _without_thoughts(reply)
    entries = Entries(problem)
    final = max((cue.end() for cue in FINAL.finditer(text)), default=0)
    for part in dict.fromkeys((text[final:], text)):
        if numbers := _titles_in(part, entries):
            return _ids(numbers, problem)
    return []


def _titles_in(text: str, entries: Entries) -> list[int]:
    """A list outranks the prose around it, unless it only walks through the candidates."""
    lists = list(_title_lists(text, entries))
    listed = choose((listing for listing, _ in lists), text, entries.size)
    if listed != list(range(1, len(listed) + 1)):
        return listed
    after = max((end for _, end in lists), default=0)
    return list(entries.titles.mentioned(text[after:])) or listed


def _title_lists(text: str, entries: Entries) -> Iterator[tuple[Listing, int]]:
    """Each list of titles, and where it ends. An entry's title outranks those in its remark."""
    for lines in list_lines(text, entries):
        by_place = sorted(lines, key=lambda line: line.place or 0)
        numbers = [number for line in by_place for number in entries.titles.leading(line.text)]
        if len(numbers) > 1:
            end = text.find("\n", lines[-1].start)
            yield Listing(lines[0].start, Form.LINES, numbers), len(text) if end < 0 else end


def _ids(numbers: Iterable[int], problem: Problem) -> list[ItemId]:
    candidates = problem.candidates
    return [candidates[n - 1]["id"] for n in dict.fromkeys(numbers) if 1 <= n <= len(candidates)]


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
