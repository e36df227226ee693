"""Declare and check the options of `recprompt prepare`."""

import codecs
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pytest_recprompt.data.clicks import BIAS_RULE, CURVE_RULE, read_bias, read_curve
from pytest_recprompt.data.lines import MAX_CANDIDATES
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.impressions.requests import normal_label
from pytest_recprompt.prepare.settings import LIKED, Settings
from pytest_recprompt.prepare.times import read_moment

_PAPER_CANDIDATES = 10
_SEPARATOR_NAMES = {"space": " ", "tab": "\t", "\\t": "\t", "\\x01": "\x01", "\\001": "\x01"}

# What the column of each role holds, for the help of --ROLE-column.
_ROLES = {
    "user": "of users' ids",
    "item": "of items' ids in the log, or of lists of those shown",
    "time": "of times",
    "rating": "of ratings; '' for none",
    "review": "of reviews; '' for none",
    "id": "of items' ids in the items file",
    "title": "of items' titles",
}
_IMPRESSION_ROLES = {
    "request": "of requests' ids, in impressions; '' for a request per user and time",
    "label": "that says what the user did, or lists the items clicked, in impressions",
    "position": "of positions, in impressions; '' for the order of the rows",
    "order": "of ranks by which prompts get the candidates, if that is not the order shown",
    "shuffled": "that marks the requests shown in random order, to measure the position bias on",
}


def _sizes(_: click.Context, option: click.Parameter, text: str) -> tuple[int, int | None]:
    if found := re.fullmatch(r"(\d{1,9})(?:[-,:. ]+(\d{1,9})|[-+])?", text.strip()):
        fewest, most = int(found[1]), int(found[2]) if found[2] else None
        if fewest >= 2 and (option.name == "heavy" if most is None else most >= fewest):
            return fewest, most
    raise click.BadParameter("give the fewest and the most items, from 2 up, as in 6-11.")


def _grades(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    grades: dict[str, int] = {}
    for pair in filter(str.strip, re.split("[,;]", ",".join(texts))):
        if not (found := re.fullmatch(r"\s*(\S.*?)\s*[=:]\s*([0-9]{1,9})\s*", pair)):
            raise click.BadParameter("give labels and whole numbers, as in click=1,purchase=3.")
        if normal_label(found[1]) in map(normal_label, grades):
            raise click.BadParameter(f"{found[1]!r} is given twice.")
        grades[found[1]] = int(found[2])
    return grades


def _read_by(read: Callable[[str], Any], advice: str) -> Callable[[str], Any]:
    """Return an option's type. It gives the advice if `read` returns None or raises."""

    def convert(text: str) -> Any:
        with suppress(ValueError, LookupError):
            if (value := read(text)) is not None:
                return value
        raise click.BadParameter(f"give {advice}.")

    return convert


def _encoding(name: str) -> str:
    "".encode(name or "utf-8")  # unlike lookup(), this refuses codecs that are not for text
    return name and codecs.lookup(name).name


def _curve(text: str) -> tuple[float, ...] | None:
    return read_curve([*map(float, re.findall(r"[^\s,\[\]]+", text))])


def _separator(text: str) -> str | None:
    text = _SEPARATOR_NAMES.get(text.lower(), text)
    return text if re.fullmatch(r'[^"\w\r\n]+', text) and len(text.encode()) <= 4 else None


def _moment(text: str) -> str:
    read_moment(text.strip())
    return text.strip()


_SEPARATOR = _read_by(_separator, "one to four punctuation marks, or the word space or tab")
_MOMENT = _read_by(_moment, "a time like 2025-03-01 or 2025-03-01T09:30+09:00")
_NUMBER = _read_by(lambda text: float(text) if math.isfinite(float(text)) else None, "a number")
_WORD = _read_by(lambda text: text if text.strip() else None, "a word")
_FILE = click.Path(dir_okay=False, path_type=Path)


def _option(usage: str, help: str, **settings: Any) -> click.Option:
    """Return an option from its flag and the name of its value, as in "--since TIME"."""
    flag, _, metavar = usage.partition(" ")
    return click.Option([flag], metavar=metavar or None, help=help, **settings)


def _count(flag: str, default: int, least: int, most: int, help: str) -> click.Option:
    return _option(f"{flag} N", help, default=default, type=click.IntRange(least, most))


def _columns(roles: dict[str, str]) -> list[click.Option]:
    return [_option(f"--{role}-column NAME", f"The column {what}.") for role, what in roles.items()]


_FOR_ALL = [
    click.Option(["-o", "--output"], required=True, type=_FILE, help="The dataset file to write."),
    _count("--users", 100, 1, 10**9, "Users of each type; in impressions, in all."),
    _option("--seed", "Decides the users, ties and negatives.", default=0),
    _count("--history", 50, 1, 1000, "The most history items to show."),
    _option(
        "--candidates N",
        "Candidates in a problem, the positive included. In impressions, the first N that were "
        f"shown.  [default: {_PAPER_CANDIDATES}; in impressions, {MAX_CANDIDATES}]",
        type=click.IntRange(2, MAX_CANDIDATES),
    ),
    _option(
        "--since TIME",
        "Make problems only from this time on, such as 2025-03-01. Histories go back further.",
        type=_MOMENT,
    ),
    _option("--until TIME", "Make problems only before this time.", type=_MOMENT),
    _option(
        "--hash-users",
        "Write users' and requests' ids as hashes, with the key in RECPROMPT_HASH_KEY.",
        is_flag=True,
    ),
    _option(
        "--show NAME",
        "A column to show after the title, in place of the usual ones. Repeat it for more.",
        multiple=True,
    ),
    _count("--max-chars", 1200, 20, 100_000, "Cut each text at this length."),
    _option("--item-word TEXT", "What prompts call an item: product, song.", type=_WORD),
    _option("--domain TEXT", 'The word in "an expert in ... recommendation".', type=_WORD),
    _option(
        "--date-order",
        "The order of day, month and year in dates like 01/02/2024.",
        type=click.Choice(["dmy", "mdy", "ymd"], case_sensitive=False),
    ),
    _option("--time-format", "A strptime format, or 'number' for times in any one unit."),
    _option(
        "--separator TEXT",
        "A CSV file's separator, if it is not a comma, a semicolon, a tab or a bar.",
        type=_SEPARATOR,
    ),
    _option(
        "--encoding TEXT",
        "The encoding of text files that are not UTF-8.",
        type=_read_by(_encoding, "a name that Python knows, such as cp1250"),
    ),
    *_columns(_ROLES),
]
_FOR_IMPRESSIONS = [
    *_columns(_IMPRESSION_ROLES),
    _option(
        "--grades NAME=N,...",
        "Impressions: the grade of each label, or of each yes/no column: click=1,purchase=3.",
        multiple=True,
        callback=_grades,
    ),
    _option(
        "--position-bias B[..B]",
        "Impressions: users see place p with probability p to the power of -B. "
        "Give 1, a range such as 0.6..1.2, or 0 if the labels are judgments and not clicks.",
        type=_read_by(read_bias, BIAS_RULE),
    ),
    _option(
        "--examination P,P,...",
        "Impressions: the probability that users see each place, in place of --position-bias.",
        type=_read_by(_curve, CURVE_RULE),
    ),
    _option(
        "--segment NAME",
        "Impressions: a column to slice reports and gates by. Repeat it for more.",
        multiple=True,
    ),
    _option(
        "--context NAME",
        "Impressions: a column for your own prompts, such as the query. Repeat it for more.",
        multiple=True,
    ),
    _option(
        "--events",
        "Impressions: a log of user, item and time to take the histories from.",
        type=click.Path(exists=True, path_type=Path),
    ),
    _option(
        "--list-separator TEXT",
        "Impressions: what stands between the items where a cell lists them, such as '|'.",
        type=_SEPARATOR,
    ),
]
_FOR_THE_PAPERS_PROTOCOL = [
    _option(
        "--light MIN-MAX",
        "A light user's distinct items, the positive included.",
        default="6-11",
        callback=_sizes,
    ),
    _option(
        "--heavy MIN[-MAX]",
        "A heavy user's distinct items, the positive included.",
        default="31",
        callback=_sizes,
    ),
    _option(
        "--cut-light",
        "Make light users of those in between, by cutting their histories.",
        is_flag=True,
    ),
    _option(
        "--min-rating FLOAT",
        f"The lowest rating of the positive; 0 for any.  [default: {LIKED} of five stars]",
        type=_NUMBER,
    ),
    _option(
        "--negatives",
        "Draw all negatives with the same chance, or by their popularity.",
        default="uniform",
        type=click.Choice(["uniform", "popularity"], case_sensitive=False),
    ),
    _option(
        "--no-future",
        "Take negatives and popularity only from the rows before each positive.",
        is_flag=True,
    ),
    _option(
        "--train-out",
        "Also write a CSV of user,item,time to train a baseline on, without the answers.",
        type=_FILE,
    ),
]
OPTIONS: list[click.Parameter] = [*_FOR_ALL, *_FOR_IMPRESSIONS, *_FOR_THE_PAPERS_PROTOCOL]


def read_settings(format_name: str, options: dict[str, Any]) -> Settings:
    """Return the options as one record. Refuse those that clash, or that the format cannot use."""
    is_impressions = format_name == "impressions"
    _refuse_unused(is_impressions)
    names = {role: options.pop(f"{role}_column") for role in _ROLES | _IMPRESSION_ROLES}
    options["candidates"] = options["candidates"] or (
        MAX_CANDIDATES if is_impressions else _PAPER_CANDIDATES
    )
    options["segments"] = options.pop("segment")
    given = {role: name for role, name in names.items() if name is not None}
    settings = Settings(column_names=given, **options)
    if settings.light[1] >= settings.heavy[0]:
        raise RecpromptError("--light must end below where --heavy starts.")
    if sum(map(bool, [settings.position_bias, settings.examination, names["shuffled"]])) > 1:
        raise RecpromptError(
            "Give only one of --position-bias, --examination and --shuffled-column."
        )
    return settings


def _refuse_unused(is_impressions: bool) -> None:
    context = click.get_current_context()
    unused = {option.name: "is for `recprompt prepare impressions`" for option in _FOR_IMPRESSIONS}
    if is_impressions:
        cause = "`prepare impressions` takes the candidates and their labels from the log"
        unused = {option.name: f"has no use here: {cause}" for option in _FOR_THE_PAPERS_PROTOCOL}
        if not context.params["events"]:
            unused["rating_column"] = unused["review_column"] = "is used only with --events"
    elif context.params["label_column"] == "":  # for a table that only looks like impressions
        del unused["label_column"]
    for option in OPTIONS:
        is_given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_given and option.name in unused:
            raise RecpromptError(f"{option.opts[0]} {unused[option.name]}.")
