"""accepted.json: the scores of a study's cells that later runs are held to."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import msgspec

from pytest_recprompt.files import file_lock, json_line, read_record, read_text, write_whole
from pytest_recprompt.scores import metrics
from pytest_recprompt.scores.results import CellId, CellResult, Result, in_order

FORMAT = 1
ACCEPTED_FILE = "accepted.json"


class AcceptedUser(NamedTuple):
    """These are `Result`'s fields. The rank is kept, not the scores, so that k can change."""

    user: str
    rank: Annotated[int, msgspec.Meta(ge=1)]
    ranked: int | None
    cost: float | None
    problem: str | None
    calls: str | None


class AcceptedCell(msgspec.Struct, frozen=True, kw_only=True):
    prompt: str
    model: str | None
    dataset: str
    summary: dict[str, float | None]
    """For reviewers. Gates use the users' rows."""
    shared_cost: float | None
    users: list[AcceptedUser]

    @classmethod
    def of(cls, cell: CellId, result: CellResult, k: int) -> Self:
        summary = {
            "users": result.users,
            metrics.metric_label("ndcg", k): round(result.ndcg, 4),
            metrics.metric_label("hit", k): round(result.hit, 4),
            "failure_rate": round(result.failure_rate, 4),
            "cost": result.cost,
        }
        users = [
            AcceptedUser(*(getattr(row, name) for name in AcceptedUser._fields))
            for row in sorted(result.rows, key=lambda row: row.user)
        ]
        return cls(**cell._asdict(), summary=summary, shared_cost=result.shared_cost, users=users)

    @property
    def id(self) -> CellId:
        return CellId(self.prompt, self.model, self.dataset)

    def result(self, k: int) -> CellResult:
        rows = [
            Result(
                **self.id._asdict(),
                **user._asdict(),
                ndcg=metrics.ndcg(user.rank, k),
                hit=metrics.hit(user.rank, k),
            )
            for user in self.users
        ]
        return CellResult(rows, self.shared_cost)


class AcceptedFile(msgspec.Struct):
    format: int
    cells: list[AcceptedCell]


def read_accepted(path: Path) -> dict[CellId, AcceptedCell]:
    if not path.exists():
        return {}
    stored = read_record(read_text(path), AcceptedFile, FORMAT, str(path))
    return {cell.id: cell for cell in stored.cells}


def write_accepted(path: Path, cells: Iterable[AcceptedCell]) -> None:
    """A line for each cell and for each user, so that a diff shows who moved."""
    body = b",\n".join(
        b"\n".join(_lines(cell)) for cell in sorted(cells, key=lambda cell: in_order(cell.id))
    )
    head = f'{{"format":{FORMAT},"columns":{json.dumps(AcceptedUser._fields)},"cells":[\n'
    write_whole(path, [head.encode(), body, b"\n]}\n"])


def _lines(cell: AcceptedCell) -> Iterator[bytes]:
    yield json_line(msgspec.structs.asdict(cell) | {"users": []}).removesuffix(b"]}\n")
    yield b",\n".join(b" " + json_line(user).rstrip() for user in cell.users)
    yield b"]}"


def accept(
    path: Path, results: Mapping[CellId, tuple[CellResult, Collection[str]]], k: int
) -> dict[CellId, str]:
    """Store cells' scores beside the other cells'. Returns those it refused, each with why.

    Each cell comes with the ids of its dataset's problems that `users=` left out of the run.
    """
    new = {cell: AcceptedCell.of(cell, result, k) for cell, (result, _) in results.items()}
    with file_lock(path):
        write_accepted(path, (read_accepted(path) | new).values())
    return {}
