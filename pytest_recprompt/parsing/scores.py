"""Putting entries in order by the scores or ranks that a reply gives them."""

import re
from collections.abc import Sequence

from pytest_recprompt.parsing.numbers import SCORE_WORD, NumberReader
from pytest_recprompt.parsing.titles import LONGEST_ENTRY

_VALUE = r"""[*_"'\\]{0,3}(?: ?[:=#]| of| is)? ?[*_"'\\]{0,3}(-?\d{1,9}(?:\.\d{1,20})?(?:e-\d+)?)"""
_RANK = re.compile(rf"(?<![^\W_])(?:rank|ranking|ranked|position|place){_VALUE}", re.IGNORECASE)
_SCORE = re.compile(rf"(?<![^\W_]){SCORE_WORD}{_VALUE}", re.IGNORECASE)
# "Item 4 (0.9)", "Alien: 7/10". Other numbers could be a price, a size or the public's rating.
_UNNAMED_SCORE = re.compile(
    r"\A(?:\w+: ?#?\d+|[^:,]*?)[\]*]{0,3}(?:[,:(|]| -) ?(-?[01]\.\d+|\d{1,3}(?=/10|%))"
    r"(?:/10+|%)?(?:\W*\Z|\)| [-|])"
)
_GRADE_IN_WORDS = re.compile(rf"{SCORE_WORD}[*\"']*: ?[*\"']*[a-z]", re.IGNORECASE)
_SAYS_WHAT = re.compile(
    rf"(?:({SCORE_WORD})|rank|position|place)[^.\n]{{0,20}}\s*\Z", re.IGNORECASE
)


def best_first(entries: Sequence[tuple[int, str]]) -> list[int]:
    """Order (number, text) entries by the rank or score in each text, or else leave their order."""
    numbers = [number for number, _ in entries]
    for pattern, sign in ((_RANK, 1), (_SCORE, -1), (_UNNAMED_SCORE, -1)):
        found = [pattern.search(text, 0, LONGEST_ENTRY) for _, text in entries]
        if len(found) > 2 and not found[-1]:
            found.pop()  # the reply was cut off before the last score
        if all(found):
            return _in_order(numbers, [sign * float(match[1]) for match in found if match])
    is_graded = all(_GRADE_IN_WORDS.search(text, 0, LONGEST_ENTRY) for _, text in entries)
    return [] if is_graded and numbers == sorted(numbers) else numbers


def read_pairs(
    pairs: Sequence[tuple[str, str, str]], before: str, reader: NumberReader
) -> list[int]:
    """Return the ranking in (label, key, value) pairs, as in `{"4": 0.9}` or "Item 4: 9".

    They map places to candidates, candidates to ranks, or candidates to scores. `before` is the
    preceding text, which may say which. Where nothing does, the result is empty.
    """
    keys = [int(key) for _, key, _ in pairs]
    values = [float(value) for _, _, value in pairs]
    numbers = list(map(reader.number, keys))
    places = list(range(1, len(pairs) + 1))
    said = _SAYS_WHAT.search(before)
    if (said and said[1]) or not all(value.isdecimal() for _, _, value in pairs):
        return _in_order(numbers, [-value for value in values])
    if values in (places, places[::-1]) and numbers != sorted(numbers) and not said:
        return numbers  # whether ranks or scores, the values agree with the written order
    if sorted(keys) == places and not any(label.strip("#") for label, _, _ in pairs):
        named = _in_order([reader.number(value) for _, _, value in pairs], keys)
        if 2 * len({number for number in named if 1 <= number <= reader.size}) > len(named):
            # If a value repeats, the values could as well be the candidates' scores.
            return named if len(set(named)) == len(named) or max(numbers) > reader.size else []
    if sorted(values) == places:
        return _in_order(numbers, values) if said else []
    return _in_order(numbers, [-value for value in values])


def _in_order(numbers: Sequence[int], keys: Sequence[float]) -> list[int]:
    """Sort the numbers by their keys. Equal keys on numbers in rising order are no ranking."""
    if len(keys) > 1 and len(set(keys)) == 1 and list(numbers) == sorted(numbers):
        return []
    return [numbers[place] for place in sorted(range(len(keys)), key=keys.__getitem__)]
