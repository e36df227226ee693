"""Finding the candidates' titles in the entries of a list, and in prose."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from pytest_recprompt.data.problem import HIDDEN_KEYS, Item, Problem

LONGEST_ENTRY = 600
"""How many characters of an entry are read. It bounds the work for each."""
_LONGEST_TITLE = 40  # words; it bounds the work at each word of a reply

_IDEOGRAPHS = r"\u2e80-\u9fff\uf900-\ufaff"  # written without spaces, so each is a word
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W_{_IDEOGRAPHS}]+|&")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Unicode does not split these letters into a plain one and an accent.
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "&": "and"}
)
_ARTICLES = ("the", "a", "an")
_ASIDES = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_ANY_ARTICLE = r"(?i:the|an?|l[ae]s?|el|il|der|die|das)"
_TRAILING_ARTICLE = re.compile(rf"(.+), ({_ANY_ARTICLE})")

_CLOSING_MARKS = r"""[*_`"'\u2019\u201d]{0,4}"""
_YEAR = r"(?:18|19|20)\d\d\b"
_YEAR_IN_BRACKETS = rf"[!?.]?{_CLOSING_MARKS} ?[(\[](?:[^()\[\]\n]{{0,30}}, )?(?P<year>{_YEAR})"
_FIELD_END = rf"{_CLOSING_MARKS}(?: ?[(\[\]),;:|\n]| ?[-\u2013\u2014] |[.!?]\s|\W{{0,9}}\Z)"
_SMALL_WORD = r"(?:of|in|the|an?|and|&|vs?\.?|on|at|to|for) "
_CAPITALISED = r"[A-Z\xc0-\xde][\w'\u2019-]{0,30}+"
# Words in title case: "Ragnarok", "in the Air", "Love and Thunder", "Part 2".
_NAME = (
    rf"(?:{_SMALL_WORD}){{0,3}}(?P<word>{_CAPITALISED})"
    rf"(?: (?:{_SMALL_WORD}){{0,3}}(?:{_CAPITALISED}|\d{{1,4}})){{0,7}}+"
)
NAME_ALONE = re.compile(rf"\W{{0,9}}{_NAME}{_CLOSING_MARKS}(?: [-\u2013\u2014(]|\W{{0,9}}\Z)")
"""An entry that is the name of something, with or without a remark after it."""

_ENDS_FIELD = re.compile(_FIELD_END)
_STATED_YEAR = re.compile(rf"(?:(?::| [-\u2013\u2014]) {_NAME})?{_YEAR_IN_BRACKETS}")
_YEAR_AS_FIELD = re.compile(
    rf"{_CLOSING_MARKS}(?:[,:]| [-\u2013\u2014|])? (?P<year>{_YEAR})(?: [-(|]|\W{{0,9}}\Z)"
)
_SEQUEL = re.compile(r" (?:\d{1,2}|II|III|IV)\b(?![.)] \w|[./]\d| stars?)")
_NEXT_WORD = re.compile(r"(?: (?=[A-Z][a-z]{3,30}\b)|-|['\u2019]s )(?P<word>[A-Z]\w{0,30})")
_REST_OF_NAME = re.compile(rf" {_NAME}(?={_FIELD_END})")
_JOINS_A_SENTENCE = re.compile(r" (?:and|&|for|to|on|at) ")
_NO_VERDICT = r"(?!.{0,30}\b(?:Best|Top|Pick|Match|Recommended|Score|Rating|Relevance|Yes)\b)"
_SUBTITLE = re.compile(
    rf"{_NO_VERDICT}: {_NAME}"
    rf"""(?:(?P<enclosed>[*_"\u201d]| \({_YEAR}|: | [-\u2013\u2014] )|(?={_FIELD_END}))"""
)
# What follows "Eat" in "Eat, Pray, Love", but not the article of "Matrix, The".
_AFTER_COMMA = re.compile(
    rf"(?:[,!?] |\.\.\. ?|/){_NO_VERDICT}(?!{_ANY_ARTICLE}{_FIELD_END}){_NAME}(?={_FIELD_END})"
)
# A few words up to the end of a field, which a model that writes no capitals may mean as a title.
_FEW_WORDS = re.compile(rf"(?:[:,!]? (?:&|[\w'\u2019]+(?:-\w+)?)){{1,6}}?(?={_FIELD_END})")
WORD_OF_A_REMARK = re.compile(
    r"\b(?:she|he|they|you|i|her|his|their|your|users?|it's|is|are|was|has|would|will|because|since"
    r"|by|like\w*|similar|fits?|match\w*|suits?|good|great|very|too|also|then|first|last|next)\b"
)
_WORD_TO_CAPITALISE = re.compile(rf"(?<= )(?!{_SMALL_WORD})\w")
_STARTS_FIELD = re.compile(r"""(?:\A|\n|[,;:] )[*_"']{0,3}(?:(?:the|an?) )?\Z""")
_WORD_BEFORE = re.compile(r"[\w,:] (?!The |An? |Recommend |Suggest )([A-Z][a-z]{1,20}) \Z")
_OFFERS = ("recommend ", "suggest ", "pick ", "choose ", "buy ", " is ")
_PROSE_GOES_ON = re.compile(r" [a-z]")
_PAIR_SIGN = re.compile(
    r"(?: - |[\u2013\u2014\u2192\u21d2|]|[-=]>|<-|:[* ]|\b(?i:recommend|suggest|try|enjoy) )"
    r"\W{0,6}+(?=\w)"
)
_COMPARES_OR_REJECTS = re.compile(
    r"(?:\b(?:similar to|like|than|avoid|skip)|(?:\bnot|n't)(?: \w+){0,2})\W*\Z", re.IGNORECASE
)
_NEXT_TITLE = re.compile(rf"""\)?{_CLOSING_MARKS}(?:,? and|,| [=/&]) [*_"']{{0,3}}(?=\w)""")

_Words = tuple[str, ...]


class _Match(NamedTuple):
    """A known title at some place in a text."""

    numbers: list[int]
    """The candidates that it names. A title of the history, or of another work, names none."""
    end: int
    may_have_subtitle: bool = False
    """It is followed by words that could be more of a title or a remark: "Thor: Ragnarok"."""


class _Entry(NamedTuple):
    """The titles in one entry of a list."""

    leading: _Match
    paired: list[int]
    """The candidates that stand in a later field, as Heat does in "Speed - Heat"."""
    starts_with_history: bool
    is_bare: bool
    """It starts with a candidate's title, and no colon or doubtful words follow."""


class Titles:
    """A problem's titles, under each spelling that a model is likely to give them."""

    def __init__(self, problem: Problem) -> None:
        self._titles = [_title(item) for item in problem.candidates]
        self._years = [_year(item) for item in problem.candidates]
        exact: dict[_Words, list[int]] = defaultdict(list)
        loose: dict[_Words, list[int]] = defaultdict(list)
        for number, title in enumerate(self._titles, 1):
            exact[_words(title)].append(number)
            for spelling in _short_forms(title):
                loose[spelling].append(number)
        # A history title names no candidate, but must be known: "Alien" is inside "Alien Nation".
        seen = [_title(item) for item in problem.history]
        self._history = {words for title in seen for words in (_words(title), *_short_forms(title))}
        self._numbers: dict[_Words, list[int]] = {words: [] for words in self._history}
        self._numbers |= loose
        self._numbers |= exact
        self._exact = set(exact)
        self._prefixes = {words[:end] for words in self._numbers for end in range(len(words) + 1)}
        self._entries: dict[str, _Entry] = {}

    def leading(self, entry: str) -> list[int]:
        """Return the numbers of the candidates whose title an entry plainly starts with."""
        match = self._entry(entry).leading
        return [] if match.may_have_subtitle else match.numbers

    def may_go_on(self, entry: str) -> bool:
        """Tell whether an entry starts with a candidate's title and what may be more of a title."""
        return self._entry(entry).leading.may_have_subtitle

    def in_entries(self, texts: Sequence[str]) -> list[list[int]] | None:
        """Return the candidates that each entry of one list names, or None if that is unclear.

        A form that several entries share is the list's layout. So "Heat: Crime" has a remark
        and no subtitle if every entry looks like it, and "Speed - Heat" names Heat if another
        entry is a pair too, or if Speed is in the history.
        """
        entries = list(map(self._entry, texts))
        pairs = [entry for entry in entries if entry.paired and not entry.leading.numbers]
        if len(pairs) == 1 and not pairs[0].starts_with_history:
            return None
        if pairs and any(entry.paired and entry.leading.numbers for entry in entries):
            return None
        uncertain = sum(entry.leading.may_have_subtitle for entry in entries)
        # Without capitals, a short remark looks like a subtitle even beside longer remarks.
        alike = [
            entry.leading.may_have_subtitle or (entry.leading.numbers and text.islower())
            for entry, text in zip(entries, texts, strict=True)
        ]
        has_remarks = sum(map(bool, alike)) > 1 and not any(entry.is_bare for entry in entries)
        if not has_remarks and 2 * uncertain > len(entries):
            return None
        return [
            entry.leading.numbers or entry.paired
            if has_remarks or not entry.leading.may_have_subtitle
            else []
            for entry in entries
        ]

    def mentioned(self, text: str) -> Iterator[int]:
        """Yield the numbers of the candidates whose titles a text holds, in order."""
        for _, match in self._matches(text):
            if not match.may_have_subtitle:
                yield from match.numbers

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield where each title of a candidate or of the history starts and ends."""
        return ((start, match.end) for start, match in self._matches(text))

    def _matches(self, text: str) -> Iterator[tuple[int, _Match]]:
        end = 0
        for word in _WORD.finditer(text):
            is_next = word.start() >= end and (_plain(word[0]),) in self._prefixes
            if is_next and (match := self._match(text, word, is_entry=False)):
                end = match.end
                yield word.start(), match

    def _entry(self, text: str) -> _Entry:
        if text not in self._entries:  # a model that is stuck repeats its lines
            self._entries[text] = self._read_entry(text[:LONGEST_ENTRY])
        return self._entries[text]

    def _read_entry(self, text: str) -> _Entry:
        leading = self._field(text, 0) or _Match([], 0)
        starts_with_history = _words(text[: leading.end]) in self._history
        has_remark = leading.may_have_subtitle or ":" in text[leading.end :]
        is_bare = bool(leading.numbers) and not has_remark
        return _Entry(leading, self._paired(text, leading), starts_with_history, is_bare)

    def _paired(self, text: str, leading: _Match) -> list[int]:
        for sign in _PAIR_SIGN.finditer(text, leading.end):
            if leading.numbers and sign[0][0].isalpha():
                continue  # "Heat, if you enjoy Alien"
            match = self._field(text, sign.end())
            if match and match.numbers and not match.may_have_subtitle:
                before = text[max(0, sign.start() - 30) : sign.start()]
                if _ENDS_FIELD.match(text, match.end) and not _COMPARES_OR_REJECTS.search(before):
                    return match.numbers
        return []

    def _field(self, text: str, start: int) -> _Match | None:
        """Match the title that starts a field of an entry, and any listed right after it."""
        if not (first := _WORD.search(text, start)):
            return None
        match = self._match(text, first, is_entry=True)
        if not match and first[0].lower() in _ARTICLES:
            second = _WORD.search(text, first.end())
            match = self._match(text, second, is_entry=True) if second else None
            if match and _PROSE_GOES_ON.match(text, match.end):
                return None  # "An Alien invasion story"
        while match and match.numbers and (joint := _NEXT_TITLE.match(text, match.end)):
            word = _WORD.match(text, joint.end())
            other = self._match(text, word, is_entry=True) if word else None
            if not (other and other.numbers and _ENDS_FIELD.match(text, other.end)):
                break
            match = _Match(list(dict.fromkeys(match.numbers + other.numbers)), other.end)
        is_single = match and len(match.numbers) == 1
        if match and is_single and _AFTER_COMMA.match(_words_after(text, first.start(), match.end)):
            return match._replace(may_have_subtitle=True)
        return match

    def _match(self, text: str, first: re.Match[str], *, is_entry: bool) -> _Match | None:
        """Match the longest known title that begins with this word."""
        phrase: _Words = ()
        title: _Words = ()
        end = first.end()
        for word in _WORD.finditer(text, first.start()):
            phrase += (_plain(word[0]),)
            if phrase not in self._prefixes:
                break
            if phrase in self._numbers:
                title, end = phrase, word.end()
        if not title:
            return None
        numbers = self._named(title, written := text[first.start() : end])
        if not numbers or (len(title) == 1 and self._is_part_of_phrase(text, first, is_entry)):
            return _Match([], end)
        after = text[end : end + LONGEST_ENTRY]
        if is_entry or after[:1] in ":," or _STARTS_FIELD.search(_before(text, first)):
            after = _words_after(text, first.start(), end)
        # "Up, Up and Away" is one title, and neither of its halves is "Up".
        is_repeated = after[: len(written) + 3].casefold() == f", {written} ".casefold()
        if is_repeated and self._unless_title(_REST_OF_NAME.match(after, len(written) + 2)):
            return _Match([], end + len(written) + 2)
        stated = self._unless_title(_STATED_YEAR.match(after))
        stated = stated or (_YEAR_AS_FIELD.match(after) if is_entry else None)
        if stated and any(years := [self._years[number - 1] for number in numbers]):
            # Catalogues often differ by one year on the same work.
            gaps = [abs(year - int(stated["year"])) if year else 0 for year in years]
            return _Match(
                [number for number, gap in zip(numbers, gaps, strict=True) if gap <= 1], end
            )
        subtitle = self._unless_title(_SUBTITLE.match(after))
        if (subtitle and subtitle["enclosed"]) or self._title_goes_on(after, is_entry):
            return _Match([], end)
        return _Match(numbers, end, may_have_subtitle=bool(subtitle))

    def _named(self, title: _Words, written: str) -> list[int]:
        """Return the candidates with this title. A spelling that fits two titles names neither."""
        numbers = self._numbers[title]
        if len(numbers) < 2:
            return numbers
        accented = _WORD.findall(written.casefold())
        same = [
            number
            for number in numbers
            if _WORD.findall(self._titles[number - 1].casefold()) == accented
        ]
        return same or (numbers if title in self._exact else [])

    def _title_goes_on(self, after: str, is_entry: bool) -> bool:
        """Tell whether the words after a title make a longer one, as in "Up in the Air"."""
        if _SEQUEL.match(after) or self._unless_title(_NEXT_WORD.match(after)):
            return True
        may_go_on = is_entry or not _JOINS_A_SENTENCE.match(after)
        return may_go_on and bool(self._unless_title(_REST_OF_NAME.match(after)))

    def _unless_title(self, words: re.Match[str] | None) -> re.Match[str] | None:
        """Return the words that follow a title, unless they begin another title that we know."""
        first = _WORD.match(words["word"] or "") if words else None
        if not (words and first):
            return words
        known: _Words = (_plain(first[0]),)
        if known[0] in _ARTICLES:  # "Thor: The Dark World" beside "The Matrix"
            known = _words(words.string[words.start("word") : words.end()])[:2]
        return None if known in self._prefixes else words

    def _is_part_of_phrase(self, text: str, word: re.Match[str], is_entry: bool) -> bool:
        """Tell whether "up", "It" or "Heat" belongs to a sentence or to a name like "Dead Heat"."""
        before = _before(text, word)
        mid_sentence = before[-2:-1].isalpha() and before.endswith(" ") and not is_entry
        goes_on = _PROSE_GOES_ON.match(text, word.end()) is not None
        if word[0].islower():
            return goes_on or (mid_sentence and not before.endswith(_OFFERS))
        if mid_sentence and (previous := _WORD_BEFORE.search(before)):
            return (_plain(previous[1]),) not in self._numbers
        return len(word[0]) <= 2 and word[0].isascii() and goes_on and not mid_sentence


def _before(text: str, word: re.Match[str]) -> str:
    return text[max(0, word.start() - 30) : word.start()]


def _words_after(text: str, start: int, end: int) -> str:
    """Return the text after a title, with the capitals that a longer title would have there.

    Capitals tell a title from a remark, unless the model wrote the title itself in lower case.
    """
    after = text[end : end + LONGEST_ENTRY]
    words = _FEW_WORDS.match(after) if text[start:end].islower() else None
    if not words or WORD_OF_A_REMARK.search(words[0]):
        return after
    return _WORD_TO_CAPITALISE.sub(lambda found: found[0].upper(), words[0]) + after[words.end() :]


def _title(item: Item) -> str:
    """Return an item's `title`, or else its `name`, or else its first text."""
    shown = {key.lower(): value for key, value in item.items() if key not in HIDDEN_KEYS}
    texts = (value for value in shown.values() if isinstance(value, str))
    title = str(shown.get("title") or shown.get("name") or next(texts, ""))[:1000]
    return unicodedata.normalize("NFC", title)


def _year(item: Item) -> int | None:
    """Return the year at the end of an item's title, or else under its key `year`."""
    found = re.search(rf"\(({_YEAR})\)\s*\Z", _title(item))
    found = found or re.match(f"({_YEAR})", str(item.get("year")))
    return int(found[1]) if found else None


@lru_cache(maxsize=4096)
def _plain(word: str) -> str:
    """Return a word in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", word[:100]).casefold()
    return _ACCENTS.sub("", letters).translate(_PLAIN_LETTERS)


def _words(title: str) -> _Words:
    return tuple(map(_plain, _WORD.findall(title)[:_LONGEST_TITLE]))


def _short_forms(title: str) -> set[_Words]:
    """Return other spellings: "Contender, The (2000)" is "The Contender" and "Contender"."""
    bare = _ASIDES.sub("", title).strip()
    forms = [bare, re.sub(r"(?i)^(the|an?) ", "", bare)]
    if trailing := _TRAILING_ARTICLE.fullmatch(bare):
        forms += [f"{trailing[2]} {trailing[1]}", trailing[1]]
    forms += [re.sub("['\u2019]", "", form) for form in forms if "'" in form or "\u2019" in form]
    forms += [f"{form} {year}" for form in forms for year in re.findall(r"\((\d{4})\)$", title)]
    # The film "10" without its year could not be told from a candidate's number.
    return {_words(form) for form in set(forms) if not (form.isdigit() and len(form) <= 2)}
