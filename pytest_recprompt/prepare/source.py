"""What a reader hands to the sampler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pytest_recprompt.prepare.cleaning import flatten, value_of
from pytest_recprompt.prepare.raw.table import Rows


@dataclass(frozen=True)
class Field:
    """Something that a model sees of an item, after its title."""

    column: str
    """In SQL, on the catalogue's table."""
    show: Callable[[str], str] = lambda text: flatten(value_of(text))
    """It runs only for the items that are drawn."""


@dataclass(frozen=True, kw_only=True)
class Source:
    log: Rows
    """user, item and time, and perhaps rating and review. All are text."""
    catalogue: Rows
    """id and title, and perhaps pool: negatives come from the positive's pool."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    item: str = "item"
    domain: str | None = None
    five_stars: bool = False
    """Whether ratings are known to be out of five."""
    shown: str | None = None
    """A table of (user, time, items) on offer at that time. Negatives then come from those."""
    row: str = "row"
    """The summary's word for one row of the log."""
