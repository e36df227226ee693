"""Check that the sampled rows are whole requests, and that nothing shown gives the answer away."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.logs import ENOUGH_TO_TELL, NEARLY_ALL, ImpressionLog
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import count


def check_rows(work: Workspace, log: ImpressionLog) -> set[str]:
    """Check the tables `shown` and `candidates`. Return the request fields to leave out."""
    _refuse_varying(work, log)
    _refuse_context_of_clicks(work, log)
    hidden = _leaking_fields(work, log)
    _warn_of_order(work, log)
    return hidden


def check_problems(log: ImpressionLog, problems: Sequence[Mapping[str, Any]]) -> None:
    """Warn of problems that leave nothing to rank, or whose history holds their answer."""
    file = log.file
    single = sum(len(problem["candidates"]) == 1 for problem in problems)
    if single > len(problems) / 2:
        warn(
            f"{file}: {single:,} of {count(len(problems), 'problem')} have only one candidate, so "
            "there is nothing to rank. Check that --request-column names the list that was shown, "
            "and not the row."
        )
    scored = [problem for problem in problems if problem["relevant"]]
    repeats, by_chance = 0, 0.0
    for problem in scored:
        if problem["history"]:
            newest, relevant = problem["history"][-1]["id"], problem["relevant"]
            candidates = [item["id"] for item in problem["candidates"]]
            repeats += newest in relevant
            if newest in candidates:
                by_chance += len(relevant.keys() & candidates) / len(candidates)
    # In a small catalogue the newest item is often the answer by chance, so only an excess counts.
    is_excess = repeats - by_chance >= max(len(scored) / 20, 3 * math.sqrt(by_chance))
    if repeats >= ENOUGH_TO_TELL / 2 and (is_excess or repeats > len(scored) / 2):
        warn(
            f"{file}: in {repeats:,} of {count(len(scored), 'scored problem')}, the newest item of "
            "the history is a relevant one. That is fine if users often choose an item again. If "
            "they do not, clicks are dated before their requests and a model would see the answer, "
            "so check that all times come from one clock and one time zone."
        )


def _refuse_varying(work: Workspace, log: ImpressionLog) -> None:
    """Refuse a --segment or --context column that has two values in one request."""
    for flag, column, names in [
        ("--segment", "segments", log.segments),
        ("--context", "context", log.context),
    ]:
        for place, name in enumerate(names, 1):
            [found] = work.row(f"""
                SELECT min((request, low, high)) FROM (
                    SELECT request, min(value) AS low, max(value) AS high
                    FROM (SELECT user, request, lower(present({column}[{place}])) AS value
                          FROM shown WHERE request IS NOT NULL)
                    GROUP BY user, request
                ) WHERE low != high
            """)
            if found:
                request, low, high = (text[:60] for text in found)
                raise RecpromptError(
                    f"{log.file}: {name!r} is both {low!r} and {high!r} in the "
                    f"request {request!r}. {flag} takes a column with one value for a request."
                )


def _refuse_context_of_clicks(work: Workspace, log: ImpressionLog) -> None:
    """Refuse a --context column that only the relevant rows have, such as the page opened."""
    for place, name in enumerate(log.context, 1):
        is_filled = f"NOT is_blank(context[{place}])"
        [share] = work.row(f"SELECT avg((grade > 0)::INT) FROM shown WHERE {is_filled}")
        if (share or 0) >= NEARLY_ALL and _marks_relevant(work, "shown", is_filled):
            raise RecpromptError(
                f"{log.file}: {name!r} is filled only in the relevant rows, so a model could see "
                "the answer. If it was known before the click, fill it in all of a request's rows."
            )


def _leaking_fields(work: Workspace, log: ImpressionLog) -> set[str]:
    """Find the log's columns that give the answer away, such as a price paid.

    With an items file, such a column is left out. Without one, it is refused.
    """
    leaking = set()
    for place, name in enumerate(log.request_fields, 1):
        cell = f"cells[{place}]"
        value = f"if(is_blank({cell}) OR to_number({cell}) = 0, '', {cell})"
        usual = f"SELECT {value} FROM shown WHERE grade = 0 GROUP BY 1 ORDER BY count(*) DESC, 1"
        if _marks_relevant(work, "shown", f"{value} != ({usual} LIMIT 1)"):
            cause = "has one value in nearly all rows that are not relevant, and others"
        elif log.has_items_file and _marks_relevant(work, "candidates", f"is_blank({cell})"):
            cause = "is filled in nearly all rows that are not relevant, and blank"
        else:
            continue
        message = (
            f"{log.file}: {name!r} {cause} in those that are, so a model would see the answer."
        )
        if not log.has_items_file:
            raise RecpromptError(
                f"{message} Name the columns to show with --show, or give --show '' for the title "
                "alone."
            )
        warn(f"{message} This column of the log was left out.")
        leaking.add(name)
    return leaking


def _marks_relevant(work: Workspace, table: str, condition: str) -> bool:
    """Return whether a condition holds ten times as often for relevant rows as for the others."""
    relevant, marked, others, strays = work.row(f"""
        SELECT count(*) FILTER (grade > 0), count(*) FILTER (grade > 0 AND is_marked),
            count(*) FILTER (grade = 0), count(*) FILTER (grade = 0 AND is_marked)
        FROM (SELECT grade, {condition} AS is_marked FROM {table})
    """)
    # Under five marked rows may be chance, unless they outnumber the marked irrelevant rows.
    is_enough = others >= ENOUGH_TO_TELL and (marked >= 5 or marked > max(1, strays))
    return bool(is_enough and marked / relevant >= 10 * strays / others)


def _warn_of_order(work: Workspace, log: ImpressionLog) -> None:
    """Warn if items share a position, or if the order of the candidates follows their labels."""
    file = log.file
    mixed, first, last, tied, example = work.row("""
        SELECT count(is_first), count_if(is_first), count_if(is_last), count_if(is_tied),
            min(request) FILTER (is_tied)
        FROM (
            SELECT request, count(DISTINCT position) < count(*) AS is_tied,
                max(position) FILTER (grade > 0) < min(position) FILTER (grade = 0) AS is_first,
                min(position) FILTER (grade > 0) > max(position) FILTER (grade = 0) AS is_last
            FROM candidates WHERE position IS NOT NULL GROUP BY user, request)
    """)
    if tied:
        warn(
            f"{file}: different items have one position in {count(tied, 'request')}, such as "
            f"{example[:60]!r}, and were put in a random order. Check --request-column and "
            "--position-column."
        )
    if mixed >= ENOUGH_TO_TELL and (most := max(first, last)) >= NEARLY_ALL * mixed:
        which = "every request" if most == mixed else f"{most:,} of {mixed:,} requests"
        warn(
            f"{file}: the relevant items come {'first' if first > last else 'last'} in {which}, so "
            "the order gives the answer away. Give --position-column the order that users saw."
        )
