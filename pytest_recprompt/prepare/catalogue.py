"""Load a catalogue's items, and turn their raw text into plain text.

An HTML parser would take `vector<int>` or `<Untitled>` for a tag, and differs between Python
versions. This text is part of cassette keys, so the rules are spelt out here.
"""

import html
import html.entities
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from duckdb.sqltypes import VARCHAR

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.raw.table import ChosenColumns
from pytest_recprompt.prepare.raw.workspace import Workspace, parse_literal, quoted
from pytest_recprompt.text import SURROGATES, count

_INLINE = "a|b|big|cite|code|em|font|i|s|small|span|strike|strong|sub|sup|tt|u|wbr"
_BLOCK = (
    "blockquote|body|br|center|d[dlt]|div|h[1-6r]|head|html|iframe|img|li|link|meta|noscript|[ou]l"
    r"|p|pre|t[dhr]|table|tbody|thead|\w:\w++"
)
_ENTITY = re.compile(r"&(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")
_HIDDEN = re.compile(r"<(script|style)\b.*?(</\1\s*>|\Z)|<!--.*?(-->|\Z)", re.I | re.S)
_TAG = re.compile(
    rf"""<(?=/?(?P<inline>(?:{_INLINE})\b)?)(?:
        /?(?:{_INLINE}|{_BLOCK})\s*+/?>
        | /[a-z][\w:-]*+\s*+>
        | [a-z][\w:-]*+\s++[\w:-]++\s*+=[^<>]*+>?  # with attributes, even if it is never closed
        | /?(?:{_BLOCK})\s*+/?\Z
    )""",
    re.I | re.X,
)
_UNSEEN = re.compile(rf"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ufeff{SURROGATES}]")
_MAX_NESTING = 8

# `clean` leaves a text that matches this as it is, so SQL need not call it for most titles.
IS_CLEAN = "[!-%'-;=-~]+(( | & )[!-%'-;=-~]+)*"


@dataclass(frozen=True)
class Field:
    """A column that a model sees of an item, after its title."""

    column: str
    """The column in SQL, on the catalogue's table."""
    show: Callable[[str], str] = lambda text: flatten(value_of(text))
    """Turns a cell into the text that is shown. It runs only for the sampled items."""


def load_items(work: Workspace, catalogue: ChosenColumns, has_items_file: bool) -> None:
    """Make the table `items(item, id, title, title_hash, pool)`, in which `item` is a number."""
    file = catalogue.table.file
    work.db.create_function("clean", clean, [VARCHAR], VARCHAR)
    catalogue.scan("""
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
    if unusable and has_items_file:
        note += f", and {count(unusable, 'row')} with no id or no title"
    work.notes.append(note)
    work.db.execute("DROP TABLE listed; DROP TABLE titled")


def describe_items(
    work: Workspace, catalogue: ChosenColumns, fields: Mapping[str, Field], items: Collection[int]
) -> dict[int, dict[str, str]]:
    """Return each item's id, title and fields by its number. Make `drawn`, a table of them."""
    work.db.execute(
        "CREATE TABLE drawn AS FROM items WHERE item IN (SELECT unnest($items))",
        {"items": sorted(items)},
    )
    rows, max_chars = work.rows("SELECT item, id, title FROM drawn"), work.settings.max_chars
    titles = {item: {"id": name, "title": shorten(title, max_chars)} for item, name, title in rows}
    if not fields:
        return titles
    cells = ", ".join(f"coalesce({field.column}, '')" for field in fields.values())
    query = "SELECT DISTINCT item, cells FROM raw JOIN drawn USING (id)"
    versions: dict[int, list[list[str]]] = {}
    for item, texts in catalogue.with_columns(cells=f"[{cells}]").scan(query):
        shown = zip(fields.values(), texts, strict=True)
        versions.setdefault(item, []).append([field.show(text) for field, text in shown])
    for item, item_rows in versions.items():
        # If an item has several rows, the one with the most text is shown.
        texts = max(item_rows, key=lambda texts: (sum(map(len, texts)), texts))
        titles[item] |= zip(fields, (shorten(t, max_chars) for t in texts), strict=True)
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


def clean(text: str) -> str:
    """Return the text without markup, entities, control characters or repeated spaces."""
    for _ in range(2):  # &amp;amp; is common
        text = _ENTITY.sub(_character, text)
    text = _TAG.sub(lambda tag: "" if tag["inline"] else " ", _HIDDEN.sub(" ", text))
    return unicodedata.normalize("NFC", " ".join(_UNSEEN.sub("", text).split()))


def shorten(text: str, limit: int) -> str:
    """Return at most `limit` characters, ending with a whole word if that loses little."""
    if len(text) <= limit:
        return text
    kept = text[: limit - 2]
    words = kept.rpartition(" ")[0]
    return (words if len(words) > 0.8 * limit else kept[:-1]) + "..."


def value_of(text: str) -> Any:
    """Return the list or mapping that a cell holds as JSON or a Python literal, or its text."""
    if text.startswith(("[", "{", "u'", 'u"', "'")):
        try:
            return parse_literal(text)
        except ValueError:
            pass
    return text


def flatten(value: Any, separator: str = ", ", depth: int = 0) -> str:
    """Return a value as text, with lists and mappings as a person would write them."""
    if isinstance(value, dict | list | tuple) and depth > _MAX_NESTING:
        return "..."
    if isinstance(value, dict):
        pairs = {key: flatten(inner, separator, depth + 1) for key, inner in value.items()}
        text = ", ".join(f"{key}: {inner}" for key, inner in pairs.items() if inner)
        return f"({text})" if depth and text else text
    if isinstance(value, list | tuple):
        parts = (flatten(inner, separator, depth + 1) for inner in value)
        return separator.join(filter(None, parts))
    if isinstance(value, set):
        return flatten(sorted(value, key=str), separator, depth)
    return "" if value is None else clean(str(value))


def _character(entity: re.Match[str]) -> str:
    is_known = entity[1].startswith("#") or f"{entity[1]};" in html.entities.html5
    return html.unescape(entity[0]) if is_known else entity[0]
