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
