"""Loading a log's interactions, and the reviews of the sampled users."""

import warnings
from dataclasses import dataclass

from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.sampling.times import TimeSpelling, split_time, time_query
from pytest_recprompt.prepare.source import Source
from pytest_recprompt.text import count

_OPTIONAL = ("rating", "review")
_ANONYMOUS_WORDS = ["anonymous", "anon", "guest", "unknown", "undefined", "(not set)", "(null)"]
_ANONYMOUS_NUMBERS = ["0", "-1", "00000000-0000-0000-0000-000000000000"]


@dataclass(frozen=True)
class Log:
    rows: int
    dropped: dict[str, int]
    """The number of dropped rows, by cause."""
    ratings: dict[float, int]
    """How many rows have each rating."""
    reviews_query: str
    """SQL on `raw` for the latest review of each item by each user in `chosen`."""


def load_interactions(work: Workspace, source: Source, spelling: TimeSpelling) -> Log:
    """Make `interactions(user, item, time, rating)` and, with no repeats, `met` (no rating)."""
    file = source.log.table.file
    cells = f"SELECT user, item AS id, {split_time(spelling)}, rating, review FROM raw"
    source.log.scan(
        f"""
        CREATE TABLE log AS
        SELECT user, item, if(item IS NULL, id, NULL) AS unknown, seconds, spelt, rating
        FROM ({cells}) LEFT JOIN items USING (id)
        """,
        *_OPTIONAL,
    )
    work.begin("Reading times and ratings")
    blank_anonymous_users(work, file, "count(*)")
    work.db.execute("""
        CREATE VIEW timed AS FROM log
        WHERE user IS NOT NULL AND (item IS NOT NULL OR unknown IS NOT NULL)
            AND (seconds IS NOT NULL OR spelt IS NOT NULL)
    """)
    rows, dropped = _count_rows(work, source)
    ratings = _load_ratings(work, source)
    time = time_query(work, spelling, file)
    work.db.execute(f"""
        CREATE TABLE interactions AS
        SELECT user, item, {time} AS time, ratings.rating
        FROM timed LEFT JOIN ratings ON timed.rating = cell WHERE item IS NOT NULL;
        DROP VIEW timed; DROP TABLE log
    """)
    work.begin("Finding repeats")
    work.db.execute(
        "CREATE TABLE met AS SELECT user, item, max(time) AS time FROM interactions GROUP BY ALL"
    )
    if repeats := rows - sum(dropped.values()) - work.row("SELECT count(*) FROM met")[0]:
        dropped["repeat a user and an item (the latest is kept)"] = repeats
    reviews = f"""
        SELECT user, item,
            max(({time}, coalesce(to_number(rating), '-inf'), coalesce(review, '')))[3]
        FROM ({cells} WHERE user IN (SELECT user FROM chosen)) JOIN drawn USING (id)
        WHERE seconds IS NOT NULL OR spelt IS NOT NULL GROUP BY user, item"""
    return Log(rows, dropped, ratings, reviews)


def load_reviews(work: Workspace, source: Source, log: Log) -> dict[tuple[str, int], str]:
    """Return the sampled users' reviews. All would not fit in memory, so this reads again."""
    source.log.scan(f"CREATE TABLE reviews AS {log.reviews_query}", *_OPTIONAL)
    return {(user, item): text for user, item, text in work.db.execute("FROM reviews").fetchall()}


def _count_rows(work: Workspace, source: Source) -> tuple[int, dict[str, int]]:
    file = source.log.table.file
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
        dropped[untitled_cause(work, source, "timed")] = unknown
    cause, lacking = max(dropped.items(), key=lambda pair: pair[1] or 0)
    if lacking and lacking > rows / 2:
        message = f"{file}: {lacking:,} of {count(rows, 'row')} were dropped. They {cause}."
        warnings.warn(message, RecpromptWarning, stacklevel=1)
    return rows, {cause: lacking for cause, lacking in dropped.items() if lacking}


def blank_anonymous_users(work: Workspace, file: object, rows: str) -> None:
    """Blank the users of `log` that stand for any visitor, and list them in `anonymous(user)`.

    NA or guest may be one person's id, so such a word is blanked only if it has more rows than
    the median user. `rows` is the SQL that counts a user's rows.
    """
    suspects = work.db.execute(f"""
        SELECT user, {rows}, user IN {_ANONYMOUS_NUMBERS} FROM log
        WHERE user IS NOT NULL AND is_blank(user)
            OR lower(user) IN {_ANONYMOUS_WORDS + _ANONYMOUS_NUMBERS}
        GROUP BY user ORDER BY user
    """).fetchall()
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
            warnings.warn(
                f"{file}: the user {user!r} has {count(size, 'row')}, and was read as one person. "
                "If it stands for any visitor who is not signed in, leave those cells empty.",
                RecpromptWarning,
                stacklevel=1,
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


def untitled_cause(work: Workspace, source: Source, table: str = "log") -> str:
    """Return why rows were dropped for their item, with an example from the column `unknown`."""
    cause = f"are of an item that has no title in {source.catalogue.table.file.short_name}"
    [lookalikes] = work.row(f"""
        SELECT min((unknown, id)) FROM (SELECT DISTINCT unknown FROM {table})
        JOIN items ON lower(ltrim(unknown, '0')) = lower(ltrim(id, '0'))
    """)
    if lookalikes:
        unknown, known = (name[:60] for name in lookalikes)
        return f"{cause}: it has {known!r} but not {unknown!r}, and ids are compared as text"
    [example] = work.row(f"SELECT min(unknown) FROM {table}")
    return f"{cause}, such as {example[:60]!r}"


def _load_ratings(work: Workspace, source: Source) -> dict[float, int]:
    work.db.execute("""
        CREATE TABLE ratings AS SELECT cell, to_number(cell) AS rating, rows
        FROM (SELECT rating AS cell, count(*) AS rows FROM timed GROUP BY cell)
        WHERE NOT is_blank(cell)
    """)
    scale = "rating BETWEEN 0 AND 5" if source.five_stars else "true"
    [misfit] = work.row(f"SELECT min(cell) FROM ratings WHERE rating IS NULL OR NOT {scale}")
    if misfit is not None:
        remedy = " from 0 to 5." if source.five_stars else ". To use none, give --rating-column ''."
        raise RecpromptError(
            f"{source.log.table.file}: the rating {misfit[:60]!r} is no plain number{remedy}"
        )
    return dict(work.db.execute("SELECT rating, sum(rows) FROM ratings GROUP BY ALL").fetchall())
