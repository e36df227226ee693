"""Reading a ranking of titles from a reply's lists, or else from its prose."""

import re
from collections.abc import Iterator

from pytest_recprompt.parsing.cleanup import blanked
from pytest_recprompt.parsing.find_lists import Form, FoundList, object_lists
from pytest_recprompt.parsing.line_lists import Line, line_lists
from pytest_recprompt.parsing.numbers import NumberReader
from pytest_recprompt.parsing.pick_list import json_objects, pick_list
from pytest_recprompt.parsing.titles import LONGEST_ENTRY, NAME_ALONE, Titles

_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_ARRAY_OF_STRINGS = re.compile(rf"\[\s*+{_STRING}(?:\s*+,\s*+{_STRING})*+")
_STRING_FIELD = re.compile(rf"""["'](\w{{1,40}})["']: ?({_STRING})""")
_ANNOUNCES_ANSWER = re.compile(
    r"(?<![^\W_])(?:(?:final|revised|updated|corrected)(?:(?: \w+){0,2} (?:answer|rank|order|list"
    r"|recommend|suggest|pick|choice|select|decision|verdict|result|top)\w*(?: \w+){0,3})?"
    r"|(?<!(?-i:The) )answer|(?-i:answer)|correction)[*_\"']{0,3}(?: is\b| ?[:=\n])",
    re.IGNORECASE,
)


def read_titles(text: str, reader: NumberReader) -> list[int]:
    """Return the candidate numbers in the list that is the answer, or else those in the prose."""
    titles, line_groups = reader.titles, list(line_lists(text, reader))
    lists = [*_lists_in_lines(line_groups, titles), *_lists_in_json(text, titles)]
    prose = blanked(text, _other_works(text, line_groups, titles))
    if answer_start := _announced_answer(text, lists, titles):
        if later := [found for found in lists if found.start >= answer_start]:
            lists = later
        elif numbers := list(titles.mentioned(prose[answer_start:])):
            lists.append(FoundList(answer_start, len(text), Form.SENTENCE, numbers))
    if (picked := pick_list(lists, text, reader.size)) is None:
        return []
    listed, _ = picked
    if listed != list(range(1, len(listed) + 1)):
        return listed
    # A list in the given order may only repeat the question, so prose after it comes first.
    ends = [found.end for found in lists if any(found.numbers)]
    after = max([*ends, *(end for _, end in json_objects(text))]) if ends else 0
    return list(titles.mentioned(prose[after:])) or listed


def _other_works(
    text: str, line_groups: list[list[Line]], titles: Titles
) -> Iterator[tuple[int, int]]:
    """Yield the spans of entries such as "Dead Heat" or "Jaws - scarier than Alien"."""
    for lines in line_groups:
        for line in lines:
            is_heading = "\n" in text[line.start : min(line.end, line.start + LONGEST_ENTRY)]
            if NAME_ALONE.match(line.text) and not (is_heading or titles.leading(line.text)):
                yield line.start, line.end


def _announced_answer(text: str, lists: list[FoundList], titles: Titles) -> int:
    """Return where the last cue such as "Answer:" ends, or 0. Lists and titles are skipped."""
    if not _ANNOUNCES_ANSWER.search(text):
        return 0
    spans = [*json_objects(text), *titles.spans(text)]
    for found in lists:
        spans += [(line.start, line.end) for line in found.entries] or [(found.start, found.end)]
    return max((cue.end() for cue in _ANNOUNCES_ANSWER.finditer(blanked(text, spans))), default=0)


def _lists_in_lines(line_groups: list[list[Line]], titles: Titles) -> Iterator[FoundList]:
    for lines in line_groups:
        in_order = sorted(lines, key=lambda line: line.place or 0)
        named = titles.in_entries([line.text for line in in_order])
        numbers = [number for entry in named or () for number in entry]
        only_names = all(NAME_ALONE.match(line.text) or titles.leading(line.text) for line in lines)
        is_list = len(lines) > 1 or lines[0].place is not None
        is_unclear = named is None and any(titles.leading(line.text) for line in lines)
        if len(numbers) > 1 or is_unclear or (numbers and only_names and is_list):
            yield FoundList(lines[0].start, lines[-1].end, Form.LINES, numbers, lines, is_unclear)


def _lists_in_json(text: str, titles: Titles) -> Iterator[FoundList]:
    """Yield the titles in each array of strings, in each string, and in each array of objects."""
    for array in _ARRAY_OF_STRINGS.finditer(text):
        named = titles.in_entries([string[1:-1] for string in re.findall(_STRING, array[0])])
        numbers = [number for entry in named or () for number in entry]
        # A ranking of works that are no candidates must not leave its place to another key's list.
        yield FoundList(*array.span(), Form.BRACKETS, numbers or [0], is_unclear=named is None)
    for field in _STRING_FIELD.finditer(text):
        if numbers := list(titles.mentioned(field[2][1:-1])):
            yield FoundList(*field.span(2), Form.BARE, numbers)

    def read(entry: str) -> int | None:
        return next(iter(titles.leading(entry)), None)

    def read_object(fields: str) -> int | None:
        strings = dict(_STRING_FIELD.findall(fields))
        title = strings.get("title") or strings.get("name")
        return next(filter(None, map(read, [title] if title else strings.values())), None)

    yield from (found for found in object_lists(text, read, read_object) if len(found.numbers) > 1)
