"""A user's own log and catalogue, with columns that are found by name."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_recprompt.data.problem import FEEDBACK_KEYS, HIDDEN_KEYS
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.columns import Column, named, plain, untyped
from pytest_recprompt.prepare.raw.downloads import TABLE_ENDING, Input
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.formats import open_table
from pytest_recprompt.prepare.raw.table import Rows, Table
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.readers import usual_names as usual
from pytest_recprompt.prepare.source import Field, Source
from pytest_recprompt.text import listed

NUMBER_FIELDS = re.compile("year|price")


def log_and_items(words: str) -> tuple[Input, Input]:
    """Return the two inputs. The items file is the one whose name ends in one of the words."""
    return (
        Input("log.csv", rf"(?!.*({words})\.).+{TABLE_ENDING}", in_parts=True),
        Input("items.csv", f".*({words}){TABLE_ENDING}", required=False, in_parts=True),
    )


INPUTS = log_and_items("items|products|catalog|catalogue|movies|books|articles")


@dataclass(frozen=True)
class Names:
    """The columns that the user named on the command line."""

    roles: Mapping[str, str] = field(default_factory=dict)
    show: Sequence[str] = ()
    segments: Sequence[str] = ()
    context: Sequence[str] = ()
    grades: Mapping[str, int] = field(default_factory=dict)
    """By label, or by column."""

    def choose(self, column: Column) -> Column:
        """Return the column under the name that the user gave it, if any. '' means none."""
        if column.role not in self.roles:
            return column
        if not (name := self.roles[column.role]):
            return replace(column, patterns=(), required=column.required and not column.without)
        return replace(named(name), role=column.role, flag=column.flag, asked=name)


def read(work: Workspace, log: RawFile, items: RawFile | None = None, *, names: Names) -> Source:
    columns = [*map(names.choose, (usual.USER, usual.ITEM, usual.TIME, usual.RATING, usual.REVIEW))]
    table = open_table(work, log, [*columns, *[names.choose(usual.TITLE)] * (items is None)])
    if names.roles.get("label") != "":
        _refuse_impressions(table, items)
    roles = find_roles(table, columns, names, has_titles=items is None)
    catalogue, fields = read_catalogue(table, roles, items, names)
    return Source(log=table.select(**sql_columns(roles)), catalogue=catalogue, fields=fields)


def _refuse_impressions(table: Table, items: RawFile | None) -> None:
    signs = [column.matches(table.names) for column in (usual.REQUEST, usual.POSITION, usual.LABEL)]
    if sum(map(bool, signs)) > 1 or usual.CLICKED.matches(table.names):
        found = listed([table.names[place] for places in signs for place in places])
        paths = shlex.join(str(file) for file in (table.file, items) if file)
        raise RecpromptError(
            f"{table.file} looks like a log of impressions, since it has {found}. Here every "
            "item that was shown would be taken as one that the user chose. Run\n"
            f"  recprompt prepare impressions {paths} -o FILE\n"
            "If every row is an item that its user chose, add --label-column '' instead."
        )


def find_roles(
    log: Table, columns: Sequence[Column], names: Names, has_titles: bool
) -> dict[str, int]:
    """Return the place of each column that the log has, by its role."""
    by_role = {column.role: column for column in columns}
    item, time, title = by_role["item"], by_role["time"], names.choose(usual.TITLE)
    if has_titles:
        if not title.matches(log.names) and not title.asked and item.matches(log.names):
            raise RecpromptError(
                f"{log.file}: there is no title column, so a model would see nothing of an item. "
                f"It has {listed(log.names)}. Give the items file after it, or use --title-column."
            )
        if not item.matches(log.names) and not item.asked and title.matches(log.names):
            by_role["item"] = replace(item, patterns=title.patterns)
    if sorted(plain(log.names[place]) for place in time.matches(log.names)) == ["date", "time"]:
        by_role |= {"time": replace(time, patterns=["date"]), "clock": Column("clock", ["time"])}
    return find_places(log, [*by_role.values()])


def sql_columns(roles: Mapping[str, int]) -> dict[str, str]:
    """Return each role's column in SQL. A date and a time of day become one column."""
    columns = {role: f"c{place}" for role, place in roles.items()}
    if "clock" in columns:
        columns["time"] = f"{columns['time']} || coalesce(' ' || {columns.pop('clock')}, '')"
    return columns


def read_catalogue(
    log: Table,
    roles: dict[str, int],
    items: RawFile | None,
    names: Names,
    hidden: Collection[int] = (),
    in_log: Collection[str] = (),
) -> tuple[Rows, dict[str, Field]]:
    """Return the items' ids and titles, and their other fields.

    `hidden` are the log's columns that a model may not see. `in_log` are the --show names that
    the items file need not have.
    """
    title = names.choose(usual.TITLE)
    if items is None:
        catalogue, own = log, find_places(log, [title]) | {"id": roles["item"]}
        taken = {**roles, **own}
    else:
        same_name = re.escape(plain(log.names[roles["item"]]))
        key = names.choose(replace(usual.ID, patterns=[same_name, *usual.ID.patterns]))
        catalogue, hidden = open_table(log.work, items, [key, title]), ()
        taken = own = find_places(catalogue, [key, title])
        note_roles(log, roles)
    note_roles(catalogue, taken)
    fields, unused = choose_fields(catalogue, {*taken.values(), *hidden}, names.show, in_log)
    note = f"items show {listed(['title', *fields])}"
    log.work.notes.append(f"{note}; --show could add {listed(unused)}" if unused else note)
    return catalogue.select(id=f"c{own['id']}", title=f"c{own['title']}"), fields


def find_places(table: Table, columns: Sequence[Column]) -> dict[str, int]:
    found = {column.role: column.find(table.names, table.file) for column in columns}
    return {role: place for role, place in found.items() if place is not None}


def note_roles(table: Table, roles: Mapping[str, int]) -> None:
    said = ", ".join(f"{role} from {table.names[place]!r}" for role, place in roles.items())
    table.work.notes.append(f"{table.file.short_name}: {said}")


def choose_fields(
    table: Table, taken: set[int], show: Sequence[str], optional: Collection[str] = ()
) -> tuple[dict[str, Field], list[str]]:
    """Return the fields to show, and the names of the other columns that --show could add."""
    free = {place: name for place, name in enumerate(table.names) if place not in taken and name}
    if show:
        wanted = [
            replace(named(name, required=name not in optional), flag="--show", asked=name)
            for name in show
            if name
        ]
        places = [place for place in find_places(table, wanted).values() if place in free]
    else:
        by_name = sorted(free, key=lambda place: plain(free[place]))
        places = [
            place
            for pattern in usual.DESCRIPTIVE
            for place in by_name
            if re.fullmatch(pattern, plain(free[place]))
        ]
    fields: dict[str, Field] = {}
    for place in places:
        if (key := _key(free.pop(place))) in fields:
            raise RecpromptError(f"{table.file}: two columns would be shown as {key!r}.")
        fields[key] = Field(tidy_number(f"c{place}") if NUMBER_FIELDS.search(key) else f"c{place}")
    return fields, [*free.values()]


def _key(name: str) -> str:
    key = re.sub(r"\W+", "_", untyped(name)).strip("_") or name
    return f"item_{key}" if key in HIDDEN_KEYS | FEEDBACK_KEYS | {"title"} else key


def tidy_number(cell: str) -> str:
    """Return SQL that writes 1.012,50 as 1012.5, and 1999.0 as 1999."""
    is_decimal = rf"regexp_full_match({cell}, '\d+([ .,]\d\d\d)*[.,]\d\d?')"
    number = rf"replace(regexp_replace({cell}, '[ .,](\d\d\d)', '\1', 'g'), ',', '.')"
    return rf"if({is_decimal}, regexp_replace({number}, '\.?0+$', ''), {cell})"
