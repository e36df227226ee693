"""Describe a log and its sample, and make the checks that both kinds of log need."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.catalogue import Field
from pytest_recprompt.prepare.raw.table import ChosenColumns, RawFile
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import count

# A check on a log looks at shares, so that a stray row cannot switch it off.
NEARLY_ALL = 0.9
ENOUGH_TO_TELL = 10  # rows or requests; in fewer, a pattern may be chance

_ANONYMOUS_WORDS = ["anonymous", "anon", "guest", "unknown", "undefined", "(not set)", "(null)"]
_ANONYMOUS_NUMBERS = ["0", "-1", "00000000-0000-0000-0000-000000000000"]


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
    has_flags: bool = False
    """Whether --grades names yes/no columns, and not the values of a label column."""
    list_advice: Callable[[], str] = str
    """Returns the options for reading the log's lists, if it has lists that were not read."""
    segments: tuple[str, ...] = ()
    context: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sample:
    """The problems that were made of a log, and what the header and the summary say of them."""

    problems: list[dict[str, Any]]
    settings: dict[str, object]
    """The settings that the header records."""
    size: str
    """Such as "200 users"."""
    details: list[str]
    warnings: list[str]
    header: Mapping[str, object] = field(default_factory=dict)
    """The header's keys about the order and the clicks."""


def text_list(cells: Iterable[str] = ()) -> str:
    """Return SQL for a list of text, which may be empty."""
    return f"[{', '.join(cells)}]::VARCHAR[]"


def blank_anonymous_users(work: Workspace, file: object, rows: str) -> None:
    """Blank the users in `log` that stand for any visitor, and list them in the table `anonymous`.

    NA or guest may be one person's id, so such a word is blanked only if it has more rows than the
    median user. `rows` is the SQL that counts a user's rows.
    """
    suspects = work.rows(f"""
        SELECT user, {rows}, user IN {_ANONYMOUS_NUMBERS} FROM log
        WHERE user IS NOT NULL AND is_blank(user)
            OR lower(user) IN {_ANONYMOUS_WORDS + _ANONYMOUS_NUMBERS}
        GROUP BY user ORDER BY user
    """)
    work.db.execute("CREATE TABLE anonymous(user VARCHAR)")
    if not suspects:
        return
    [median] = work.row(f"""
        SELECT coalesce(quantile_disc(size, 0.5), 0)
        FROM (SELECT {rows} AS size FROM log WHERE user IS NOT NULL GROUP BY user)
    """)
    for user, size, is_number in suspects:
        if not is_number and size > median:
            work.db.execute("INSERT INTO anonymous VALUES (?)", [user])
            work.notes.append(
                f"the user {user!r} has {count(size, 'row')}, and was read as no user"
            )
        elif not is_number or size > 10 * median:
            warn(
                f"{file}: the user {user!r} has {count(size, 'row')}, and was read as one person. "
                "If it stands for any visitor who is not signed in, leave those cells empty."
            )
    work.db.execute("UPDATE log SET user = NULL WHERE user IN (FROM anonymous)")


def refuse_rounded_id(work: Workspace, file: object, table: str, *columns: str) -> None:
    """Refuse an id that was saved as a rounded number, in a table's columns or in `items`."""
    found = ", ".join(f"min({column}) FILTER (is_rounded_id({column}))" for column in columns)
    in_items = "SELECT min(id) FROM items WHERE is_rounded_id(id)"
    [rounded] = work.row(f"SELECT coalesce({found}, ({in_items})) FROM {table}")
    if rounded:
        raise RecpromptError(
            f"{file}: the id {rounded!r} was rounded, as by a spreadsheet or pandas, so different "
            "ids may have become one. Export the column again as text."
        )


def refuse_bad_rating(work: Workspace, file: object, table: str, five_stars: bool = False) -> None:
    """Refuse a rating that is no number. The table has its text in `cell`, and then `rating`."""
    scale = "rating BETWEEN 0 AND 5" if five_stars else "true"
    is_bad = f"NOT is_blank(cell) AND (rating IS NULL OR NOT {scale})"
    [invalid] = work.row(f"SELECT min(cell) FROM {table} WHERE {is_bad}")
    if invalid is not None:
        remedy = " from 0 to 5." if five_stars else ". To use none, give --rating-column ''."
        raise RecpromptError(f"{file}: the rating {invalid[:60]!r} is not a number{remedy}")


def note_dropped(work: Workspace, log: RawLog, table: str, **lacking: int | None) -> None:
    """Fill `work.dropped` from how many rows lack each thing, as in `user=3, title=1`.

    The table's column `unknown` has the ids of the items with no title.
    """
    for thing, rows in lacking.items():
        if rows:
            cause = _untitled_cause(work, log, table) if thing == "title" else f"have no {thing}"
            work.dropped[cause] = rows


def _untitled_cause(work: Workspace, log: RawLog, table: str) -> str:
    cause = f"are of an item that has no title in {log.catalogue.table.file.short_name}"
    [lookalikes] = work.row(f"""
        SELECT min((unknown, id)) FROM (SELECT DISTINCT unknown FROM {table})
        JOIN items ON lower(ltrim(unknown, '0')) = lower(ltrim(id, '0'))
    """)
    if lookalikes:
        unknown, known = (name[:60] for name in lookalikes)
        return f"{cause}: it has {known!r} but not {unknown!r}, and ids are compared as text"
    [example] = work.row(f"SELECT min(unknown) FROM {table}")
    return f"{cause}, such as {example[:60]!r}"
