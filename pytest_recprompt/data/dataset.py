"""Read and write datasets. A file is JSON Lines: an optional header, then a problem a line."""

import json
import marshal
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from pytest_recprompt.data.clicks import BIAS_RULE, ClickLog, click_rates, fit_slope, read_bias
from pytest_recprompt.data.lines import (
    FORMAT_1_KEYS,
    FORMAT_3_KEYS,
    BadLineError,
    decode,
    is_header,
    read_case,
    read_header,
)
from pytest_recprompt.data.problem import HIDDEN_KEYS, Case, Item, Problem
from pytest_recprompt.errors import RecpromptError, check_format
from pytest_recprompt.files import MAX_FILE_BYTES, json_line, read_lines, write_whole

FORMAT = 3

_ENOUGH_TO_TELL = 5  # problems; in fewer, the positive may be alone in having a key by chance
_GIVEAWAY_SHARE = 0.8  # of the problems
_MOST_CHECKED = 200  # problems, spread over the dataset
_MOST_SHARED = 200_000  # items


@dataclass(frozen=True)
class DatasetFile:
    """A dataset that is read from its file only when a cell needs it."""

    name: str
    path: Path

    def __str__(self) -> str:
        return str(self.path)


class Dataset:
    """Problems in memory, for `Study(datasets=...)`. Each is a mapping like a line of a file:

    Dataset("clicks", [{"user": "u1", "history": [], "candidates": [...], "relevant": ["b2"]}])

    Give `retriever_order=True` if the candidates are in a retriever's order, and not shuffled.

    If the relevant items are clicks, give the `position_bias`: users see place p with probability
    p ** -position_bias. It may be a range, such as `(0.6, 1.2)`, and 0 says that the labels are
    judgments. A problem without "positions" is then taken to have been shown in its given order.
    """

    def __init__(
        self,
        name: str,
        problems: Iterable[Mapping[str, Any]],
        *,
        retriever_order: bool = False,
        position_bias: float | tuple[float, float] | str | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise RecpromptError(f"A dataset's name must be some text, not {name!r}.")
        self.name = name
        if isinstance(problems, str | Mapping) or not isinstance(problems, Iterable):
            raise RecpromptError(f"{self}: its problems must be a list of mappings.")
        if not isinstance(retriever_order, bool):
            raise RecpromptError(
                f"{self}: retriever_order must be True or False, not {retriever_order!r}."
            )
        header: dict[str, object] = {"retriever_order": True} if retriever_order else {}
        if position_bias is not None:
            if not (bias := read_bias(position_bias)):
                raise RecpromptError(
                    f"{self}: position_bias must be {BIAS_RULE}, not {position_bias!r:.40}."
                )
            header["position_bias"] = bias
        self.cases = _read(name, self, problems, _decode_mapping, ", problem ", header)

    def __str__(self) -> str:
        return f"Dataset {self.name!r}"

    def __repr__(self) -> str:
        return f"Dataset({self.name!r})"


def read_cases(dataset: Dataset | DatasetFile) -> list[Case]:
    """Return every problem, also those in which nothing is relevant."""
    return dataset.cases if isinstance(dataset, Dataset) else read_dataset(dataset.path)


def read_dataset(path: Path) -> list[Case]:
    return _read(path.stem, path, read_lines(path), decode, ":")


def write_dataset(
    path: Path, header: Mapping[str, object], problems: Sequence[Mapping[str, Any]]
) -> None:
    """Write a dataset in the oldest format that holds it. Refuse one that could not be read."""
    is_format_1 = all(
        row.keys() <= set(FORMAT_1_KEYS) and 2 <= len(row["candidates"]) <= 100 for row in problems
    )
    is_format_3 = any(key in row for row in [header, *problems] for key in FORMAT_3_KEYS)
    oldest = 3 if is_format_3 else 1 if is_format_1 else 2
    lines, size = [], 0
    for row in [{"format": oldest, **header}, *problems]:
        lines.append(json_line(row))
        if (size := size + len(lines[-1])) > MAX_FILE_BYTES:
            raise RecpromptError(f"{path} would be over the limit of 1 GiB. Take fewer --users.")
    _read(path.stem, f"{path} was not written", map(bytes.decode, lines), decode, ": line ")
    write_whole(path, lines)


def first_users(cases: Sequence[Case], limit: int | None) -> list[Case]:
    """Return all the problems of the first `limit` users of each user type."""
    taken: dict[str | None, set[str]] = defaultdict(set)
    for problem in (case.problem for case in cases):
        if limit is None or len(taken[problem.user_type]) < limit:
            taken[problem.user_type].add(problem.user)
    return [case for case in cases if case.problem.user in taken[case.problem.user_type]]


def _decode_mapping(problem: object) -> dict[str, Any]:
    """Return the problem as read back from JSON, so that it behaves as a file's line does."""

    def as_json_value(value: Any) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "tolist"):  # numpy's numbers and arrays
            return value.tolist()
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")

    if not isinstance(problem, Mapping):
        raise BadLineError('it must be a mapping; for a DataFrame, pass frame.to_dict("records")')
    try:
        return decode(json.dumps(problem, default=as_json_value))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadLineError(error) from None


def _read(
    name: str,
    source: object,
    lines: Iterable[Any],
    decode: Callable[[Any], dict[str, Any]],
    before_number: str,
    header_keys: Mapping[str, object] = {},
) -> list[Case]:
    """Return a dataset's cases. An error starts with `source`, `before_number` and the line."""
    header, cases, earlier = None, [], _EarlierLines()
    for number, line in enumerate(lines, 1):
        if isinstance(line, str) and not line.strip():
            continue
        where = f"{source}{before_number}{number}"
        try:
            row = decode(line)
            if header is None and is_header(row):
                check_format(row.get("format", FORMAT), FORMAT, where)
                header = read_header({**row, **header_keys})
                continue
            header = header or read_header(header_keys)
            cases.append(case := read_case(row, name, header))
            earlier.check(case.problem, number)
            earlier.share_items(case.problem)
        except BadLineError as cause:
            raise RecpromptError(f"{where}: {cause}.") from None
    if not cases:
        raise RecpromptError(f"{source}: the dataset has no problems.")
    if key := _giveaway(cases):
        who = "the positive alone has" if cases[0].positive else "the relevant items alone have"
        raise RecpromptError(
            f"{source}: in most problems {who} the key {key!r}, so a model would "
            'see the answer. Remove it, or move it into the item\'s "meta".'
        )
    return _with_click_log(cases)


def _with_click_log(cases: list[Case]) -> list[Case]:
    """Decide whether the labels are clicks, and measure on the cases what the header leaves out."""
    click_log = cases[0].click_log
    if click_log and click_log.bias == (0, 0):
        return [replace(case, click_log=None) for case in cases]
    if (click_log and click_log.rates) or not any(case.positions for case in cases):
        return cases
    requests = []
    for case in cases:
        candidates = case.problem.candidates
        places = case.positions or tuple(range(1, len(candidates) + 1))
        shown = zip(places, candidates, strict=True)
        requests.append((places, tuple(n for n, item in shown if item["id"] in case.relevant)))
    slope = fit_slope(requests)
    click_log = replace(
        click_log or ClickLog(),
        rates=click_rates(requests),
        slope=round(slope.value, 2) if slope else None,
    )
    return [
        replace(case, positions=places, click_log=click_log)
        for case, (places, _) in zip(cases, requests, strict=True)
    ]


class _EarlierLines:
    """Remembers the problems read so far, to check the next one and to share equal items."""

    def __init__(self) -> None:
        self._lines: dict[str, int] = {}
        self._types: dict[str, str | None] = {}
        self._spellings: dict[tuple[str, str], str] = {}
        self._items: dict[bytes, Item] = {}

    def share_items(self, problem: Problem) -> None:
        """Keep each item in memory once: a log shows the same ones over and over."""
        if len(self._items) > _MOST_SHARED:
            self._items.clear()
        for items in cast("list[list[Any]]", [problem.history, problem.candidates]):
            # Unlike ==, these bytes tell 1 from 1.0, and one order of keys from another.
            items[:] = [self._items.setdefault(marshal.dumps(item, 2), item) for item in items]

    def check(self, problem: Problem, line: int) -> None:
        """Refuse a repeated problem, a second spelling of a segment, or a second user type."""
        user, user_type = problem.user, problem.user_type
        if (first := self._lines.setdefault(problem.id, line)) != line:
            raise BadLineError(
                f'user {user!r} is repeated from line {first}. Give each problem its own "id"'
                if problem.id == user
                else f"the problem {problem.id!r} is repeated from line {first}"
            )
        for what, value in [("user type", user_type), *problem.segments.items()]:
            seen = value and self._spellings.setdefault((what, value.lower()), value)
            if seen != value:
                raise BadLineError(f"{what} {value!r} is spelt {seen!r} on an earlier line")
        if (other := self._types.setdefault(user, user_type)) != user_type:
            raise BadLineError(
                f"user {user!r} has the type {other!r} on an earlier line. "
                'What differs between requests belongs in "segments"'
            )


def _giveaway(cases: Sequence[Case]) -> str | None:
    """Return a shown key that, in most problems, only the relevant candidates have a value for."""
    scorable = [case for case in cases if case.relevant]
    counts, mixed = Counter[str](), 0
    for case in scorable[:: 1 + len(scorable) // _MOST_CHECKED]:
        relevant: list[set[str]] = []
        others: list[set[str]] = []
        for item in case.problem.candidates:
            keys = {key for key, value in item.items() if value not in (None, "")}
            (relevant if item["id"] in case.relevant else others).append(keys)
        if relevant and others:
            mixed += 1
            counts.update(set.intersection(*relevant).difference(HIDDEN_KEYS, *others))
    enough = max(_ENOUGH_TO_TELL, _GIVEAWAY_SHARE * mixed)
    return min((key for key, times in counts.items() if times >= enough), default=None)
