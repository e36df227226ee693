"""Declare and check the options of `recprompt prepare`."""

import codecs
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from pytest_recprompt.data.clicks import BIAS_RULE, CURVE_RULE, read_bias, read_curve
from pytest_recprompt.data.lines import MAX_CANDIDATES
from pytest_recprompt.prepare.impressions.requests import normal_label
from pytest_recprompt.prepare.settings import LIKED, SampleSettings
from pytest_recprompt.prepare.times import read_moment
from pytest_recprompt.text import SURROGATES

# Options for `prepare impressions` alone, and those that it has no use for.
IMPRESSIONS_ONLY = (
    *("request_column", "label_column", "position_column", "order_column", "shuffled_column"),
    *("grades", "segments", "context", "events", "position_bias", "examination", "list_separator"),
)
NOT_FOR_IMPRESSIONS = (
    *("light", "heavy", "cut_light", "min_rating"),
    *("negatives", "no_future", "train_out"),
)

_DEFAULT = SampleSettings()
_SEPARATOR_NAMES = {"space": " ", "tab": "\t", "\\t": "\t", "\\x01": "\x01", "\\001": "\x01"}

ROLES = {
    "user": "of users' ids",
    "item": "of items' ids in the log, or of lists of those shown",
    "time": "of times",
    "rating": "of ratings; '' for none",
    "review": "of reviews; '' for none",
    "id": "of items' ids in the items file",
    "title": "of items' titles",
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


def _encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")  # unlike lookup(), this refuses codecs that are not for text
    except (LookupError, UnicodeError):
        raise click.BadParameter("give a name that Python knows, such as cp1250.") from None
    return name and codecs.lookup(name).name


def _grades(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    grades: dict[str, int] = {}
    for pair in filter(str.strip, re.split("[,;]", ",".join(texts))):
        if not (found := re.fullmatch(r"\s*(\S.*?)\s*[=:]\s*([0-9]{1,9})\s*", pair)):
            raise click.BadParameter("give labels and whole numbers, as in click=1,purchase=3.")
        if normal_label(found[1]) in map(normal_label, grades):
            raise click.BadParameter(f"{found[1]!r} is given twice.")
        grades[found[1]] = int(found[2])
    return grades


def _bias(_: click.Context, __: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is not None and not read_bias(text):
        raise click.BadParameter(f"give {BIAS_RULE}.")
    return read_bias(text)


def _curve(_: click.Context, __: click.Parameter, text: str | None) -> tuple[float, ...]:
    if text is None:
        return ()
    with suppress(ValueError):
        if curve := read_curve([*map(float, re.findall(r"[^\s,\[\]]+", text))]):
            return curve
    raise click.BadParameter(f"give {CURVE_RULE}.")


def _separator(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    text = _SEPARATOR_NAMES.get(text.lower(), text)
    if not re.fullmatch(rf'[^"\w\r\n{SURROGATES}]+', text) or len(text.encode()) > 4:
        raise click.BadParameter("give one to four signs, or space or tab.")
    return text


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    try:
        if text is not None:
            read_moment(text := text.strip())
    except ValueError:
        raise click.BadParameter("give a time like 2025-03-01 or 2025-03-01T09:30+09:00.") from None
    return text


def _finite(_: click.Context, __: click.Parameter, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter("give a number.")
    return number


def _word(_: click.Context, __: click.Parameter, word: str | None) -> str | None:
    if word is not None and not word.strip():
        raise click.BadParameter("give a word.")
    return word


def _count(flag: str, default: int, least: int, most: int, text: str) -> Any:
    return click.option(
        flag, default=default, type=click.IntRange(least, most), metavar="N", help=text
    )


_OPTIONS = [
    _count("--users", _DEFAULT.users, 1, 10**9, "Users of each type; in impressions, in all."),
    click.option(
        "--grades",
        multiple=True,
        callback=_grades,
        metavar="NAME=N,...",
        help="Impressions: the grade of each label, or of each yes/no column: click=1,purchase=3.",
    ),
    click.option(
        "--position-bias",
        callback=_bias,
        metavar="B[..B]",
        help="Impressions: users see place p with probability p to the power of -B. "
        "Give 1, a range such as 0.6..1.2, or 0 if the labels are judgments and not clicks.",
    ),
    click.option(
        "--examination",
        callback=_curve,
        metavar="P,P,...",
        help="Impressions: the probability that users see each place, in place of --position-bias.",
    ),
    click.option(
        "--segment",
        "segments",
        multiple=True,
        metavar="NAME",
        help="Impressions: a column to slice reports and gates by. Repeat it for more.",
    ),
    click.option(
        "--context",
        multiple=True,
        metavar="NAME",
        help="Impressions: a column for your own prompts, such as the query. Repeat it for more.",
    ),
    click.option(
        "--events",
        type=click.Path(exists=True, path_type=Path),
        help="Impressions: a log of user, item and time to take the histories from.",
    ),
    click.option(
        "--since",
        callback=_moment,
        metavar="TIME",
        help="Make problems only from this time on, such as 2025-03-01. Histories go back further.",
    ),
    click.option(
        "--until", callback=_moment, metavar="TIME", help="Make problems only before this time."
    ),
    click.option(
        "--hash-users",
        is_flag=True,
        help="Write users' and requests' ids as hashes, with the key in RECPROMPT_HASH_KEY.",
    ),
    click.option("--seed", default=_DEFAULT.seed, help="Decides the users, ties and negatives."),
    click.option(
        "--light",
        default="{}-{}".format(*_DEFAULT.light),
        callback=_sizes,
        metavar="MIN-MAX",
        help="A light user's distinct items, the positive included.",
    ),
    click.option(
        "--heavy",
        default=str(_DEFAULT.heavy[0]),
        callback=_sizes,
        metavar="MIN[-MAX]",
        help="A heavy user's distinct items, the positive included.",
    ),
    click.option(
        "--cut-light",
        is_flag=True,
        help="Make light users of those in between, by cutting their histories.",
    ),
    _count("--history", _DEFAULT.history, 1, 1000, "The most history items to show."),
    click.option(
        "--candidates",
        type=click.IntRange(2, MAX_CANDIDATES),
        metavar="N",
        help="Candidates in a problem, the positive included. "
        "In impressions, the first N that were shown.  "
        f"[default: {_DEFAULT.candidates}; in impressions, {MAX_CANDIDATES}]",
    ),
    click.option(
        "--min-rating",
        type=float,
        callback=_finite,
        help=f"The lowest rating of the positive; 0 for any.  [default: {LIKED} of five stars]",
    ),
    click.option(
        "--negatives",
        default=_DEFAULT.negatives,
        type=click.Choice(["uniform", "popularity"], case_sensitive=False),
        help="Draw all negatives with the same chance, or by their popularity.",
    ),
    click.option(
        "--no-future",
        is_flag=True,
        help="Take negatives and popularity only from the rows before each positive.",
    ),
    click.option(
        "--train-out",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Also write a CSV of user,item,time to train a baseline on, without the answers.",
    ),
    _count("--max-chars", _DEFAULT.max_chars, 20, 100_000, "Cut each text at this length."),
    click.option("--item-word", callback=_word, help="What prompts call an item: product, song."),
    click.option("--domain", callback=_word, help='The word in "an expert in ... recommendation".'),
    click.option(
        "--date-order",
        type=click.Choice(["dmy", "mdy", "ymd"], case_sensitive=False),
        help="The order of day, month and year in dates like 01/02/2024.",
    ),
    click.option("--time-format", help="A strptime format, or 'number' for times in any one unit."),
    click.option(
        "--separator",
        callback=_separator,
        help="A CSV file's separator, if it is not a comma, a semicolon, a tab or a bar.",
    ),
    click.option(
        "--list-separator",
        callback=_separator,
        help="Impressions: what stands between the items where a cell lists them, such as '|'.",
    ),
    click.option(
        "--encoding", callback=_encoding, help="The encoding of text files that are not UTF-8."
    ),
    *(
        click.option(f"--{role}-column", metavar="NAME", help=f"The column {holding}.")
        for role, holding in ROLES.items()
    ),
    click.option(
        "--show",
        multiple=True,
        metavar="NAME",
        help="A column to show after the title, in place of the usual ones. Repeat it for more.",
    ),
]


def prepare_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
