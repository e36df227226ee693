"""Reading a ranking of titles from a reply's lists, or else from its prose."""

import re
from collections.abc import Iterator
from itertools import groupby

from pytest_recprompt.parsing.cleanup import blanked
from pytest_recprompt.parsing.entries import NumberReader
from pytest_recprompt.parsing.find_lists import Form, FoundList, object_lists
from pytest_recprompt.parsing.line_lists import Line, line_lists
from pytest_recprompt.parsing.pick_list import json_objects, pick_list
from pytest_recprompt.parsing.titles import LONGEST_ENTRY, NAME_ALONE, WORD_OF_A_REMARK, Titles

_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_ARRAY_OF_STRINGS = re.compile(rf"\[\s*+{_STRING}(?:\s*+,\s*+{_STRING})*+")
_STRING_FIELD = re.compile(rf"""["'](\w{{1,40}})["']: ?({_STRING})""")
_ARRAY_OF_OBJECTS = re.compile(r"(?:\{[^{}]*+\},?\s*+)++")
_UNMARKED_LINES = re.compile(
    r"(?:^(?!\d+[.)] )[*\"]{0,2}\w[^\n]*+(?<![:!?])(?:\n|\Z))++", re.MULTILINE
)
_QUOTED = re.compile(r'"[^"\n]*+"')
_LINE = re.compile(r"[^\n]++")
_INTRODUCTION = re.compile(r"[^,:\0]{0,120}: ")
_BETWEEN_COMMAS = re.compile(r"[^,]++")
_BEFORE_REMARK = re.compile(r"(?:(?! [-\u2013\u2014] )[^:(|]){1,200}")
_NOT_A_WORD = re.compile(r"[\W_]+")
_ANNOUNCES_ANSWER = re.compile(
    r"(?<![^\W_])(?:(?:final|revised|updated|corrected)(?:(?: \w+){0,2} (?:answer|rank|order|list"
    r"|recommend|suggest|pick|choice|select|decision|verdict|result|top)\w*(?: \w+){0,3})?"
    r"|(?<!(?-i:The) )answer|(?-i:answer)|correction)[*_\"']{0,3}(?: is\b| ?[:=\n])",
    re.IGNORECASE,
)


def read_titles(text: str, reader: NumberReader) -> tuple[list[int], int]:
    """Return the answer's candidate numbers, and how many of its entries name no candidate."""
    line_groups = list(line_lists(text, reader))
    numbers = _ranking(text, line_groups, reader)
    return numbers, count_unknown_titles(text, line_groups, reader.titles, numbers)


def count_unknown_titles(
    text: str, line_groups: list[list[Line]], titles: Titles, ranking: list[int]
) -> int:
    """Return how many entries name no candidate, in the lists that this ranking was read from.

    If the ranking is empty, that is the longest list of names with no candidate in it.
    """
    lists = []
    for entries in _entry_texts(text, line_groups, titles):
        if (named := titles.in_entries(entries)) is None:
            continue
        listed = {number for numbers in named for number in numbers}
        others = {
            _NOT_A_WORD.sub("", entry).casefold()
            for entry, numbers in zip(entries, named, strict=True)
            if not numbers and (_is_a_name(entry) or not any(titles.mentioned(entry)))
        }
        if listed or 2 * sum(map(_is_a_name, entries)) >= len(entries) > 1:
            lists.append((listed, len(others - {""})))
    if not ranking:
        return max((unknown for listed, unknown in lists if not listed), default=0)
    left, total = set(ranking), 0
    # A ranking may be joined from sections. Of equal lists, the later one is the answer.
    for listed, unknown in sorted(lists, key=lambda found: len(found[0]))[::-1]:
        if listed and listed <= left:
            left, total = left - listed, total + unknown
    return total


def _ranking(text: str, line_groups: list[list[Line]], reader: NumberReader) -> list[int]:
    """Return the candidate numbers in the list that is the answer, or else those in the prose."""
    titles = reader.titles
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
    doubtful = [(found[0][1:-1], *found.span()) for found in _QUOTED.finditer(text)]
    for lines in [*line_groups, *_bare_lines(text, titles)]:
        if len(lines) > 1 and (named := titles.in_entries([line.text for line in lines])):
            unknown = (line for line, numbers in zip(lines, named, strict=True) if not numbers)
            doubtful += [(line.text, line.start, line.end) for line in unknown]
    for entry, start, end in doubtful:
        # "Emma, Forever" is one title, and "Emma, Jaws, Heat" is three.
        if titles.may_go_on(entry) and len(list(titles.spans(entry))) < 2:
            yield start, end


def _entry_texts(text: str, line_groups: list[list[Line]], titles: Titles) -> Iterator[list[str]]:
    """Yield the entries of all that may be a list of titles: lines, JSON, or names and commas."""
    for lines in [*_bare_lines(text, titles), *line_groups]:
        rule = next((n for n, line in enumerate(lines[:2]) if "--" in line.text[:4]), -1)
        yield [line.text for line in lines[rule + 1 :]]  # a table's header is not an entry
    for array in _ARRAY_OF_STRINGS.finditer(text):
        yield [string[1:-1] for string in re.findall(_STRING, array[0])]
    for array in _ARRAY_OF_OBJECTS.finditer(text):
        objects = (dict(_STRING_FIELD.findall(fields)) for fields in array[0].split("}"))
        yield [title[1:-1] for title in map(_title_field, objects) if title]
    if line_groups or "[" in text:
        return
    for line in filter(lambda line: "," in line, text.split("\n")):
        hidden = blanked(line, titles.spans(line))  # a comma inside a title separates nothing
        start = intro.end() if (intro := _INTRODUCTION.match(hidden)) else 0
        names = [line[slice(*name.span())] for name in _BETWEEN_COMMAS.finditer(hidden, start)]
        names = [name.strip().removeprefix("and ") for name in names]
        is_list = len(names) > 2 or any(map(titles.leading, names[:1]))  # unlike "Sure, Heat."
        if is_list and all(_is_a_name(name) or titles.leading(name) for name in names):
            yield names


def _bare_lines(text: str, titles: Titles) -> Iterator[list[Line]]:
    """Yield each series of lines that hold a name and no bullet or numbering."""
    for block in _UNMARKED_LINES.finditer(text):
        lines = [
            Line(*line.span(), None, line[0].strip())
            for line in _LINE.finditer(text, *block.span())
        ]
        for are_names, group in groupby(
            lines, lambda line: _is_a_name(line.text) or bool(titles.leading(line.text))
        ):
            if are_names and len(names := list(group)) > 1:
                yield names


def _is_a_name(entry: str) -> bool:
    """Tell whether an entry starts as a title does: in title case, or as a few lower-case words."""
    head = _BEFORE_REMARK.match(entry)
    words = head[0].split() if head else []
    if entry.islower():
        return 0 < len(words) <= 6 and not WORD_OF_A_REMARK.search(" ".join(words))
    lower_case = [word for word in words if word.islower()]
    return 2 * len(lower_case) <= len(words) > 0 and all(len(word) < 5 for word in lower_case)


def _title_field(strings: dict[str, str]) -> str | None:
    return strings.get("title") or strings.get("name")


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
        # A ranking with no candidate in it stays, as [0], so that another key's list is not taken.
        yield FoundList(*array.span(), Form.BRACKETS, numbers or [0], is_unclear=named is None)
    for field in _STRING_FIELD.finditer(text):
        if numbers := list(titles.mentioned(field[2][1:-1])):
            yield FoundList(*field.span(2), Form.BARE, numbers)

    def read(entry: str) -> int | None:
        return next(iter(titles.leading(entry)), None)

    def read_object(fields: str) -> int | None:
        strings = dict(_STRING_FIELD.findall(fields))
        if title := _title_field(strings):
            return read(title) or 0  # its other fields must not be read in the title's place
        return next(filter(None, map(read, strings.values())), None)

    yield from (found for found in object_lists(text, read, read_object) if len(found.numbers) > 1)
