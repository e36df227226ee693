"""Load a log's interactions and reviews, and write the interactions out for training."""

from dataclasses import dataclass
from pathlib import Path

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import write_whole
from pytest_recprompt.prepare.ids import blank_anonymous_users, refuse_rounded_id, untitled_cause
from pytest_recprompt.prepare.logs import RawLog
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted, warn
from pytest_recprompt.prepare.times import define_times, split_time
from pytest_recprompt.text import count


@dataclass(frozen=True)
class InteractionSummary:
    rows: int
    dropped: dict[str, int]
    """The number of dropped rows, by cause."""
    ratings: dict[float, int]
    """How many rows have each rating."""


def load_interactions(work: Workspace, log: RawLog) -> InteractionSummary:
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
    work.begin("Finding repeats")
    work.db.execute("""
        CREATE TABLE user_items AS
        SELECT user, item, max(time) AS time FROM interactions GROUP BY ALL
    """)
    if repeats := rows - sum(dropped.values()) - work.row("SELECT count(*) FROM user_items")[0]:
        dropped["repeat a user and an item (the latest is kept)"] = repeats
    return InteractionSummary(rows, dropped, ratings)


def _rows(work: Workspace) -> str:
    return f"SELECT user, item AS id, {split_time(work)}, rating, review FROM raw"


def load_reviews(work: Workspace, log: RawLog) -> dict[tuple[str, int], str]:
    """Read the log again for the sampled users' reviews, since all would not fit in memory."""
    log.rows.scan(f"""
        CREATE TABLE reviews AS SELECT user, item,
            max((to_time(seconds, spelt), coalesce(to_number(rating), '-inf'),
                coalesce(review, '')))[3]
        FROM ({_rows(work)} WHERE user IN (SELECT user FROM chosen)) JOIN drawn USING (id)
        WHERE seconds IS NOT NULL OR spelt IS NOT NULL GROUP BY user, item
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
    [misfit] = work.row(f"SELECT min(cell) FROM ratings WHERE rating IS NULL OR NOT {scale}")
    if misfit is not None:
        remedy = " from 0 to 5." if log.five_stars else ". To use none, give --rating-column ''."
        raise RecpromptError(f"{log.file}: the rating {misfit[:60]!r} is no plain number{remedy}")
    return dict(work.rows("SELECT rating, sum(rows) FROM ratings GROUP BY ALL"))


def write_train(work: Workspace, path: Path) -> int:
    """Write the log without each user's latest item or its repeats. Return the number of rows."""
    work.begin("Writing the training rows")
    scratch = work.scratch_file()
    [rows] = work.row(f"""
        COPY (
            SELECT user, id AS item, regexp_replace(moment::VARCHAR, '[.]0$', '') AS time FROM (
                SELECT DISTINCT user, item, time AS moment
                FROM interactions ANTI JOIN latest USING (user, item)
            ) JOIN items USING (item) ORDER BY user, moment, tie_break(user, id)
        ) TO {quoted(str(scratch))} (FORMAT csv, HEADER, PRESERVE_ORDER)
    """)
    with scratch.open("rb") as lines:
        write_whole(path, lines)
    return int(rows)
