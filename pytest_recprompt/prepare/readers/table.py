"""A user's own log and catalogue, in CSV, TSV, JSON Lines or Parquet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pytest_recprompt.data.problem import FEEDBACK_KEYS, HIDDEN_KEYS
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.columns import Column, named, plain, untyped
from pytest_recprompt.prepare.raw.delimited import open_csv
from pytest_recprompt.prepare.raw.downloads import Part
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.records import is_json, is_parquet, open_any_json, open_parquet
from pytest_recprompt.prepare.raw.table import Table
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.readers import usual_names as usual
from pytest_recprompt.prepare.source import Field, Source
from pytest_recprompt.text import listed

_ENDING = r"\.(csv|tsv|jsonl?|ndjson|parquet)"
_CATALOGUE = r".*(items|products|catalog|catalogue|movies|books|articles)"
PARTS = (
    Part("log.csv", rf"(?!{_CATALOGUE}\.).+{_ENDING}"),
    Part("items.csv", _CATALOGUE + _ENDING, required=False),
)


@dataclass(frozen=True)
class Names:
    """The user's own word on the columns."""

    roles: dict[str, str] = field(default_factory=dict)
    show: Sequence[str] = ()

    def choose(self, column: Column) -> Column:
        if column.role not in self.roles:
            return column
        if not (name := self.roles[column.role]):
            return replace(column, patterns=())
        return replace(named(name), role=column.role, flag=column.flag, asked=name)


def read(work: Workspace, log: RawFile, items: RawFile | None = None, *, names: Names) -> Source:
    user, item, time, rating, review, title = map(
        names.choose, (usual.USER, usual.ITEM, usual.TIME, usual.RATING, usual.REVIEW, usual.TITLE)
    )
    events = _open(work, log, [user, item, time, rating, review, *[title] * (items is None)])
    if items is None:
        if not title.matches(events.names) and not title.asked and item.matches(events.names):
            raise RecpromptError(
                f"{log}: there is no title column, so a model would see nothing of an item. It has "
                f"{listed(events.names)}. Give the items file after it, or use --title-column."
            )
        if not item.matches(events.names) and not item.asked and title.matches(events.names):
            item = replace(item, patterns=title.patterns)
    roles = _places(events, [user, item, *_time_columns(events, time), rating, review])

    if items is None:
        catalogue, own = events, _places(events, [title]) | {"id": roles["item"]}
        taken = {**roles, **own}
    else:
        same_name = re.escape(plain(events.names[roles["item"]]))
        key = names.choose(replace(usual.ID, patterns=[same_name, *usual.ID.patterns]))
        catalogue = _open(work, items, [key, title])
        taken = own = _places(catalogue, [key, title])
        _note_roles(events, roles)
    _note_roles(catalogue, taken)

    columns = {role: f"c{place}" for role, place in roles.items()}
    if "clock" in columns:
        columns["time"] = f"{columns['time']} || coalesce(' ' || {columns.pop('clock')}, '')"
    return Source(
        log=events.select(**columns),
        catalogue=catalogue.select(id=f"c{own['id']}", title=f"c{own['title']}"),
        fields=_fields(catalogue, set(taken.values()), names.show),
    )


def _open(work: Workspace, file: RawFile, columns: Sequence[Column]) -> Table:
    if is_parquet(file):
        return open_parquet(work, file)
    return open_any_json(work, file) if is_json(file) else open_csv(work, file, columns)


def _time_columns(table: Table, time: Column) -> list[Column]:
    if sorted(plain(table.names[place]) for place in time.matches(table.names)) == ["date", "time"]:
        return [replace(time, patterns=["date"]), Column("clock", ["time"])]
    return [time]


def _places(table: Table, columns: Sequence[Column]) -> dict[str, int]:
    found = {column.role: column.find(table.names, table.file) for column in columns}
    return {role: place for role, place in found.items() if place is not None}


def _note_roles(table: Table, roles: dict[str, int]) -> None:
    said = ", ".join(f"{role} from {table.names[place]!r}" for role, place in roles.items())
    table.work.notes.append(f"{table.file.short_name}: {said}")


def _fields(table: Table, taken: set[int], show: Sequence[str]) -> dict[str, Field]:
    free = {place: name for place, name in enumerate(table.names) if place not in taken and name}
    if show:
        wanted = [replace(named(name), flag="--show", asked=name) for name in show if name]
        places = [place for place in _places(table, wanted).values() if place in free]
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
        fields[key] = Field(
            _tidy_number(f"c{place}") if re.search("year|price", key) else f"c{place}"
        )
    note = f"items show {listed(['title', *fields])}"
    if free:
        note += f"; --show could add {listed([*free.values()])}"
    table.work.notes.append(note)
    return fields


def _key(name: str) -> str:
    key = re.sub(r"\W+", "_", untyped(name)).strip("_") or name
    return f"item_{key}" if key in HIDDEN_KEYS | FEEDBACK_KEYS | {"title"} else key


def _tidy_number(cell: str) -> str:
    """1.012,50 and 1012.5 are one price, and 1999.0 is a year."""
    is_decimal = rf"regexp_full_match({cell}, '\d+([ .,]\d\d\d)*[.,]\d\d?')"
    number = rf"replace(regexp_replace({cell}, '[ .,](\d\d\d)', '\1', 'g'), ',', '.')"
    return rf"if({is_decimal}, regexp_replace({number}, '\.?0+$', ''), {cell})"
