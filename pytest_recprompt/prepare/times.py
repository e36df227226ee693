"""Put a log's times in order, however they are spelt, and find the period that was asked for."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

import duckdb

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted

_AS_NUMBERS = "number"

_FORMAT_REMEDY = "Say how it is written with --time-format, as in --time-format '%d %m %Y %H:%M'."
# A date with no separators, and perhaps an hour, a minute and a second, as in 202503010930.
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?")
_ORDERS = {
    "dmy": ["%d %m %y", "%d %m %Y"],
    "mdy": ["%m %d %y", "%m %d %Y"],
    "ymd": ["%y %m %d"],
}
_MONTH_NAMED = [
    f"{day} {year}" for day in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%y", "%Y")
]
_CLOCK = (
    r"^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(.*?)"
    r"(?:[T\s,:]+(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([AP])\.?M\.?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:([-+])(\d\d):?(\d\d)?)?)?$"
)
_MACROS = rf"""
    CREATE MACRO parts(t) AS regexp_extract(upper(replace(t, chr(8239), ' ')), '{_CLOCK}',
        ['date', 'hour', 'minute', 'second', 'half', 'sign', 'zone_hour', 'zone_minute']);
    CREATE MACRO part(text) AS coalesce(try_cast(replace(text, ',', '.') AS DOUBLE), 0);
    CREATE MACRO clock(p) AS CASE
        WHEN part(p.hour) <= if(p.half = '', 24, 12) AND part(p.minute) < 60 THEN
        3600 * if(p.half = '', part(p.hour), part(p.hour) % 12 + if(p.half = 'P', 12, 0))
        + 60 * part(p.minute) + part(p.second)
        - if(p.sign = '-', -60, 60) * (60 * part(p.zone_hour) + part(p.zone_minute)) END;
    CREATE MACRO date_words(date) AS trim(regexp_replace(
        regexp_replace(replace(date, 'SEPT ', 'SEP '), '(\d)(ST|ND|RD|TH)', '\1'),
        '[-/.,\s年月日]+', ' ', 'g'))
"""


def read_moment(text: str) -> float | datetime:
    """Return the number or the ISO date of --since or --until, or raise ValueError."""
    if re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]+)?", text):
        return float(text)
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def define_period(work: Workspace, where: object, table: str) -> None:
    """Define the SQL functions `is_before_period(time)` and `is_after_period(time)`.

    They compare with --since and --until, in the unit of the table's column `time`. A period with
    none of the table's rows is refused.
    """
    since, until = work.settings.since, work.settings.until
    start, end = _period(work, where, table) if since or until else (-math.inf, math.inf)
    work.db.execute(f"""
        CREATE MACRO is_before_period(time) AS time < '{start}'::DOUBLE;
        CREATE MACRO is_after_period(time) AS time >= '{end}'::DOUBLE
    """)


def _period(work: Workspace, where: object, table: str) -> tuple[float, float]:
    since, until = work.settings.since, work.settings.until
    # Ticks in a second, or 0 if the times are not dates. MIND's histories have negative times.
    ticks, *extremes = work.row(f"""
        SELECT mode(coalesce(unit(time), 0)),
            min(time) FILTER (unit(time) > 0), max(time) FILTER (unit(time) > 0)
        FROM {table} WHERE time > 0
    """)
    if _are_compact_dates(extremes):  # they only pass for epoch times
        ticks = 0
    first, last = (
        f"{datetime.fromtimestamp(time / ticks, UTC):%Y-%m-%d %H:%M:%S} UTC"
        if ticks and 0 < time / ticks < 1e11
        else f"{time:.15g}"
        for time in work.row(f"SELECT coalesce(min(time), 0), coalesce(max(time), 0) FROM {table}")
    )
    span = f"Its times run from {first} to {last}."

    def in_ticks(text: str) -> float:
        moment = read_moment(text)
        if isinstance(moment, float) and (not ticks or work.settings.time_format == _AS_NUMBERS):
            return moment
        if isinstance(moment, datetime):
            seconds = moment.timestamp()
        else:
            [seconds] = work.row(f"SELECT {moment}::DOUBLE / unit({moment}::DOUBLE)")
        if not ticks or seconds is None:
            kind = "a date such as 2025-03-01" if ticks else "a number in the same unit"
            raise RecpromptError(f"{where}: {span} So give {kind}, and not {text!r}.")
        return float(seconds * ticks)

    period = in_ticks(since) if since else -math.inf, in_ticks(until) if until else math.inf
    ends = [f"from {since}" if since else "", f"before {until}" if until else ""]
    asked = " and ".join(filter(None, ends))
    if not work.rows(f"FROM {table} WHERE time >= ? AND time < ? LIMIT 1", period):
        raise RecpromptError(f"{where}: no row has a time {asked}. {span}")
    work.notes.append(f"problems are {asked}, and their histories from any earlier time")
    return period


def _are_compact_dates(times: Iterable[float | None]) -> bool:
    return all(_COMPACT_DATE.fullmatch(f"{time or 0:.15g}") for time in times)


def split_time(work: Workspace) -> str:
    """Return SQL that splits the column `time` into `seconds` and `spelt`.

    A plain ISO date becomes seconds at once. Any other time stays text, in `spelt`, until
    `define_times` has seen all of them.
    """
    is_iso = "time LIKE '____-__-_____:__:__' OR time LIKE '____-__-__'"
    return f"""
        if({"false" if work.settings.time_format else is_iso},
            epoch(try_cast(time AS TIMESTAMP)), NULL) AS seconds,
        if(seconds IS NOT NULL OR is_blank(time), NULL, time) AS spelt"""


def define_times(work: Workspace, where: object) -> None:
    """Define the SQL function `to_time(seconds, spelt)`, which gives a number to order rows by.

    The view `timed` must have all the times that it will meet. `where` names their files.
    """
    given = work.settings.time_format
    time = _by_format(work, given, where) if given else _by_spelling(work, where)
    work.db.execute(f"CREATE MACRO to_time(seconds, spelt) AS {time}")


def _by_spelling(work: Workspace, where: object) -> str:
    """Return SQL that reads every time, as judged from how the times are spelt."""
    work.db.execute(_MACROS)
    # A kind is "iso", "spelt", the ticks in a second of an epoch time, or "0" for other numbers.
    kinds = work.rows("""
        SELECT if(number IS NULL, 'spelt', coalesce(unit(number), 0)::BIGINT::VARCHAR) AS kind,
            min(spelt), [min(number) FILTER (number > 1e7), max(number)],
            CASE WHEN avg(is_rounded_time(spelt)::INT) > 0.5
                THEN min(spelt) FILTER (is_rounded_time(spelt)) END
        FROM (SELECT spelt, to_number(spelt) AS number FROM timed WHERE spelt IS NOT NULL)
        GROUP BY kind
        UNION ALL SELECT 'iso', to_timestamp(min(seconds))::VARCHAR, [NULL, NULL], NULL
        FROM timed HAVING count(seconds) > 0 ORDER BY kind
    """)
    examples = {kind: example[:60] for kind, example, *_ in kinds}
    # A time such as 1.6E+09 may be exact, but not if most of them look like that.
    if rounded := [example for *_, example in kinds if example]:
        raise RecpromptError(
            f"{where}: the time {rounded[0]!r} was rounded, as by a spreadsheet, so the order of "
            "the rows is lost. Export the column again with all its digits."
        )
    # Compact dates are ordered as numbers, which is right only among those of one length.
    compact = [f"{n:.0f}" for _, _, ends, _ in kinds if _are_compact_dates(ends) for n in ends]
    others = [examples[kind] for kind, _, ends, _ in kinds if kind != "0" or ends[0]]
    if compact and (len(others) > 1 or len(compact[0]) != len(compact[1])):
        other = next((time for time in others if not time.startswith(compact[0])), compact[1])
        raise RecpromptError(
            f"{where}: the time {compact[0]!r} looks like a date, and cannot be compared with "
            f"{other!r}. Write all the times in one way."
        )
    units = examples.keys() - {"iso", "spelt"}
    has_dates = len(units) < len(examples)
    if not has_dates and len(units - {"0"}) <= 1:
        return "to_number(spelt)"
    readings = ["seconds"]
    if units:
        readings.append("to_number(spelt) / unit(to_number(spelt))")
    if "spelt" in examples:
        readings.append(_spelt_seconds(_date_order(work, where)))
    if "0" in units:
        other = next(example for kind, example in examples.items() if kind != "0")
        remedy = "" if has_dates else f" If they are, give --time-format {_AS_NUMBERS}."
        raise RecpromptError(
            f"{where}: the times {examples['0']!r} and {other!r} do not seem to be in one unit."
            + remedy
        )
    return f"coalesce({', '.join(readings)})"


def _by_format(work: Workspace, time_format: str, where: object) -> str:
    query = f"epoch(try_strptime(spelt, {quoted(time_format)}))"
    if time_format == _AS_NUMBERS:
        query = "to_number(spelt)"
    try:
        [invalid] = work.row(f"SELECT min(spelt) FROM timed WHERE {query} IS NULL")
    except duckdb.InvalidInputException as error:
        raise RecpromptError(f"--time-format: {str(error).split('Error: ', 1)[-1]}") from None
    if invalid is not None:
        raise RecpromptError(f"{where}: the time {invalid[:60]!r} does not fit --time-format.")
    return query


def _date(words: str, order: str) -> str:
    """Return SQL for the date in `words`, which `date_words` has parted by single spaces."""
    return f"""CASE WHEN regexp_matches({words}, '^[0-9]{{4}} ')
        THEN try_strptime({words}, ['%Y %m %d', '%Y %b %d'])
        ELSE try_strptime({words}, {[*_ORDERS[order], *_MONTH_NAMED]}) END"""


def _spelt_seconds(order: str) -> str:
    # The lambda names the parts, so that the regular expression runs only once.
    seconds = f"epoch({_date('date_words(p.date)', order)}) + clock(p)"
    return f"list_transform([parts(spelt)], lambda p: {seconds})[1]"


def _date_order(work: Workspace, where: object) -> str:
    """Return the only order of day, month and year that reads every date, or raise."""
    work.db.execute("""
        CREATE TABLE dates AS
        SELECT date_words(p.date) AS words, min(time) AS time,
            min(time) FILTER (clock(p) IS NULL) AS bad
        FROM (SELECT spelt AS time, parts(spelt) AS p FROM timed
              WHERE spelt IS NOT NULL AND to_number(spelt) IS NULL)
        GROUP BY p.date
    """)
    given = work.settings.date_order
    dates = {order: _date("words", order) for order in ([given] if given else _ORDERS)}
    [unreadable] = work.row(f"""
        SELECT min(coalesce(bad, time)) FROM dates
        WHERE bad IS NOT NULL OR coalesce({", ".join(dates.values())}) IS NULL
    """)
    if unreadable is not None:
        how = f" in the order {given}" if given else ""
        raise RecpromptError(
            f"{where}: cannot read the time {unreadable[:60]!r}{how}. {_FORMAT_REMEDY}"
        )
    unread = {
        order: work.row(f"SELECT min(time) FROM dates WHERE {date} IS NULL")[0]
        for order, date in dates.items()
    }
    orders = [order for order, invalid in unread.items() if invalid is None]
    if not orders:
        raise RecpromptError(
            f"{where}: no one order of day and month reads both {unread['dmy']!r} and "
            f"{unread['mdy']!r}. Write all the dates in one way."
        )
    differ = " OR ".join(f"{dates[order]} != {dates[orders[0]]}" for order in orders)
    [ambiguous] = work.row(f"SELECT min(time) FROM dates WHERE {differ}")
    if ambiguous is not None:
        raise RecpromptError(
            f"{where}: it is ambiguous which is the day and which the month in {ambiguous!r}. "
            f"Give {' or '.join(f'--date-order {order}' for order in orders)}."
        )
    return orders[0]
