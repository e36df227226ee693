"""Read a user's own log and catalogue, whose columns are found by name."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pytest_recprompt.data.problem import FEEDBACK_KEYS, HIDDEN_KEYS
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare import columns as usual
from pytest_recprompt.prepare.catalogue import Field
from pytest_recprompt.prepare.columns import Column, named, plain, untyped
from pytest_recprompt.prepare.logs import RawLog
from pytest_recprompt.prepare.raw.downloads import TABLE_ENDING, ExpectedFile
from pytest_recprompt.prepare.raw.formats import open_table
from pytest_recprompt.prepare.raw.table import ChosenColumns, RawFile, RawTable
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import listed

NUMBER_FIELDS = re.compile("year|price")
ITEMS_FILE_WORDS = "items|products|catalog|catalogue|movies|books|articles"


def log_and_items(words: str) -> tuple[ExpectedFile, ExpectedFile]:
    """Describe a log and an items file, whose name ends in one of these words."""
    return (
        ExpectedFile("log.csv", rf"(?!.*({words})\.).+{TABLE_ENDING}", in_parts=True),
        ExpectedFile("items.csv", f".*({words}){TABLE_ENDING}", required=False, in_parts=True),
    )


TABLE_FILES = log_and_items(ITEMS_FILE_WORDS)
# RecBole's columns vary by dataset, so they are found by name too.
RECBOLE_FILES = (ExpectedFile("name.inter", r".+\.inter"), ExpectedFile("name.item", r".+\.item"))


def read_table(work: Workspace, log: RawFile, items: RawFile | None = None) -> RawLog:
    """Read a log in which each row is an item that its user chose, such as an order."""
    chosen = work.settings.column
    columns = [*map(chosen, (usual.USER, usual.ITEM, usual.TIME, usual.RATING, usual.REVIEW))]
    in_header = columns if items else [*columns, chosen(usual.TITLE)]
    table = open_table(work, log, in_header, work.settings.named_columns)
    if work.settings.column_names.get("label") != "":
        _refuse_impressions(table, items)
    roles = find_roles(table, columns, has_titles=items is None)
    catalogue, fields = read_catalogue(table, roles, items)
    return RawLog(rows=table.select(**sql_columns(roles)), catalogue=catalogue, fields=fields)


def _refuse_impressions(table: RawTable, items: RawFile | None) -> None:
    matches = [
        column.matches(table.names) for column in (usual.REQUEST, usual.POSITION, usual.LABEL)
    ]
    if sum(map(bool, matches)) > 1 or usual.CLICKED.matches(table.names):
        found = listed([table.names[place] for places in matches for place in places])
        paths = shlex.join(str(file) for file in (table.file, items) if file)
        raise RecpromptError(
            f"{table.file} looks like a log of impressions, since it has {found}. Here every "
            "item that was shown would be taken as one that the user chose. Run\n"
            f"  recprompt prepare impressions {paths} -o FILE\n"
            "If every row is an item that its user chose, add --label-column '' instead."
        )


def find_roles(log: RawTable, columns: Sequence[Column], has_titles: bool) -> dict[str, int]:
    """Return each column's place by its role. `has_titles` says that there is no items file."""
    by_role = {column.role: column for column in columns}
    item, time, title = by_role["item"], by_role["time"], log.work.settings.column(usual.TITLE)
    if has_titles:
        if not title.matches(log.names) and not title.asked and item.matches(log.names):
            raise RecpromptError(
                f"{log.file}: there is no title column, so a model would see nothing of an item. "
                f"It has {listed(log.names)}. Give the items file after it, or use --title-column."
                + log.describe_nested_fields()
            )
        if not item.matches(log.names) and not item.asked and title.matches(log.names):
            by_role["item"] = replace(item, patterns=title.patterns, asked=title.asked)
    if sorted(plain(log.names[place]) for place in time.matches(log.names)) == ["date", "time"]:
        by_role |= {"time": replace(time, patterns=["date"]), "clock": Column("clock", ["time"])}
    return log.places([*by_role.values()])


def sql_columns(roles: Mapping[str, int]) -> dict[str, str]:
    """Return each role's column in SQL. A date and a time of day become one column."""
    columns = {role: f"c{place}" for role, place in roles.items()}
    if "clock" in columns:
        columns["time"] = f"{columns['time']} || coalesce(' ' || {columns.pop('clock')}, '')"
    return columns


def read_catalogue(
    log: RawTable,
    roles: dict[str, int],
    items: RawFile | None,
    hidden: Collection[int] = (),
    in_log: Collection[str] = (),
) -> tuple[ChosenColumns, dict[str, Field]]:
    """Return the items' ids and titles, and their other fields.

    `hidden` are the log's columns that a model may not see. `in_log` are the --show names that
    the items file need not have.
    """
    settings = log.work.settings
    title = settings.column(usual.TITLE)
    if items is None:
        catalogue, id_and_title = log, log.places([title]) | {"id": roles["item"]}
        taken = {**roles, **id_and_title}
    else:
        same_name = re.escape(plain(log.names[roles["item"]]))
        key = settings.column(
            replace(usual.ITEM_KEY, patterns=[same_name, *usual.ITEM_KEY.patterns])
        )
        catalogue, hidden = open_table(log.work, items, [key, title], settings.named_columns), ()
        taken = id_and_title = catalogue.places([key, title])
        note_roles(log, roles)
    note_roles(catalogue, taken)
    fields, unused = choose_fields(catalogue, {*taken.values(), *hidden}, in_log)
    note = f"items show {listed(['title', *fields])}"
    log.work.notes.append(f"{note}; --show could add {listed(unused)}" if unused else note)
    return catalogue.select(**sql_columns(id_and_title)), fields


def note_roles(table: RawTable, roles: Mapping[str, int]) -> None:
    """Say in the summary which column was used for each role."""
    pairs = ", ".join(f"{role} from {table.names[place]!r}" for role, place in roles.items())
    table.work.notes.append(f"{table.file.short_name}: {pairs}")


def choose_fields(
    table: RawTable, taken: set[int], optional: Collection[str]
) -> tuple[dict[str, Field], list[str]]:
    """Return the fields to show, and the names of the other columns that --show could add.

    No field comes from the places in `taken`. The table may lack the --show names in `optional`.
    """
    free = {place: name for place, name in enumerate(table.names) if place not in taken and name}
    if show := table.work.settings.show:
        wanted = [named(name, name not in optional, "--show") for name in show if name]
        places = [place for place in table.places(wanted).values() if place in free]
    else:
        by_name = sorted(free, key=lambda place: plain(free[place]))
        places = [
            place
            for pattern in usual.DESCRIPTIVE_NAMES
            for place in by_name
            if re.fullmatch(pattern, plain(free[place]))
        ]
    fields: dict[str, Field] = {}
    for place in places:
        if (key := _item_key(free.pop(place))) in fields:
            raise RecpromptError(f"{table.file}: two columns would be shown as {key!r}.")
        fields[key] = Field(tidy_number(f"c{place}") if NUMBER_FIELDS.search(key) else f"c{place}")
    return fields, [*free.values()]


def _item_key(name: str) -> str:
    """Return the key under which an item shows a column, avoiding the keys that have a meaning."""
    key = re.sub(r"\W+", "_", untyped(name)).strip("_") or name
    return f"item_{key}" if key in HIDDEN_KEYS | FEEDBACK_KEYS | {"title"} else key


def tidy_number(cell: str) -> str:
    """Return SQL that writes 1.012,50 as 1012.5, and 1999.0 as 1999."""
    is_decimal = rf"regexp_full_match({cell}, '\d+([ .,]\d\d\d)*[.,]\d\d?')"
    number = rf"replace(regexp_replace({cell}, '[ .,](\d\d\d)', '\1', 'g'), ',', '.')"
    return rf"if({is_decimal}, regexp_replace({number}, '\.?0+$', ''), {cell})"
