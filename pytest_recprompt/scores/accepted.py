"""accepted.json: the scores of a study's cells that later runs are held to."""

import hashlib
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Header
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import file_lock, json_line, read_record, read_text, write_whole
from pytest_recprompt.scores.clicks import Bias, Clicked, Logged
from pytest_recprompt.scores.metrics import PAPER_METRICS, BuiltIn, Metric, built_in, metric_label
from pytest_recprompt.scores.results import (
    CellId,
    CellResult,
    Result,
    all_known,
    grades_by_number,
    in_order,
    mean_over_users,
    score_of,
    user_weight,
)
from pytest_recprompt.text import count

FORMAT = 2
ACCEPTED_FILE = "accepted.json"

_FORMAT_1_COLUMNS = 6
_AS_IN_RESULT = "user", "rank", "ranked", "cost", "problem", "calls", "user_type", "latency"
_TOP = 10
_CONFLICT_MARKER = re.compile(r"^(<{7}|={7}|>{7})", re.MULTILINE)
_Positive = Annotated[int, msgspec.Meta(ge=1)]


class AcceptedRow(NamedTuple):
    """What gates and reports need of a `Result`. Format 1 has the columns up to `calls`.

    Any built-in metric follows from the grades, so only custom metrics' scores are kept.
    """

    user: str
    rank: _Positive | None
    ranked: int | None
    cost: float | None
    problem: str | None
    calls: str | None
    user_type: str | None = None
    latency: float | None = None
    top: tuple[int, ...] = ()
    """The numbers of the first candidates in the ranking."""
    id: str = ""
    """Empty where it is the user."""
    grades: tuple[tuple[_Positive | None, _Positive], ...] = ()
    """Empty for one item of grade 1, at `rank`."""
    segments: Mapping[str, str] = {}
    repeat: int = 1
    scores: Mapping[Metric, float] = {}
    ranking: str | None = None
    """A digest, kept beside custom scores: the same ranking must get the same score."""
    clicked: Clicked | None = None
    user_weight: float | None = None
    """These two are those of `Logged`, for a problem from a click log."""

    @classmethod
    def of(cls, row: Result, k: int) -> "AcceptedRow":
        scores = {name: score for name, score in row.scores.items() if not built_in(name, k)}
        return cls(
            **{name: getattr(row, name) for name in _AS_IN_RESULT},
            top=tuple(row.ranking[:_TOP]) if row.ranking else (),
            id="" if row.id == row.user else row.id,
            grades=() if row.grades == ((row.rank, 1),) else row.grades,
            segments=dict(sorted(row.segments.items())),
            repeat=row.repeat,
            scores=dict(sorted(scores.items())),
            ranking=_ranking_digest(row) if scores else None,
            clicked=row.logged.clicked if row.logged else None,
            user_weight=user_weight(row),
        )

    @property
    def key(self) -> tuple[str, int]:
        """The problem's id and the repeat."""
        return self.id or self.user, self.repeat

    def result(self, cell: CellId, k: int) -> Result:
        grades = self.grades or ((self.rank, 1),)
        fields = self._replace(scores=dict(self.scores), ranking=None)._asdict()
        del fields["top"], fields["clicked"], fields["user_weight"]
        return Result(
            **cell._asdict(),
            **fields,
            ndcg=BuiltIn("ndcg", k).score(grades),
            hit=BuiltIn("hit", k).score(grades),
            logged=None if self.clicked is None else Logged(self.clicked, (), self.user_weight),
        )

    def with_clicks(self, now: Result | None) -> "AcceptedRow":
        """Return a row that was accepted without positions, with those that its problem has now."""
        if self.clicked is not None or not (now and now.logged) or self.problem != now.problem:
            return self
        grades, positions = self.grades or ((self.rank, 1),), now.logged.positions
        top = tuple((now.ranking or ())[: len(self.top)])
        if (self.calls, grades, self.top) == (now.calls, now.grades, top):
            return self._replace(clicked=now.logged.clicked)
        places, clicked = sorted(positions), []
        below = [(rank, grade) for rank, grade in grades if rank and rank > len(self.top)]
        # Below `top`, nothing says which of two clicks of one grade was which. They take the order
        # that scores highest, so that no loss is hidden.
        relevant = [(positions[n - 1], n, grade) for n, grade in grades_by_number(now) if n]
        for shown, number, grade in sorted(relevant, reverse=True):
            rank = next((rank for rank, other in below if other == grade), None)
            if number in self.top:
                rank = self.top.index(number) + 1
            elif rank:
                below.remove((rank, grade))
            clicked.append((shown, rank and places[rank - 1], grade))
        return self._replace(clicked=tuple(clicked))

    def columns(self) -> list[object]:
        """The values to write, without the defaults at their end."""
        values: list[object] = list(self)
        defaults = list(self._field_defaults.values())
        while defaults and values[-1] == defaults.pop():
            values.pop()
        return values

    def agrees_with(self, other: "AcceptedRow") -> bool:
        """Whether both are one problem, with the same calls, cost and scores."""
        same = self[:_FORMAT_1_COLUMNS] == other[:_FORMAT_1_COLUMNS]
        return same and self.grades == other.grades and not rescored(self, other)


def _ranking_digest(row: Result) -> str | None:
    if row.ranking is None:
        return None
    return hashlib.sha256(str(row.ranking).encode()).hexdigest()[:12]


def rescored(row: AcceptedRow, other: AcceptedRow | Result) -> set[Metric]:
    """Return the custom metrics that both rows have, with different scores."""
    return {
        name
        for name, score in row.scores.items()
        if not math.isclose(score, other.scores.get(name, score), abs_tol=1e-12)
    }


RandomScores = dict[Metric, dict[str, list[float]]]
"""By custom metric and problem id, the scores of a fixed series of random rankings."""


class Conditions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a cell's scores were measured, which a gate needs in order to compare like with like.

    Files from older releases lack these, so each default stands for unknown.
    """

    shuffle: bool | None = None
    """Whether the repeats after the first showed the candidates in a random order."""
    fallback: str | None = None
    random_scores: RandomScores = {}
    """They depend on no prompt, so they change only if the metric or the problem does."""
    bias: Bias | None = None
    label_free: tuple[Metric, ...] = ()
    """On a click log, the custom metrics that ignore the clicks, and so have no position bias."""

    def biases(self, metric: Metric) -> bool:
        """Return whether the labels are clicks with a position bias, and the metric reads them."""
        return bool(self.bias) and metric not in self.label_free

    def scores_differ(self, other: "Conditions", metric: Metric, ids: Iterable[str]) -> bool:
        """Return whether a custom metric scored these problems' random rankings differently."""
        ours, theirs = (side.random_scores.get(metric, {}) for side in (self, other))
        # A larger dataset scores fewer rankings of each problem.
        pairs = (p for id in ids for p in zip(ours.get(id, ()), theirs.get(id, ()), strict=False))
        return not all(math.isclose(*pair, rel_tol=1e-5, abs_tol=1e-9) for pair in pairs)


class AcceptedCell(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    prompt: str
    model: str | None
    dataset: str
    summary: dict[str, int | float | None]
    """The cell's means, for people who read the file's diff. Gates use the rows."""
    shared_cost: float | None
    header: Header = Header()
    """The model, its settings and one problem's requests, to show a later edit."""
    conditions: Conditions = Conditions()
    users: list[AcceptedRow]
    """A row for each problem and repeat. The name is from format 1, with a row for each user."""

    @classmethod
    def of(cls, cell: CellId, result: CellResult, k: int, kept: Sequence[AcceptedRow] = ()) -> Self:
        """The cell of a run's rows, and of any rows that are kept from an earlier run."""
        rows = [*(AcceptedRow.of(row, k) for row in result.rows), *kept]
        rows.sort(key=lambda row: (row.user, row.key))
        whole = CellResult([row.result(cell, k) for row in rows])
        means = mean_scores(whole.rows, [*PAPER_METRICS, *result.rows[0].scores], k).items()
        summary = {
            "users": whole.users,
            **({"problems": whole.problems} if whole.problems != whole.users else {}),
            **{metric_label(name, k): round(mean, 4) for name, mean in means if mean is not None},
            "failure_rate": round(whole.failure_rate, 4),
            "cost": whole.cost,
        }
        return cls(**cell._asdict(), summary=summary, shared_cost=result.shared_cost, users=rows)

    @property
    def id(self) -> CellId:
        return CellId(self.prompt, self.model, self.dataset)

    def result(self, k: int, now: Iterable[Result] = ()) -> CellResult:
        """Return the accepted rows. Those that lack positions take them from the rows of `now`."""
        cell, logged = self.id, {(row.id, row.repeat): row for row in now if row.logged}
        rows = (
            [row.with_clicks(logged.get(row.key)) for row in self.users] if logged else self.users
        )
        return CellResult([row.result(cell, k) for row in rows], self.shared_cost)

    def same_rankings(self, rows: Sequence[Result]) -> Iterator[tuple[AcceptedRow, Result]]:
        """Yield the accepted row and the new one, wherever a custom metric scored one ranking."""
        accepted = {row.key: row for row in self.users if row.ranking}
        for row in rows:
            if (old := accepted.get((row.id, row.repeat))) and old.ranking == _ranking_digest(row):
                yield old, row


def mean_scores(
    rows: Sequence[Result], metrics: Iterable[Metric], k: int
) -> dict[Metric, float | None]:
    """Return each metric's mean over users, or None if a row has no score for it."""
    columns = {name: all_known(score_of(row, name, k) for row in rows) for name in metrics}
    return {
        n: mean_over_users(rows, scores, n) if scores else None for n, scores in columns.items()
    }


class AcceptedFile(msgspec.Struct):
    format: int
    cells: list[AcceptedCell]


def read_accepted(path: Path) -> dict[CellId, AcceptedCell]:
    return parse_accepted(read_text(path), path) if path.exists() else {}


def parse_accepted(text: str, path: Path) -> dict[CellId, AcceptedCell]:
    if marker := _CONFLICT_MARKER.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        raise RecpromptError(
            f"{path}: it has an unresolved merge conflict, at line {line:,}. Take either side "
            "whole (`git checkout --ours` or `--theirs` on this file), then run with "
            "--recprompt-accept to store the scores of the merged code."
        )
    return {cell.id: cell for cell in read_record(text, AcceptedFile, FORMAT, str(path)).cells}


def write_accepted(path: Path, cells: Iterable[AcceptedCell]) -> None:
    """Write a line for each cell and row, so that a diff shows who moved."""
    ordered = sorted(cells, key=lambda cell: in_order(cell.id))
    has_clicks = any(row.clicked is not None for cell in ordered for row in cell.users)
    columns = AcceptedRow._fields[: None if has_clicks else AcceptedRow._fields.index("clicked")]
    head = f'{{"format":{FORMAT},"columns":{json.dumps(columns)},"cells":[\n'
    blocks = (
        json_line(msgspec.to_builtins(replace(cell, users=[]))).removesuffix(b"]}\n")
        + b",".join(b"\n " + json_line(row.columns()).rstrip() for row in cell.users)
        + b"\n]}"
        for cell in ordered
    )
    write_whole(path, [head.encode(), b",\n".join(blocks), b"\n]}\n"])


def accept(
    path: Path,
    results: Mapping[CellId, tuple[CellResult, Collection[str]]],
    k: int,
    headers: Mapping[CellId, Header] = {},
    conditions: Mapping[CellId, Conditions] = {},
) -> dict[CellId, str]:
    """Store cells' scores beside the other cells'. Return those it refused, each with why.

    Each cell comes with the ids of its dataset's problems that `users=` left out of the run.
    Their accepted scores are kept if the problems that did run show the cell to be unchanged.
    """
    refused = {}
    with file_lock(path):
        cells = read_accepted(path)
        for cell, (result, left_out) in results.items():
            try:
                measured = conditions.get(cell, Conditions())
                updated = _updated(cell, cells.get(cell), result, measured, set(left_out), k)
                cells[cell] = replace(updated, header=headers.get(cell, Header()))
            except RecpromptError as error:
                refused[cell] = str(error)
        if len(refused) < len(results):
            write_accepted(path, cells.values())
    return refused


def _updated(
    cell: CellId,
    old: AcceptedCell | None,
    result: CellResult,
    conditions: Conditions,
    left_out: set[str],
    k: int,
) -> AcceptedCell:
    if not result.rows:
        raise RecpromptError("It has no scores, as no problem has a relevant item.")
    before = {row.key: row for row in old.users} if old else {}
    kept = [row for (name, _), row in before.items() if name in left_out]
    if not (old and kept):
        return replace(AcceptedCell.of(cell, result, k), conditions=conditions)

    now = {(row.id, row.repeat): AcceptedRow.of(row, k) for row in result.rows}
    shared = {name for name, _ in now} & {name for name, _ in before}
    if not shared or not all(
        key in now and key in before and now[key].agrees_with(before[key])
        for key in now | before
        if key[0] in shared
    ):
        cause = "the others have changed" if shared else "none of the others is in this run"
        raise RecpromptError(
            f"users= leaves out {count(len({row.key[0] for row in kept}), 'accepted problem')}, "
            f"and {cause}, so their scores may no longer hold. Accept it in a run without users=."
        )
    # A part of the problems may need only a part of the shared calls.
    whole = AcceptedCell.of(cell, CellResult(result.rows, old.shared_cost), k, kept)
    # The kept rows were measured under the old conditions, which this run cannot vouch for.
    return replace(whole, conditions=old.conditions)
