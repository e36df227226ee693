"""run.json: all that a report needs to know about a study's run, besides its results.

Collecting a study imports this module, so it must not import numpy or scipy.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec

from pytest_recprompt.llm.model import ModelIdentity
from pytest_recprompt.scores.accepted import AcceptedCell, Conditions
from pytest_recprompt.scores.clicks import Bias, Requests
from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric
from pytest_recprompt.scores.results import CellId, Conversation, Held, OptionId
from pytest_recprompt.scores.titles import Titles

FORMAT = 2
MAX_SHARDS = 9999

Status = Literal["passed", "failed", "skipped", "lost", "unused", "unselected", "raced"]
"""How a cell's tests ended. "unused" passed without running the cell, "lost" never reported back,
and "raced" has only the users that a race gave it."""

WarningKind = Literal[
    "position_bias",
    "positives",
    "easy",
    "failed",
    "same_answer",
    "inverse",
    "cut_off",
    "chance",
    "position",
    "partial",
    "unknown_ids",
    "unreadable",
    "users",
]
"""The names that `Study(silence=)` takes, in order of importance: what spoils every score of a
dataset, then what spoils an option's score, with causes before symptoms, then what blurs one."""

Relation = Literal[
    "beats",
    "loses_to",
    "no_worse_than",
    "costs_no_more_than",
    "fails_no_more_than",
    "takes_no_longer_than",
]
Test = Literal["wilcoxon", "lmem", "paired"]


def share_of(margin: object) -> float | None:
    """Return a percentage as a share, such as 0.05 for "5%". Anything else gives None."""
    found = isinstance(margin, str) and re.fullmatch(r"\s*([+-]?\d*\.?\d+)\s*%\s*", margin)
    return float(f"{found[1]}e-2") if found else None


class Claim(msgspec.Struct, frozen=True, kw_only=True):
    """What a gate claims, as plain data."""

    relation: Relation
    pairs: list[tuple[CellId, CellId]]
    """Each cell that is judged, with its reference: itself, in a claim that has none."""
    user_type: str | None = None
    where: dict[str, str] = {}
    """Only the problems that are in all of these segments count."""
    by: str | None = None
    """The claim must hold for each value of this segment."""
    metric: Metric = "ndcg"
    alpha: float = 0.05
    test: Test | None = None
    """None asks the paper's test and the paired test to agree."""
    margin: float = 0.0
    relative: bool = False
    """The margin of `no_worse_than` is a share of the reference's mean."""
    allow_inconclusive: bool = False
    seconds: float = 0.0
    percentile: float = 95.0
    """`takes_no_longer_than` holds this percentile of the latency to `seconds`."""
    accepted: bool = False
    """The references are cells of the accepted scores, and not of this run."""

    @property
    def is_on_scores(self) -> bool:
        return self.relation in ("beats", "loses_to", "no_worse_than")

    @property
    def favoured(self) -> int:
        """The index in each pair of the cell that the claim says is good."""
        return 1 if self.relation == "loses_to" else 0

    def cells(self) -> Iterator[CellId]:
        """Yield the cells that must run for the claim to be judged."""
        sides = 1 if self.accepted else 2
        yield from dict.fromkeys(cell for pair in self.pairs for cell in pair[:sides])


StopReason = Literal["behind", "margin", "no_cheaper", "dearer"]
"""The option is behind its rival, and: prices are unknown; it is so by more than the margin; it
costs no less than the rival; or it costs more than another that is within the margin."""


class Stop(msgspec.Struct, frozen=True):
    """When and why an option stopped."""

    prompt: str
    model: str | None
    users: int
    why: StopReason
    rival: OptionId
    gap: float
    """How far it was behind the rival on those users, in the first metric."""

    @property
    def option(self) -> OptionId:
        return OptionId(self.prompt, self.model)


class Race(msgspec.Struct, frozen=True, kw_only=True):
    """How far a race has come, and which options it has stopped."""

    looks: Annotated[list[int], msgspec.Meta(min_length=1)]
    """The users after each planned round. The last is all of them."""
    margin: float
    users: int = 0
    """How many users had run after the last whole round."""
    finished: bool = False
    """False if the budget or the recordings ran out first."""
    priced: bool = True
    """False if a cost was unknown, so that only the most accurate option was sought."""
    still_in: list[OptionId]
    stops: list[Stop] = []
    rankings: int = 0
    """The whole grid's rankings: one for each option, problem and repeat."""
    spared: int = 0
    """How many of those the race has found no need for."""
    saved: float | None = None
    """An estimate of what they would cost, in USD. None if a cost is unknown."""

    @property
    def options(self) -> int:
        """How many options started the race."""
        return len(self.still_in) + len(self.stops)

    def cut_short(self, option: OptionId) -> bool:
        """Return whether the option started, and has not run on all the users."""
        if option in self.still_in:
            return self.users < self.looks[-1]
        return any(stop.option == option for stop in self.stops)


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
    """How many problems have rows. Format 1 leaves it out, and has a problem for each user."""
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
    """Its node id as a pytest test."""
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
    """Why the accepted scores could not be read."""
    other_models: list[str] = []
    """Where a reference has no accepted scores: the models on which its prompt has some."""

    @property
    def is_left_out(self) -> bool:
        return self.skip is not None or not self.run


class Shards(msgspec.Struct, frozen=True, kw_only=True):
    """Which shards of a sharded run are in these results."""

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
    """The report ranks and compares the options by the first."""
    repeats: int = 1
    shuffle: bool = False
    margin: float | str | None = None
    """The cheapest pick's margin, if the study sets it: an amount, or a share such as "5%"."""
    silence: list[str] = []
    """The kinds of warning that are not given."""
    baseline: str
    models: list[ModelIdentity] = []
    cells: list[CellRun]
    """The study's whole grid, in its order."""
    gates: list[GateRun] = []
    stopped: bool = False
    """The run was ended early, by -x or Ctrl-C."""
    shards: Shards | None = None
    """None for a whole run, which alone has verdicts."""
    race: Race | None = None
    held: Held = "sample"
    conversations: list[Conversation] = []
    titles: dict[str, Titles] = {}
    """The candidates' titles, by dataset."""
    requests: dict[str, list[Requests]] = {}
    """Each user's number of requests, for the datasets that are click logs."""

    @property
    def biases(self) -> dict[str, Bias]:
        """The position bias of each click log."""
        return {cell.dataset: bias for cell in self.cells if (bias := cell.conditions.bias)}

    @property
    def was_skipped(self) -> bool:
        """Whether every selected cell and gate was skipped, so that there is nothing to report.

        A shard always has a report, because merging needs all of them.
        """
        statuses = {cell.status for cell in self.cells} - {"unselected"}
        has_gates = not all(gate.is_left_out for gate in self.gates)
        return statuses == {"skipped"} and not (has_gates or self.shards)

    def add_titles(self, dataset: str, more: Titles) -> None:
        both = self.titles | {dataset: self.titles.get(dataset, more).joined(more)}
        self.titles = dict(sorted(both.items()))

    def add_conversations(self, more: Iterable[Conversation]) -> None:
        """Add conversations, keeping each once and in one order however they arrived."""
        both = {
            (chat.dataset, chat.model or "", chat.prompt, chat.id, chat.why): chat
            for chat in (*self.conversations, *more)
        }
        self.conversations = [both[name] for name in sorted(both)]
