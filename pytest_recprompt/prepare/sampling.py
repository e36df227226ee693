"""Make a problem of each sampled user's latest item, by the paper's protocol (section 3.1)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from duckdb.sqltypes import VARCHAR

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.files import write_whole
from pytest_recprompt.prepare.catalogue import describe_items, load_items, with_feedback
from pytest_recprompt.prepare.logs import (
    RawLog,
    blank_anonymous_users,
    refuse_rounded_id,
    untitled_cause,
)
from pytest_recprompt.prepare.negatives import Negatives, find_offers
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted
from pytest_recprompt.prepare.settings import LIKED, USER_TYPES, SampleSettings
from pytest_recprompt.prepare.times import Period, define_times, find_period, split_time
from pytest_recprompt.text import count


@dataclass(frozen=True)
class InteractionSummary:
    rows: int
    dropped: dict[str, int]
    """The number of dropped rows, by cause."""
    ratings: dict[float, int]
    """How many rows have each rating."""


@dataclass(frozen=True)
class UserSample:
    settings: Mapping[str, Any]
    """The header records these, with the lowest rating that was applied."""
    summary: InteractionSummary
    excluded: dict[str, int]
    """How many users each filter left out."""
    eligible: dict[str, int]
    problems: list[dict[str, Any]]


@dataclass(frozen=True)
class _Draw:
    """A problem whose items are numbers, before their text is loaded."""

    user: str
    user_type: str
    history: list[tuple[int, float | None]]
    candidates: list[int]
    """The positive comes first."""


def sample_users(work: Workspace, log: RawLog, settings: SampleSettings) -> UserSample:
    settings.define_draws(work.db)
    load_items(work, log.catalogue, log.has_items_file)
    summary, (start, end) = _load_interactions(work, log, settings)
    settings = replace(settings, min_rating=_min_rating(work, log, summary, settings.min_rating))
    _find_positives(work)
    _count_popularity(work, settings)
    excluded = _find_eligible(work, settings, start) | find_offers(work, log, settings)
    eligible = _choose_by_type(work, settings)
    draws = _draw_problems(work, log, settings)
    problems = _as_problems(work, log, settings, draws, end) if draws else []
    left_out = ["position_bias", "examination", *([] if settings.no_future else ["no_future"])]
    header = settings.recorded(
        field.name for field in fields(settings) if field.name not in left_out
    )
    return UserSample(header, summary, excluded, eligible, problems)


def _min_rating(
    work: Workspace, log: RawLog, summary: InteractionSummary, asked: float | None
) -> float:
    """Return the lowest rating that a positive may have. 0 lets it have any."""
    if not summary.ratings:
        if asked:
            raise RecpromptError(f"{log.file}: there are no ratings for --min-rating.")
        return 0.0
    if asked is not None:
        return asked
    # A few stray ratings, such as -1 or 99 for none, do not decide the scale.
    total = sum(summary.ratings.values())
    strays = max(1, total // 100) if total >= 20 else 0
    outside = sum(rows for rating, rows in summary.ratings.items() if not 0 <= rating <= 5)
    above_three = sum(rows for rating, rows in summary.ratings.items() if 3 < rating <= 5)
    low, high = min(summary.ratings), max(summary.ratings)
    if log.five_stars or outside <= strays < above_three:
        if outside:
            work.notes.append(f"ratings are taken as out of five, but run from {low:g} to {high:g}")
        return LIKED
    work.notes.append(
        f"ratings run from {low:g} to {high:g}, so a positive may have any (--min-rating)"
    )
    return 0.0


def _find_positives(work: Workspace) -> None:
    """Make the table `latest(user, size, time, item, rating)` of each user's latest item."""
    work.begin("Finding each user's latest item")
    work.db.execute("""
        CREATE TABLE latest AS
        SELECT user, max(size) AS size, max(time) AS time, arg_max(item, tie) AS item,
            nullif(max((tie, coalesce(rating, '-inf')))[2], '-inf') AS rating
        FROM (
            SELECT *, tie_break(user, id) AS tie FROM interactions
            JOIN (SELECT user, count(*) AS size, max(time) AS time FROM user_items GROUP BY user)
            USING (user, time) JOIN items USING (item)
        ) GROUP BY user
    """)


def _count_popularity(work: Workspace, settings: SampleSettings) -> None:
    """Make the table `popularity(item, since, users)`. A row counts for positives after `since`."""
    # Counted over all time, users' latest items would give the positives away.
    counts = """
        SELECT item, '-inf'::DOUBLE AS since, sum(users)::BIGINT AS users FROM (
            SELECT item, 1 AS users FROM user_items UNION ALL SELECT item, -1 FROM latest
        ) GROUP BY item"""
    if settings.no_future:
        work.db.execute("""
            CREATE TABLE first_interactions AS
            SELECT item, min(time) AS since FROM interactions GROUP BY user, item
        """)
        counts = """
            SELECT item, since, (sum(count(*)) OVER (PARTITION BY item ORDER BY since))::BIGINT
            FROM first_interactions GROUP BY item, since"""
    work.db.execute(f"CREATE TABLE popularity(item, since, users) AS {counts}")


def _find_eligible(work: Workspace, settings: SampleSettings, start: str) -> dict[str, int]:
    """Make the table `eligible` of the users who have a type, and count the others by cause."""
    (fewest, most), (heavy, heaviest) = settings.light, settings.heavy
    between = f"have {most + 1} to {heavy - 1} items, between light and heavy"
    filters = {
        "have no item at or after --since": f"time < {start}",
        f"have fewer than {fewest} items (--light)": f"size < {fewest}",
    }
    if not settings.cut_light:
        filters[f"{between} (--cut-light makes them light)"] = f"size > {most} AND size < {heavy}"
    if heaviest:
        filters[f"have more than {heaviest} items (--heavy)"] = f"size > {heaviest}"
    if lowest := settings.min_rating:
        filters[f"rated their latest item below {lowest:g} (--min-rating)"] = f"rating < {lowest}"
        filters["did not rate their latest item (--min-rating 0 takes them)"] = "rating IS NULL"
    cases = " ".join(f"WHEN {test} THEN {number}" for number, test in enumerate(filters.values()))
    light_type, heavy_type = USER_TYPES
    work.db.execute(f"""
        CREATE VIEW filtered AS SELECT *, CASE {cases} END AS cause FROM latest;
        CREATE TABLE eligible AS
        SELECT user, size, time, item,
            if(size < {heavy}, '{light_type}', '{heavy_type}') AS user_type
        FROM filtered WHERE cause IS NULL
    """)
    found = dict(work.rows("SELECT cause, count(*) FROM filtered GROUP BY cause"))
    return {cause: found[number] for number, cause in enumerate(filters) if number in found}


def _choose_by_type(work: Workspace, settings: SampleSettings) -> dict[str, int]:
    """Make the table `chosen` of the sampled users, and count the eligible users of each type."""
    work.db.execute(f"""
        CREATE TABLE chosen AS
        SELECT *, row_number() OVER (PARTITION BY user_type ORDER BY user_draw(user)) AS place
        FROM eligible QUALIFY place <= {settings.users}
    """)
    found = work.rows("SELECT user_type, count(*) FROM eligible GROUP BY ALL")
    return dict.fromkeys(USER_TYPES, 0) | dict(found)


def _draw_problems(work: Workspace, log: RawLog, settings: SampleSettings) -> list[_Draw]:
    work.begin("Drawing problems")
    negatives = Negatives(work, log, settings)
    users = work.rows("""
        SELECT user, user_type, pool, time, title_hash, items FROM chosen JOIN (
            SELECT user, list((item, rating) ORDER BY time, tie_break(user, id)) AS items
            FROM (
                SELECT user, item, time, max(rating) AS rating FROM interactions
                SEMI JOIN (FROM user_items SEMI JOIN chosen USING (user))
                USING (user, item, time) GROUP BY ALL
            ) JOIN items USING (item) GROUP BY user
        ) USING (user) ORDER BY user_type != 'light', place
    """)
    fewest, most = settings.light
    draws = []
    for user, user_type, pool, time, title_hash, items in users:
        candidates = [items[-1][0], *negatives.draw(user, pool, time, title_hash, dict(items))]
        size = len(items)
        if user_type == "light" and size > most:
            size = fewest + settings.draw("cut", user) % (most - fewest + 1)
        draws.append(_Draw(user, user_type, items[-size:-1][-settings.history :], candidates))
    return draws


def _popularity(work: Workspace, draws: list[_Draw]) -> dict[tuple[str, int], int]:
    """Return each candidate's popularity at the time of the positive, by user and item."""
    query = """
        SELECT (user, candidate), users
        FROM (SELECT unnest($users) AS user, unnest($items) AS candidate)
        JOIN (SELECT user, time FROM chosen) USING (user)
        ASOF JOIN (FROM popularity SEMI JOIN drawn USING (item))
            ON candidate = item AND time > since"""
    users = [draw.user for draw in draws for _ in draw.candidates]
    items = [item for draw in draws for item in draw.candidates]
    return dict(work.rows(query, {"users": users, "items": items}))


def _as_problems(
    work: Workspace, log: RawLog, settings: SampleSettings, draws: list[_Draw], end: str
) -> list[dict[str, Any]]:
    """Return the drawn problems with their items' text, as the lines of a dataset."""
    drawn = {item for draw in draws for item in (*dict(draw.history), *draw.candidates)}
    items = describe_items(work, log.catalogue, log.fields, drawn, settings.max_chars)
    popularity = _popularity(work, draws)
    reviews = _load_reviews(work, log, end) if "review" in log.rows.columns else {}

    def problem(draw: _Draw) -> dict[str, Any]:
        order = {n: settings.draw("order", draw.user, items[n]["id"]) for n in draw.candidates}
        return {
            "user": draw.user,
            "user_type": draw.user_type,
            "history": [
                with_feedback(
                    items[item], rating, reviews.get((draw.user, item)), settings.max_chars
                )
                for item, rating in draw.history
            ],
            "candidates": [
                items[item] | {"popularity": popularity.get((draw.user, item), 0)}
                for item in sorted(order, key=order.__getitem__)
            ],
            "positive": items[draw.candidates[0]]["id"],
        }

    return [problem(draw) for draw in draws]


def _load_interactions(
    work: Workspace, log: RawLog, settings: SampleSettings
) -> tuple[InteractionSummary, Period]:
    """Make the table `interactions(user, item, time, rating)` from the log's usable rows.

    Also make `user_items(user, item, time)`, with only a user's latest time for each item.
    """
    log.rows.scan(f"""
        CREATE TABLE log AS
        SELECT user, item, if(item IS NULL, id, NULL) AS unknown, seconds, spelt, rating
        FROM ({_rows(work)}) LEFT JOIN items USING (id)
    """)
    work.begin("Reading times and ratings")
    blank_anonymous_users(work, log.file, "count(*)")
    work.db.execute("""
        CREATE VIEW timed AS FROM log
        WHERE user IS NOT NULL AND (item IS NOT NULL OR unknown IS NOT NULL)
            AND (seconds IS NOT NULL OR spelt IS NOT NULL)
    """)
    rows, dropped = _count_rows(work, log)
    ratings = _load_ratings(work, log)
    define_times(work, log.file)
    work.db.execute("""
        CREATE TABLE interactions AS
        SELECT user, item, to_time(seconds, spelt) AS time, ratings.rating
        FROM timed LEFT JOIN ratings ON timed.rating = cell WHERE item IS NOT NULL;
        DROP VIEW timed; DROP TABLE log
    """)
    period = find_period(work, log.file, "interactions", settings.since, settings.until)
    if later := work.row(f"DELETE FROM interactions WHERE time >= {period.end}")[0]:
        dropped["are at or after --until"] = later
    work.begin("Finding repeats")
    work.db.execute("""
        CREATE TABLE user_items AS
        SELECT user, item, max(time) AS time FROM interactions GROUP BY ALL
    """)
    if repeats := rows - sum(dropped.values()) - work.row("SELECT count(*) FROM user_items")[0]:
        dropped["repeat a user and an item (the latest is kept)"] = repeats
    return InteractionSummary(rows, dropped, ratings), period


def _rows(work: Workspace) -> str:
    return f"SELECT user, item AS id, {split_time(work)}, rating, review FROM raw"


def _load_reviews(work: Workspace, log: RawLog, end: str) -> dict[tuple[str, int], str]:
    """Read the log again for the sampled users' reviews, since all would not fit in memory."""
    log.rows.scan(f"""
        CREATE TABLE reviews AS SELECT user, item,
            max((to_time(seconds, spelt), coalesce(to_number(rating), '-inf'),
                coalesce(review, '')))[3]
        FROM ({_rows(work)} WHERE user IN (SELECT user FROM chosen)) JOIN drawn USING (id)
        WHERE to_time(seconds, spelt) < {end} GROUP BY user, item
    """)
    return {(user, item): text for user, item, text in work.rows("FROM reviews")}


def _count_rows(work: Workspace, log: RawLog) -> tuple[int, dict[str, int]]:
    file = log.file
    rows, no_user, no_item, no_time, unknown = work.row("""
        SELECT count(*), count_if(lacks = 'user'), count_if(lacks = 'item'),
            count_if(lacks = 'time'), count_if(lacks = 'title')
        FROM (SELECT *, CASE
            WHEN user IS NULL THEN 'user' WHEN item IS NULL AND unknown IS NULL THEN 'item'
            WHEN seconds IS NULL AND spelt IS NULL THEN 'time'
            WHEN item IS NULL THEN 'title' END AS lacks FROM log)
    """)
    if not rows:
        raise RecpromptError(f"{file}: there are no rows.")
    refuse_rounded_id(work, file, "log", "user", "unknown")
    dropped = {"have no user": no_user, "have no item": no_item, "have no time": no_time}
    for cause, lacking in dropped.items():
        if lacking == rows:
            raise RecpromptError(
                f"{file}: its rows {cause}. Is this the interactions file, which comes first?"
            )
    if unknown:
        dropped[untitled_cause(work, log, "timed")] = unknown
    dropped = {cause: lacking for cause, lacking in dropped.items() if lacking}
    for cause, lacking in dropped.items():
        if lacking > rows / 2:
            warn(f"{file}: {lacking:,} of {count(rows, 'row')} were dropped. They {cause}.")
    return rows, dropped


def _load_ratings(work: Workspace, log: RawLog) -> dict[float, int]:
    work.db.execute("""
        CREATE TABLE ratings AS SELECT cell, to_number(cell) AS rating, rows
        FROM (SELECT rating AS cell, count(*) AS rows FROM timed GROUP BY cell)
        WHERE NOT is_blank(cell)
    """)
    scale = "rating BETWEEN 0 AND 5" if log.five_stars else "true"
    [invalid] = work.row(f"SELECT min(cell) FROM ratings WHERE rating IS NULL OR NOT {scale}")
    if invalid is not None:
        remedy = " from 0 to 5." if log.five_stars else ". To use none, give --rating-column ''."
        raise RecpromptError(f"{log.file}: the rating {invalid[:60]!r} is not a number{remedy}")
    return dict(work.rows("SELECT rating, sum(rows) FROM ratings GROUP BY ALL"))


def write_train(work: Workspace, path: Path, rename: Callable[[str], str] | None) -> int:
    """Write the log without each user's latest item or its repeats. Return the number of rows.

    `rename` gives the id under which a user is written.
    """
    work.begin("Writing the training rows")
    if rename:
        work.db.create_function("renamed", rename, [VARCHAR], VARCHAR)
    names = f"SELECT user, {'renamed(user)' if rename else 'user'} AS name FROM latest"
    scratch = work.scratch_file()
    [rows] = work.row(f"""
        COPY (
            SELECT name AS user, id AS item, regexp_replace(moment::VARCHAR, '[.]0$', '') AS time
            FROM (
                SELECT DISTINCT user, item, time AS moment
                FROM interactions ANTI JOIN latest USING (user, item)
            ) JOIN items USING (item) JOIN ({names}) USING (user)
            ORDER BY name, moment, tie_break(name, id)
        ) TO {quoted(str(scratch))} (FORMAT csv, HEADER, PRESERVE_ORDER)
    """)
    with scratch.open("rb") as lines:
        write_whole(path, lines)
    return int(rows)
