"""run.json: all that a report needs to know about a study's run, besides its results."""

from typing import Literal

import msgspec

from pytest_recprompt.scoring.accepted import AcceptedCell
from pytest_recprompt.scoring.results import CellId, Conversation
from pytest_recprompt.stats.claims import Claim

FORMAT = 1

Status = Literal["passed", "failed", "skipped", "lost", "unused", "unselected"]
"""Of a cell's tests. "unused" passed without running the cell; "lost" never reported back."""


class CellRun(msgspec.Struct, kw_only=True):
    prompt: str
    model: str | None
    dataset: str
    tests: list[str] = []
    """The node ids of its tests in this run."""
    selected: bool = False
    """And not only brought in."""
    status: Status = "unselected"
    users: int = 0
    shared_cost: float | None = 0.0

    @property
    def id(self) -> CellId:
        return CellId(self.prompt, self.model, self.dataset)


class GateRun(msgspec.Struct, kw_only=True):
    id: str
    """Its node id."""
    claim: Claim
    location: tuple[str, int, str]
    skip: str | None = None
    xfail: str | None = None
    """The reasons of its marks; `strict` and `run` are those of xfail."""
    strict: bool = False
    run: bool = True
    accepted: list[AcceptedCell] = []
    """The accepted scores that it is judged against."""
    fault: str | None = None
    """Why they could not be read."""

    @property
    def is_left_out(self) -> bool:
        return self.skip is not None or not self.run


class Run(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    study: str
    k: int
    baseline: str
    cells: list[CellRun]
    """The study's whole grid, in its order."""
    gates: list[GateRun] = []
    stopped: bool = False
    """By -x or Ctrl-C."""
    conversations: list[Conversation] = []
