"""Read a log that has a request to a row, with its items in a list, as if it had a row for each."""

import re
import shlex
from collections.abc import Collection

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.raw.table import RawTable, refusal
from pytest_recprompt.prepare.raw.workspace import quoted
from pytest_recprompt.text import listed

_BRACKETED = r"\[.*\]|\{.*\}|\(.*\)"
_OBJECTS = r"""(\[\s*)?\{\s*["'][^"']*["']\s*:"""
# Spaces and commas are also in prose, so what they separate must look like ids.
_SEPARATED = {
    "|": r"[^|]+(\|[^|]*)+",
    ";": r"[^;]+(;[^;]*)+",
    ",": r"((?=[\w-]*\d)[\w-]++, ?){2,}\w[\w-]*",
    "space": r"((?=[\w-]*\d)[\w-]++ +){2,}\w[\w-]*",
}
_IN_QUOTES = "\"[^\"]*\"|'[^']*'"
_BETWEEN_COMMAS, _BETWEEN_SPACES = rf"{_IN_QUOTES}|[^,\s][^,]*", rf"{_IN_QUOTES}|\S+"
_CUT_SHORT = "a list was saved with ... in place of its middle. Export the log as Parquet or JSON."

# Lists that are not JSON come from Python, numpy (which has no commas), Spark and Postgres.
_MACROS = rf"""
    CREATE MACRO bracketed_items(inside) AS [
        if(item = '...', {refusal(quoted(_CUT_SHORT))}, trim(item, ' "' || chr(39)))
        FOR item IN if(contains(inside, ','),
            regexp_extract_all(inside, {quoted(_BETWEEN_COMMAS)}),
            regexp_extract_all(inside, {quoted(_BETWEEN_SPACES)}))];

    CREATE MACRO as_list(cell) AS CASE
        WHEN is_blank(cell) THEN []::VARCHAR[]
        WHEN prefix(cell, '[') AND json_valid(cell) THEN from_json(cell, '["VARCHAR"]')
        WHEN regexp_full_match(cell, '{_BRACKETED}', 's')
            THEN bracketed_items(regexp_replace(cell[2:-2], 'np\.\w+\(([^)]*)\)', '\1', 'g'))
        ELSE separated_items(cell) END;

    CREATE MACRO as_ids(cell) AS
        if(contains(cell, '.0'), [id_text(id) FOR id IN as_list(cell)], as_list(cell))
"""


def has_lists(table: RawTable, item: int) -> bool:
    """Return whether the item column holds lists. If so, define the SQL that reads them."""
    separator = table.work.settings.list_separator
    cells = table.sample(item, f"NOT is_blank(c{item})")
    if _mostly(cells, _OBJECTS + ".*"):
        raise RecpromptError(
            f"{table.file}: {table.names[item]!r} holds objects, and not items' ids. Name the "
            f"field of the ids with --item-column.{table.describe_nested_fields()}"
        )
    if not _are_bracketed_lists(cells):
        if not separator or not cells:
            return False
        if not any(separator in cell for cell in cells):
            raise RecpromptError(
                f"{table.file}: the first cells of {table.names[item]!r} have no {separator!r}, so "
                f"check --list-separator and --item-column.{list_advice(table)}"
            )
    items = "[cell]"
    if separator == " ":
        items = r"regexp_extract_all(cell, '\S+')"
    elif separator:
        parts = f"split(cell, {quoted(separator)})"
        items = f"if(contains(cell, ' '), [trim(part) FOR part IN {parts}], {parts})"
    table.work.db.execute(f"CREATE MACRO separated_items(cell) AS {items}; {_MACROS}")
    return True


def spread_lists(
    table: RawTable, item: int, labels: Collection[int], others: Collection[int]
) -> set[int]:
    """Give the table a row for each item, and a last column with the item's place in its list.

    Each of the `labels` lists the chosen items, or a label for each item. Each of the `others`
    that lists a value for each item is spread too. Return the columns that now describe an item.
    """
    kinds = {place: _kind(table, item, place) for place in {*labels, *others} - {item}}
    for place in labels:
        if not kinds.get(place):
            raise RecpromptError(
                f"{table.file}: {table.names[item]!r} lists the items shown, but "
                f"{table.names[place]!r} has neither some of those items nor a label for each. "
                "Name the column of the clicked items with --label-column. For lists in text, "
                "check --list-separator."
            )
    chosen = [place for place in labels if kinds[place] == "ids"]
    parallel = [place for place, kind in kinds.items() if kind == "values"]
    lists = [f"as_ids(c{place}) AS list{place}" for place in (item, *chosen)]
    lists += [f"as_list(c{place}) AS list{place}" for place in parallel]
    shown = f"list{item}"
    # An item that was chosen but is not in the list is relevant, but is not a candidate.
    all_chosen = f"flatten([{', '.join(f'list{place}' for place in chosen)}]::VARCHAR[][])"
    unshown = f"[id FOR id IN {all_chosen} IF id != '' AND NOT list_contains({shown}, id)]"
    ids = f"list_concat({shown}, {unshown})" if chosen else shown
    for place in parallel:
        names = f"{table.names[item]!r} and {table.names[place]!r}"
        cause = quoted(f"a row's lists in {names} differ in length: ")
        message = f"{cause} || c{item}[:80] || ' and ' || c{place}[:80]"
        ids = f"if(len(list{place}) IN (0, len({shown})), {ids}, {refusal(message)})"
    cells = [f"id AS c{item}"]
    cells += [f"if(list_contains(list{place}, id), '1', '0') AS c{place}" for place in chosen]
    cells += [f"list{place}[place] AS c{place}" for place in parallel]
    table.steps += [
        f"*, {', '.join(lists)}",
        f"*, len({shown}) AS shown, if(len({shown}) = 0, [NULL], {ids}) AS ids",
        "*, unnest(ids) AS id, generate_subscripts(ids, 1) AS place",
        f"* REPLACE ({', '.join(cells)}), if(place <= shown, place::VARCHAR, NULL) "
        f"AS c{len(table.names)}",
    ]
    table.names = [*table.names, "its place in the list"]
    table.work.notes.append(
        f"each item in the lists of {table.names[item]!r} counts as a row"
        + "".join(f"; {table.names[place]!r} has the chosen items" for place in chosen)
    )
    return {item, *chosen, *parallel}


def _kind(table: RawTable, item: int, place: int) -> str | None:
    """Return "values" if a column lists one for each item, and "ids" if it lists some items."""
    query = """
        SELECT count(*),
            count(*) FILTER (len(cells) = len(items) AND list_sort(cells) != list_sort(items)),
            count(*) FILTER (list_has_any(items, cells))
        FROM (FROM raw WHERE len(items) > 1 AND len(cells) > 0 LIMIT 1000)"""
    lists = {"items": f"as_ids(c{item})", "cells": f"as_ids(c{place})"}
    [(rows, values, ids)] = table.scan(lists, query)
    return "values" if values > rows / 2 else "ids" if ids >= rows / 2 else None


def list_advice(table: RawTable) -> str:
    """Return the options that would read the table's lists, or nothing if it has none."""
    found = {}
    for name, cells in table.samples(1000):
        if _are_bracketed_lists(cells) and not _mostly(cells, _OBJECTS + ".*"):
            found[name] = ""
        elif fitting := [sign for sign, pattern in _SEPARATED.items() if _mostly(cells, pattern)]:
            found[name] = fitting[0]
    if not found:
        return ""
    separator = next(filter(None, found.values()), "")
    return (
        f" There are lists in {listed([*found])}. If each row is a request, name the items shown "
        "with --item-column and those clicked with --label-column"
        + (f", and give --list-separator {shlex.quote(separator)}." if separator else ".")
    )


def _are_bracketed_lists(cells: Collection[str]) -> bool:
    # One id may have brackets too, as a GUID does.
    return _mostly(cells, _BRACKETED) and any(re.search(r"[,\s]|^\[\d*\]", cell) for cell in cells)


def _mostly(cells: Collection[str], pattern: str) -> bool:
    return sum(bool(re.fullmatch(pattern, cell, re.S)) for cell in cells) > len(cells) / 2
