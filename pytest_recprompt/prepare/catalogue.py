"""Load every item's id and title, and the other text of the sampled items only."""

from collections.abc import Collection, Mapping
from typing import Any

from duckdb.sqltypes import VARCHAR

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.cleaning import IS_CLEAN, clean, shorten
from pytest_recprompt.prepare.logs import RawLog
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted, warn
from pytest_recprompt.text import count


def load_items(work: Workspace, log: RawLog) -> None:
    """Make the table `items(item, id, title, title_hash, pool)`, in which `item` is a number."""
    file = log.catalogue.table.file
    work.db.create_function("clean", clean, [VARCHAR], VARCHAR)
    log.catalogue.scan("""
        CREATE TABLE listed AS
        SELECT id, title, hash(upper(pool)) AS pool, count(*) AS rows
        FROM raw GROUP BY ALL
    """)
    if not work.row("SELECT count(*) FROM listed")[0]:
        raise RecpromptError(f"{file}: there are no rows.")
    work.begin("Cleaning titles")
    work.db.execute(f"""
        CREATE TABLE titled AS
        SELECT id, max(title) AS title, min(title) AS other, max(pool) AS pool FROM (
            SELECT id, pool,
                if(regexp_full_match(title, {quoted(IS_CLEAN)}), title, clean(title)) AS title
            FROM listed WHERE id IS NOT NULL
        ) WHERE title != '' GROUP BY id;

        CREATE TABLE items AS
        SELECT (row_number() OVER (ORDER BY id))::INTEGER AS item,
            id, title, hash(lower(title)) AS title_hash, pool
        FROM titled
    """)
    items, conflicts, example = work.row(
        "SELECT count(*), count(*) FILTER (title != other), "
        "min((id, title, other)) FILTER (title != other) FROM titled"
    )
    if not items:
        raise RecpromptError(f"{file}: no row has both an item's id and its title.")
    if conflicts:
        item, title, other = (text[:60] for text in example)
        warn(
            f"{file} gives more than one title to {count(conflicts, 'item')}. "
            f"Item {item!r} is shown as {title!r}, not {other!r}."
        )
    note = f"{file.short_name}: {count(items, 'item')}"
    [unusable] = work.row("SELECT sum(rows) FROM listed ANTI JOIN items USING (id)")
    if unusable and log.has_items_file:
        note += f", and {count(unusable, 'row')} with no id or no title"
    work.notes.append(note)
    work.db.execute("DROP TABLE listed; DROP TABLE titled")


def describe_items(
    work: Workspace, log: RawLog, items: Collection[int], max_chars: int
) -> dict[int, dict[str, str]]:
    """Return each item's id, title and fields by its number. Make `drawn`, a table of them."""
    work.db.execute(
        "CREATE TABLE drawn AS FROM items WHERE item IN (SELECT unnest($items))",
        {"items": sorted(items)},
    )
    rows = work.rows("SELECT item, id, title FROM drawn")
    titles = {item: {"id": name, "title": shorten(title, max_chars)} for item, name, title in rows}
    if not log.fields:
        return titles
    cells = ", ".join(f"coalesce({field.column}, '')" for field in log.fields.values())
    columns = {"id": log.catalogue.columns["id"], "cells": f"[{cells}]"}
    log.catalogue.table.select(**columns).scan(
        "CREATE TABLE described AS SELECT DISTINCT item, cells FROM raw JOIN drawn USING (id)"
    )
    versions: dict[int, list[list[str]]] = {}
    for item, texts in work.rows("FROM described"):
        shown = zip(log.fields.values(), texts, strict=True)
        versions.setdefault(item, []).append([field.show(text) for field, text in shown])
    for item, item_rows in versions.items():
        # If an item has several rows, the one with the most text is shown.
        texts = max(item_rows, key=lambda texts: (sum(map(len, texts)), texts))
        titles[item] |= zip(log.fields, (shorten(t, max_chars) for t in texts), strict=True)
    return titles


def with_feedback(
    item: Mapping[str, str], rating: float | None, review: str | None, max_chars: int
) -> dict[str, Any]:
    """Return an item as a history shows it, with the user's rating and review if there are any."""
    entry: dict[str, Any] = dict(item)
    if rating is not None:
        entry["rating"] = rating
    if review is not None:
        entry["review"] = shorten(clean(review), max_chars)
    return entry
