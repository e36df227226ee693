"""Reading what the words or the JSON key before a list say about it."""

import re
from functools import lru_cache
from typing import NamedTuple

from pytest_recprompt.parsing.find_lists import Form
from pytest_recprompt.parsing.numbers import SCORE_WORD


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


class Introduction(NamedTuple):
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
    may_be_rejected: bool
    """Its sentence has a negation that need not be about the list: "films she has not seen"."""
    names_a_part: bool
    """It is introduced as one part of the answer: "For light evenings", "Also good"."""
    key: str
    """The JSON key whose value it is, if any."""


@lru_cache(maxsize=256)  # a model that is stuck repeats one passage up to its token limit
def read_introduction(before: str, form: Form) -> Introduction:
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
    return Introduction(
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
def key_priority(key: str) -> int:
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


def empty_keys(text: str, start: int, end: int) -> list[str]:
    """Return the JSON keys in this part of a text whose value is `[]` or null."""
    return ["".join(key) for key in _KEY_OF_NOTHING.findall(text, start, end)]
