"""Read and check one line of a dataset file, which is the header or a problem."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pytest_recprompt.data.clicks import (
    BIAS_RULE,
    CURVE_RULE,
    ClickLog,
    is_number,
    read_bias,
    read_curve,
)
from pytest_recprompt.data.problem import FEEDBACK_KEYS, HIDDEN_KEYS, Case, Item, ItemId, Problem
from pytest_recprompt.files import MAX_LINE

MAX_CANDIDATES = 1000
MAX_DEPTH = 32
MAX_GRADE = MAX_POSITION = 2**31 - 1

_REQUIRED_KEYS = ("user", "history", "candidates")
FORMAT_1_KEYS = (*_REQUIRED_KEYS, "positive", "user_type", "context", "meta")
_PROBLEM_KEYS = (*FORMAT_1_KEYS, "relevant", "id", "segments", "positions")
_CLICK_KEYS = ("position_bias", "examination", "click_rates", "click_slope")
FORMAT_3_KEYS = ("positions", "retriever_order", *_CLICK_KEYS)
_HEADER_KEYS = (
    *("format", "item", "domain", "retriever_order", *_CLICK_KEYS),
    *("source", "settings", "meta"),
)
_SPECIAL_ITEM_KEYS = HIDDEN_KEYS | FEEDBACK_KEYS
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


class BadLineError(Exception):
    """The cause of a refusal, before its file and line are added."""


class DatasetHeader(NamedTuple):
    """What a dataset's header says about all of its problems."""

    item: str
    domain: str
    retriever_order: bool
    click_log: ClickLog | None
    """None unless the header says that the problems come from a log."""


def is_header(row: Mapping[str, Any]) -> bool:
    return not row.keys() & {*_REQUIRED_KEYS, "positive", "relevant"}


def decode(line: str) -> dict[str, Any]:
    """Return a line's JSON object. Refuse repeated keys, NaN, and what is over a limit."""
    if len(line) > MAX_LINE:
        raise BadLineError("the line is over the limit of 16 MiB")
    try:
        row = json.loads(
            line, object_pairs_hook=_without_repeated_keys, parse_constant=_refuse_constant
        )
    except json.JSONDecodeError as error:
        raise BadLineError(
            f"bad JSON at column {error.colno} ({error.msg}); each line holds one whole object"
        ) from None
    except RecursionError:
        raise BadLineError(_TOO_DEEP) from None
    except ValueError:
        raise BadLineError("a number has too many digits") from None
    if not isinstance(row, dict):
        raise BadLineError("each line holds one JSON object, with no list around the lines")
    _check_depth(row)
    return row


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise BadLineError(f"the key {key!r} appears twice in one object")
    return result


def _refuse_constant(name: str) -> None:
    raise BadLineError(f"bad JSON: {name} is not a JSON value; write null or leave the key out")


def _check_depth(row: dict[str, Any]) -> None:
    level: list[Any] = [row]
    for _ in range(MAX_DEPTH):
        level = [
            value
            for part in level
            for value in (part.values() if type(part) is dict else part)
            if type(value) is dict or type(value) is list
        ]
        if not level:
            return
    raise BadLineError(_TOO_DEEP)


def _check_keys(row: Mapping[str, Any], known: Sequence[str]) -> None:
    for key in row:
        if key not in known:
            message = f"unknown key {key!r}; the keys of a problem are {', '.join(_PROBLEM_KEYS)}"
            if known is _HEADER_KEYS:  # the line may have been meant as either
                message += f"; those of a header are {', '.join(known)}"
            raise BadLineError(message)


def read_header(row: Mapping[str, Any]) -> DatasetHeader:
    _check_keys(row, _HEADER_KEYS)
    item = _name(row.get("item", "item"), '"item"')
    click_log = _click_log(row)
    # Format 2 had no such key, and `prepare impressions` kept the logged order.
    is_logged = row.get("source") == "impressions" or bool(click_log and click_log.bias != (0, 0))
    retriever_order = row.get("retriever_order", is_logged)
    if type(retriever_order) is not bool:
        raise BadLineError(
            f'"retriever_order" must be true or false, not {json.dumps(retriever_order)[:40]}'
        )
    domain = _name(row.get("domain", item), '"domain"')
    return DatasetHeader(item, domain, retriever_order, click_log)


def _click_log(header: Mapping[str, Any]) -> ClickLog | None:
    bias, curve, rates, slope = given = [*map(header.get, _CLICK_KEYS)]
    if all(value is None for value in given):
        is_logged = header.get("source") == "impressions"
        return ClickLog(has_positions=header.get("format") not in (1, 2)) if is_logged else None
    if bias is not None and curve is not None:
        raise BadLineError('give "position_bias" or "examination", not both')
    are_rates = type(rates) is list and all(rate is None or is_number(rate) for rate in rates)
    validity = [read_bias(bias), read_curve(curve), are_rates, is_number(slope)]
    rules = [BIAS_RULE, f"a list with {CURVE_RULE}", "a list of numbers", "a number"]
    for key, value, is_valid, rule in zip(_CLICK_KEYS, given, validity, rules, strict=True):
        if value is not None and not is_valid:
            raise BadLineError(f'"{key}" must be {rule}, not {json.dumps(value)[:40]}')
    return ClickLog(read_bias(bias), read_curve(curve) or (), tuple(rates or ()), slope)


def _name(value: object, what: str) -> str:
    """Return an id or a name as text. `what` says which, for the error."""
    if type(value) not in (str, int) or not str(value).strip():
        raise BadLineError(f"{what} must be text or a whole number, not {json.dumps(value)[:40]}")
    return str(value)


def read_case(row: Mapping[str, Any], dataset: str, header: DatasetHeader) -> Case:
    if "format" in row and is_header(row):
        raise BadLineError("a header belongs on the first line only")
    _check_keys(row, _PROBLEM_KEYS)
    for key in _REQUIRED_KEYS:
        if key not in row:
            raise BadLineError(f'the problem has no "{key}"')
    candidates = _items(row, "candidates")
    ids = _candidate_ids(candidates)
    user_type = row.get("user_type")
    problem = Problem(
        user=_name(row["user"], '"user"'),
        id="" if row.get("id") is None else _name(row["id"], '"id"'),
        user_type=None if user_type in (None, "") else _name(user_type, '"user_type"').strip(),
        history=_items(row, "history"),
        candidates=candidates,
        context=row.get("context"),
        segments=_segments(row.get("segments")),
        item=header.item,
        domain=header.domain,
    )
    grades = _grades(row, ids).items()
    relevant = {ids.get(name, name): grade for name, grade in grades if grade}
    positions = _positions(row.get("positions"), len(ids), header.click_log)
    return Case(dataset, problem, relevant, header.retriever_order, positions, header.click_log)


def _positions(given: Any, candidates: int, click_log: ClickLog | None) -> tuple[int, ...]:
    """Return where each candidate was shown. In a log, that is by default in the given order."""
    if given is None:
        given = range(1, candidates + 1) if click_log else ()
    elif type(given) is not list or len(given) != candidates:
        raise BadLineError(
            f'"positions" must be a list with a place for each of the {candidates:,} candidates'
        )
    else:
        for place in given:
            if type(place) not in (int, float) or not 1 <= place <= MAX_POSITION or place % 1:
                raise BadLineError(
                    f"a position must be a whole number from 1, not {json.dumps(place)[:40]}; "
                    "the first place is 1, and an item that was not shown is not a candidate"
                )
    if click_log and 0 < (covered := len(click_log.examination)) < max(given):
        raise BadLineError(
            f"a candidate was shown at place {max(given):,}, but the examination curve ends at "
            f"place {covered:,}. Give it a value for every place"
        )
    return _shared_positions(tuple(given))


@lru_cache(maxsize=1024)
def _shared_positions(positions: tuple[float, ...]) -> tuple[int, ...]:
    """Return one tuple for equal positions, since most requests of a log have the same ones."""
    return tuple(map(int, positions))


def _candidate_ids(candidates: Sequence[Item]) -> dict[str, ItemId]:
    """Check the candidates, and return each id by its text, since 7 and "7" are one item."""
    if not 1 <= len(candidates) <= MAX_CANDIDATES:
        raise BadLineError(
            f"a problem has 1 to {MAX_CANDIDATES:,} candidates, not {len(candidates):,}"
        )
    ids: dict[str, ItemId] = {}
    for number, item in enumerate(candidates, 1):
        name = _name(item.get("id"), f'the "id" of candidate {number}')
        if name in ids:
            raise BadLineError(f"candidate {name!r} is repeated")
        if item.keys() <= HIDDEN_KEYS:
            raise BadLineError(f'candidate {name!r} has nothing to show, such as a "title"')
        ids[name] = item["id"]
    return ids


def _grades(row: Mapping[str, Any], ids: Mapping[str, ItemId]) -> dict[str, int]:
    match row:
        case {"positive": _, "relevant": _}:
            raise BadLineError('give "positive" or "relevant", not both')
        case {"positive": positive}:
            if (name := _name(positive, '"positive"')) not in ids:
                raise BadLineError(f"the positive {name!r} is not the id of a candidate")
            return {name: 1}
        case {"relevant": list(items)}:
            return {_name(item, "a relevant id"): 1 for item in items}
        case {"relevant": dict(grades)}:
            return {name: _grade(name, grade) for name, grade in grades.items()}
        case {"relevant": _}:
            raise BadLineError(
                '"relevant" must be a list of ids, or ids with their grades, like {"b2": 3}'
            )
    raise BadLineError('the problem has no "relevant", and no "positive"')


def _grade(name: str, grade: Any) -> int:
    if type(grade) not in (int, float) or not 0 <= grade <= MAX_GRADE or grade % 1:
        raise BadLineError(
            f"the grade of {name!r} must be a whole number from 0, not {json.dumps(grade)[:40]}"
        )
    return int(grade)


def _segments(given: Any) -> dict[str, str]:
    if not isinstance(given, dict | None):
        raise BadLineError('"segments" must be an object, like {"country": "JP"}')
    segments = {}
    for name, value in sorted((given or {}).items()):
        if not name.strip() or "=" in name:
            raise BadLineError(f"a segment's name cannot be empty or hold '=', as {name!r} does")
        if value not in (None, ""):
            value = json.dumps(value) if type(value) is bool else value
            segments[name] = _name(value, f"the segment {name!r}").strip()
    return segments


def _items(row: Mapping[str, Any], part: str) -> list[Item]:
    items = row[part]
    if type(items) is not list or any(type(item) is not dict for item in items):
        raise BadLineError(
            f'"{part}" must be a list of objects, like {{"id": "b7", "title": "Dune"}}'
        )
    # "Popularity" or "ID" would be shown to the model, unlike the key that was meant.
    for key in sorted(set().union(*items) - _SPECIAL_ITEM_KEYS):
        if (meant := key.strip().lower()) in _SPECIAL_ITEM_KEYS:
            raise BadLineError(
                f"an item has the key {key!r}; write {meant!r}, or name it otherwise"
            )
    return items
