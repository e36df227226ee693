"""Read an impression log, which says what each request showed and what the user did."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare import columns as usual
from pytest_recprompt.prepare.catalogue import Field
from pytest_recprompt.prepare.columns import Column, named, plain
from pytest_recprompt.prepare.impressions.requests import label_from_flags
from pytest_recprompt.prepare.logs import ImpressionLog, text_list
from pytest_recprompt.prepare.raw.formats import open_table
from pytest_recprompt.prepare.raw.table import ChosenColumns, RawFile, RawTable
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.readers.lists import has_lists, list_advice, spread_lists
from pytest_recprompt.prepare.readers.public import is_mind_behaviors, read_mind_impressions
from pytest_recprompt.prepare.readers.table import (
    ITEMS_FILE_WORDS,
    NUMBER_FIELDS,
    choose_fields,
    find_roles,
    log_and_items,
    note_roles,
    read_catalogue,
    sql_columns,
    tidy_number,
)
from pytest_recprompt.text import listed

IMPRESSION_FILES = log_and_items(f"{ITEMS_FILE_WORDS}|news")

_LOG_COLUMNS = (
    *(usual.REQUEST, usual.USER, usual.ITEM, usual.SHOWN_TIME),
    *(usual.POSITION, usual.ORDER, usual.SHUFFLED, usual.LABEL),
)


def read_impressions(
    work: Workspace, log: RawFile, items: RawFile | None = None, events: RawFile | None = None
) -> ImpressionLog:
    """Find the log's columns, and keep those that tell the answer away from what a model sees."""
    settings = work.settings
    if is_mind_behaviors(log):
        if settings.named_columns or events:
            raise RecpromptError(f"{log}: MIND's columns and histories are fixed.")
        return read_mind_impressions(work, log, items)
    table, roles, flags = _open_log(work, log, has_titles=items is None)
    is_listed = has_lists(table, roles["item"])
    of_requests = _spread(table, roles, flags, items is None) if is_listed else set()
    if "time" not in roles and (events or "request" not in roles):
        need = "--events" if events else "--request-column ''"
        raise RecpromptError(f"{log}: {need} needs the requests' times. Give --time-column.")
    if "order" in roles and roles["order"] == roles.get("position"):
        raise RecpromptError(
            f"{log}: {table.names[roles['order']]!r} is both the order for prompts and where the "
            "items were shown. Name the latter with --position-column, or leave out --order-column."
        )

    answers = {*flags.values(), *table.matching(usual.ANSWER_NAMES)}
    answers |= {roles[role] for role in ("label", "position", "order") if role in roles}
    for place in list(answers):  # an object with an answer in a nested field is hidden too
        answers |= {
            n for n, name in enumerate(table.names) if table.names[place].startswith(f"{name}.")
        }
    _refuse_answers(table, answers, "--context", settings.context)
    flag_roles = {f"grade {settings.grades[name]}": place for name, place in flags.items()}
    hidden = answers if settings.show else answers | of_requests
    in_log = [name for name in settings.show if table.named([name])]
    catalogue, fields = read_catalogue(table, flag_roles | roles, items, hidden, in_log)
    only_in_log = [name for name in in_log if not (items and catalogue.table.named([name]))]
    _refuse_answers(table, answers, "--show", only_in_log)
    request_fields = fields = _tidy_spaces(fields)
    if items:
        request_fields = _request_fields(table, {*roles.values(), *hidden}, fields)
    _note_choices(table, roles)

    cells = sql_columns(roles)
    if flags:
        cells["label"] = label_from_flags({name: f"c{place}" for name, place in flags.items()})
    if not events and (click_time := _click_time(table, cells)):
        cells["click_time"] = click_time
    segments = _named_columns(table, "--segment", settings.segments)
    context = _named_columns(table, "--context", settings.context)
    return ImpressionLog(
        rows=table.select(
            **cells,
            segments=text_list(segments.values()),
            context=text_list(context.values()),
            cells=text_list(field.column for field in request_fields.values()),
        ),
        catalogue=catalogue,
        fields=fields,
        request_fields=request_fields,
        events=_read_events(work, events) if events else None,
        has_flags=bool(flags),
        list_advice=str if is_listed else partial(list_advice, table),
        segments=tuple(segments),
        context=tuple(context),
    )


def _open_log(
    work: Workspace, log: RawFile, has_titles: bool
) -> tuple[RawTable, dict[str, int], dict[str, int]]:
    """Return the log's table, the place of each role, and those of the columns that --grades names.

    Those yes/no columns take the place of a label, and come with the highest grade first.
    """
    names, grades = work.settings.column_names, work.settings.grades
    *columns, label = map(work.settings.column, _LOG_COLUMNS)
    table = open_table(work, log, [*columns, label], [*work.settings.named_columns, *grades])
    by_grade = sorted(grades, key=lambda name: -grades[name])
    try:
        roles = find_roles(table, columns, has_titles)
        flags = table.places(named(name, required=False) for name in by_grade if plain(name))
        if flags and len(flags) == len(grades) and "label" not in names:
            return table, roles, flags
        return table, roles | table.places([label]), {}
    except RecpromptError as error:
        is_named = "item" in names and ("label" in names or grades)
        raise RecpromptError(f"{error}{'' if is_named else list_advice(table)}") from None


def _spread(
    table: RawTable, roles: dict[str, int], flags: dict[str, int], has_titles: bool
) -> set[int]:
    """Give a log of lists a row for each item, and set the position among the `roles`.

    Return the columns that have one value for a whole request, though their names suit an item.
    """
    settings = table.work.settings
    needed = {
        role: roles[role] for role in ("position", "order") if settings.column_names.get(role)
    }
    needed |= table.places([settings.column(usual.TITLE)]) if has_titles else {}
    others = table.matching("|".join([*usual.DESCRIPTIVE_NAMES, usual.CLICK_TIME_NAMES]))
    others += [*needed.values(), *([roles["position"]] if "position" in roles else [])]
    of_items = {*others, *table.named(settings.show)}
    of_items -= table.named([*settings.segments, *settings.context])
    spread = spread_lists(table, roles["item"], [*flags.values()] or [roles["label"]], of_items)
    for role, place in needed.items():
        if place not in spread:
            raise RecpromptError(
                f"{table.file}: each row is a request, but {table.names[place]!r} does not list "
                f"the {role} of each of its items."
                + (" Give the items file after the log." if role == "title" else "")
            )
    if roles.get("position") not in spread:
        roles["position"] = len(table.names) - 1
    return of_items - spread


def _request_fields(
    log: RawTable, taken: set[int], in_items_file: Collection[str]
) -> dict[str, Field]:
    """Return the log's columns that a candidate shows beside those of the items file."""
    settings = log.work.settings
    if not settings.show:
        # These describe the request, and a log's year is the year in which it was written.
        taken = taken | log.named(["year", *settings.segments, *settings.context])
    found, unused = choose_fields(log, taken, optional=settings.show)
    fields = {
        key: Field(f"if(is_blank({field.column}), NULL, {field.column})")
        for key, field in _tidy_spaces(found).items()
        # An item's price changes between requests. Its genre comes from the items file.
        if key not in in_items_file
        or "price" in key
        or not re.fullmatch("|".join(usual.DESCRIPTIVE_NAMES), plain(key))
    }
    if fields:
        log.work.notes.append(f"candidates take {listed([*fields])} from their rows in the log")
    if unused:
        log.work.notes.append(f"from the log, --show could add {listed(unused)}")
    return fields


def _tidy_spaces(fields: dict[str, Field]) -> dict[str, Field]:
    """Accept no-break spaces in numbers. `prepare table` does not, so that its samples stay."""
    return fields | {
        key: Field(tidy_number(f"translate({fields[key].column}, '\xa0\u202f', '  ')"))
        for key in filter(NUMBER_FIELDS.search, fields)
    }


def _refuse_answers(table: RawTable, answers: set[int], flag: str, asked: Sequence[str]) -> None:
    """Refuse to show a model the `answers`: the columns of outcomes, positions and scores."""
    for name in asked:
        places, field = table.named([name]), plain(name.rpartition(".")[2])
        if answers & places or (places and re.fullmatch(usual.ANSWER_NAMES, field)):
            raise RecpromptError(
                f"{flag} {name}: that column tells what the user did or how the log ranked the "
                "items, so a model may not see it."
            )


def _named_columns(table: RawTable, flag: str, asked: Sequence[str]) -> dict[str, str]:
    """Return each column in SQL, by the name that the user gave it."""
    columns = (named(name, flag=flag) for name in asked)
    return {
        column.role.strip().replace("=", "_"): f"nfc_normalize({table.find(column)})"
        for column in columns
    }


def _note_choices(table: RawTable, roles: dict[str, int]) -> None:
    """Say in the summary what follows from the columns that were found, or were not."""
    if "position" not in roles:
        note = "items are taken as shown in the order of the rows (--position-column)"
        nested = table.describe_nested_fields() if table.steps else ""
        table.work.notes.append(f"{note}.{nested}" if nested else note)
    if "order" in roles:
        table.work.notes.append("prompts get the candidates by --order-column, the lowest first")
    if "time" not in roles:
        table.work.notes.append("histories are empty, since there are no times (--time-column)")
    outcomes = [table.names[place] for place in table.matching(usual.OUTCOME_NAMES)]
    if len(outcomes) > 1 and not table.work.settings.grades:
        example = ",".join(f"{name}={grade}" for grade, name in enumerate(outcomes, 1))
        table.work.notes.append(f"to grade by {listed(outcomes)}, give --grades {example!r}")


def _click_time(log: RawTable, cells: dict[str, str]) -> str | None:
    """Return SQL for when an item was clicked, if the log says so: that may be much later."""
    columns = [f"c{place}" for place in log.matching(usual.CLICK_TIME_NAMES)]
    if not columns or cells.get("time") in (None, *columns):
        return None
    times = ", ".join(
        f"if(is_blank({cell}) OR id_text({cell}) = '0', NULL, {cell})" for cell in columns
    )
    return f"coalesce({times})"


def _read_events(work: Workspace, file: RawFile) -> ChosenColumns:
    """Return the columns of the --events table."""

    def either(column: Column) -> Column:
        """Return the column under the name that it has in the log, or else a usual one."""
        in_log = work.settings.column(column)
        return replace(column, patterns=[*in_log.patterns, *column.patterns], asked=in_log.asked)

    rating = replace(usual.RATING, patterns=usual.RATING.patterns[:-1])  # not "score"
    time = replace(usual.TIME, patterns=[*usual.TIME.patterns, *usual.SHOWN_TIME.patterns])
    columns = [
        *map(either, [usual.USER, usual.ITEM, time]),
        *map(work.settings.column, [rating, usual.REVIEW]),
    ]
    table = open_table(work, file, columns, work.settings.column_names.values())
    roles = find_roles(table, columns, has_titles=False)
    if len(labels := either(usual.LABEL).matches(table.names)) == 1:
        roles["label"] = labels[0]
    note_roles(table, roles)
    return table.select(**sql_columns(roles))
