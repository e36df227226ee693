"""A reader for each format. It names the download's two files, and makes a `Source` of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_recprompt.prepare.raw.downloads import Part
from pytest_recprompt.prepare.readers import (
    amazon,
    food,
    impressions,
    mind,
    movielens,
    recbole,
    table,
    yelp,
)
from pytest_recprompt.prepare.source import Source


@dataclass(frozen=True)
class Reader:
    parts: Sequence[Part]
    read: Callable[..., Source]
    """Takes the workspace, and a file for each part."""
    takes_names: bool = False
    """Whether it also takes `names`, the user's choice of columns."""


READERS = {
    "impressions": Reader(impressions.PARTS, impressions.read, takes_names=True),
    "table": Reader(table.PARTS, table.read, takes_names=True),
    "amazon": Reader(amazon.PARTS, amazon.read),
    "yelp": Reader(yelp.PARTS, yelp.read),
    "mind": Reader(mind.PARTS, mind.read),
    "food": Reader(food.PARTS, food.read),
    "movielens": Reader(movielens.PARTS, movielens.read),
    "recbole": Reader(recbole.PARTS, table.read, takes_names=True),
}
