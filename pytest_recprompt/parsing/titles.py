"""Finding the candidates' titles in a text."""

import re
from collections import defaultdict
from collections.abc import Iterator

from pytest_recprompt.data.problem import HIDDEN_KEYS, Item, Problem

_LONGEST_TITLE = 40  # words; it bounds the work at each word of a reply
_IDEOGRAPHS = r"\u2e80-\u9fff\uf900-\ufaff"  # written without spaces, so each is a word
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W_{_IDEOGRAPHS}]+|&")
_ASIDES = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_TRAILING_ARTICLE = re.compile(r"(.+), (the|an?|l[ae]s?|el|il|der|die|das)", re.IGNORECASE)
_SEQUEL = re.compile(r" (?:\d{1,2}|II|III|IV)\b(?![.)] \w|[./]\d| stars?)")
_TITLE_GOES_ON = re.compile(r" ([A-Z][a-z]{3,30})\b")
_OFFERS = ("recommend ", "suggest ", "pick ", "choose ", "buy ", " is ")
_PROSE_GOES_ON = re.compile(r" [a-z]")

_Words = tuple[str, ...]


class Titles:
    """A problem's titles, under each spelling that a model is likely to give them."""

    def __init__(self, problem: Problem) -> None:
        exact: dict[_Words, list[int]] = defaultdict(list)
        loose: dict[_Words, list[int]] = defaultdict(list)
        for number, item in enumerate(problem.candidates, 1):
            exact[_words(_title(item))].append(number)
            for spelling in _short_forms(_title(item)):
                loose[spelling].append(number)
        # A history title names no candidate, but must be known: "Alien" is inside "Alien Nation".
        titles = [_title(item) for item in problem.history]
        history = {words for title in titles for words in (_words(title), *_short_forms(title))}
        self._numbers: dict[_Words, list[int]] = {words: [] for words in history}
        self._numbers |= {words: found if len(found) == 1 else [] for words, found in loose.items()}
        self._numbers |= exact
        self._leading: dict[str, list[int]] = {}
        self._prefixes = {words[:end] for words in self._numbers for end in range(len(words) + 1)}

    def leading(self, text: str) -> list[int]:
        """Return the numbers of the candidates whose title the text starts with."""
        if text not in self._leading:  # a model that is stuck repeats its lines
            first = _WORD.search(text)
            self._leading[text] = self._match(text, first)[0] if first else []
        return self._leading[text]

    def mentioned(self, text: str) -> Iterator[int]:
        """Yield the numbers of the candidates whose titles the text holds, in order."""
        end = 0
        for word in _WORD.finditer(text):
            if word.start() >= end and (_plain(word[0]),) in self._prefixes:
                numbers, end = self._match(text, word)
                yield from numbers

    def _match(self, text: str, first: re.Match[str]) -> tuple[list[int], int]:
        """Return the candidates with the longest title that begins here, and where it ends."""
        numbers: list[int] = []
        phrase: _Words = ()
        end = first.end()
        for word in _WORD.finditer(text, first.start()):
            phrase += (_plain(word[0]),)
            if phrase not in self._prefixes:
                break
            if phrase in self._numbers:
                numbers, end = self._numbers[phrase], word.end()
        if numbers and self._is_longer_title(text, end):
            return [], end
        if numbers and end == first.end() and _is_common_word(text, first):
            return [], end
        return numbers, end

    def _is_longer_title(self, text: str, end: int) -> bool:
        """Whether the text names "Toy Story 2" or "The Matrix Reloaded", which we do not know."""
        more = _TITLE_GOES_ON.match(text, end)
        return bool(_SEQUEL.match(text, end) or (more and (more[1].lower(),) not in self._prefixes))


def _is_common_word(text: str, word: re.Match[str]) -> bool:
    """Whether "up", "heat" or "It" is part of a sentence here, and not a one-word title."""
    before = text[max(0, word.start() - 12) : word.start()]
    mid_sentence = before[-2:-1].isalpha() and before.endswith(" ")
    goes_on = _PROSE_GOES_ON.match(text, word.end()) is not None
    if word[0].islower():
        return goes_on or (mid_sentence and not before.endswith(_OFFERS))
    return len(word[0]) <= 2 and word[0].isascii() and goes_on and not mid_sentence


def _title(item: Item) -> str:
    """Return an item's `title`, or else its `name`, or else its first text."""
    shown = {key.lower(): value for key, value in item.items() if key not in HIDDEN_KEYS}
    texts = (value for value in shown.values() if isinstance(value, str))
    return str(shown.get("title") or shown.get("name") or next(texts, ""))[:1000]


def _plain(word: str) -> str:
    return "and" if word == "&" else word.casefold()


def _words(title: str) -> _Words:
    return tuple(map(_plain, _WORD.findall(title)[:_LONGEST_TITLE]))


def _short_forms(title: str) -> set[_Words]:
    """Return other spellings: "Contender, The (2000)" is "The Contender" and "Contender"."""
    bare = _ASIDES.sub("", title).strip()
    forms = [bare, re.sub(r"(?i)^(the|an?) ", "", bare)]
    if trailing := _TRAILING_ARTICLE.fullmatch(bare):
        forms += [f"{trailing[2]} {trailing[1]}", trailing[1]]
    forms += [f"{form} {year}" for form in forms for year in re.findall(r"\((\d{4})\)$", title)]
    # The film "10" without its year could not be told from a candidate's number.
    return {_words(form) for form in forms if not (form.isdigit() and len(form) <= 2)}
