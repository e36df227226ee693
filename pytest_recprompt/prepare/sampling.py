"""Make a problem of each sampled user's latest item, by the paper's protocol (section 3.1)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from duckdb.sqltypes import VARCHAR

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.files import write_whole
from pytest_recprompt.prepare.catalogue import describe_items, load_items, with_feedback
from pytest_recprompt.prepare.logs import (
    RawLog,
    Sample,
    blank_anonymous_users,
    note_dropped,
    refuse_bad_rating,
    refuse_rounded_id,
)
from pytest_recprompt.prepare.negatives import Negatives, find_offers
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted
from pytest_recprompt.prepare.settings import LIKED
from pytest_recprompt.prepare.times import define_period, define_times, split_time
from pytest_recprompt.text import count

_HEADER_SETTINGS = (
    *("users", "seed", "light", "heavy", "history", "candidates", "min_rating", "negatives"),
    *("no_future", "cut_light", "max_chars", "since", "until"),
)


@dataclass(frozen=True)
class _Draw:
    """A problem whose items are numbers, before their text is loaded."""

    user: str
    user_type: str
    history: list[tuple[int, float | None]]
    candidates: list[int]
    """The positive comes first."""


def sample_users(work: Workspace, log: RawLog) -> Sample:
    """Return a problem for each of the sampled light and heavy users."""
    load_items(work, log.catalogue, log.has_items_file)
    ratings = _load_interactions(work, log)
    work.settings = replace(work.settings, min_rating=_min_rating(work, log, ratings))
    _find_positives(work)
    _count_popularity(work)
    excluded = _find_eligible(work) | find_offers(work, log)
    eligible = _choose_by_type(work)
    if not any(eligible.values()):
        causes = [f"{users:,} {cause}" for cause, users in excluded.items()]
        causes = causes or [
            f"{count(n, log.row_word)} {cause}" for cause, n in work.dropped.items()
        ]
        raise RecpromptError("\n  ".join(["No user is eligible:", *causes]))
    problems = _as_problems(work, log, _draw_problems(work, log))

    recorded, asked = work.settings.recorded(_HEADER_SETTINGS), work.settings.users
    if not work.settings.no_future:  # the header stays as it was before there was this option
        del recorded["no_future"]
    details = [f"{kind}: {min(n, asked):,} of {n:,} eligible" for kind, n in eligible.items()]
    details += [f"left out {users:,} who {cause}" for cause, users in excluded.items()]
    warnings = [
        f"found {count(users, f'{kind} user')}, fewer than the {asked:,} asked for."
        for kind, users in eligible.items()
        if users < asked
    ]
    return Sample(problems, recorded, count(len(problems), "user"), details, warnings)


def _min_rating(work: Workspace, log: RawLog, ratings: Mapping[float, int]) -> float:
    """Return the lowest rating that a positive may have. 0 lets it have any.

    `ratings` says how many rows have each rating.
    """
    asked = work.settings.min_rating
    if not ratings:
        if asked:
            raise RecpromptError(f"{log.file}: there are no ratings for --min-rating.")
        return 0.0
    if asked is not None:
        return asked
    # A few stray ratings, such as -1 or 99 for none, do not decide the scale.
    total = sum(ratings.values())
    strays = max(1, total // 100) if total >= 20 else 0
    outside = sum(rows for rating, rows in ratings.items() if not 0 <= rating <= 5)
    above_three = sum(rows for rating, rows in ratings.items() if 3 < rating <= 5)
    low, high = min(ratings), max(ratings)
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


def _count_popularity(work: Workspace) -> None:
    """Make the table `popularity(item, since, users)`. A row counts for positives after `since`."""
    # Counted over all time, users' latest items would give the positives away.
    counts = """
        SELECT item, '-inf'::DOUBLE AS since, sum(users)::BIGINT AS users FROM (
            SELECT item, 1 AS users FROM user_items UNION ALL SELECT item, -1 FROM latest
        ) GROUP BY item"""
    if work.settings.no_future:
        work.db.execute("""
            CREATE TABLE first_interactions AS
            SELECT item, min(time) AS since FROM interactions GROUP BY user, item
        """)
        counts = """
            SELECT item, since, (sum(count(*)) OVER (PARTITION BY item ORDER BY since))::BIGINT
            FROM first_interactions GROUP BY item, since"""
    work.db.execute(f"CREATE TABLE popularity(item, since, users) AS {counts}")


def _find_eligible(work: Workspace) -> dict[str, int]:
    """Make the table `eligible` of the users who have a type, and count the others by cause."""
    settings = work.settings
    (fewest, most), (heavy, heaviest) = settings.light, settings.heavy
    between = f"have {most + 1} to {heavy - 1} items, between light and heavy"
    filters = {
        "have no item at or after --since": "is_before_period(time)",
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
    work.db.execute(f"""
        CREATE VIEW filtered AS SELECT *, CASE {cases} END AS cause FROM latest;
        CREATE TABLE eligible AS
        SELECT user, size, time, item, if(size < {heavy}, 'light', 'heavy') AS user_type
        FROM filtered WHERE cause IS NULL
    """)
    found = dict(work.rows("SELECT cause, count(*) FROM filtered GROUP BY cause"))
    return {cause: found[number] for number, cause in enumerate(filters) if number in found}


def _choose_by_type(work: Workspace) -> dict[str, int]:
    """Make the table `chosen` of the sampled users, and count the eligible users of each type."""
    work.db.execute(f"""
        CREATE TABLE chosen AS
        SELECT *, row_number() OVER (PARTITION BY user_type ORDER BY user_draw(user)) AS place
        FROM eligible QUALIFY place <= {work.settings.users}
    """)
    found = work.rows("SELECT user_type, count(*) FROM eligible GROUP BY ALL")
    return {"light": 0, "heavy": 0} | dict(found)


def _draw_problems(work: Workspace, log: RawLog) -> list[_Draw]:
    """Return each chosen user's history and candidates, the light users first."""
    work.begin("Drawing problems")
    settings, negatives = work.settings, Negatives(work, log)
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


def _as_problems(work: Workspace, log: RawLog, draws: list[_Draw]) -> list[dict[str, Any]]:
    """Return the drawn problems with their items' text, as the lines of a dataset."""
    drawn = {item for draw in draws for item in (*dict(draw.history), *draw.candidates)}
    items = describe_items(work, log.catalogue, log.fields, drawn)
    settings, popularity = work.settings, _popularity(work, draws)
    reviews = _load_reviews(work, log) if "review" in log.rows.columns else {}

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


def _load_interactions(work: Workspace, log: RawLog) -> dict[float, int]:
    """Make the table `interactions(user, item, time, rating)` from the log's usable rows.

    Also make `user_items(user, item, time)`, with only a user's latest time for each item.
    Return how many rows have each rating.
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
    rows = _count_rows(work, log)
    ratings = _load_ratings(work, log)
    define_times(work, log.file)
    work.db.execute("""
        CREATE TABLE interactions AS
        SELECT user, item, to_time(seconds, spelt) AS time, ratings.rating
        FROM timed LEFT JOIN ratings ON timed.rating = cell WHERE item IS NOT NULL;
        DROP VIEW timed; DROP TABLE log
    """)
    define_period(work, log.file, "interactions")
    if later := work.row("DELETE FROM interactions WHERE is_after_period(time)")[0]:
        work.dropped["are at or after --until"] = later
    work.begin("Finding repeats")
    work.db.execute("""
        CREATE TABLE user_items AS
        SELECT user, item, max(time) AS time FROM interactions GROUP BY ALL
    """)
    [distinct] = work.row("SELECT count(*) FROM user_items")
    if repeats := rows - sum(work.dropped.values()) - distinct:
        work.dropped["repeat a user and an item (the latest is kept)"] = repeats
    return ratings


def _rows(work: Workspace) -> str:
    return f"SELECT user, item AS id, {split_time(work)}, rating, review FROM raw"


def _load_reviews(work: Workspace, log: RawLog) -> dict[tuple[str, int], str]:
    """Read the log again for the sampled users' reviews, since all would not fit in memory."""
    reviews = log.rows.scan(f"""
        SELECT (user, item), max(
            (to_time(seconds, spelt), coalesce(to_number(rating), '-inf'), coalesce(review, '')))[3]
        FROM ({_rows(work)} WHERE user IN (SELECT user FROM chosen)) JOIN drawn USING (id)
        WHERE NOT is_after_period(to_time(seconds, spelt)) GROUP BY user, item
    """)
    return dict(reviews)


def _count_rows(work: Workspace, log: RawLog) -> int:
    """Return the number of rows in `log`, and note those that cannot be used."""
    file = log.file
    rows, no_user, no_item, no_time, untitled = work.row("""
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
    note_dropped(work, log, "timed", user=no_user, item=no_item, time=no_time, title=untitled)
    for cause, lacking in work.dropped.items():
        if lacking == rows and not untitled:
            raise RecpromptError(
                f"{file}: its rows {cause}. Is this the interactions file, which comes first?"
            )
        if lacking > rows / 2:
            warn(f"{file}: {lacking:,} of {count(rows, 'row')} were dropped. They {cause}.")
    work.heading = f"Read {count(rows, log.row_word)}."
    return int(rows)


def _load_ratings(work: Workspace, log: RawLog) -> dict[float, int]:
    """Make the table `ratings` of each way that a rating is written. Count the rows by rating."""
    work.db.execute("""
        CREATE TABLE ratings AS SELECT cell, to_number(cell) AS rating, rows
        FROM (SELECT rating AS cell, count(*) AS rows FROM timed GROUP BY cell)
        WHERE NOT is_blank(cell)
    """)
    refuse_bad_rating(work, log.file, "ratings", log.five_stars)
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
