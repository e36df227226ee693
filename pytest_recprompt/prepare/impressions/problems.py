"""A problem for each request of the sampled users."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from pytest_recprompt.prepare.cleaning import clean, shorten
from pytest_recprompt.prepare.impressions.checks import check_problems, check_rows
from pytest_recprompt.prepare.impressions.histories import Event, Histories, common_time
from pytest_recprompt.prepare.impressions.log import LogSummary, choose_users, count_log, load_rows
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.sampling.cells import define_cells
from pytest_recprompt.prepare.sampling.items import describe_items, load_items
from pytest_recprompt.prepare.sampling.protocol import Protocol
from pytest_recprompt.prepare.sampling.times import TimeSpelling
from pytest_recprompt.prepare.source import Impressions, text_list

_SETTINGS = ("users", "seed", "history", "candidates", "max_chars")


@dataclass(frozen=True)
class RequestSample:
    settings: Mapping[str, Any]
    log: LogSummary
    problems: list[dict[str, Any]]
    left_out: Mapping[str, int]
    """The sampled requests' items that are no candidates, by cause."""
    untitled: int
    """How many of their relevant items have no title."""


class _Candidate(NamedTuple):
    id: str
    item: int | None
    """None if it has no title."""
    grade: int
    position: float | None
    cells: list[str | None]
    """The values of the source's request fields."""


class _Request(NamedTuple):
    user: str
    id: str
    segments: list[str | None]
    context: list[str | None]
    history: list[Event]
    candidates: list[_Candidate]
    relevant: dict[str, int]


def sample_requests(
    work: Workspace, source: Impressions, protocol: Protocol, spelling: TimeSpelling
) -> RequestSample:
    define_cells(work.db)
    protocol.define_draws(work.db)
    load_items(work, source)
    log = count_log(work, source, spelling)
    time = common_time(work, source, spelling)
    choose_users(work, protocol.users)
    load_rows(work, source, spelling, time)
    histories = Histories(work, source, spelling, time)
    work.begin("Grouping rows into requests")
    work.db.execute("""
        -- The row of a click or an order may say more than was shown, so the lowest grade speaks.
        CREATE TABLE candidates AS
        SELECT user, request, id, item, max(grade) AS grade, min(position) AS position,
            min((grade, cells))[2] AS cells
        FROM shown WHERE request IS NOT NULL GROUP BY user, request, id, item
    """)
    hidden = check_rows(work, source)
    requests, left_out = _requests(work, source, protocol, histories)
    [untitled] = work.row("SELECT count(*) FROM candidates WHERE item IS NULL AND grade > 0")
    problems = []
    if requests:
        problems = _describe(work, source, protocol, requests, log.shares_ids, hidden)
    check_problems(source, problems)
    settings = {key: getattr(protocol, key) for key in _SETTINGS} | {"grades": source.grades}
    return RequestSample(settings, log, problems, left_out, untitled)


def _requests(
    work: Workspace, source: Impressions, protocol: Protocol, histories: Histories
) -> tuple[list[_Request], Counter[str]]:
    segments = text_list(f"min(present(segments[{n + 1}]))" for n in range(len(source.segments)))
    context = text_list(
        f"min(context[{n}]) FILTER (present(context[{n}]) IS NOT NULL)"
        for n in range(1, len(source.context) + 1)
    )
    rows = work.db.execute(f"""
        SELECT (user, request, time, segments, context), (id, item, grade, position, cells)
        FROM candidates JOIN (
            SELECT user, request, min(time) AS time, {segments} AS segments, {context} AS context
            FROM shown GROUP BY user, request
        ) USING (user, request) JOIN chosen USING (user)
        WHERE time IS NOT NULL OR {"time" not in source.log.columns}
        ORDER BY place, time, request, position, tie_break(request, id)
    """).fetchall()
    requests, left_out = [], Counter[str]()
    for (user, name, time, values, texts), group in groupby(rows, key=lambda row: row[0]):
        items = [_Candidate(*candidate) for _, candidate in group]
        titled = [item for item in items if item.item is not None]
        placed = [item for item in titled if item.position is not None]
        candidates = placed[: protocol.candidates]
        left_out["with no title"] += len(items) - len(titled)
        left_out["with no position"] += len(titled) - len(placed)
        left_out[f"past the first {protocol.candidates:,}"] += len(placed) - len(candidates)
        if candidates:
            history = histories.before(user, time, protocol.history)
            relevant = {item.id: item.grade for item in titled if item.grade}
            requests.append(_Request(user, name, values, texts, history, candidates, relevant))
    return requests, +left_out


def _describe(
    work: Workspace,
    source: Impressions,
    protocol: Protocol,
    requests: list[_Request],
    shares_ids: bool,
    hidden: set[str],
) -> list[dict[str, Any]]:
    drawn = {met.item for request in requests for met in request.history}
    drawn |= {shown.item for request in requests for shown in request.candidates if shown.item}
    items = describe_items(work, source, drawn, protocol.max_chars)
    spellings = [_spellings(work, place) for place in range(1, len(source.segments) + 1)]

    @cache
    def text(field: str, cell: str) -> str:
        return shorten(source.request_fields[field].show(cell), protocol.max_chars)

    def candidate(shown: _Candidate) -> dict[str, str]:
        item = dict(items[shown.item or 0])
        for field, cell in zip(source.request_fields, shown.cells, strict=True):
            if field not in hidden:
                item[field] = text(field, cell) if cell else item.get(field, "")
        return item

    @cache
    def met(event: Event) -> dict[str, Any]:
        shown: dict[str, Any] = dict(items[event.item])
        if event.rating is not None:
            shown["rating"] = event.rating
        if source.events and "review" in source.events.columns:
            shown["review"] = shorten(clean(event.review or ""), protocol.max_chars)
        return shown

    def problem(request: _Request) -> dict[str, Any]:
        row: dict[str, Any] = {
            "id": f"{request.user}/{request.id}" if shares_ids else request.id,
            "user": request.user,
        }
        if source.segments:
            values = zip(source.segments, request.segments, spellings, strict=True)
            row["segments"] = {
                name: usual[value.strip().lower()]
                for name, value, usual in values
                if value and value.strip()
            }
        if source.context:
            texts = (shorten(value or "", protocol.max_chars) for value in request.context)
            row["context"] = dict(zip(source.context, texts, strict=True))
        return row | {
            "history": [met(event) for event in request.history],
            "candidates": [candidate(shown) for shown in request.candidates],
            "relevant": request.relevant,
        }

    return [problem(request) for request in requests]


def _spellings(work: Workspace, place: int) -> dict[str, str]:
    """Return the log's commonest spelling of each value of a segment, by its lower case."""
    values = work.db.execute(f"""
        SELECT present(segments[{place}]) AS value FROM log WHERE value IS NOT NULL
        GROUP BY value ORDER BY sum(rows), value DESC
    """).fetchall()
    return {value.strip().lower(): value.strip() for (value,) in values}
