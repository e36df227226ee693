"""A reader for each format. It names the download's two files, and makes a `Source` of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_recprompt.prepare.raw.downloads import Input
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
    inputs: Sequence[Input]
    read: Callable[..., Source]
    """Takes the workspace, and a file for each input."""
    takes_names: bool = False
    """Whether it also takes `names`, the user's choice of columns."""


READERS = {
    "impressions": Reader(impressions.INPUTS, impressions.read, takes_names=True),
    "table": Reader(table.INPUTS, table.read, takes_names=True),
    "amazon": Reader(amazon.INPUTS, amazon.read),
    "yelp": Reader(yelp.INPUTS, yelp.read),
    "mind": Reader(mind.INPUTS, mind.read),
    "food": Reader(food.INPUTS, food.read),
    "movielens": Reader(movielens.INPUTS, movielens.read),
    "recbole": Reader(recbole.INPUTS, table.read, takes_names=True),
}
