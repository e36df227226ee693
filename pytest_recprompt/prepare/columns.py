"""Find a table's header, and its columns by the names that people give them."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.text import listed

LINES_SEARCHED = 50
LONGEST_HEADER = 100_000  # characters; the csv module refuses a much longer cell


@dataclass(frozen=True)
class Column:
    """A column to look for, by the names that it may have."""

    role: str
    patterns: Sequence[str]
    """These match its names as `plain` spells them, the likeliest first."""
    flag: str | None = None
    required: bool = True
    asked: str | None = None
    """The name that was asked for. Spelt exactly so, it wins over others that fit."""
    if_absent: str = ""
    """The advice to give if the table has no such column."""

    def matches(self, names: Sequence[str]) -> list[int]:
        """Return the places of the names that fit the earliest pattern that any name fits."""
        if self.asked in names:
            return [place for place, name in enumerate(names) if name == self.asked]
        plain_names = [plain(name) for name in names]
        for pattern in self.patterns:
            if places := [
                place for place, name in enumerate(plain_names) if re.fullmatch(pattern, name)
            ]:
                return places
        return []

    def find(self, names: Sequence[str], where: object) -> int | None:
        """Return the column's place, or None if it is optional and absent. Refuse a tie."""
        places = self.matches(names)
        remedy = f" Name the right one with {self.flag}." if self.flag else ""
        if len(places) > 1:
            rivals = listed([names[place] for place in places])
            raise RecpromptError(f"{where}: {rivals} could each be the {self.role} column.{remedy}")
        if self.required and not places:
            found = f"It has {listed(names)}." if any(names) else "It has no header."
            is_users_name = self.asked and self.flag
            lacking = f"column named {self.asked!r}" if is_users_name else f"{self.role} column"
            if len(names) == 1:
                remedy = " If that is several columns, say what is between them with --separator."
            elif self.if_absent:
                remedy += f" {self.if_absent}"
            raise RecpromptError(f"{where}: there is no {lacking}. {found}{remedy}")
        return places[0] if places else None


def named(name: str, required: bool = True, flag: str | None = None) -> Column:
    """Return the column of this name. `flag` is the option with which the user gave the name."""
    return Column(name, [re.escape(plain(name))], flag, required, asked=name)


def untyped(name: str) -> str:
    """Return a name without the type that RecBole adds, as in item_id:token."""
    return re.sub(r":(token|float)(_seq)?$", "", name.strip().lower())


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", untyped(name))


@dataclass(frozen=True)
class CsvHeader:
    """The line of a CSV file that names its columns."""

    line: int
    delimiter: str
    names: list[str]


def columns_named(names: Sequence[str], columns: Sequence[Column]) -> int:
    """Return how many of the columns a row names."""
    return sum(bool(column.matches(names)) for column in columns)


def find_header(
    lines: Iterable[str], columns: Sequence[Column], delimiters: Sequence[str]
) -> CsvHeader:
    """Return the first of the lines that name the most columns. A title may stand above it."""
    starts = (line[:LONGEST_HEADER] for line in islice(lines, LINES_SEARCHED))
    headers = [
        CsvHeader(number, delimiter, [name.strip().replace("\0", delimiter) for name in names])
        for number, line in enumerate(starts, 1)
        for delimiter in delimiters
        if delimiter in line or delimiter == ","
        # The csv module takes a delimiter of one character only.
        for names in csv.reader([line.rstrip("\r\n").replace(delimiter, "\0")], delimiter="\0")
    ]

    def fit(header: CsvHeader) -> tuple[int, bool]:
        return columns_named(header.names, columns), len(header.names) > 1

    return max(headers, key=fit, default=CsvHeader(0, ",", []))


# What people call the columns of a log and of a catalogue, as `plain` spells the names.
_PERSON = "(user|customer|cust|client|member|account|visitor|reviewer|viewer|buyer|profile|person)"
_THING = (
    "(item|product|movie|film|book|article|news|song|track|video|game|app|recipe|business|listing"
    "|content|course|anime)"
)
_ID = "(id|no|number|key|code)"
_EVENT = (
    "(event|created|creation|order|ordered|purchase|purchased|invoice|review|reviewed|rated|rating"
    "|view|viewed|visit|click|clicked|watch|watched|played|transaction|interaction|unix|unixreview)"
)
_WHEN = "(time|date|datetime|timestamp|ts)"
_UNIT = "(s|sec|seconds|ms|millis|utc)?"

USER = Column(
    "user",
    ["userid", f"{_PERSON}{_ID}|uid", _PERSON, f"{_PERSON}name|sessionid"],
    "--user-column",
)
ITEM = Column(
    "item",
    ["itemid", "parentasin", f"{_THING}{_ID}|iid", "sku|asin|isbn|stockcode", _THING],
    "--item-column",
)
TIME = Column(
    "time",
    ["timestamp", f"{_WHEN}{_UNIT}|{_EVENT}({_WHEN}|at|on){_UNIT}|created|epoch"],
    "--time-column",
)
RATING = Column(
    "rating",
    ["rating", f"stars?|overall|(user|star|review|{_THING})rating", "(user|review)?score"],
    "--rating-column",
    required=False,
)
REVIEW = Column("review", ["review(text|body)?", "comment"], "--review-column", required=False)
TITLE = Column(
    "title", ["title", f"{_THING}(title|name)", "name|headline", _THING], "--title-column"
)
ITEM_KEY = Column("id", [*ITEM.patterns[:3], "id", *ITEM.patterns[3:]], "--id-column")

_REQUEST = (
    "(request|req|impression|imp|search|srch|query|slate|list|ranking|recommendation|reco?|serve"
    "|pageview|feed)"
)
_OUTCOME = (
    "(click|clicks|clicked|purchase|purchases|purchased|bought|ordered|converted|conversion|booked"
    "|booking|cart|carted|addtocart|addedtocart|liked|played|watched|engaged)"
)
_CLICKED = "(is|was|has)?(click|clicks|clicked)(flag|bool)?"
OUTCOME_NAMES = f"(is|was|has|num)?{_OUTCOME}(flag|bool|count)?"

REQUEST = Column(
    "request",
    ["requestid", f"{_REQUEST}({_ID}|uuid)|qid", "request"],
    "--request-column",
    if_absent="If a user's rows with one time are one request, give --request-column ''.",
)
SHOWN_TIME = Column(
    "time",
    [
        f"({_REQUEST}|requested|served|shown|displayed)({_WHEN}|at){_UNIT}",
        "timestamp",
        f"{_WHEN}{_UNIT}|(event|created|log|logged|unix)({_WHEN}|at|on){_UNIT}|created|epoch",
    ],
    "--time-column",
    if_absent="For no histories, give --time-column ''.",
)
POSITION = Column(
    "position",
    [
        "position",
        f"({_THING}|{_REQUEST}|display|shown|result|slot)?(position|pos)(inlist)?|slot",
        f"({_THING}|{_REQUEST}|display|shown|result)?rank",
    ],
    "--position-column",
    required=False,
)
ORDER = Column("order", [], "--order-column", required=False)
SHUFFLED = Column("shuffled", [], "--shuffled-column", required=False)
LABEL = Column(
    "label",
    [
        "label",
        "relevance|(is)?relevant|grade|rel",
        _CLICKED,
        "(event|action|interaction|feedback|engagement)(type|name)?|outcome|response|target",
        OUTCOME_NAMES,
    ],
    "--label-column",
)
CLICK_TIME_NAMES = f"(click|clicked|purchase|purchased|conversion|converted)({_WHEN}|at){_UNIT}"
CLICKED = Column("click", [_CLICKED])
# A model may not see these columns of a log, which tell what was chosen or how it was ranked.
ANSWER_NAMES = "|".join(
    [
        *POSITION.patterns,
        *LABEL.patterns,
        f"{_OUTCOME}({_WHEN}|at|on|{_THING}{_ID}?|position|rank)|dwell.*|watchtime|revenue",
        "(model|ranker|ranking|rank|retriever|retrieval|relevance|rec|final|predicted|bm25)?score",
        "p?ctr|p?cvr|prediction|propensity(score)?|similarity",
    ]
)

# A model sees these columns by default.
# Others may be links, or sales figures that give the answer away, so the user must ask for them.
DESCRIPTIVE_NAMES = [
    f"{_THING}?({names})"
    for names in (
        "category|categories|genres?|class",
        "subcategory|tags",
        "brand|authors?|artists?|directors?",
        "(release)?year|price",
        "description|abstract|overview|synopsis",
    )
]
