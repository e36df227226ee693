"""The tables and columns that a reader finds in raw data, for a sampler to draw from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from pytest_recprompt.prepare.cleaning import flatten, value_of
from pytest_recprompt.prepare.raw.table import Rows

# A check on a log looks at shares, so that a stray row cannot switch it off.
NEARLY_ALL = 0.9
ENOUGH_TO_TELL = 10  # rows or requests; in fewer, a pattern may be chance


@dataclass(frozen=True)
class Field:
    """A column that a model sees of an item, after its title."""

    column: str
    """The column in SQL, on the catalogue's table."""
    show: Callable[[str], str] = lambda text: flatten(value_of(text))
    """Turns a cell into the text that is shown. It runs only for the sampled items."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """A log of interactions and a catalogue of items."""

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


@dataclass(frozen=True, kw_only=True)
class Impressions(Source):
    """A log with a row for each item shown.

    `log` has user, item and label, and perhaps request, time, click_time and position. It also has
    three lists of text: segments, context, and cells, which are the values of `request_fields`.
    """

    events: Rows | None = None
    """user, item and time, and perhaps label, rating and review. They make the histories."""
    request_fields: Mapping[str, Field] = field(default_factory=dict)
    """The log's columns that describe an item as one request showed it, such as its price."""
    grades: Mapping[str, int] = field(default_factory=dict)
    """By label, if the user gave them."""
    has_flags: bool = False
    """Whether `grades` names columns, not the values of one."""
    segments: tuple[str, ...] = ()
    context: tuple[str, ...] = ()


def text_list(cells: Iterable[str] = ()) -> str:
    """Return SQL for a list of text, which may be empty."""
    return f"[{', '.join(cells)}]::VARCHAR[]"
