"""Deciding which of a reply's lists is its answer, by their form and the words before each."""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from typing import NamedTuple

from pytest_recprompt.parsing.find_lists import Form, FoundList
from pytest_recprompt.parsing.numbers import SCORE_WORD

_REACH = 120  # characters before a list that can bear on it


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


FINAL = _pattern(
    r"(?<![^\W_])(?:(?:final|revised|updated|corrected)(?:[ _]\w+){0,4}|answer|correction)"
    r"[*_\"']{0,3}(?: is\b| ?[:=\n])"
)
# A tag that opens the answer, or closes a block that is neither the answer nor emphasis.
_FINAL_TAG = _pattern(
    r"(?:[<\[\u25c1]\|?(?:/(?!strong|span|summary|answer|rank|rec|res)[\w:]{4,30}"
    r"|(?:(?:begin|start|of|final)[_ ]){0,3}(?:answer|response|solution))\|?[>\]\u25b7]"
    r"|<ranking>)\s*\Z"
)
_NO_ANSWER = _pattern(
    r"\b(?:answer|(?:final |(?<!\w ))ranking)(?: is)?[\s:=*`\"'>]{1,12}"
    r"(?:\[\s*\]|(?:none|null|n/a)\W*\Z)"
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
# "Given her history", "Since she has not...": such words give the grounds for a ranking.
_GROUNDS = _pattern(
    r"\A\W*(?:given|from|for|with\w*|after|since|as|because|despite|a?l?though|based on"
    r"|(?!\w*thing)\w+ing)"
    r" (?:the|an?|her|his|their|your|what|she|he|they|I|user)\b|\A\W*(?:excluding|without)\b"
)
_NAMES_A_RANKING = _pattern(
    r"\b(?:top|best|picks?|based)\b|\b(?:rank|order|sort|recommend|suggest)"
)
_LOWER = (
    r"least|worst|weak\w*|lowe(?:r|st)|bottom|rest|others|remaining|excluded?|rejected|avoid"
    r"|against"
)
_NOT = r"n['\u2019]t|(?<![^\W_])(?:not|cannot|unable)"
_REJECTS = _pattern(rf"(?:{_NOT}|(?<![^\W_])(?:{_LOWER}|dislike\w*|previous\w*))(?![^\W_])")
_ENDS_IN_REJECTION = _pattern(
    rf"(?:(?<![^\W_])(?:{_LOWER}|disliked?)(?![^\W_])|(?:{_NOT})(?:[ _]\w+){{0,2}}?"
    r"[ _](?:recommend|suggest|rank|like|enjoy|want|fit|match|suit|relevant|interest|good|possible)"
    r"\w*)"
    r"(?: \w+){0,2}\W*\Z"
)
_BEST_FIRST = _pattern(
    r"\b(?:best|most|top|highest)\b.{0,30}?\bto (?:the )?(?:worst|least|bottom|lowest)"
    r"|\b(?:worst|least)\b.{0,20}?\blast\b"
)
_WORST_FIRST = _pattern(r"\b(?:worst|least)\b.{0,30}?\bto (?:the )?(?:best|most)\b")
_LETTER = _pattern(r"[^\W\d]")
_IS_SPOKEN_OF = _pattern(r" (?:are|were)\b")
_LABELS_CANDIDATES = _pattern(r"\A\W*(?:the |here are the )?candidates?(?: \w+){0,2}\W*\Z")


class _Lead(NamedTuple):
    """What the words before a list say about it."""

    is_stated: bool
    """It starts a line or follows a colon, and is not mentioned in passing."""
    is_final: bool
    names_a_ranking: bool
    is_doubtful: bool
    """It is called something else than a ranking: an example, ratings, the rejected."""
    has_negative_word: bool
    is_worst_first: bool
    is_the_candidates: bool


class _Merits(NamedTuple):
    """What speaks for a list being the answer. Lists are compared by these, in this order."""

    is_trusted: bool
    is_list: bool
    is_reordered: bool
    is_stated: bool
    is_bracketed: bool
    is_unqualified: bool
    """No negative word comes before it, and no remark such as "were dropped" after it."""
    size: int
    start: int
    end: int
    numbers: list[int]
    is_final: bool
    unknown: int


def pick_list(lists: Iterable[FoundList], text: str, size: int) -> tuple[list[int], int]:
    """Return the answer's candidate numbers, and how many of its entries are no candidate."""
    letter_in = cache(partial(_LETTER.search, text))  # many lists can share one long line
    found = (_judge(one, text, size, letter_in) for one in lists if one.numbers)
    judged = list(filter(None, found))
    # A final answer, even an empty one, withdraws the lists before it.
    empty = max((match.start() for match in _NO_ANSWER.finditer(text)), default=0)
    since = max([empty, *(one.start for one in judged if one.is_final and one.numbers)])
    if not (best := max((one for one in judged if one.start >= since and one.size), default=None)):
        return [], max((one.unknown for one in judged if not one.numbers), default=0)
    best = max((best, *(one for one in judged if _extends(one, best))), key=lambda one: one.size)
    return best.numbers, best.unknown


def _extends(one: _Merits, best: _Merits) -> bool:
    """Whether `best` is only a part of `one`: its top, repeated, or its lines after the first."""
    if one.numbers[1:] == best.numbers and one.start < best.start < one.end:
        return True
    is_aside = best.is_stated and not (one.is_stated or one.is_bracketed)
    return one.numbers[: best.size] == best.numbers and one.is_reordered and not is_aside


def _judge(
    found: FoundList, text: str, size: int, letter_in: Callable[[int, int], object]
) -> _Merits | None:
    """Return a list's merits, or None if it cannot be the answer."""
    numbers = [number for number in dict.fromkeys(found.numbers) if 1 <= number <= size]
    lead = _read_lead(text[max(0, found.start - _REACH) : found.start], found.form)
    if lead.is_worst_first:
        numbers.reverse()
    is_reordered = numbers != list(range(1, len(numbers) + 1))
    if not is_reordered and lead.is_the_candidates:
        return None
    # All the candidates in a new order are hardly ever anything but a ranking.
    if lead.is_doubtful and not (is_reordered and len(numbers) == size > 5):
        return None
    # Remarks on 1, 2, 3... are most often a walk through the candidates on the way to the answer.
    in_lines = found.form is Form.LINES
    has_words = in_lines and bool(letter_in(found.start, found.end))
    is_walk = has_words and not (is_reordered or lead.is_final or lead.names_a_ranking)
    return _Merits(
        is_trusted=not lead.is_doubtful and not is_walk,
        is_list=len(numbers) > 2 or (len(numbers) == 2 and lead.is_stated),
        is_reordered=is_reordered
        or lead.is_final
        or (in_lines and not is_walk and len(numbers) < size),
        is_stated=lead.is_stated and found.form is not Form.SENTENCE,
        is_bracketed=found.form is Form.BRACKETS,
        is_unqualified=not lead.has_negative_word and not _IS_SPOKEN_OF.match(text, found.end),
        size=len(numbers),
        start=found.start,
        end=found.end,
        numbers=numbers,
        is_final=lead.is_final and not lead.is_doubtful,
        unknown=len(set(found.numbers)) - len(numbers),
    )


@lru_cache(maxsize=256)  # a model that is stuck repeats one passage up to its token limit
def _read_lead(before: str, form: Form) -> _Lead:
    if form is not Form.SENTENCE and _FINAL_TAG.search(before):
        before = "Answer:"
    lead = re.sub(r"```\w*", "", before).rstrip(_DECORATION)
    clause = _CLAUSE_BREAK.split(re.sub(r"\((?![^()]*\bto\b)[^()]*\)", "", lead))[-1].strip()
    if form is Form.PAIRS:
        clause = re.sub(SCORE_WORD, "ranking", clause, flags=re.IGNORECASE)
    is_stated = (
        "\n" in before[len(lead) :] or form is Form.LINES or bool(_INTRODUCES.search(clause))
    )
    is_worst_first = bool(_WORST_FIRST.search(clause))
    negative = None if is_worst_first or _BEST_FIRST.search(clause) else _REJECTS.search(clause)
    # A label's first words say what the list is: "Top picks she has not seen", "Not for her".
    has_grounds = is_stated and _GROUNDS.search(clause)
    is_rejected = negative and (
        not (has_grounds or (is_stated and _NAMES_A_RANKING.search(clause, 0, negative.start())))
        or _ENDS_IN_REJECTION.search(clause)
    )
    # After "her ratings were" come ratings, but after "sorted by rating" comes a ranking.
    other = (_LABELS_OTHER_NUMBERS if is_stated else _MENTIONS_OTHER_NUMBERS).search(clause)
    is_other = other and not has_grounds and not _ABOUT_RANKING.search(clause)
    return _Lead(
        is_stated=is_stated,
        is_final=is_stated and bool(FINAL.search(clause + "\n")),
        names_a_ranking=bool(_NAMES_A_RANKING.search(clause)),
        is_doubtful=bool(is_rejected or is_other or _EXAMPLE.search(lead[-40:])),
        has_negative_word=bool(negative or other),
        is_worst_first=is_worst_first and form is not Form.PAIRS,
        is_the_candidates=bool(_LABELS_CANDIDATES.search(clause)),
    )
