"""The dataset file: JSON Lines, an optional header and then a problem a line."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_recprompt.data.problem import FEEDBACK_KEYS, HIDDEN_KEYS, Case, Item, Problem
from pytest_recprompt.errors import RecpromptError, check_format
from pytest_recprompt.files import json_line, read_lines, write_whole

FORMAT = 1
MIN_CANDIDATES, MAX_CANDIDATES = 2, 100
MAX_DEPTH = 32
MAX_LINE = 16 * 2**20

_REQUIRED_KEYS = ("user", "history", "candidates", "positive")
_PROBLEM_KEYS = (*_REQUIRED_KEYS, "user_type", "context", "meta")
_HEADER_KEYS = ("format", "item", "domain", "source", "settings", "meta")
_SPECIAL_ITEM_KEYS = HIDDEN_KEYS | FEEDBACK_KEYS
_ENOUGH_TO_TELL = 5  # problems; in fewer, a key may be the positive's alone by chance
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


class _BadLineError(Exception):
    """The cause of a refusal, before its file and line are added."""


def read_dataset(path: Path) -> list[Case]:
    words: dict[str, str] | None = None
    cases: list[Case] = []
    first_lines: dict[str, int] = {}
    spellings: dict[str, str] = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            row = _decode(line)
            if words is None and not row.keys() & _REQUIRED_KEYS:
                check_format(row.get("format", FORMAT), FORMAT, f"{path}:{number}")
                words = _header_words(row)
                continue
            words = words or {}
            case = _case(row, path.stem, words)
            user, user_type = case.problem.user, case.problem.user_type
            if (first := first_lines.setdefault(user, number)) != number:
                raise _BadLineError(f"user {user!r} is repeated from line {first}")
            if (
                user_type
                and (seen := spellings.setdefault(user_type.lower(), user_type)) != user_type
            ):
                raise _BadLineError(f"user type {user_type!r} is spelt {seen!r} on an earlier line")
            cases.append(case)
        except _BadLineError as cause:
            raise RecpromptError(f"{path}:{number}: {cause}.") from None
    if not cases:
        raise RecpromptError(f"{path}: the dataset has no problems.")
    if len(cases) >= _ENOUGH_TO_TELL and (key := _giveaway(cases)):
        raise RecpromptError(
            f"{path}: in every problem the positive alone has the key {key!r}, so a model would "
            'see the answer. Remove it, or move it into the item\'s "meta".'
        )
    return cases


def write_dataset(
    path: Path, header: Mapping[str, object], problems: Iterable[Mapping[str, object]]
) -> None:
    write_whole(path, map(json_line, [{"format": FORMAT, **header}, *problems]))


def first_users(cases: Sequence[Case], limit: int | None) -> list[Case]:
    """The first `limit` users of each user type."""
    taken: Counter[str | None] = Counter()
    kept = []
    for case in cases:
        taken[case.problem.user_type] += 1
        if limit is None or taken[case.problem.user_type] <= limit:
            kept.append(case)
    return kept


def _giveaway(cases: Sequence[Case]) -> str | None:
    keys = set(cases[0].problem.candidates[cases[0].positive - 1]) - HIDDEN_KEYS
    for case in cases:
        for number, item in enumerate(case.problem.candidates, 1):
            keys = keys & item.keys() if number == case.positive else keys - item.keys()
        if not keys:
            break
    return min(keys, default=None)


def _decode(line: str) -> dict[str, Any]:
    if len(line) > MAX_LINE:
        raise _BadLineError("the line is over the limit of 16 MiB")
    try:
        row = json.loads(line, object_pairs_hook=_object, parse_constant=_not_a_number)
    except json.JSONDecodeError as error:
        raise _BadLineError(
            f"bad JSON at column {error.colno} ({error.msg}); each line holds one whole object"
        ) from None
    except RecursionError:
        raise _BadLineError(_TOO_DEEP) from None
    except ValueError:
        raise _BadLineError("a number has too many digits") from None
    if not isinstance(row, dict):
        raise _BadLineError("each line holds one JSON object, with no list around the lines")
    _check_depth(row.values(), MAX_DEPTH - 1)
    return row


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _BadLineError(f"the key {key!r} appears twice in one object")
    return result


def _not_a_number(name: str) -> None:
    raise _BadLineError(f"bad JSON: {name} is no JSON value; write null or leave the key out")


def _check_depth(values: Iterable[Any], room: int) -> None:
    for value in values:
        if type(value) is dict or type(value) is list:
            if not room:
                raise _BadLineError(_TOO_DEEP)
            _check_depth(value.values() if type(value) is dict else value, room - 1)


def _check_keys(row: Mapping[str, Any], known: Sequence[str], what: str) -> None:
    for key in row:
        if key not in known:
            raise _BadLineError(f"unknown key {key!r}; the keys of {what} are {', '.join(known)}")


def _header_words(row: Mapping[str, Any]) -> dict[str, str]:
    _check_keys(row, _HEADER_KEYS, f"a problem are {', '.join(_PROBLEM_KEYS)}; those of a header")
    item = _name(row.get("item", "item"), '"item"')
    return {"item": item, "domain": _name(row.get("domain", item), '"domain"')}


def _name(value: object, what: str) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise _BadLineError(f"{what} must be text or a whole number, not {json.dumps(value)[:40]}")
    return str(value)


def _case(row: Mapping[str, Any], dataset: str, words: Mapping[str, str]) -> Case:
    if "format" in row and not row.keys() & _REQUIRED_KEYS:
        raise _BadLineError("a header belongs on the first line only")
    _check_keys(row, _PROBLEM_KEYS, "a problem")
    for key in _REQUIRED_KEYS:
        if key not in row:
            raise _BadLineError(f'the problem has no "{key}"')
    candidates = _items(row, "candidates")
    if not MIN_CANDIDATES <= len(candidates) <= MAX_CANDIDATES:
        raise _BadLineError(
            f"a problem has {MIN_CANDIDATES} to {MAX_CANDIDATES} candidates, not {len(candidates)}"
        )
    numbers: dict[str, int] = {}
    for number, item in enumerate(candidates, 1):
        name = _name(item.get("id"), f'the "id" of candidate {number}')
        if numbers.setdefault(name, number) != number:
            raise _BadLineError(f"candidate {name!r} is repeated")
        if item.keys() <= HIDDEN_KEYS:
            raise _BadLineError(f'candidate {name!r} has nothing to show, such as a "title"')
    positive = _name(row["positive"], '"positive"')
    if positive not in numbers:
        raise _BadLineError(f"the positive {positive!r} is not the id of a candidate")
    user_type = row.get("user_type")
    problem = Problem(
        user=_name(row["user"], '"user"'),
        user_type=None if user_type in (None, "") else _name(user_type, '"user_type"').strip(),
        history=_items(row, "history"),
        candidates=candidates,
        context=row.get("context"),
        **words,
    )
    return Case(dataset, problem, numbers[positive])


def _items(row: Mapping[str, Any], part: str) -> list[Item]:
    items = row[part]
    if type(items) is not list or any(type(item) is not dict for item in items):
        raise _BadLineError(
            f'"{part}" must be a list of objects, like {{"id": "b7", "title": "Dune"}}'
        )
    # "Popularity" or "ID" would be shown to the model, unlike the key that was meant.
    for key in sorted(set().union(*items) - _SPECIAL_ITEM_KEYS):
        if (meant := key.strip().lower()) in _SPECIAL_ITEM_KEYS:
            raise _BadLineError(
                f"an item has the key {key!r}; write {meant!r}, or name it otherwise"
            )
    return items
