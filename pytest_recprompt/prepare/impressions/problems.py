"""Make a problem of each request by the sampled users."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.catalogue import describe_items, load_items, shorten, with_feedback
from pytest_recprompt.prepare.impressions.checks import check_problems, check_rows
from pytest_recprompt.prepare.impressions.histories import Event, Histories, define_common_times
from pytest_recprompt.prepare.impressions.positions import Positions
from pytest_recprompt.prepare.impressions.requests import (
    RequestSummary,
    choose_users,
    count_log,
    keep_period,
    load_rows,
)
from pytest_recprompt.prepare.logs import ImpressionLog, text_list
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.settings import SampleSettings
from pytest_recprompt.text import count

_HEADER_SETTINGS = ("users", "seed", "history", "candidates", "max_chars", "since", "until")


@dataclass(frozen=True)
class RequestSample:
    settings: Mapping[str, Any]
    header: Mapping[str, Any]
    """The keys of the dataset's header that describe the order and the clicks."""
    summary: RequestSummary
    eligible: int
    """How many users have a request in the period."""
    problems: list[dict[str, Any]]
    left_out: Mapping[str, int]
    """How many of the sampled requests' items are not candidates, by cause."""
    untitled: int
    """How many of their relevant items have no title."""


class _Candidate(NamedTuple):
    id: str
    item: int | None
    """The item's number, or None if it has no title."""
    grade: int
    position: Any
    """As the log has it: a number, or None if the item was not shown."""
    order: tuple[float, str]
    """Its value in --order-column, and a random text that breaks ties."""
    cells: list[str | None]
    """The values of the log's request fields."""


class _Request(NamedTuple):
    user: str
    id: str
    segments: list[str | None]
    context: list[str | None]
    history: list[Event]
    candidates: list[_Candidate]
    positions: list[int]
    relevant: dict[str, int]


def sample_requests(work: Workspace, log: ImpressionLog, settings: SampleSettings) -> RequestSample:
    columns = log.rows.columns
    has_bias = settings.examination or any(settings.position_bias or ()) or "shuffled" in columns
    if (has_bias or "order" in columns) and not log.has_positions:
        raise RecpromptError(
            f"{log.file}: no column says where each item was shown. Name it with "
            "--position-column, or give --position-column '' if the rows are in the order shown."
        )
    settings.define_draws(work.db)
    load_items(work, log.catalogue, log.has_items_file)
    summary = count_log(work, log)
    define_common_times(work, log)
    if settings.since or settings.until:
        keep_period(work, log, settings.since, settings.until)
    eligible = choose_users(work, settings.users)
    load_rows(work, log)
    positions = Positions(work, log)
    histories = Histories(work, log)
    work.begin("Grouping rows into requests")
    work.db.execute("""
        -- A click's row may say more than was shown, so cells come from the lowest grade's row.
        CREATE TABLE candidates AS
        SELECT user, request, id, item, max(grade) AS grade, min(position) AS position,
            min(to_number(order_cell)) AS rank, min((grade, cells))[2] AS cells
        FROM shown SEMI JOIN requests USING (user, request) GROUP BY user, request, id, item
    """)
    hidden = check_rows(work, log)
    requests, left_out = _requests(work, log, settings, histories, positions)
    [untitled] = work.row("SELECT count(*) FROM candidates WHERE item IS NULL AND grade > 0")
    problems = _as_problems(work, log, settings, requests, summary.shares_ids, hidden)
    check_problems(log, problems)
    recorded = settings.recorded(_HEADER_SETTINGS) | {"grades": log.grades}
    # With no position column, the rows may be in any order.
    is_ordered = bool(has_bias or "position" in columns or "order" in columns)
    header = {"retriever_order": is_ordered, **positions.header(settings)}
    return RequestSample(recorded, header, summary, eligible, problems, left_out, untitled)


def _requests(
    work: Workspace,
    log: ImpressionLog,
    settings: SampleSettings,
    histories: Histories,
    positions: Positions,
) -> tuple[list[_Request], Counter[str]]:
    """Return the requests that have a candidate, and count the items left out by cause."""
    segments = text_list(f"min(present(segments[{n + 1}]))" for n in range(len(log.segments)))
    context = text_list(
        f"min(context[{n}]) FILTER (present(context[{n}]) IS NOT NULL)"
        for n in range(1, len(log.context) + 1)
    )
    rows = work.rows(f"""
        SELECT (user, request, time, segments, context),
            (id, item, grade, position, (coalesce(rank, 'inf'), tie_break(request, id)), cells)
        FROM candidates JOIN (
            SELECT user, request, min(time) AS time, {segments} AS segments, {context} AS context
            FROM shown GROUP BY user, request
        ) USING (user, request) JOIN chosen USING (user)
        WHERE time IS NOT NULL OR {"time" not in log.rows.columns}
        ORDER BY place, time, request, position, tie_break(request, id)
    """)
    requests, left_out, unranked = [], Counter[str](), 0
    for (user, name, time, values, texts), group in groupby(rows, key=lambda row: row[0]):
        items = [_Candidate(*candidate) for _, candidate in group]
        titled = [item for item in items if item.item is not None]
        placed = [item for item in titled if item.position is not None]
        candidates = placed[: settings.candidates]
        left_out["with no title"] += len(items) - len(titled)
        left_out["with no position"] += len(titled) - len(placed)
        left_out[f"past the first {settings.candidates:,}"] += len(placed) - len(candidates)
        if candidates:
            if "order" in log.rows.columns:
                candidates.sort(key=lambda item: item.order)
                unranked += sum(item.order[0] == math.inf for item in candidates)
            places = positions.places([i.position for i in items if i.position is not None])
            shown_at = [places[item.position] for item in candidates]
            history = histories.before(user, time, settings.history)
            relevant = {item.id: item.grade for item in titled if item.grade}
            requests.append(
                _Request(user, name, values, texts, history, candidates, shown_at, relevant)
            )
    if unranked:
        warn(
            f"{log.file}: --order-column is blank for {count(unranked, 'candidate')}. Those come "
            "last in their requests, in a random order."
        )
    return requests, +left_out


def _as_problems(
    work: Workspace,
    log: ImpressionLog,
    settings: SampleSettings,
    requests: list[_Request],
    shares_ids: bool,
    hidden: set[str],
) -> list[dict[str, Any]]:
    """Return the requests as the lines of a dataset, without the `hidden` request fields."""
    if not requests:
        return []
    drawn = {event.item for request in requests for event in request.history}
    drawn |= {shown.item for request in requests for shown in request.candidates if shown.item}
    items = describe_items(work, log.catalogue, log.fields, drawn, settings.max_chars)
    spellings = [_spellings(work, place) for place in range(1, len(log.segments) + 1)]

    @cache
    def text(field: str, cell: str) -> str:
        return shorten(log.request_fields[field].show(cell), settings.max_chars)

    def candidate(shown: _Candidate) -> dict[str, str]:
        item = dict(items[shown.item or 0])
        for field, cell in zip(log.request_fields, shown.cells, strict=True):
            if field not in hidden:
                item[field] = text(field, cell) if cell else item.get(field, "")
        return item

    @cache
    def history_item(event: Event) -> dict[str, Any]:
        review = (event.review or "") if log.events and "review" in log.events.columns else None
        return with_feedback(items[event.item], event.rating, review, settings.max_chars)

    def problem(request: _Request) -> dict[str, Any]:
        row: dict[str, Any] = {
            "id": f"{request.user}/{request.id}" if shares_ids else request.id,
            "user": request.user,
        }
        if log.segments:
            values = zip(log.segments, request.segments, spellings, strict=True)
            row["segments"] = {
                name: usual[value.strip().lower()]
                for name, value, usual in values
                if value and value.strip()
            }
        if log.context:
            texts = (shorten(value or "", settings.max_chars) for value in request.context)
            row["context"] = dict(zip(log.context, texts, strict=True))
        return row | {
            "history": [history_item(event) for event in request.history],
            "candidates": [candidate(shown) for shown in request.candidates],
            "positions": request.positions,
            "relevant": request.relevant,
        }

    return [problem(request) for request in requests]


def _spellings(work: Workspace, place: int) -> dict[str, str]:
    """Return the log's commonest spelling of each value of a segment, by its lower case."""
    values = work.rows(f"""
        SELECT present(segments[{place}]) AS value FROM log WHERE value IS NOT NULL
        GROUP BY value ORDER BY sum(rows), value DESC
    """)
    return {value.strip().lower(): value.strip() for (value,) in values}
