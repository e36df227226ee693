"""Load an impression log's requests, and give each of its labels a grade.

The log is read twice: once to count all of it, and once for the rows of the sampled users and of
the requests on which clicks are measured.
"""

import re
from collections import Counter
from collections.abc import Mapping

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.logs import (
    NEARLY_ALL,
    ImpressionLog,
    blank_anonymous_users,
    note_dropped,
    refuse_rounded_id,
    text_list,
)
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted
from pytest_recprompt.prepare.times import define_period, split_time
from pytest_recprompt.text import count, listed

_IS_TIMED = "bool_or(seconds IS NOT NULL OR spelt IS NOT NULL)"
_USABLE = "user IS NOT NULL AND request IS NOT NULL AND timed"
_HAS_CANDIDATE = f"{_USABLE} AND rows > no_item + untitled"

MAX_LABELS = 1000
_MEASURED_ROWS = 200_000  # of ordinary requests, and as many of shuffled ones
_MAX_PLAIN_GRADE = 100  # a larger number is a duration, a price or a time

_YES = ("true", "t", "yes", "y", "click", "clicked")
_NO = (
    *("", "-", "0", "false", "f", "no", "n", "none", "null", "\\n", "na", "n/a", "<na>", "nan"),
    *("nat", "impression", "impressed", "shown", "show", "served", "display", "displayed"),
    *("exposure", "exposed", "skip", "skipped", "ignore", "ignored", "noclick", "notclicked"),
)


def count_log(work: Workspace, log: ImpressionLog) -> int:
    """Count the log's usable rows, requests and users for the summary, and return all its rows.

    This makes the tables `log`, with a row for each request, time and label, `requests`, `owners`
    and `grades(label, grade)`.
    """
    log.rows.scan(f"""
        CREATE TABLE log AS
        SELECT {_row_keys(work, log)}, segments, shuffled, titled, unknown, rows, no_item FROM (
            SELECT request, user, time, label, segments, shuffled, item IS NOT NULL AS titled,
                min(id) FILTER (item IS NULL) AS unknown, count(*) AS rows,
                count(*) FILTER (id IS NULL) AS no_item
            FROM (SELECT * EXCLUDE (item), item AS id FROM raw) LEFT JOIN items USING (id)
            GROUP BY ALL)
    """)
    work.begin("Counting requests")
    blank_anonymous_users(work, log.file, "sum(rows)")
    shuffled_marks = _shuffled_marks(work, log)
    work.db.execute(f"""
        -- A click's row may lack a user, and then gets the user of its request.
        CREATE TABLE owners AS SELECT request, min(user) AS owner, min(user) != max(user) AS shared
        FROM log WHERE request IS NOT NULL GROUP BY request
        HAVING shared OR count(user) < count(*);
        UPDATE log SET user = owner FROM owners
        WHERE log.request = owners.request AND NOT shared AND user IS NULL;

        CREATE TABLE requests AS
        SELECT user, request, {"true" if "time" not in log.rows.columns else _IS_TIMED} AS timed,
            coalesce(bool_or(list_contains({shuffled_marks}, shuffled)), false) AS shuffled,
            sum(rows) AS rows, sum(no_item) AS no_item,
            sum(if(titled, 0, rows - no_item)) AS untitled
        FROM log GROUP BY user, request
    """)
    rows = _summarise(work, log)
    _load_grades(work, log)
    return rows


def _shuffled_marks(work: Workspace, log: ImpressionLog) -> str:
    """Return an SQL list of the values of --shuffled-column that mean yes."""
    values = work.rows("SELECT DISTINCT shuffled FROM log WHERE shuffled != '' ORDER BY 1 LIMIT 99")
    marks = {value: _usual_grade(normal_label(value)) for (value,) in values}
    if odd := [value for value, mark in marks.items() if mark not in (0, 1)]:
        raise RecpromptError(
            f"{log.file}: cannot tell whether {listed(odd, 3)} means that a request was shuffled. "
            "The column that --shuffled-column names holds 0 and 1, or true and false."
        )
    return text_list(quoted(value) for value, mark in marks.items() if mark)


def _row_keys(work: Workspace, log: ImpressionLog) -> str:
    """Return SQL for a row's request, user, time and label, for both passes over the log."""
    request = "if(is_blank(request), NULL, request)"
    if "request" not in log.rows.columns:
        request = "user || '@' || nullif(time, '')"
    return f"""{request} AS request, user, {split_time(work)}, coalesce(label, '') AS label"""


def _summarise(work: Workspace, log: ImpressionLog) -> int:
    """Note the usable and the dropped rows of `requests`, and return how many there are in all."""
    file = log.file
    rows, no_request, no_user, no_time, no_item, untitled, requests, users = work.row(f"""
        SELECT sum(rows), sum(rows) FILTER (request IS NULL),
            sum(rows) FILTER (request IS NOT NULL AND user IS NULL),
            sum(rows) FILTER (request IS NOT NULL AND user IS NOT NULL AND NOT timed),
            sum(no_item) FILTER ({_USABLE}), sum(untitled) FILTER ({_USABLE}),
            count(*) FILTER ({_HAS_CANDIDATE}), count(DISTINCT user) FILTER ({_HAS_CANDIDATE})
        FROM requests
    """)
    if not rows:
        raise RecpromptError(f"{file}: there are no rows.")
    [single] = work.row("SELECT avg((rows - no_item = 1)::INT) FROM requests WHERE rows > no_item")
    if ((single or 0) > 0.5 or not requests) and (advice := log.list_advice()):
        cause = "most requests have one row" if (single or 0) > 0.5 else "no request can be used"
        raise RecpromptError(f"{file}: {cause}.{advice}")
    refuse_rounded_id(work, file, "log", "user", "request", "unknown")
    lacking = {"request": no_request, "user": no_user, "time": no_time, "item": no_item}
    note_dropped(work, log, "log", **lacking, title=untitled)
    if not requests:
        causes = (f"{count(dropped, 'row')} {cause}" for cause, dropped in work.dropped.items())
        raise RecpromptError("\n  ".join([f"{file}: no request can be used:", *causes]))
    [shared] = work.row("SELECT min(request) FROM owners WHERE shared")
    if shared is not None:
        warn(
            f"{file}: more than one user has the request {shared[:60]!r}. Each user's rows are "
            "taken as a request of their own, named USER/REQUEST. If that is wrong, check "
            "--request-column and --user-column."
        )
    usable = f"{count(requests, 'request')} by {count(users, 'user')}"
    work.heading = f"Read {count(rows, 'row')}: {usable}."
    return int(rows)


def _load_grades(work: Workspace, log: ImpressionLog) -> None:
    """Make the table `grades`. Refuse labels that would give every ranking the same score."""
    file = log.file
    query = "SELECT label, sum(rows) AS n FROM log GROUP BY label ORDER BY n DESC, label"
    rows = dict(work.rows(f"{query} LIMIT {MAX_LABELS + 1}"))
    if log.has_flags and (odd := sorted(rows.keys() - {"", *work.settings.grades})):
        raise RecpromptError(
            f"{file}: cannot tell whether {listed(odd, 3)} means yes or no. "
            "A column that --grades names holds 0 and 1, or true and false."
        )
    grades = _grade_labels(list(rows), work.settings.grades, file)
    by_grade = Counter[int]()
    for label, grade in grades.items():
        by_grade[grade] += rows[label]
    [(grade, most)] = by_grade.most_common(1)
    remedy = (
        "Check --label-column and --grades. "
        "For a log of clicks or orders alone, use `recprompt prepare table`."
    )
    if len(by_grade) == 1:
        raise RecpromptError(
            f"{file}: {'every' if grade else 'no'} row is relevant, so all rankings would score "
            f"the same. Its labels are {listed(list(rows))}. {remedy}"
        )
    if grade and most >= NEARLY_ALL * by_grade.total():
        warn(
            f"{file}: {most:,} of {count(by_grade.total(), 'row')} have the grade {grade}, so "
            f"rankings will score almost the same. {remedy}"
        )
    notes = [f"{label[:30]!r} is {grades[label]} ({count(n, 'row')})" for label, n in rows.items()]
    work.notes.append("grades: " + ", ".join([*notes[:12], "..."] if len(notes) > 12 else notes))
    work.db.execute(
        "CREATE TABLE grades AS SELECT unnest($labels) AS label, unnest($grades) AS grade",
        {"labels": list(grades), "grades": list(grades.values())},
    )


def keep_period(work: Workspace, log: ImpressionLog) -> None:
    """Delete the `requests` outside a period. Their rows can still be in histories."""
    if "time" not in log.rows.columns:
        raise RecpromptError(f"{log.file}: --since and --until need times. Give --time-column.")
    work.db.execute("""
        CREATE TABLE request_times AS SELECT user, request, min(to_time(seconds, spelt)) AS time
        FROM log WHERE user IS NOT NULL AND request IS NOT NULL AND rows > no_item
        GROUP BY user, request
    """)
    define_period(work, log.file, "request_times")
    work.db.execute("""
        CREATE OR REPLACE TABLE requests AS FROM requests SEMI JOIN (
            FROM request_times WHERE NOT is_before_period(time) AND NOT is_after_period(time)
        ) USING (user, request)
    """)
    if not work.row(f"SELECT count(*) FROM requests WHERE {_HAS_CANDIDATE}")[0]:
        raise RecpromptError(f"{log.file}: no request of that period has an item with a title.")


def choose_users(work: Workspace) -> int:
    """Make the table `chosen(user, place)`. A larger sample starts with a smaller one's users.

    Also make `measured(key, shuffled)`, the requests on which clicks are measured by place. They
    do not depend on the sample, so that taking more users leaves the position bias as it was.
    Return how many users there were to choose from.
    """
    work.db.execute(f"""
        CREATE TABLE chosen AS SELECT user, row_number() OVER (ORDER BY draw) AS place FROM (
            SELECT user, user_draw(user) AS draw
            FROM (SELECT DISTINCT user FROM requests WHERE {_HAS_CANDIDATE})
            ORDER BY draw LIMIT {work.settings.users});

        CREATE TABLE measured AS
        SELECT hash(user, request) AS key, shuffled FROM requests WHERE {_HAS_CANDIDATE}
        QUALIFY sum(rows) OVER (PARTITION BY shuffled ORDER BY md5_number(user || ' ' || request))
            - rows < {_MEASURED_ROWS}
    """)
    return int(work.row(f"SELECT count(DISTINCT user) FROM requests WHERE {_HAS_CANDIDATE}")[0])


def load_rows(work: Workspace, log: ImpressionLog) -> None:
    """Make the table `shown` of the sampled users' rows. `loaded` adds those of `measured`."""
    # Numbering the rows takes DuckDB down to one thread, so it is done only where it is needed.
    has_positions = "position" in log.rows.columns
    line = "NULL::BIGINT" if has_positions else "row_number() OVER ()"
    log.rows.scan(f"""
        CREATE TABLE loaded AS
        SELECT user, request, key, id, item, grade, click_time, is_sampled,
            if(is_sampled, segments, NULL) AS segments, if(is_sampled, context, NULL) AS context,
            if(is_sampled, cells, NULL) AS cells,
            if(is_sampled, to_time(seconds, spelt), NULL) AS time, position AS position_cell,
            {"to_number(position)" if has_positions else "line"} AS position, order_cell
        FROM (
            SELECT *, hash(user, request) AS key, user IN (SELECT user FROM chosen) AS is_sampled
            FROM (
                SELECT * EXCLUDE (user),
                    coalesce(if(user IN (FROM anonymous), NULL, user), owner) AS user
                FROM (
                    SELECT {_row_keys(work, log)}, item AS id, position, "order" AS order_cell,
                        segments, context, cells, click_time, line
                    FROM (SELECT *, {line} AS line FROM raw)
                ) LEFT JOIN (FROM owners WHERE NOT shared) USING (request)
            ) WHERE id IS NOT NULL AND (is_sampled OR key IN (SELECT key FROM measured))
        ) LEFT JOIN items USING (id) JOIN grades USING (label);

        CREATE TABLE shown AS FROM loaded WHERE is_sampled
    """)
    remedies = {
        "position": "Name the right column with --position-column, or give '' for the rows' order.",
        "order": "--order-column takes a rank, with the best item lowest, and not a score.",
    }
    for role, remedy in remedies.items():
        [invalid] = work.row(f"""
            SELECT min(cell) FROM (SELECT {role}_cell AS cell, to_number(cell) AS number FROM shown)
            WHERE NOT is_blank(cell) AND coalesce(number % 1 != 0 OR number < 0, true)
        """)
        if invalid is not None:
            raise RecpromptError(
                f"{log.file}: the {role} {invalid[:60]!r} is not a whole number from 0. {remedy}"
            )


def normal_label(label: str) -> str:
    """Return one spelling for "Add to cart" and "add_to_cart", and for "1" and "1.0"."""
    if re.search(r"[^\W\d_]", label):
        return re.sub(r"[\s_-]", "", label.casefold())
    return re.sub(r"^([-+]?\d+)[.,]00?$", r"\1", label.strip())


def is_only_shown(label: str) -> bool:
    """Return whether the label says that the user did nothing with the item."""
    return normal_label(label) in _NO


def label_from_flags(flags: Mapping[str, str]) -> str:
    """Return SQL for the name of the first yes/no column that has a yes, a count or a time."""
    no, yes = (", ".join(map(quoted, words)) for words in (_NO, _YES))
    cases = (
        f"""WHEN lower({cell}) NOT IN ({no}) AND NOT regexp_full_match({cell}, '0[.,]0*')
            THEN if(lower({cell}) IN ({yes}) OR {cell} GLOB '[0-9]*', {quoted(name)},
                {quoted(name + ": ")} || {cell})"""
        for name, cell in flags.items()
    )
    return f"CASE {' '.join(cases)} END"


def _grade_labels(labels: list[str], grades: Mapping[str, int], where: object) -> dict[str, int]:
    """Return the grade of each label. `labels` are the distinct cells, the commonest first."""
    if len(labels) > MAX_LABELS:
        raise RecpromptError(
            f"{where}: the label column has over {MAX_LABELS:,} values, such as "
            f"{listed(labels, 3)}. Name the right one with --label-column. If any value in it "
            "means a click, give --grades COLUMN=1 instead."
        )
    if grades:
        return _given_grades(labels, grades, where)
    found = {label: _usual_grade(normal_label(label)) for label in labels}
    if unknown := [label for label, grade in found.items() if grade is None]:
        example = ",".join(f"{label[:30]}={n}" for n, label in enumerate(unknown[:3], 1))
        raise RecpromptError(
            f"{where}: it is not clear how relevant the labels {listed(unknown)} are. Give each a "
            f"whole number, 0 for not relevant, as in --grades {example!r}."
        )
    return {label: grade or 0 for label, grade in found.items()}


def _usual_grade(word: str) -> int | None:
    """Return the grade of a small whole number or of a word for yes or no, and else None."""
    if re.fullmatch(r"\+?[0-9]{1,9}", word):
        return int(word) if int(word) <= _MAX_PLAIN_GRADE else None
    return 0 if word in _NO else 1 if word in _YES else None


def _given_grades(labels: list[str], grades: Mapping[str, int], where: object) -> dict[str, int]:
    """Return each label's grade from --grades, and warn of names that only one side has."""
    known = {normal_label(name): grade for name, grade in grades.items()}
    words = {label: _words(label, known) for label in labels}
    seen = {word for found in words.values() for word in found}
    absent = [name for name, grade in grades.items() if grade and normal_label(name) not in seen]
    ungraded = [label for label in labels if set(words[label]) - known.keys() - set(_NO)]
    if ungraded[:1] == labels[:1] and not any(map(is_only_shown, labels)):
        del ungraded[:1]  # the commonest label is this log's word for "only shown"
    if absent and ungraded:
        raise RecpromptError(
            f"{where}: no row has the label {listed(absent)}, and --grades leaves out "
            f"{listed(ungraded)}. The labels are {listed(labels)}. "
            "Correct --grades, or name another column with --label-column."
        )
    if absent:
        warn(f"{where}: no row has the label {listed(absent)}, which --grades names.")
    if ungraded:
        warn(
            f"{where}: --grades leaves out {listed(ungraded)}, so those rows count as not "
            "relevant. If that is right, give them the grade 0."
        )
    return {label: max(known.get(word, 0) for word in words[label]) for label in labels}


def _words(label: str, known: Mapping[str, int]) -> list[str]:
    """Return the words of a label, which may be a list: "click|purchase"."""
    if (whole := normal_label(label)) in known or re.fullmatch(r"[-+\d.,]*", whole):
        return [whole]
    return [normal_label(word.strip("[]{}\"' ")) for word in re.split("[,;|]", label)]
