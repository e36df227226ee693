"""Find the ids in a log that do not stand for one user or for a known item."""

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.logs import RawLog
from pytest_recprompt.prepare.raw.workspace import Workspace, warn
from pytest_recprompt.text import count

_ANONYMOUS_WORDS = ["anonymous", "anon", "guest", "unknown", "undefined", "(not set)", "(null)"]
_ANONYMOUS_NUMBERS = ["0", "-1", "00000000-0000-0000-0000-000000000000"]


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


def untitled_cause(work: Workspace, log: RawLog, table: str = "log") -> str:
    """Describe the rows whose item has no title. The table's column `unknown` has their ids."""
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
