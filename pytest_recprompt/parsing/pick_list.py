"""Deciding which of a reply's lists is its answer, by their form and the words before each."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import NamedTuple

from pytest_recprompt.parsing.entries import SCORE_WORD
from pytest_recprompt.parsing.find_lists import Form, FoundList


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


_FINAL = _pattern(
    r"(?<![^\W_])(?:(?:final|revised|updated|corrected)(?![ _](?:thought|note|remark|comment))"
    r"(?:[ _]\w+){0,4}|answer|correction)"
    r"[*_\"']{0,3}(?: is\b| ?[:=\n])"
)
# A tag that opens the answer, or closes a block that is neither the answer nor emphasis.
_FINAL_TAG = _pattern(
    r"(?:[<\[\u25c1]\|?(?:/(?!strong|span|summary|answer|rank|rec|res)[\w:]{4,30}"
    r"|(?:(?:begin|start|of|final)[_ ]){0,3}(?:answer|response|solution))\|?[>\]\u25b7]"
    r"|<ranking>)\s*\Z"
)
_CLAUSE_BREAK = _pattern(r"[.!?](?!\w)|[;,\]\n\0]|\b(?:but|so|however)\b")
_DECORATION = " \t\n*_`\"'\\({[#>-|"
_INTRODUCES = _pattern(r"(?:\A|[:=]|\b(?:is|are|be))\Z")
_EXAMPLE = _pattern(
    r"(?:\be\.?g\b|\bfor (?:example|instance)|\bsuch as|(?<!the )\b(?:example|sample)(?: \w+)?"
    r"|\bformat (?:is|(?:should|must|will) be)|\b(?:should|must) look like(?: this)?)\W*\Z"
    r"|\b(?:format|(?:output|list|something) like)\Z"
)
_OTHER_NUMBERS = r"(?<![^\W_])(?:ratings?|rated|scores?|stars?|years?|history|watched|confidences?)"
_LABELS_OTHER_NUMBERS = _pattern(rf"{_OTHER_NUMBERS}(?: (?:is|are|were|items|given))*\W*\Z")
_MENTIONS_OTHER_NUMBERS = _pattern(rf"{_OTHER_NUMBERS}\b")
_ABOUT_RANKING = _pattern(
    r"\b(?:rank|order|sort|recommend|analy|match|align|according|considering)|\b(?:by|on|from)\b"
    r"|\b(?:picks|suggestions)\b"
)
# Words such as "Given her history" or "Since she has not..." give the reason for a ranking.
_GROUNDS = _pattern(
    r"\A\W*(?:given|from|for|with\w*|after|since|as|because|despite|a?l?though|based on"
    r"|(?!\w*thing)\w+ing)"
    r" (?:the|an?|her|his|their|your|what|she|he|they|I|user)\b|\A\W*(?:excluding|without)\b"
)
_NAMES_A_RANKING = _pattern(
    r"\b(?:top|best|picks?|based)\b|\b(?:rank|order|sort|recommend|suggest)"
)
_LOW_PLACES = (
    r"least|worst|weak\w*|lowe(?:r|st)|bottom|rest|others|remaining|excluded?|rejected|avoid"
    r"|against"
)
_NOT = r"n['\u2019]t|(?<![^\W_])(?:not|cannot|unable)"
_REJECTS = _pattern(rf"(?:{_NOT}|(?<![^\W_])(?:{_LOW_PLACES}|dislike\w*|previous\w*))(?![^\W_])")
_NEGATION = _pattern(_NOT)
_HARMLESS_PHRASE = _pattern(
    r"\bat least\b|\A\W*to avoid\b|\bagainst(?= (?:her|his|their|your|the user))"
    r"|\b(?:similar to|match\w*|in line with)(?: [\w']+){0,3} previous\w*"
)
_NEGATIVE_LABEL = _pattern(r"\A\W*not(?:[ _]\w+){0,3}\W*\Z")
_SET_ASIDE = _pattern(
    r"\A\W*(?:\w+[ _])?(?:(?:filtered|left|ruled)[ _]?out|dropped|skipped|discarded|omitted|ignored"
    r"|irrelevant|ineligible|unranked)(?:[ _]\w+)?\W*\Z"
)
_ENDS_IN_REJECTION = _pattern(
    rf"(?<![^\W_])(?:{_LOW_PLACES}|disliked?)(?![^\W_])(?: \w+){{0,2}}\W*\Z"
    rf"|(?:{_NOT})(?:[ _]\w+){{0,2}}?[ _](?:recommend|suggest|rank|like|enjoy|want(?! to miss)|fit"
    r"|match|suit|relevant|interest|good|possible|appeal|align)\w*"
    r"(?: (?!here|try|instead|rank|best|top)[\w']+){0,8}\W*\Z"
)
_BEST_FIRST = _pattern(
    r"\b(?:best|most|top|highest)\b.{0,30}?\bto (?:the )?(?:worst|least|bottom|lowest)"
    r"|\b(?:worst|least)\b.{0,20}?\blast\b"
)
_WORST_FIRST = _pattern(r"\b(?:worst|least)\b.{0,30}?\bto (?:the )?(?:best|most)\b")
_LABELS_CANDIDATES = _pattern(r"\A\W*(?:the |here are the )?candidates?(?: \w+){0,2}\W*\Z")
_NAMES_A_PART = _pattern(r"\b(?:for|if|also|other|more|additional|further|next|second)\b")

_KEY = r"""(?:["']([^"'\n]{1,60})["']|[{,]\s{0,9}(\w{1,60})) ?:\s*+"""
_KEY_BEFORE = re.compile(rf"""{_KEY}[\s\[{{"'#]*+\Z""")
_KEY_OF_NOTHING = re.compile(rf"{_KEY}(?:\[\s*+\]|null|None)")
_RANKING_WORD = _pattern(
    r"(?:re)?rank(?:ed|ings?)?|recommend(?:ed|ations?)?|recs|(?:re)?order(?:ed|ing)?|sorted|top"
    r"|best|picks?|answer|results?|output|response|suggest(?:ed|ions?)|select(?:ed|ion)|final"
)
_ITEM_WORD = _pattern(r"ids?|items?|list|titles?|names?|numbers?|indices|products?|movies?")
_FILLER_WORD = _pattern(r"\d+|[kn]|my|new|candidates?|revised|updated")
_NO_RANKING_WORD = _pattern(
    rf"{_LOW_PLACES}|not?|non|low|less|out|original|initial|input|previous|old|draft|before|history"
    r"|alternat\w+|scores?|ratings?|reason\w*|explanations?|rationale"
)

_LONGEST_INTRODUCTION = 120  # characters
_NO_ANSWER = re.compile(
    r"\b(?:answer|(?:final |(?<!\w ))ranking)(?: is)?[\s:=*`\"'>]{1,12}"
    r"(?:\[\s*\]|(?:none|null|n/a)\W*\Z)",
    re.IGNORECASE,
)
_LETTER = re.compile(r"[^\W\d]")
_IS_SPOKEN_OF = re.compile(r" (?:are|were)\b", re.IGNORECASE)


class _Introduction(NamedTuple):
    """What the words before a list say about it."""

    is_stated: bool
    """The list starts a line or follows a colon, and is not mentioned in passing."""
    is_final: bool
    """It is called the answer, or a final or corrected version."""
    names_a_ranking: bool
    is_doubtful: bool
    """It is called something other than a ranking: an example, ratings or rejected items."""
    has_negative_word: bool
    is_worst_first: bool
    is_the_candidates: bool
    """It is labelled as the candidates, so it may only repeat the question."""
    may_be_rejected: bool
    """Its sentence has a negation that need not be about the list: "films she has not seen"."""
    names_a_part: bool
    """It is introduced as one part of the answer: "For light evenings", "Also good"."""
    key: str
    """The JSON key whose value it is, if any."""


class _Merits(NamedTuple):
    """The signs that a list is the answer. Lists are compared by these, in this order."""

    is_trusted: bool
    """It is not called something else, and is not a series of remarks in the given order."""
    is_list: bool
    is_reordered: bool
    """It is not just the candidates in the order in which they were given."""
    is_stated: bool
    is_bracketed: bool
    is_unqualified: bool
    """No negative word comes before it, and no remark such as "were dropped" after it."""
    size: int
    start: int
    end: int


class _Contender(NamedTuple):
    """A list that could be the answer."""

    merits: _Merits
    numbers: list[int]
    """Its candidates, best first, without repeats."""
    unknown: int
    """How many of its entries name no candidate."""
    found: FoundList
    introduction: _Introduction

    @property
    def is_final(self) -> bool:
        return self.introduction.is_final and not self.introduction.is_doubtful

    def precedence(self) -> tuple[_Merits, list[int], bool, int]:
        return self.merits, self.numbers, self.is_final, self.unknown


def pick_list(lists: Iterable[FoundList], text: str, size: int) -> tuple[list[int], int] | None:
    """Return the answer's candidate numbers, and how many of its entries name no candidate.

    The result is None if several lists could be the answer, or the answer has two readings.
    """
    lists = [found for found in lists if found.numbers or found.is_unclear]
    letter_in = cache(partial(_LETTER.search, text))  # many lists can share one long line
    judged = [
        contender
        for found, introduction in _outside_entries(lists, text)
        if (contender := _judge(found, introduction, text, size, letter_in))
    ]
    if (chosen := _chosen_by_key(judged, text)) is None:
        return None
    # A final answer, even an empty one, withdraws the lists before it.
    finals = [other.found.start for other in chosen if other.is_final and other.numbers]
    since = max([0, *finals, *(empty.start() for empty in _NO_ANSWER.finditer(text))])
    standing = [other for other in chosen if other.found.start >= since]
    if any(other.found.is_unclear for other in standing):
        return None
    if not (standing := [other for other in standing if other.numbers]):
        return [], max((other.unknown for other in chosen if not other.numbers), default=0)
    best = max(standing, key=_Contender.precedence)
    if best.introduction.may_be_rejected:
        # It is a list of rejected items if a plainly introduced list ranks other candidates.
        listed = set(best.numbers)
        rivals = [
            other
            for other in standing
            if other.merits.is_stated and other.merits.is_list and listed.isdisjoint(other.numbers)
            if not other.introduction.may_be_rejected
        ]
        best = max(rivals, key=_Contender.precedence, default=best)
    if not best.is_final and len(sections := _sections(best, standing)) > 1:
        return _read_sections(sections)
    longer = [other for other in chosen if _extends(other, best)]
    best = max([best, *longer], key=lambda other: other.merits.size)
    return best.numbers, best.unknown


def json_objects(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each outermost pair of braces. The last may be cut off."""
    depth = start = 0
    for brace in re.finditer(r"[{}]", text):
        if brace[0] == "{":
            start, depth = start if depth else brace.start(), depth + 1
        elif depth and not (depth := depth - 1):
            yield start, brace.end()
    if depth:
        yield start, len(text)


def _outside_entries(
    lists: list[FoundList], text: str
) -> Iterator[tuple[FoundList, _Introduction]]:
    """Yield the lists that are not part of another's entry, each with what introduces it.

    An entry's words are about its item. They neither hold the answer nor introduce the next list.
    """
    long_lists = [found for found in lists if len({line.start for line in found.entries}) > 1]
    entries = sorted(
        (line.start, line.end, line is found.entries[-1])
        for found in long_lists
        for line in found.entries
    )
    arrays = sorted(
        (found.start, found.end)
        for found in lists
        if len(found.numbers) > 1 and text.startswith("{", found.start)
    )
    ends = sorted(
        found.end for found in long_lists if ":" not in text[max(0, found.end - 4) : found.end]
    )
    for found in lists:
        start, before = found.start, bisect_right(ends, found.start)
        earliest = max(0, start - _LONGEST_INTRODUCTION, ends[before - 1] if before else 0)
        introduction = _read_introduction(text[earliest:start], found.form)
        is_long = len(found.numbers) > 1
        if place := bisect_right(entries, (start,)):
            entry_start, entry_end, is_last = entries[place - 1]
            # The remark on the last candidate may go on to give the answer.
            is_set_apart = (
                is_long or "\n" in text[max(entry_start, start - _LONGEST_INTRODUCTION) : start]
            )
            is_answer = (
                is_last and is_set_apart and (introduction.is_final or introduction.names_a_ranking)
            )
            # A run of numbers can take in the numbering of the next line.
            is_inside = start < entry_end and found.end <= entry_end + len("\n100")
            if is_inside and not found.entries and not is_answer:
                continue
        place = bisect_right(arrays, (start,))
        is_field = place and found.end <= arrays[place - 1][1] and found.form is not Form.PAIRS
        if not is_field or (is_long and _key_priority(introduction.key) > 1):
            yield found, introduction


def _chosen_by_key(contenders: list[_Contender], text: str) -> list[_Contender] | None:
    """Keep, of the lists in each JSON object, those whose key names the ranking.

    The result is None if an object has different lists and their keys do not decide.
    """
    objects = list(json_objects(text))

    def object_around(contender: _Contender) -> tuple[int, int] | None:
        start = contender.found.start
        place = bisect_right(objects, (start, len(text)))
        return objects[place - 1] if place and start < objects[place - 1][1] else None

    def priority(contender: _Contender) -> int:
        return _key_priority(contender.introduction.key)

    chosen: list[_Contender] = []
    in_order = sorted(contenders, key=lambda contender: contender.found.start)
    for span, group in groupby(in_order, object_around):
        inside = list(group)
        if not span or not (keyed := [other for other in inside if other.introduction.key]):
            chosen += inside
            continue
        highest = max(map(priority, keyed))
        empty_keys = map("".join, _KEY_OF_NOTHING.findall(text, *span))
        if highest < 0 or any(_key_priority(key) > highest for key in empty_keys):
            continue
        named = [other for other in keyed if priority(other) == highest]
        longest = max(named, key=lambda other: other.merits.size)
        for other in named:
            is_its_top = longest.numbers[: other.merits.size] == other.numbers
            if other.introduction.key != longest.introduction.key and not is_its_top:
                return None
        chosen += named if highest else [other for other in inside if priority(other) == 0]
    return chosen


def _sections(best: _Contender, contenders: list[_Contender]) -> list[_Contender]:
    """Return `best` and the lists that are laid out like it but hold mostly other candidates."""

    def layout(contender: _Contender) -> str:
        if entries := contender.found.entries:
            return "bullets" if entries[0].place is None else "numbers"
        return contender.introduction.key

    def is_section(other: _Contender) -> bool:
        is_rejected = other.introduction.may_be_rejected and other.found.start > best.found.start
        shared = len(listed.intersection(other.numbers))
        is_different = 2 * shared <= min(other.merits.size, best.merits.size)
        is_alike = layout(best) != "" and layout(other) == layout(best)
        return is_alike and is_different and other.merits.is_stated and not is_rejected

    listed = set(best.numbers)
    return [other for other in contenders if other is best or is_section(other)]


def _read_sections(sections: list[_Contender]) -> tuple[list[int], int] | None:
    """Return the ranking in several sections, if their headings tell how they relate."""
    named = [section for section in sections if section.introduction.names_a_ranking]
    if len(joined := [section for section in named if not section.introduction.names_a_part]) != 1:
        return None
    # "Top picks" may go on under "Also good". Nothing before it is part of the ranking.
    later = [section for section in sections if section.found.start > joined[0].found.start]
    joined += [section for section in later if section.introduction.names_a_part]
    numbers = [number for section in joined for number in section.numbers]
    return list(dict.fromkeys(numbers)), sum(section.unknown for section in joined)


def _extends(whole: _Contender, part: _Contender) -> bool:
    """Tell whether `part` only repeats the top of `whole`, or is `whole` without its first line."""
    if whole.numbers[1:] == part.numbers and whole.found.start < part.found.start < whole.found.end:
        return True
    merits = whole.merits
    is_aside = part.merits.is_stated and not (merits.is_stated or merits.is_bracketed)
    return (
        whole.numbers[: part.merits.size] == part.numbers and merits.is_reordered and not is_aside
    )


def _judge(
    found: FoundList,
    introduction: _Introduction,
    text: str,
    size: int,
    letter_in: Callable[[int, int], object],
) -> _Contender | None:
    """Return a list with its merits, or None if it cannot be the answer."""
    numbers = [number for number in dict.fromkeys(found.numbers) if 1 <= number <= size]
    if introduction.is_worst_first:
        numbers.reverse()
    is_reordered = numbers != list(range(1, len(numbers) + 1))
    if not is_reordered and introduction.is_the_candidates:
        return None
    # All the candidates in a new order are hardly ever anything but a ranking.
    if introduction.is_doubtful and not (is_reordered and len(numbers) == size > 5):
        return None
    # Remarks on candidates 1, 2, 3... are most often reasoning that comes before the answer.
    in_lines = found.form is Form.LINES
    has_words = in_lines and bool(letter_in(found.start, found.end))
    is_reasoning = has_words and not (
        is_reordered or introduction.is_final or introduction.names_a_ranking
    )
    merits = _Merits(
        is_trusted=not introduction.is_doubtful and not is_reasoning,
        is_list=len(numbers) > 2 or (len(numbers) == 2 and introduction.is_stated),
        is_reordered=is_reordered
        or introduction.is_final
        or (in_lines and not is_reasoning and len(numbers) < size),
        is_stated=introduction.is_stated and found.form is not Form.SENTENCE,
        is_bracketed=found.form is Form.BRACKETS,
        is_unqualified=not introduction.has_negative_word
        and not _IS_SPOKEN_OF.match(text, found.end),
        size=len(numbers),
        start=found.start,
        end=found.end,
    )
    return _Contender(merits, numbers, len(set(found.numbers)) - len(numbers), found, introduction)


@lru_cache(maxsize=256)  # a model that is stuck repeats one passage up to its token limit
def _read_introduction(before: str, form: Form) -> _Introduction:
    """Read the last clause of the text that comes before a list of this form."""
    key = _KEY_BEFORE.search(before) if form is not Form.SENTENCE else None
    if form is not Form.SENTENCE and _FINAL_TAG.search(before):
        before = "Answer:"
    words = re.sub(r"```\w*", "", before).rstrip(_DECORATION)
    clause = _CLAUSE_BREAK.split(re.sub(r"\((?![^()]*\bto\b)[^()]*\)", "", words))[-1].strip()
    key_name = (key[1] or key[2]) if key else ""
    if form is Form.PAIRS:
        clause = re.sub(SCORE_WORD, "ranking", clause, flags=re.IGNORECASE)
        key_name = re.sub(SCORE_WORD, "list", key_name, flags=re.IGNORECASE)
    clause = _HARMLESS_PHRASE.sub("", clause)
    is_stated = (
        "\n" in before[len(words) :] or form is Form.LINES or bool(_INTRODUCES.search(clause))
    )
    is_worst_first = bool(_WORST_FIRST.search(clause))
    negative = None if is_worst_first or _BEST_FIRST.search(clause) else _REJECTS.search(clause)
    # The first words of a label count most: "Top picks she has not seen", "Not for her".
    has_grounds = is_stated and _GROUNDS.search(clause)
    may_be_rejected = negative and not (
        has_grounds or (is_stated and _NAMES_A_RANKING.search(clause, 0, negative.start()))
    )
    is_negated = is_stated and negative and _NEGATION.fullmatch(negative[0])  # "not yet watched"
    is_negated_sentence = is_negated and not key and not _NEGATIVE_LABEL.search(clause)
    is_rejected = _SET_ASIDE.search(clause) or (
        negative
        and (_ENDS_IN_REJECTION.search(clause) or (may_be_rejected and not is_negated_sentence))
    )
    # After "her ratings were" come ratings, but after "sorted by rating" comes a ranking.
    other = (_LABELS_OTHER_NUMBERS if is_stated else _MENTIONS_OTHER_NUMBERS).search(clause)
    is_other = other and not (has_grounds or is_negated) and not _ABOUT_RANKING.search(clause)
    return _Introduction(
        is_stated=is_stated,
        is_final=is_stated and bool(_FINAL.search(clause + "\n")),
        names_a_ranking=bool(_NAMES_A_RANKING.search(clause)),
        is_doubtful=bool(is_rejected or is_other or _EXAMPLE.search(words[-40:])),
        has_negative_word=bool(negative or other),
        is_worst_first=is_worst_first and form is not Form.PAIRS,
        is_the_candidates=bool(_LABELS_CANDIDATES.search(clause)),
        may_be_rejected=bool(may_be_rejected),
        names_a_part=bool(_NAMES_A_PART.search(clause)),
        key=key_name,
    )


@lru_cache(maxsize=256)
def _key_priority(key: str) -> int:
    """Return how surely a JSON key names the ranking.

    That is 4 for "final_ranking", 3 for "ranking", 2 for "top_picks", 1 for "ranked_books" or
    "ids", 0 for a key that we do not know, and -1 for "not_recommended".
    """
    name = re.split(r"[_ ]by[_ ]|By(?=[A-Z])", key)[0]  # "ranked_by_score" holds no scores
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)
    if any(map(_NO_RANKING_WORD.fullmatch, words)):
        return -1
    rest = [word for word in words if not _RANKING_WORD.fullmatch(word)]
    if len(rest) == len(words):
        return int(bool(words) and all(map(_ITEM_WORD.fullmatch, words)))
    if not all(_ITEM_WORD.fullmatch(word) or _FILLER_WORD.fullmatch(word) for word in rest):
        return 1
    return 4 if _FINAL.search(f"{key}:") else 3 if "rank" in key.lower() else 2
