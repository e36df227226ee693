"""Reading a ranking from a reply as a person would. Parsers return candidate ids, best first."""

import re
from collections.abc import Iterable

from pytest_recprompt.data.problem import ItemId, Problem
from pytest_recprompt.scoring.entries import Entries
from pytest_recprompt.scoring.lines import list_lines
from pytest_recprompt.scoring.listings import Form, Listing, find_listings

_JUST_A_LIST = re.compile(r"\s*\[((?:\d{1,9}, ?)*+\d{1,9})\]\s*")
_THOUGHT = re.compile(r"<(/?)(?:think|thinking|thought|reasoning)>", re.IGNORECASE)
_WIDE_PUNCTUATION = str.maketrans("\uff3b\uff3d\u3010\u3011\uff0c\u3001\uff1a\uff1e", "[][],,:>")
# The instruction's example, in the sentence that introduces it. It may be cut off.
_RECITAL = re.compile(
    r"(?:\b10[123]\b[^\[\].\n]{0,120}?"
    r"|your (?:response|answer) in the [a-z ]{0,12}format(?: below)?"
    r"|\bexample|for instance|\be\.g\.|such as)[\s:,(`*\"']{0,9}"
    r"(?:\[? ?3, ?1, ?2(?: ?\]|(?![ ,]{0,9}\d))|\[3(?:, ?(?:1,? ?)?)?\Z)",
    re.IGNORECASE,
)
_FINAL = re.compile(
    r"(?:\bfinal\b(?: \w+){0,4}|\banswer(?: is)?|\bcorrect(?:ion|ed)(?: \w+){0,2})"
    r"\W{0,20}(?:json\W{1,9})?\Z",
    re.IGNORECASE,
)
_OTHER_NUMBERS = re.compile(
    r"(?<![^\W_])(?:ratings?|rated|scores?|stars?|years?|history|watched|confidences?|weights?"
    r"|excluded?|rejected|dislikes?|disliked|avoid)"
    r"(?: (?:them|these|those|it|is|are|were|was|of|as|in|items?|movies?|given|like))*\W{0,20}\Z",
    re.IGNORECASE,
)
_SORTED_BY = re.compile(
    r"\b(?:by|on|to|from|given|considering|using)\b[^.:\n]*\W*\Z", re.IGNORECASE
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
    listings = []
    for listing in find_listings(text, entries):
        valid = [n for n in dict.fromkeys(listing.numbers) if 1 <= n <= entries.size]
        if valid and not _is_something_else(_before(text, listing)):
            listings.append(listing._replace(numbers=valid))
    return _ids(_the_answer(listings, text).numbers, problem) if listings else []


def parse_titles(reply: str, problem: Problem) -> list[ItemId]:
    """Read the candidates' titles, for prompts that ask for them by name.

    Letter case, punctuation, a year and the place of an article do not matter.
    """
    text = _without_thoughts(reply)
    entries = Entries(problem)
    # A list outranks the prose around it, and an entry's title outranks those in its remark.
    listed = [
        [number for line in lines for number in entries.titles.leading(line.text)]
        for lines in list_lines(text, entries)
    ]
    longest = max(reversed(listed), key=len, default=[])
    return _ids(longest if len(longest) > 1 else entries.titles.mentioned(text), problem)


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


def _before(text: str, listing: Listing) -> str:
    return text[max(0, listing.start - 80) : listing.start]


def _is_something_else(before: str) -> bool:
    """After "her ratings were" come ratings, but after "sorted by rating" comes a ranking."""
    return bool(_OTHER_NUMBERS.search(before)) and not _SORTED_BY.search(before)


def _the_answer(listings: list[Listing], text: str) -> Listing:
    """From the last list that is called final onwards: the fullest, and then the latest."""
    final = {one.start for one in listings if _FINAL.search(_before(text, one))}
    since = max(final, default=0)

    def merit(listing: Listing) -> tuple[bool, bool, int, Form, int]:
        size = len(listing.numbers)
        # 1, 2, 3... is most often a walk through the candidates on the way to the answer.
        in_given_order = listing.numbers == list(range(1, size + 1)) and listing.start not in final
        deliberate = size > 1 and listing.form >= Form.LINES and not in_given_order
        return deliberate or size > 2, not in_given_order, size, listing.form, listing.start

    return max((one for one in listings if one.start >= since), key=merit)
