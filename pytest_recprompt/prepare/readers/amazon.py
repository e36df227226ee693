"""Amazon reviews: the editions of 2014, 2018 (the paper's) and 2023."""

import re

from pytest_recprompt.prepare.cleaning import flatten, value_of
from pytest_recprompt.prepare.raw.downloads import Input
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.formats import open_records
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.source import Field, Source

INPUTS = (
    Input("Books_5.json.gz", r"(?!meta_).+\.jsonl?"),
    Input("meta_Books.json.gz", r"meta_.+\.jsonl?"),
)

_PAPER_DOMAINS = {
    "cds and vinyl": "music",
    "movies and tv": "movie",
    "grocery and gourmet food": "groceries",
    "clothing shoes and jewelry": "clothes",
    "books": "book",
}
_REVIEW_KEYS = {
    "user": ["reviewerID", "user_id"],
    "item": ["parent_asin", "asin"],  # 2023 has both, and its items are the parents
    "time": ["unixReviewTime", "timestamp"],
    "rating": ["overall", "rating"],
    "review": ["reviewText", "text"],
}
_ITEM_KEYS = {
    "id": ["parent_asin", "asin"],
    "title": ["title"],
    "categories": ["category", "categories"],
    "description": ["description"],
}


def read(work: Workspace, reviews: RawFile, items: RawFile) -> Source:
    log, review = open_records(work, reviews, _REVIEW_KEYS)
    catalogue, item = open_records(work, items, _ITEM_KEYS)
    # Where the 2018 crawl missed a page's title, it kept a piece of the page's script.
    title = f"if(contains({item['title']}, '.getTime('), NULL, {item['title']})"
    return Source(
        log=log.select(**review),
        catalogue=catalogue.select(id=item["id"], title=title),
        fields={
            "categories": Field(item["categories"], _categories),
            "description": Field(item["description"], lambda text: flatten(value_of(text), " ")),
        },
        item="product",
        domain=_domain(items),
        five_stars=True,
    )


def _categories(text: str) -> str:
    """Return the categories below the top level. In 2014 an item has several paths of them."""
    value = value_of(text)
    if not isinstance(value, list):
        return flatten(value)
    paths = value if all(isinstance(path, list) for path in value) else [value]
    return flatten(list(dict.fromkeys(flatten(name) for path in paths for name in path[1:])))


def _domain(items: RawFile) -> str | None:
    if not (found := re.match(r"meta_([a-z_]+)", items.short_name.lower())):
        return None
    category = found[1].replace("_", " ").strip()
    return _PAPER_DOMAINS.get(category, category)
