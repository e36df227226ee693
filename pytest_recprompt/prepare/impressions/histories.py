"""Each request's history: the user's clicks, or other events, from strictly before it."""

from collections import defaultdict, deque
from itertools import islice
from typing import NamedTuple

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.impressions.labels import MAX_LABELS, is_only_shown
from pytest_recprompt.prepare.raw.table import Rows
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.sampling.times import TimeSpelling, split_time, time_query
from pytest_recprompt.prepare.source import Impressions
from pytest_recprompt.text import count

_OPTIONAL = ("label", "rating", "review")
_DAY = 86400


class Event(NamedTuple):
    time: float
    item: int
    rating: float | None
    review: str | None


def common_time(work: Workspace, source: Impressions, spelling: TimeSpelling) -> str:
    """Return SQL for a row's time, on one scale for the log and the events."""
    times, where = "SELECT seconds, spelt FROM log", str(source.log.table.file)
    if source.events:
        source.events.scan(
            f"""CREATE TABLE event_times AS
            SELECT {split_time(spelling)} FROM (SELECT DISTINCT time FROM raw)"""
        )
        times += " UNION ALL FROM event_times"
        where += f" and {source.events.table.file}" * (str(source.events.table.file) != where)
    work.begin("Reading times")
    work.db.execute(
        f"CREATE VIEW timed AS FROM ({times}) WHERE seconds IS NOT NULL OR spelt IS NOT NULL"
    )
    return time_query(work, spelling, where)


class Histories:
    """The chosen users' events. Ask for each user's histories in the order of time."""

    def __init__(
        self, work: Workspace, source: Impressions, spelling: TimeSpelling, time: str
    ) -> None:
        self._resolution = 0.0
        if source.events:
            _load_events(work, source.events, source.log, spelling, time)
            self._resolution = _resolution(work, time)
        else:
            work.db.execute("""
                CREATE TABLE events AS
                SELECT user, id, item, NULL::DOUBLE AS rating, NULL::VARCHAR AS review,
                    coalesce(time, if(request IS NULL, NULL,
                        min(time) OVER (PARTITION BY user, request))) AS time
                FROM shown QUALIFY grade > 0
            """)
        self._coming: dict[str, deque[Event]] = defaultdict(deque)
        self._past: dict[str, dict[int, Event]] = defaultdict(dict)
        for user, *event in work.db.execute("""
            SELECT user, time, item, rating, review FROM events
            WHERE item IS NOT NULL AND time IS NOT NULL
            ORDER BY time, tie_break(user, id), rating NULLS FIRST, review NULLS FIRST
        """).fetchall():
            self._coming[user].append(Event(*event))

    def before(self, user: str, time: float | None, most: int) -> list[Event]:
        """Return the user's latest `most` distinct items before a time, oldest first."""
        if time is None:
            return []
        if self._resolution:
            time -= time % self._resolution
        coming, past = self._coming[user], self._past[user]
        while coming and coming[0].time < time:
            event = coming.popleft()
            past.pop(event.item, None)
            past[event.item] = event
        return list(islice(reversed(past.values()), most))[::-1]


def _resolution(work: Workspace, time: str) -> float:
    """Return a day or a second if the events' times are cut to one, and else 0.

    An event that has only a date may have come after a request on that day.
    """
    days, seconds, unit = work.row(f"""
        SELECT bool_and(time % ({_DAY} * unit) = 0), bool_and(time % unit = 0), max(unit) FROM (
            SELECT {time} AS time, coalesce(unit(time), 1) AS unit FROM event_times
        ) WHERE time != 0
    """)
    return float(_DAY * unit if days else unit if seconds else 0)


def _load_events(
    work: Workspace, events: Rows, log: Rows, spelling: TimeSpelling, time: str
) -> None:
    file = events.table.file
    events.scan(
        f"""
        CREATE TABLE events AS
        SELECT user, id, item, {time} AS time, coalesce(label, '') AS label,
            rating AS rating_cell, to_number(rating) AS rating, review
        FROM (
            SELECT present(user) AS user, whole(item) AS id, {split_time(spelling)}, label, rating,
                review
            FROM raw
        ) SEMI JOIN chosen USING (user) LEFT JOIN items USING (id)
        """,
        *_OPTIONAL,
    )
    rows, misfit = work.row("""
        SELECT count(*), min(rating_cell) FILTER (rating IS NULL AND NOT is_blank(rating_cell))
        FROM events
    """)
    if not rows:
        [user] = work.row("SELECT arg_min(user, place) FROM chosen")
        raise RecpromptError(
            f"{file}: none of its rows is by a sampled user, such as {user[:60]!r}. "
            "Ids are compared as text."
        )
    if misfit is not None:
        raise RecpromptError(
            f"{file}: the rating {misfit[:60]!r} is no plain number. "
            "To use none, give --rating-column ''."
        )
    if events.table is log.table:
        work.db.execute(
            "DELETE FROM events WHERE label IN (SELECT label FROM grades WHERE grade = 0)"
        )
        return
    only_shown = []
    if "label" in events.columns:
        labels = work.db.execute(f"SELECT DISTINCT label FROM events LIMIT {MAX_LABELS}").fetchall()
        only_shown = [label for (label,) in labels if is_only_shown(label)]
    note = f"{file.short_name}: {count(rows, 'event')} by the sampled users"
    for cause, test, values in [
        ("where the item was only shown", "label IN (SELECT unnest($1::VARCHAR[]))", [only_shown]),
        ("with no time", "time IS NULL", []),
        ("of an item with no title", "item IS NULL", []),
    ]:
        [(dropped,)] = work.db.execute(f"DELETE FROM events WHERE {test}", values).fetchall()
        note += f", less {dropped:,} {cause}" * bool(dropped)
    work.notes.append(note)
