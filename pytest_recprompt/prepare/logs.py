"""A reader returns these records, which say where a log's and a catalogue's columns are."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from pytest_recprompt.prepare.cleaning import flatten, value_of
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.table import ChosenColumns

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
class RawLog:
    """A log of interactions and a catalogue of items."""

    rows: ChosenColumns
    """The log has the text columns user, item and time, and perhaps rating and review."""
    catalogue: ChosenColumns
    """It has id and title, and perhaps pool. Negatives come from the pool of the positive."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    item_word: str = "item"
    domain: str | None = None
    five_stars: bool = False
    """Whether ratings are known to be out of five."""
    passed_over: str | None = None
    """Names a table (user, time, items) of what was shown and not chosen, to use as negatives."""
    row_word: str = "row"
    """The summary's word for one row of the log."""

    @property
    def file(self) -> RawFile:
        return self.rows.table.file

    @property
    def has_items_file(self) -> bool:
        return self.catalogue.table is not self.rows.table


@dataclass(frozen=True, kw_only=True)
class ImpressionLog(RawLog):
    """A log with a row for each item that a request showed.

    `rows` has user, item and label, and perhaps request, time, click_time, position, order and
    shuffled. It also has three lists of text: segments, context, and cells, which are the values
    of `request_fields`.
    """

    events: ChosenColumns | None = None
    """The --events table has user, item and time, and perhaps label, rating and review."""
    request_fields: Mapping[str, Field] = field(default_factory=dict)
    """The log's columns that describe an item as one request showed it, such as its price."""
    grades: Mapping[str, int] = field(default_factory=dict)
    """The grade of each label, if the user gave --grades."""
    has_flags: bool = False
    """Whether `grades` names yes/no columns, and not the values of a label column."""
    has_positions: bool = True
    """Whether a column has the positions, or the user said that the rows are in the order shown."""
    segments: tuple[str, ...] = ()
    context: tuple[str, ...] = ()


def text_list(cells: Iterable[str] = ()) -> str:
    """Return SQL for a list of text, which may be empty."""
    return f"[{', '.join(cells)}]::VARCHAR[]"
