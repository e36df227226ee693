"""Make a problem of each request by the sampled users."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.catalogue import describe_items, load_items, shorten, with_feedback
from pytest_recprompt.prepare.impressions.checks import check_problems, check_rows
from pytest_recprompt.prepare.impressions.histories import Event, Histories, define_common_times
from pytest_recprompt.prepare.impressions.positions import Positions
from pytest_recprompt.prepare.impressions.requests import (
    choose_users,
    count_log,
    keep_period,
    load_rows,
)
from pytest_recprompt.prepare.logs import ImpressionLog, Sample, text_list
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import count, listed

_HEADER_SETTINGS = ("users", "seed", "history", "candidates", "max_chars", "since", "until")
_MANY_DROPPED = 0.05  # of a log's rows

_Problem = dict[str, Any]


class _Candidate(NamedTuple):
    """An item of one request, before its text is loaded."""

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


def sample_requests(work: Workspace, log: ImpressionLog) -> Sample:
    """Return a problem for each request by the sampled users."""
    settings, columns = work.settings, log.rows.columns
    has_bias = settings.examination or any(settings.position_bias or ()) or "shuffled" in columns
    # With no position column, the rows may be in any order.
    is_ordered = bool(has_bias or "position" in columns or "order" in columns)
    if is_ordered and "position" not in columns and settings.column_names.get("position") != "":
        raise RecpromptError(
            f"{log.file}: no column says where each item was shown. Name it with "
            "--position-column, or give --position-column '' if the rows are in the order shown."
        )
    load_items(work, log.catalogue, log.has_items_file)
    rows = count_log(work, log)
    define_common_times(work, log)
    if settings.since or settings.until:
        keep_period(work, log)
    eligible = choose_users(work)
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
    problems, left_out = _outline_problems(work, log, histories, positions)
    if not problems:
        raise RecpromptError("\n  ".join(["No sampled request has a candidate:", *left_out]))
    _add_item_text(work, log, problems, hidden)
    check_problems(log, problems)
    return Sample(
        problems,
        settings=settings.recorded(_HEADER_SETTINGS) | {"grades": settings.grades},
        size=count(len(problems), "problem"),
        details=[*_describe(problems, eligible), *(f"left out {items}" for items in left_out)],
        warnings=[*_warnings(work, rows, problems)],
        header={"retriever_order": is_ordered, **positions.header()},
    )


def _outline_problems(
    work: Workspace, log: ImpressionLog, histories: Histories, positions: Positions
) -> tuple[list[_Problem], list[str]]:
    """Return a problem for each request that has a candidate, and say which items are left out.

    The problems' histories and candidates are still records with the items' numbers.
    """
    settings = work.settings
    [shares_ids] = work.row("SELECT bool_or(shared) FROM owners")
    spellings = [_spellings(work, place) for place in range(1, len(log.segments) + 1)]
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
    problems, left_out, unranked = [], Counter[str](), 0
    for (user, request, time, values, texts), group in groupby(rows, key=lambda row: row[0]):
        items = [_Candidate(*candidate) for _, candidate in group]
        titled = [item for item in items if item.item is not None]
        placed = [item for item in titled if item.position is not None]
        candidates = placed[: settings.candidates]
        left_out["with no title"] += len(items) - len(titled)
        left_out["with no position"] += len(titled) - len(placed)
        left_out[f"past the first {settings.candidates:,}"] += len(placed) - len(candidates)
        if not candidates:
            continue
        if "order" in log.rows.columns:
            candidates.sort(key=lambda item: item.order)
            unranked += sum(item.order[0] == math.inf for item in candidates)
        places = positions.places([item.position for item in items if item.position is not None])
        problem: _Problem = {"id": f"{user}/{request}" if shares_ids else request, "user": user}
        if log.segments:
            problem["segments"] = {
                name: usual[value.strip().lower()]
                for name, value, usual in zip(log.segments, values, spellings, strict=True)
                if value and value.strip()
            }
        if log.context:
            shortened = (shorten(text or "", settings.max_chars) for text in texts)
            problem["context"] = dict(zip(log.context, shortened, strict=True))
        problem["history"] = histories.before(user, time, settings.history)
        problem["candidates"] = candidates
        problem["positions"] = [places[item.position] for item in candidates]
        problem["relevant"] = {item.id: item.grade for item in titled if item.grade}
        problems.append(problem)
    if unranked:
        warn(
            f"{log.file}: --order-column is blank for {count(unranked, 'candidate')}. Those come "
            "last in their requests, in a random order."
        )
    return problems, [f"{count(n, 'item')} {cause}" for cause, n in left_out.items() if n]


def _add_item_text(
    work: Workspace, log: ImpressionLog, problems: list[_Problem], hidden: set[str]
) -> None:
    """Replace the items' records with what a model sees, without the `hidden` request fields."""
    drawn = {entry.item for row in problems for entry in (*row["history"], *row["candidates"])}
    items = describe_items(work, log.catalogue, log.fields, drawn)
    max_chars = work.settings.max_chars

    @cache
    def text(field: str, cell: str) -> str:
        return shorten(log.request_fields[field].show(cell), max_chars)

    def candidate(shown: _Candidate) -> dict[str, str]:
        item = dict(items[shown.item or 0])
        for field, cell in zip(log.request_fields, shown.cells, strict=True):
            if field not in hidden:
                item[field] = text(field, cell) if cell else item.get(field, "")
        return item

    @cache
    def history_item(event: Event) -> dict[str, Any]:
        review = (event.review or "") if log.events and "review" in log.events.columns else None
        return with_feedback(items[event.item], event.rating, review, max_chars)

    for problem in problems:
        problem["history"] = [*map(history_item, problem["history"])]
        problem["candidates"] = [*map(candidate, problem["candidates"])]


def _spellings(work: Workspace, place: int) -> dict[str, str]:
    """Return the log's commonest spelling of each value of a segment, by its lower case."""
    values = work.rows(f"""
        SELECT present(segments[{place}]) AS value FROM log WHERE value IS NOT NULL
        GROUP BY value ORDER BY sum(rows), value DESC
    """)
    return {value.strip().lower(): value.strip() for (value,) in values}


def _describe(problems: list[_Problem], eligible: int) -> Iterator[str]:
    """Yield the summary's lines about the problems. `eligible` users could have been sampled."""
    users = Counter(problem["user"] for problem in problems)
    sampled = f" of {eligible:,} (--users)" if len(users) < eligible else ""
    yield f"users: {len(users):,}{sampled}; problems for each: {_span(users.values())}"
    scored = [problem["user"] for problem in problems if problem["relevant"]]
    yield (
        f"with something relevant: {count(len(scored), 'problem')} of "
        f"{count(len(set(scored)), 'user')}; only these are scored"
    )
    sizes = {key: _span(len(row[key]) for row in problems) for key in ("candidates", "history")}
    yield "; ".join(f"{key}: {span}" for key, span in sizes.items())
    segments: dict[str, Counter[str]] = {}
    for problem in problems:
        for name, value in problem.get("segments", {}).items():
            segments.setdefault(name, Counter())[value] += 1
    for name, values in segments.items():
        yield f"{name}: {listed([value for value, _ in values.most_common()], 8)}"


def _span(numbers: Iterable[int]) -> str:
    low, *higher = sorted(set(numbers))
    return f"{low:,} to {higher[-1]:,}" if higher else f"{low:,}"


def _warnings(work: Workspace, rows: int, problems: list[_Problem]) -> Iterator[str]:
    """Yield the warnings that follow the summary of a log of this many rows."""
    if untitled := work.row("SELECT count(*) FROM candidates WHERE item IS NULL AND grade > 0")[0]:
        yield (
            f"left out {count(untitled, 'relevant item')} with no title, "
            "so scores will differ from those of the whole log."
        )
    elif (dropped := sum(work.dropped.values()) / rows) > _MANY_DROPPED:
        yield f"dropped {dropped:.0%} of the rows, for the causes above."
    if not any(problem["relevant"] for problem in problems):
        yield "no sampled request has a relevant item, so nothing can be scored. Raise --users."
