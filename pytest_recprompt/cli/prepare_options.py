"""Declare and check the options of `recprompt prepare`."""

import codecs
import math
import re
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
    *("grades", "segment", "context", "events", "position_bias", "examination", "list_separator"),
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


def _grades(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    grades: dict[str, int] = {}
    for pair in filter(str.strip, re.split("[,;]", ",".join(texts))):
        if not (found := re.fullmatch(r"\s*(\S.*?)\s*[=:]\s*([0-9]{1,9})\s*", pair)):
            raise click.BadParameter("give labels and whole numbers, as in click=1,purchase=3.")
        if normal_label(found[1]) in map(normal_label, grades):
            raise click.BadParameter(f"{found[1]!r} is given twice.")
        grades[found[1]] = int(found[2])
    return grades


def _encoding(name: str) -> str:
    try:
        "".encode(name or "utf-8")  # unlike lookup(), this refuses codecs that are not for text
    except (LookupError, UnicodeError):
        raise click.BadParameter("give a name that Python knows, such as cp1250.") from None
    return name and codecs.lookup(name).name


def _bias(text: str) -> tuple[float, float]:
    if bias := read_bias(text):
        return bias
    raise click.BadParameter(f"give {BIAS_RULE}.")


def _curve(text: str) -> tuple[float, ...]:
    with suppress(ValueError):
        if curve := read_curve([*map(float, re.findall(r"[^\s,\[\]]+", text))]):
            return curve
    raise click.BadParameter(f"give {CURVE_RULE}.")


def _separator(text: str) -> str:
    text = _SEPARATOR_NAMES.get(text.lower(), text)
    if not re.fullmatch(rf'[^"\w\r\n{SURROGATES}]+', text) or len(text.encode()) > 4:
        raise click.BadParameter("give one to four punctuation marks, or the word space or tab.")
    return text


def _moment(text: str) -> str:
    try:
        read_moment(text.strip())
    except ValueError:
        raise click.BadParameter("give a time like 2025-03-01 or 2025-03-01T09:30+09:00.") from None
    return text.strip()


def _finite(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise click.BadParameter("give a number.")


def _word(text: str) -> str:
    if not text.strip():
        raise click.BadParameter("give a word.")
    return text


def _option(usage: str, help: str, **settings: Any) -> click.Option:
    """Return an option from its flag and the name of its value, as in "--since TIME"."""
    flag, _, metavar = usage.partition(" ")
    return click.Option([flag], metavar=metavar or None, help=help, **settings)


def _count(flag: str, default: int, least: int, most: int, help: str) -> click.Option:
    return _option(f"{flag} N", help, default=default, type=click.IntRange(least, most))


_FILE = click.Path(dir_okay=False, path_type=Path)

OPTIONS: list[click.Parameter] = [
    click.Option(["-o", "--output"], required=True, type=_FILE, help="The dataset file to write."),
    _count("--users", _DEFAULT.users, 1, 10**9, "Users of each type; in impressions, in all."),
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
        type=_bias,
    ),
    _option(
        "--examination P,P,...",
        "Impressions: the probability that users see each place, in place of --position-bias.",
        type=_curve,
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
        "--since TIME",
        "Make problems only from this time on, such as 2025-03-01. Histories go back further.",
        type=_moment,
    ),
    _option("--until TIME", "Make problems only before this time.", type=_moment),
    _option(
        "--hash-users",
        "Write users' and requests' ids as hashes, with the key in RECPROMPT_HASH_KEY.",
        is_flag=True,
    ),
    _option("--seed", "Decides the users, ties and negatives.", default=_DEFAULT.seed),
    _option(
        "--light MIN-MAX",
        "A light user's distinct items, the positive included.",
        default="{}-{}".format(*_DEFAULT.light),
        callback=_sizes,
    ),
    _option(
        "--heavy MIN[-MAX]",
        "A heavy user's distinct items, the positive included.",
        default=str(_DEFAULT.heavy[0]),
        callback=_sizes,
    ),
    _option(
        "--cut-light",
        "Make light users of those in between, by cutting their histories.",
        is_flag=True,
    ),
    _count("--history", _DEFAULT.history, 1, 1000, "The most history items to show."),
    _option(
        "--candidates N",
        "Candidates in a problem, the positive included. In impressions, the first N that were "
        f"shown.  [default: {_DEFAULT.candidates}; in impressions, {MAX_CANDIDATES}]",
        type=click.IntRange(2, MAX_CANDIDATES),
    ),
    _option(
        "--min-rating FLOAT",
        f"The lowest rating of the positive; 0 for any.  [default: {LIKED} of five stars]",
        type=_finite,
    ),
    _option(
        "--negatives",
        "Draw all negatives with the same chance, or by their popularity.",
        default=_DEFAULT.negatives,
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
    _count("--max-chars", _DEFAULT.max_chars, 20, 100_000, "Cut each text at this length."),
    _option("--item-word TEXT", "What prompts call an item: product, song.", type=_word),
    _option("--domain TEXT", 'The word in "an expert in ... recommendation".', type=_word),
    _option(
        "--date-order",
        "The order of day, month and year in dates like 01/02/2024.",
        type=click.Choice(["dmy", "mdy", "ymd"], case_sensitive=False),
    ),
    _option("--time-format", "A strptime format, or 'number' for times in any one unit."),
    _option(
        "--separator TEXT",
        "A CSV file's separator, if it is not a comma, a semicolon, a tab or a bar.",
        type=_separator,
    ),
    _option(
        "--list-separator TEXT",
        "Impressions: what stands between the items where a cell lists them, such as '|'.",
        type=_separator,
    ),
    _option("--encoding TEXT", "The encoding of text files that are not UTF-8.", type=_encoding),
    *(_option(f"--{role}-column NAME", f"The column {holds}.") for role, holds in ROLES.items()),
    _option(
        "--show NAME",
        "A column to show after the title, in place of the usual ones. Repeat it for more.",
        multiple=True,
    ),
]
