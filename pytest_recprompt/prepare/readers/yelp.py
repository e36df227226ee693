"""The Yelp Open Dataset."""

from functools import lru_cache

from pytest_recprompt.prepare.cleaning import flatten, value_of
from pytest_recprompt.prepare.raw.downloads import Input
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.formats import open_records
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.source import Field, Source

INPUTS = (
    Input("yelp_academic_dataset_review.json", r".*reviews?\.jsonl?"),
    Input("yelp_academic_dataset_business.json", r".*business(es)?\.jsonl?"),
)

_REVIEW_KEYS = {
    "user": ["user_id"],
    "item": ["business_id"],
    "time": ["date"],
    "rating": ["stars"],
    "review": ["text"],
}
_BUSINESS_KEYS = {
    "id": ["business_id"],
    "title": ["name"],
    "pool": ["state"],
    "attributes": ["attributes"],
    "categories": ["categories"],
}


def read(work: Workspace, reviews: RawFile, businesses: RawFile) -> Source:
    log, review = open_records(work, reviews, _REVIEW_KEYS)
    catalogue, business = open_records(work, businesses, _BUSINESS_KEYS)
    fields = {
        "attributes": Field(business.pop("attributes"), _attributes),
        "categories": Field(business.pop("categories")),
    }
    return Source(
        log=log.select(**review),
        catalogue=catalogue.select(**business),
        fields=fields,
        item="business",
        five_stars=True,
    )


def _attributes(text: str) -> str:
    attributes = value_of(text)
    if isinstance(attributes, dict):
        settings = (_setting(key, str(value)) for key, value in attributes.items())
        return ", ".join(filter(None, settings))
    return flatten(attributes)


@lru_cache(maxsize=4096)
def _setting(key: str, value: str) -> str:
    """Return an attribute as text. Its value is a Python literal in a string: "u'free'"."""
    return "" if value == "None" else flatten({key: value_of(value)})
