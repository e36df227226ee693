"""Writing the log without the problems' answers, to train a baseline on."""

from pathlib import Path

from pytest_recprompt.files import write_whole
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted


def write_train(work: Workspace, path: Path) -> int:
    """Write every row but those of a user's latest item, repeats included. Return how many."""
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
