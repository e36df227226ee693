"""A cell as the engine takes it, and what the engine gives back."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgspec

from pytest_recprompt.cassettes.calls import Header
from pytest_recprompt.cassettes.cassette import cassette_path
from pytest_recprompt.data.dataset import Dataset, DatasetFile
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.engine.ranker_solver import RankerSolver
from pytest_recprompt.engine.solver import Solver
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scores.accepted import Conditions
from pytest_recprompt.scores.metrics import CustomMetric, Metric
from pytest_recprompt.scores.results import CellId, CellResult, Conversation, Held, Result

Mode = Literal["none", "new_episodes", "rewrite"]
"""Replay, record what is missing, or record anew."""


@dataclass(frozen=True, eq=False)
class Settings:
    """What all the cells of a study share."""

    study: str
    k: int
    metrics: dict[Metric, CustomMetric | None]
    """A built-in one needs only its name."""
    users: int | None
    slices: frozenset[str]
    """The names that reports give to slices, which a user type may not have."""
    cells: int
    """How many there are, which decides how many conversations each one keeps."""
    repeats: int = 1
    shuffle: bool = False


@dataclass(frozen=True, eq=False)
class Job:
    id: CellId
    solver: Solver
    dataset: Dataset | DatasetFile
    settings: Settings
    is_baseline: bool
    users: frozenset[str] | None = None
    """Only these are run, as in a round of a race."""

    def cassette(self, folder: Path) -> Path:
        return cassette_path(folder, self.settings.study, *self.id)


class CellOutput(msgspec.Struct, kw_only=True):
    """Plain data, as it may travel from a worker to the controller."""

    rows: list[Result]
    shared_cost: float | None
    nothing_relevant: int = 0
    left_out: list[str] = []
    """The ids of the problems that `users=` kept out of the run."""
    given_order: bool = False
    shows_example: bool = True
    chance: dict[Metric, float] = {}
    conditions: Conditions = Conditions()
    header: Header = Header()
    conversations: list[Conversation] = []
    held: Held = "sample"
    titles: str = ""
    """Its dataset's `Titles`, packed."""
    notes: list[str] = []
    unused: list[str] | None = None
    """The keys of the calls that pruning may drop."""
    shown: list[str] = []
    """The lines of `--recprompt-show`."""

    def result(self) -> CellResult:
        return CellResult(list(self.rows), self.shared_cost)

    def packed(self) -> str:
        """JSON with no lone surrogate, for which xdist would lose the whole report."""
        try:
            return msgspec.json.encode(self).decode()
        except UnicodeEncodeError:
            return json.dumps(msgspec.to_builtins(self))

    @classmethod
    def unpacked(cls, text: str) -> Self:
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:  # only the slower reader takes a surrogate's escape
            return msgspec.convert(json.loads(text), cls)


def solver_for(prompt: Prompt | Ranker, model: Model | None) -> Solver:
    if isinstance(prompt, Ranker):
        return RankerSolver(prompt)
    assert model
    return PromptSolver(prompt, model)
