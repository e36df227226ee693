"""Checks that the sampled rows are whole requests, and that nothing shown gives the answer away."""

import warnings

from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.source import Impressions
from pytest_recprompt.text import count

_ENOUGH_TO_TELL = 10  # rows or requests; in fewer, a pattern may be chance


def check_rows(work: Workspace, source: Impressions) -> None:
    """Check `shown` and `candidates`."""
    _refuse_varying(work, source)
    if source.catalogue.table is source.log.table:
        _refuse_telling_fields(work, source)
    _warn_of_order(work, source)


def _refuse_varying(work: Workspace, source: Impressions) -> None:
    for flag, column, names in [
        ("--segment", "segments", source.segments),
        ("--context", "context", source.context),
    ]:
        for place, name in enumerate(names, 1):
            [found] = work.row(f"""
                SELECT min((request, one, other)) FROM (
                    SELECT request, min(value) AS one, max(value) AS other
                    FROM (SELECT user, request, lower(present({column}[{place}])) AS value
                          FROM shown WHERE request IS NOT NULL)
                    GROUP BY user, request
                ) WHERE one != other
            """)
            if found:
                request, one, other = (text[:60] for text in found)
                raise RecpromptError(
                    f"{source.log.table.file}: {name!r} is both {one!r} and {other!r} in the "
                    f"request {request!r}. {flag} takes a column with one value for a request."
                )


def _refuse_telling_fields(work: Workspace, source: Impressions) -> None:
    """Refuse a column that has one value wherever nothing happened, such as a price paid."""
    for place, name in enumerate(source.fields, 1):
        [is_telling] = work.row(f"""
            SELECT count(*) FILTER (grade = 0) >= {_ENOUGH_TO_TELL}
                AND count(DISTINCT cell) FILTER (grade = 0) = 1 AND count(DISTINCT cell) > 1
            FROM (SELECT grade, if(is_blank(cells[{place}]), '', cells[{place}]) AS cell FROM shown)
        """)
        if is_telling:
            raise RecpromptError(
                f"{source.log.table.file}: {name!r} has one value in all rows that are not "
                "relevant, and others in those that are, so a model would see the answer. "
                "Name the columns to show with --show, or give --show '' for the title alone."
            )


def _warn_of_order(work: Workspace, source: Impressions) -> None:
    file = source.log.table.file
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
        warnings.warn(
            f"{file}: different items have one position in {count(tied, 'request')}, such as "
            f"{example[:60]!r}, and were put in a random order. Check --request-column and "
            "--position-column.",
            RecpromptWarning,
            stacklevel=1,
        )
    if mixed >= _ENOUGH_TO_TELL and mixed in (first, last):
        warnings.warn(
            f"{file}: the relevant items come {'first' if first else 'last'} in every request, so "
            "the order gives the answer away. Give --position-column the order that users saw.",
            RecpromptWarning,
            stacklevel=1,
        )
