"""Loading every item's id and title, and the other text of the sampled items."""

import warnings
from collections.abc import Collection

from duckdb.sqltypes import VARCHAR

from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.prepare.cleaning import IS_CLEAN, clean, shorten
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted
from pytest_recprompt.prepare.source import Source
from pytest_recprompt.text import count


def load_items(work: Workspace, source: Source) -> None:
    """Make `items(item, id, title, title_hash, pool)`. `item` numbers the ids."""
    file = source.catalogue.table.file
    work.db.create_function("clean", clean, [VARCHAR], VARCHAR)
    source.catalogue.scan(
        """
        CREATE TABLE listed AS
        SELECT id, title, hash(upper(pool)) AS pool, count(*) AS rows
        FROM raw GROUP BY ALL
        """,
        "pool",
    )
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
        warnings.warn(
            f"{file} gives more than one title to {count(conflicts, 'item')}. "
            f"Item {item!r} is shown as {title!r}, not {other!r}.",
            RecpromptWarning,
            stacklevel=1,
        )
    note = f"{file.short_name}: {count(items, 'item')}"
    [unusable] = work.row("SELECT sum(rows) FROM listed ANTI JOIN items USING (id)")
    if unusable and source.catalogue.table is not source.log.table:
        note += f", and {count(unusable, 'row')} with no id or no title"
    work.notes.append(note)
    work.db.execute("DROP TABLE listed; DROP TABLE titled")


def describe_items(
    work: Workspace, source: Source, items: Collection[int], max_chars: int
) -> dict[int, dict[str, str]]:
    """Return the id, title and fields of each of these items, by its number."""
    work.db.execute(
        "CREATE TABLE drawn AS FROM items WHERE item IN (SELECT unnest($items))",
        {"items": sorted(items)},
    )
    rows = work.db.execute("SELECT item, id, title FROM drawn").fetchall()
    titles = {item: {"id": name, "title": shorten(title, max_chars)} for item, name, title in rows}
    if not source.fields:
        return titles
    cells = ", ".join(f"coalesce({field.column}, '')" for field in source.fields.values())
    columns = {"id": source.catalogue.columns["id"], "cells": f"[{cells}]"}
    source.catalogue.table.select(**columns).scan(
        "CREATE TABLE described AS SELECT DISTINCT item, cells FROM raw JOIN drawn USING (id)"
    )
    versions: dict[int, list[list[str]]] = {}
    for item, texts in work.db.execute("FROM described").fetchall():
        shown = zip(source.fields.values(), texts, strict=True)
        versions.setdefault(item, []).append([field.show(text) for field, text in shown])
    for item, rivals in versions.items():
        # Of an item's repeated rows, the one that says most.
        texts = max(rivals, key=lambda texts: (sum(map(len, texts)), texts))
        titles[item] |= zip(source.fields, (shorten(t, max_chars) for t in texts), strict=True)
    return titles
