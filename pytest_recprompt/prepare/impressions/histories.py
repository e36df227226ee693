"""Build each request's history from the user's clicks, or other events, that came before it.

An event's time may be cut to the minute or the day, or come from a slow clock. So each event has
a `latest` time at which it can have happened, and it is in the history of later requests only.
"""

from collections import defaultdict, deque
from itertools import islice
from typing import NamedTuple

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.impressions.requests import MAX_LABELS, is_only_shown
from pytest_recprompt.prepare.logs import (
    ENOUGH_TO_TELL,
    NEARLY_ALL,
    ImpressionLog,
    refuse_bad_rating,
    refuse_rounded_id,
)
from pytest_recprompt.prepare.raw.table import ChosenColumns
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.times import define_times, split_time
from pytest_recprompt.text import count

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_QUARTER = 15 * _MINUTE  # in every time zone, midnight falls on a quarter of an hour in UTC
_STEPS = {
    _DAY: "day",
    _HOUR: "hour",
    _QUARTER: "quarter of an hour",
    5 * _MINUTE: "five minutes",
    _MINUTE: "minute",
    1: "second",
}
_IS_DATE = "NOT contains(time, ':') AND to_number(time) IS NULL AS is_date"


class Event(NamedTuple):
    """One entry of a history. `item` is the item's number in the table `items`."""

    item: int
    rating: float | None
    review: str | None


def define_common_times(work: Workspace, log: ImpressionLog) -> None:
    """Define `to_time` with one scale for the log and the events, and make `event_times`."""
    times, where = "SELECT seconds, spelt FROM log", str(log.file)
    if events := _timed_events(log):
        events.scan(f"""
            CREATE TABLE event_times AS SELECT {split_time(work)}, rows, rounded_id FROM (
                SELECT time, count(*) AS rows,
                    min(CASE WHEN is_rounded_id(user) THEN user
                        WHEN is_rounded_id(item) THEN item END) AS rounded_id
                FROM raw GROUP BY time)
        """)
        refuse_rounded_id(work, events.table.file, "event_times", "rounded_id")
        times += " UNION ALL SELECT seconds, spelt FROM event_times"
        if str(events.table.file) != where:
            where += f" and {events.table.file}"
    work.begin("Reading times")
    work.db.execute(
        f"CREATE VIEW timed AS FROM ({times}) WHERE seconds IS NOT NULL OR spelt IS NOT NULL"
    )
    define_times(work, where)
    if log.events and not work.settings.time_format:
        _refuse_two_scales(work, where)


def _refuse_two_scales(work: Workspace, where: str) -> None:
    """Refuse epoch times in one file and small numbers in the other, such as Excel's days."""
    query = """
        SELECT avg((unit(to_time(seconds, spelt)) IS NOT NULL)::INT), min(spelt)
        FROM (FROM {} WHERE spelt IS NOT NULL LIMIT 1000)"""
    (in_log, time), (in_events, other) = (work.row(query.format(t)) for t in ("log", "event_times"))
    if time and other and abs(in_log - in_events) >= NEARLY_ALL:
        raise RecpromptError(
            f"{where}: the times {time[:60]!r} and {other[:60]!r} do not seem to be in one unit. "
            "If they are, give --time-format number."
        )


def _timed_events(log: ImpressionLog) -> ChosenColumns | None:
    """Return the rows that have the events' times, unless those are the log's own row times."""
    if not log.events and "click_time" in log.rows.columns:
        return log.rows.with_columns(time=log.rows.columns["click_time"])
    return log.events


class Histories:
    """The sampled users' events. Ask for each user's histories in the order of time."""

    def __init__(self, work: Workspace, log: ImpressionLog) -> None:
        work.db.execute(f"""
            -- Times are in seconds, or in the one smaller unit that all the files use.
            CREATE MACRO in_seconds(time) AS time / coalesce(unit(time), 1);
            CREATE MACRO uncertainty(time, is_date) AS {_uncertainty(work, log)};
            CREATE MACRO latest_time(time, is_date) AS greatest(time,
                nextafter(time + uncertainty(time, is_date) * coalesce(unit(time), 1), '-inf'));

            CREATE TABLE clicks AS
            SELECT user, id, item, time AS row_time, click_time,
                if(request IS NULL, NULL, min(time) OVER (PARTITION BY user, request))
                    AS request_time
            FROM shown QUALIFY grade > 0
        """)
        if log.events:
            _load_events(work, log.events)
            _postpone_early_clicks(work)
        else:
            _load_clicks(work)
        self._coming: dict[str, deque[tuple[float, Event]]] = defaultdict(deque)
        self._past: dict[str, dict[int, Event]] = defaultdict(dict)
        for user, latest, *event in work.rows("""
            SELECT user, latest, item, rating, review FROM events
            WHERE item IS NOT NULL AND time IS NOT NULL
            ORDER BY latest, time, tie_break(user, id), rating NULLS FIRST, review NULLS FIRST
        """):
            self._coming[user].append((latest, Event(*event)))

    def before(self, user: str, time: float | None, most: int) -> list[Event]:
        """Return the user's latest `most` distinct items before a time, oldest first."""
        if time is None:
            return []
        coming, past = self._coming[user], self._past[user]
        while coming and coming[0][0] < time:
            _, event = coming.popleft()
            past.pop(event.item, None)
            past[event.item] = event
        return list(islice(reversed(past.values()), most))[::-1]


def _uncertainty(work: Workspace, log: ImpressionLog) -> str:
    """Return SQL for how many seconds after its `time` an event may have happened.

    It is judged on all the users' events, so that it does not depend on the sample.
    """
    if not (events := _timed_events(log)):
        return "0"
    work.db.execute("""
        CREATE TABLE moments AS
        SELECT moment / coalesce(unit(moment), 1) AS moment, sum(rows) AS rows
        FROM (SELECT to_time(seconds, spelt) AS moment, rows FROM event_times)
        WHERE moment != 0 GROUP BY 1
    """)
    on_steps = (f"coalesce(sum(rows) FILTER (moment % {step} = 0), 0)" for step in _STEPS)
    total, *counts = work.row(f"SELECT coalesce(sum(rows), 0), {', '.join(on_steps)} FROM moments")
    on_step = dict(zip(_STEPS, counts, strict=True))
    # A few times may fall on a minute by chance, but hardly on midnight.
    steps = [step for step in _STEPS if total >= ENOUGH_TO_TELL or step in (_DAY, 1)]
    step = next((step for step in steps if on_step[step] >= NEARLY_ALL * total > 0), 0)

    # A local midnight is the only quarter of an hour that has events within most of a day.
    [at_midnight] = work.row(f"""
        SELECT coalesce(sum(rows), 0) FROM (
            SELECT rows FROM moments WHERE moment % {_QUARTER} = 0 AND unit(moment) = 1
            QUALIFY rows >= {NEARLY_ALL} * sum(rows) OVER (ORDER BY moment
                RANGE BETWEEN {22 * _HOUR} PRECEDING AND {22 * _HOUR} FOLLOWING))
    """)
    has_midnights = at_midnight >= max(ENOUGH_TO_TELL, total / 100, 0.75 * on_step[_QUARTER])
    name = events.table.file.short_name
    if has_midnights or step >= _MINUTE:
        cut = "day" if has_midnights else _STEPS[step]
        work.notes.append(
            f"{name}: times are given to the {cut}, so an event joins histories once its {cut} ends"
        )
    cases = [f"WHEN is_date AND in_seconds(time) % {_DAY} = 0 THEN {_DAY}"]
    if has_midnights:
        cases.append(f"WHEN in_seconds(time) % {_QUARTER} = 0 THEN {_DAY}")
    if step:
        cases.append(f"WHEN in_seconds(time) % {step} = 0 THEN {step}")
    return f"CASE {' '.join(cases)} ELSE 0 END"


def _load_clicks(work: Workspace) -> None:
    """Make the table `events` from the log's relevant rows. None is before its own request."""
    work.db.execute(f"""
        CREATE TABLE events AS
        SELECT user, id, item, NULL::DOUBLE AS rating, NULL::VARCHAR AS review, time,
            greatest(latest_time(time, is_date), request_time) AS latest
        FROM (
            SELECT * EXCLUDE (time),
                coalesce(to_time(seconds, spelt), row_time, request_time) AS time
            FROM (SELECT *, {split_time(work)}, {_IS_DATE}
                FROM (SELECT *, click_time AS time FROM clicks)))
    """)


def _postpone_early_clicks(work: Workspace) -> None:
    """Keep a request's own click out of its history, where the events do not name requests.

    If the clicked item has no event in the hour after the request, then its events just before
    the request are that click. A time on the hour may be a whole day early, as the midnight of
    some user's zone. Any other may be a minute early, from a slow clock.
    """
    [moved] = work.row(f"""
        UPDATE events SET latest = click.request_time FROM (
            SELECT event, max(request_time) AS request_time FROM (
                SELECT events.rowid AS event, request_time, latest,
                    (request_time - time) / unit(time) AS early,
                    if(uncertainty(time, is_date) >= {_QUARTER}, {_DAY},
                        uncertainty(time, is_date) + {_MINUTE}) AS slack,
                    (request_time - previous) / unit(time) AS since_previous
                FROM events JOIN (
                    SELECT *,
                        lag(request_time) OVER (PARTITION BY user, id ORDER BY request_time)
                            AS previous
                    FROM (SELECT DISTINCT user, id, request_time FROM clicks)
                ) USING (user, id)
                WHERE early >= -{_HOUR} AND early < slack
                QUALIFY max(latest) OVER (PARTITION BY user, id, request_time) < request_time
            ) WHERE coalesce(since_previous > slack, true) GROUP BY event
        ) AS click WHERE events.rowid = click.event
    """)
    if moved:
        work.notes.append(
            f"left {count(moved, 'event')} out of a request's history: an event just before a "
            "request, of the item clicked in it, is taken to be that click"
        )


def _load_events(work: Workspace, events: ChosenColumns) -> None:
    """Make the table `events` from the sampled users' rows in the --events file."""
    file = events.table.file
    events.scan(f"""
        CREATE TABLE events AS SELECT *, latest_time(time, is_date) AS latest FROM (
            SELECT user, id, item, to_time(seconds, spelt) AS time, is_date, review,
                coalesce(label, '') AS label, rating AS cell, to_number(rating) AS rating
            FROM (
                SELECT user, item AS id, {split_time(work)}, {_IS_DATE}, label, rating, review
                FROM raw
            ) SEMI JOIN chosen USING (user) LEFT JOIN items USING (id))
    """)
    [rows] = work.row("SELECT count(*) FROM events")
    if not rows:
        [user] = work.row("SELECT arg_min(user, place) FROM chosen")
        raise RecpromptError(
            f"{file}: none of its rows is by a sampled user, such as {user[:60]!r}. "
            "Ids are compared as text."
        )
    refuse_bad_rating(work, file, "events")
    labels = work.rows(f"SELECT DISTINCT label FROM events LIMIT {MAX_LABELS}")
    only_shown = [text for (text,) in labels if "label" in events.columns and is_only_shown(text)]
    note = f"{file.short_name}: {count(rows, 'event')} by the sampled users"
    for cause, test, values in [
        ("where the item was only shown", "label IN (SELECT unnest($1::VARCHAR[]))", [only_shown]),
        ("with no time", "time IS NULL", []),
        ("of an item with no title", "item IS NULL", []),
    ]:
        [(dropped,)] = work.rows(f"DELETE FROM events WHERE {test}", values)
        if dropped:
            note += f", less {dropped:,} {cause}"
    work.notes.append(note)
    users, without_events, example = work.row("""
        SELECT (SELECT count(*) FROM chosen), count(*), arg_min(user, place)
        FROM chosen ANTI JOIN events USING (user)
    """)
    if without_events >= NEARLY_ALL * users:
        warn(
            f"{file}: {without_events:,} of {count(users, 'sampled user')}, such as "
            f"{example[:60]!r}, have no usable event, so their histories are empty. "
            "Users' and items' ids are compared as text."
        )
