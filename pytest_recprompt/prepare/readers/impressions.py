"""An impression log: a row for each item that a request showed, with what the user did."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.columns import Column, named, plain
from pytest_recprompt.prepare.impressions.labels import label_from_flags
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.formats import open_table
from pytest_recprompt.prepare.raw.table import Rows, Table
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.readers import mind
from pytest_recprompt.prepare.readers import usual_names as usual
from pytest_recprompt.prepare.readers.table import (
    NUMBER_FIELDS,
    Names,
    choose_fields,
    find_places,
    find_roles,
    log_and_items,
    note_roles,
    read_catalogue,
    sql_columns,
    tidy_number,
)
from pytest_recprompt.prepare.source import Field, Impressions, text_list
from pytest_recprompt.text import listed

INPUTS = log_and_items("items|products|catalog|catalogue|movies|books|articles|news")


def read(
    work: Workspace,
    log: RawFile,
    items: RawFile | None = None,
    *,
    names: Names,
    events: RawFile | None = None,
) -> Impressions:
    if mind.is_behaviors(log):
        if replace(names, grades={}) != Names() or events:
            raise RecpromptError(f"{log}: MIND's columns and histories are fixed.")
        return replace(mind.read_impressions(work, log, items), grades=names.grades)
    wanted = [usual.REQUEST, usual.USER, usual.ITEM, usual.SHOWN_TIME, usual.POSITION]
    *columns, label = map(names.choose, [*wanted, usual.LABEL])
    table = open_table(work, log, [*columns, label])
    roles = find_roles(table, columns, names, has_titles=items is None)
    flags = _flags(table, names)
    roles |= {} if flags else find_places(table, [label])
    if "time" not in roles and (events or "request" not in roles):
        need = "--events" if events else "--request-column ''"
        raise RecpromptError(f"{log}: {need} needs the requests' times. Give --time-column.")

    answers = {*flags.values(), *(roles[role] for role in ("label", "position") if role in roles)}
    _refuse_answers(table, answers, "--context", names.context)
    flag_roles = {f"grade {names.grades[name]}": place for name, place in flags.items()}
    in_log = [name for name in names.show if name and named(name).matches(table.names)]
    catalogue, fields = read_catalogue(
        table, flag_roles | roles, items, names, _answers(table), in_log
    )
    listed_names = catalogue.table.names if items else ()
    only_in_log = [name for name in in_log if not named(name).matches(listed_names)]
    _refuse_answers(table, answers, "--show", only_in_log)
    request_fields = fields = _tidy_spaces(fields)
    if items:
        taken = {*roles.values(), *answers, *_answers(table)}
        request_fields = _request_fields(table, taken, names, fields)
    _note_choices(table, roles, names)

    cells = sql_columns(roles)
    if flags:
        cells["label"] = label_from_flags({name: f"c{place}" for name, place in flags.items()})
    if not events and (click_time := _click_time(table, cells)):
        cells["click_time"] = click_time
    segments = _asked(table, "--segment", names.segments)
    context = _asked(table, "--context", names.context)
    return Impressions(
        log=table.select(
            **cells,
            segments=text_list(segments.values()),
            context=text_list(context.values()),
            cells=text_list(field.column for field in request_fields.values()),
        ),
        catalogue=catalogue,
        fields=fields,
        request_fields=request_fields,
        events=_read_events(work, events, names) if events else None,
        grades=names.grades,
        has_flags=bool(flags),
        segments=tuple(segments),
        context=tuple(context),
    )


def _request_fields(
    log: Table, taken: set[int], names: Names, in_items_file: Collection[str]
) -> dict[str, Field]:
    """Return the log's columns that a candidate shows beside those of the items file."""
    if not names.show:
        # These describe the request, and a log's year is the year in which it was written.
        for name in ("year", *names.segments, *names.context):
            taken = taken | {*named(name).matches(log.names)}
    found, unused = choose_fields(log, taken, names.show, optional=names.show)
    fields = {
        key: Field(f"if(is_blank({field.column}), NULL, {field.column})")
        for key, field in _tidy_spaces(found).items()
        # An item's price changes between requests. Its genre is the items file's to say.
        if key not in in_items_file
        or "price" in key
        or not re.fullmatch("|".join(usual.DESCRIPTIVE), plain(key))
    }
    if fields:
        log.work.notes.append(f"candidates take {listed([*fields])} from their rows in the log")
    if unused:
        log.work.notes.append(f"from the log, --show could add {listed(unused)}")
    return fields


def _tidy_spaces(fields: dict[str, Field]) -> dict[str, Field]:
    """Read the no-break spaces in French numbers. `prepare table` keeps its samples as they are."""
    return fields | {
        key: Field(tidy_number(f"translate({fields[key].column}, '\xa0\u202f', '  ')"))
        for key in filter(NUMBER_FIELDS.search, fields)
    }


def _flags(table: Table, names: Names) -> dict[str, int]:
    """Return the columns that --grades names, the highest grade first, if it names columns."""
    by_grade = sorted(names.grades, key=lambda name: -names.grades[name])
    places = find_places(table, [named(name, required=False) for name in by_grade if plain(name)])
    return places if len(places) == len(by_grade) and "label" not in names.roles else {}


def _answers(table: Table) -> set[int]:
    """Return the columns whose names say that they hold an outcome, a position or a score."""
    return {n for n, name in enumerate(table.names) if re.fullmatch(usual.ANSWER, plain(name))}


def _refuse_answers(table: Table, answers: set[int], flag: str, asked: Sequence[str]) -> None:
    for name in filter(None, asked):
        if set(named(name).matches(table.names)) & (answers | _answers(table)):
            raise RecpromptError(
                f"{flag} {name}: that column tells what the user did or how the log ranked the "
                "items, so a model may not see it."
            )


def _asked(table: Table, flag: str, asked: Sequence[str]) -> dict[str, str]:
    """Return each column in SQL, by the name that the user gave it."""
    columns = (replace(named(name), flag=flag, asked=name) for name in asked)
    return {
        column.role.strip().replace("=", "_"): f"nfc_normalize({table.find(column)})"
        for column in columns
    }


def _note_choices(table: Table, roles: dict[str, int], names: Names) -> None:
    if "position" not in roles:
        table.work.notes.append("candidates are in the order of the rows (--position-column)")
    if "time" not in roles:
        table.work.notes.append("histories are empty, since there are no times (--time-column)")
    outcomes = [name for name in table.names if re.fullmatch(usual.OUTCOME, plain(name))]
    if len(outcomes) > 1 and not names.grades:
        example = ",".join(f"{name}={grade}" for grade, name in enumerate(outcomes, 1))
        table.work.notes.append(f"to grade by {listed(outcomes)}, give --grades {example!r}")


def _click_time(log: Table, cells: dict[str, str]) -> str | None:
    """Return SQL for when an item was clicked, if the log says so: that may be much later."""
    columns = [
        f"c{n}" for n, name in enumerate(log.names) if re.fullmatch(usual.CLICK_TIME, plain(name))
    ]
    if not columns or cells.get("time") in (None, *columns):
        return None
    times = ", ".join(
        f"if(is_blank({cell}) OR id_text({cell}) = '0', NULL, {cell})" for cell in columns
    )
    return f"coalesce({times})"


def _read_events(work: Workspace, file: RawFile, names: Names) -> Rows:
    def either(column: Column) -> Column:
        """The log's own name for a column is tried first, and then the usual ones."""
        return replace(column, patterns=[*names.choose(column).patterns, *column.patterns])

    rating = replace(usual.RATING, patterns=usual.RATING.patterns[:-1])  # not "score"
    time = replace(usual.TIME, patterns=[*usual.TIME.patterns, *usual.SHOWN_TIME.patterns])
    columns = [*map(either, [usual.USER, usual.ITEM, time])]
    columns += map(names.choose, [rating, usual.REVIEW])
    table = open_table(work, file, columns)
    roles = find_roles(table, columns, names, has_titles=False)
    if len(labels := either(usual.LABEL).matches(table.names)) == 1:
        roles["label"] = labels[0]
    note_roles(table, roles)
    return table.select(**sql_columns(roles))
