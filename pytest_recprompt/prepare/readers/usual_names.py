"""What people call the columns of a log and of a catalogue, as `columns.plain` spells them."""

from pytest_recprompt.prepare.columns import Column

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
ID = Column("id", [*ITEM.patterns[:3], "id", *ITEM.patterns[3:]], "--id-column")

_REQUEST = (
    "(request|req|impression|imp|search|srch|query|slate|list|ranking|recommendation|reco?|serve"
    "|pageview|feed)"
)
_DID = (
    "(click|clicks|clicked|purchase|purchases|purchased|bought|ordered|converted|conversion|booked"
    "|booking|cart|carted|addtocart|addedtocart|liked|played|watched|engaged)"
)
_CLICKED = "(is|was|has)?(click|clicks|clicked)(flag|bool)?"
OUTCOME = f"(is|was|has|num)?{_DID}(flag|bool|count)?"

REQUEST = Column(
    "request",
    ["requestid", f"{_REQUEST}({_ID}|uuid)|qid", "request"],
    "--request-column",
    without="If a user's rows with one time are one request, give --request-column ''.",
)
SHOWN_TIME = Column(
    "time",
    [
        f"({_REQUEST}|requested|served|shown|displayed)({_WHEN}|at){_UNIT}",
        "timestamp",
        f"{_WHEN}{_UNIT}|(event|created|log|logged|unix)({_WHEN}|at|on){_UNIT}|created|epoch",
    ],
    "--time-column",
    without="For no histories, give --time-column ''.",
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
LABEL = Column(
    "label",
    [
        "label",
        "relevance|(is)?relevant|grade|rel",
        _CLICKED,
        "(event|action|interaction|feedback|engagement)(type|name)?|outcome|response|target",
        OUTCOME,
    ],
    "--label-column",
)
CLICK_TIME = f"(click|clicked|purchase|purchased|conversion|converted)({_WHEN}|at){_UNIT}"
CLICKED = Column("click", [_CLICKED])
# The log's columns that a model may not see.
ANSWER = "|".join(
    [
        *POSITION.patterns,
        *LABEL.patterns,
        f"{_DID}({_WHEN}|at|on|{_THING}{_ID}?|position|rank)|dwell.*|watchtime|revenue",
        "(model|ranker|ranking|rank|retriever|retrieval|relevance|rec|final|predicted|bm25)?score",
        "p?ctr|p?cvr|prediction|propensity(score)?|similarity",
    ]
)

# Others may be links, or sales figures that give the answer away, so the user must ask for them.
DESCRIPTIVE = [
    f"{_THING}?({names})"
    for names in (
        "category|categories|genres?|class",
        "subcategory|tags",
        "brand|authors?|artists?|directors?",
        "(release)?year|price",
        "description|abstract|overview|synopsis",
    )
]
