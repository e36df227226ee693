"""Two passes over an impression log: one to count it, and one for the sampled users' rows."""

import warnings
from collections import Counter
from dataclasses import dataclass

from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.prepare.impressions.labels import MAX_LABELS, grade_labels
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.sampling.interactions import (
    blank_anonymous_users,
    refuse_rounded_id,
    untitled_cause,
)
from pytest_recprompt.prepare.sampling.times import TimeSpelling, split_time
from pytest_recprompt.prepare.source import NEARLY_ALL, Impressions
from pytest_recprompt.text import count, listed

_OPTIONAL = ("request", "time", "click_time", "position")
_IS_TIMED = "bool_or(seconds IS NOT NULL OR spelt IS NOT NULL)"
_USABLE = "user IS NOT NULL AND request IS NOT NULL AND timed"


@dataclass(frozen=True)
class LogSummary:
    rows: int
    requests: int
    users: int
    dropped: dict[str, int]
    """Rows, by cause."""
    shares_ids: bool
    """Whether different users' requests have the same id."""


def count_log(work: Workspace, source: Impressions, spelling: TimeSpelling) -> LogSummary:
    """Make `log`, with a row for each request, time and label, and `grades(label, grade)`."""
    source.log.scan(
        f"""
        CREATE TABLE log AS
        SELECT {_cells(source, spelling)}, segments, titled, unknown, rows, no_item FROM (
            SELECT request, user, time, label, segments, item IS NOT NULL AS titled,
                min(id) FILTER (item IS NULL) AS unknown, count(*) AS rows,
                count(*) FILTER (id IS NULL) AS no_item
            FROM (SELECT * EXCLUDE (item), item AS id FROM raw) LEFT JOIN items USING (id)
            GROUP BY ALL)
        """,
        *_OPTIONAL,
    )
    work.begin("Counting requests")
    blank_anonymous_users(work, source.log.table.file, "sum(rows)")
    work.db.execute(f"""
        -- A click's row may name only its request.
        CREATE TABLE owners AS SELECT request, min(user) AS owner, min(user) != max(user) AS shared
        FROM log WHERE request IS NOT NULL GROUP BY request
        HAVING shared OR count(user) < count(*);
        UPDATE log SET user = owner FROM owners
        WHERE log.request = owners.request AND NOT shared AND user IS NULL;

        CREATE TABLE requests AS
        SELECT user, request, {"true" if "time" not in source.log.columns else _IS_TIMED} AS timed,
            sum(rows) AS rows, sum(no_item) AS no_item,
            sum(if(titled, 0, rows - no_item)) AS untitled
        FROM log GROUP BY user, request
    """)
    summary = _summarise(work, source)
    _load_grades(work, source)
    return summary


def _cells(source: Impressions, spelling: TimeSpelling) -> str:
    request = "if(is_blank(request), NULL, request)"
    if "request" not in source.log.columns:
        request = "user || '@' || nullif(time, '')"
    return f"""{request} AS request, user, {split_time(spelling)}, coalesce(label, '') AS label"""


def _summarise(work: Workspace, source: Impressions) -> LogSummary:
    file = source.log.table.file
    rows, no_request, no_user, no_time, no_item, untitled, requests, users = work.row(f"""
        SELECT sum(rows), sum(rows) FILTER (request IS NULL),
            sum(rows) FILTER (request IS NOT NULL AND user IS NULL),
            sum(rows) FILTER (request IS NOT NULL AND user IS NOT NULL AND NOT timed),
            sum(no_item) FILTER ({_USABLE}), sum(untitled) FILTER ({_USABLE}),
            count(*) FILTER ({_USABLE} AND rows > no_item + untitled),
            count(DISTINCT user) FILTER ({_USABLE} AND rows > no_item + untitled)
        FROM requests
    """)
    if not rows:
        raise RecpromptError(f"{file}: there are no rows.")
    refuse_rounded_id(work, file, "log", "user", "request", "unknown")
    dropped = {"have no request": no_request, "have no user": no_user}
    dropped |= {"have no time": no_time, "have no item": no_item}
    if untitled:
        dropped[untitled_cause(work, source)] = untitled
    dropped = {cause: lacking for cause, lacking in dropped.items() if lacking}
    if not requests:
        causes = (f"{count(lacking, 'row')} {cause}" for cause, lacking in dropped.items())
        raise RecpromptError("\n  ".join([f"{file}: no request can be used:", *causes]))
    [shared] = work.row("SELECT min(request) FROM owners WHERE shared")
    if shared is not None:
        warnings.warn(
            f"{file}: more than one user has the request {shared[:60]!r}. Each user's rows are "
            "taken as a request of their own, named USER/REQUEST. If that is wrong, check "
            "--request-column and --user-column.",
            RecpromptWarning,
            stacklevel=1,
        )
    return LogSummary(rows, requests, users, dropped, shared is not None)


def _load_grades(work: Workspace, source: Impressions) -> None:
    file = source.log.table.file
    query = "SELECT label, sum(rows) AS n FROM log GROUP BY label ORDER BY n DESC, label"
    rows = dict(work.db.execute(f"{query} LIMIT {MAX_LABELS + 1}").fetchall())
    if source.has_flags and (odd := sorted(rows.keys() - {"", *source.grades})):
        raise RecpromptError(
            f"{file}: cannot tell whether {listed(odd, 3)} means yes or no. "
            "A column that --grades names holds 0 and 1, or true and false."
        )
    grades = grade_labels(list(rows), source.grades, file)
    said = [f"{label[:30]!r} is {grades[label]} ({count(n, 'row')})" for label, n in rows.items()]
    if len(set(grades.values())) == 1:
        which = "every" if any(grades.values()) else "no"
        raise RecpromptError(
            f"{file}: {which} row is relevant, so all rankings would score the same. Its labels "
            f"are {listed(list(rows))}. Check --label-column and --grades. "
            "For a log of clicks or orders alone, use `recprompt prepare table`."
        )
    by_grade = Counter[int]()
    for label, grade in grades.items():
        by_grade[grade] += rows[label]
    [(grade, most)] = by_grade.most_common(1)
    if grade and most >= NEARLY_ALL * by_grade.total():
        warnings.warn(
            f"{file}: {most:,} of {count(by_grade.total(), 'row')} have the grade {grade}, so "
            "rankings will score almost the same. Check --label-column and --grades. "
            "For a log of clicks or orders alone, use `recprompt prepare table`.",
            RecpromptWarning,
            stacklevel=1,
        )
    work.notes.append("grades: " + ", ".join(said[:12] + ["..."] * (len(said) > 12)))
    work.db.execute(
        "CREATE TABLE grades AS SELECT unnest($labels) AS label, unnest($grades) AS grade",
        {"labels": list(grades), "grades": list(grades.values())},
    )


def choose_users(work: Workspace, users: int) -> None:
    """Make `chosen(user, place)`. A larger sample starts with the users of a smaller one."""
    work.db.execute(f"""
        CREATE TABLE chosen AS SELECT user, row_number() OVER (ORDER BY draw) AS place FROM (
            SELECT user, user_draw(user) AS draw FROM (
                SELECT DISTINCT user FROM requests WHERE {_USABLE} AND rows > no_item + untitled
            ) ORDER BY draw LIMIT {users})
    """)


def load_rows(work: Workspace, source: Impressions, spelling: TimeSpelling, time: str) -> None:
    """Make `shown`, the chosen users' rows. `time` is the SQL for a row's time."""
    # Numbering the rows takes DuckDB down to one thread, so it is done only where it is needed.
    has_positions = "position" in source.log.columns
    line = "NULL::BIGINT" if has_positions else "row_number() OVER ()"
    source.log.scan(
        f"""
        CREATE TABLE shown AS
        SELECT user, request, id, item, grade, segments, context, cells, click_time,
            {time} AS time, position AS position_cell,
            {"to_number(position)" if has_positions else "line"} AS position
        FROM (
            SELECT * EXCLUDE (user),
                coalesce(if(user IN (FROM anonymous), NULL, user), owner) AS user
            FROM (
                SELECT {_cells(source, spelling)}, item AS id, position, segments, context,
                    cells, click_time, line
                FROM (SELECT *, {line} AS line FROM raw)
            ) LEFT JOIN (FROM owners WHERE NOT shared) USING (request)
        ) SEMI JOIN chosen USING (user) LEFT JOIN items USING (id) JOIN grades USING (label)
        WHERE id IS NOT NULL
        """,
        *_OPTIONAL,
    )
    [misfit] = work.row("""
        SELECT min(position_cell) FROM shown
        WHERE NOT is_blank(position_cell) AND coalesce(position % 1 != 0 OR position < 0, true)
    """)
    if misfit is not None:
        raise RecpromptError(
            f"{source.log.table.file}: the position {misfit[:60]!r} is no whole number from 0. "
            "Name the right column with --position-column, or give '' for the order of the rows."
        )
