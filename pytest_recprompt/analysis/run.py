"""run.json: all that a report needs to know about a study's run, besides its results."""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from pytest_recprompt.analysis.gates.claims import Claim
from pytest_recprompt.analysis.race.record import Race
from pytest_recprompt.llm.identity import ModelIdentity
from pytest_recprompt.scores.accepted import AcceptedCell, Conditions
from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric
from pytest_recprompt.scores.results import CellId, Conversation, Held
from pytest_recprompt.scores.titles import Titles

FORMAT = 2
MAX_SHARDS = 9999

Status = Literal["passed", "failed", "skipped", "lost", "unused", "unselected", "raced"]
"""Of a cell's tests. "unused" passed without running the cell; "lost" never reported back;
"raced" has only the users that a race gave it."""


class CellRun(msgspec.Struct, kw_only=True):
    prompt: str
    model: str | None
    dataset: str
    tests: list[str] = []
    """The node ids of its tests in this run."""
    status: Status = "unselected"
    users: int = 0
    shared_cost: float | None = 0.0
    problems: int = 0
    """Those that have rows. Format 1 leaves it out, and has a problem for each user."""
    nothing_relevant: int = 0
    """Problems that have no row, as nothing in them is relevant."""
    given_order: bool = False
    """The candidates' order is a retriever's, so it is meant to say something."""
    shows_example: bool = True
    """Its requests have the paper's format example, which invites the inverse reading."""
    edit: list[str] = []
    """How its model and its requests differ from the accepted ones, as lines of a diff."""
    chance: dict[Metric, float] = {}
    """What random rankings score on users' own metrics, which need the problems to be computed."""
    conditions: Conditions = Conditions()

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
    other_models: list[str] = []
    """Where a reference has no accepted scores: the models on which its prompt has some."""

    @property
    def is_left_out(self) -> bool:
        return self.skip is not None or not self.run


class Shards(msgspec.Struct, frozen=True, kw_only=True):
    """Those of a sharded run that are in these results."""

    numbers: list[int]
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_SHARDS)]
    selection: str
    """A digest of all the shards' cells: shards of different runs do not add up to one."""

    def missing(self) -> list[int]:
        return sorted(set(range(1, self.count + 1)) - set(self.numbers))


class Run(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    study: str
    k: int
    metrics: list[Metric] = msgspec.field(default_factory=lambda: list(PAPER_METRICS))
    """The first leads the report."""
    repeats: int = 1
    shuffle: bool = False
    margin: float | None = None
    """The answer's, on the first metric, if the study sets it."""
    silence: list[str] = []
    """The kinds of warning that are not given."""
    baseline: str
    models: list[ModelIdentity] = []
    cells: list[CellRun]
    """The study's whole grid, in its order."""
    gates: list[GateRun] = []
    stopped: bool = False
    """By -x or Ctrl-C."""
    shards: Shards | None = None
    """None for a whole run, which alone has verdicts."""
    race: Race | None = None
    held: Held = "sample"
    conversations: list[Conversation] = []
    titles: dict[str, Titles] = {}
    """By dataset."""

    def add_titles(self, dataset: str, more: Titles) -> None:
        both = self.titles | {dataset: self.titles.get(dataset, more).joined(more)}
        self.titles = dict(sorted(both.items()))

    def add_conversations(self, more: Iterable[Conversation]) -> None:
        """Each once, and in one order however they came."""
        both = {
            (one.dataset, one.model or "", one.prompt, one.id, one.why): one
            for one in (*self.conversations, *more)
        }
        self.conversations = [both[name] for name in sorted(both)]
