"""A cell as the engine takes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_recprompt.cassettes.cassette import cassette_path
from pytest_recprompt.data.dataset import Dataset, DatasetFile
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.ranker import BuiltInRanker, BuiltInSolver, Ranker
from pytest_recprompt.engine.solver import Solver
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scores.clicks import CLICKS
from pytest_recprompt.scores.metrics import CustomMetric, Metric
from pytest_recprompt.scores.results import CellId

Mode = Literal["none", "new_episodes", "rewrite"]
"""Replay, record what is missing, or record anew."""


@dataclass(frozen=True, eq=False)
class Settings:
    """What all the cells of a study share."""

    study: str
    k: int
    metrics: dict[Metric, CustomMetric | None]
    """Each metric's function by its name. A built-in metric has None."""
    users: int | None
    slices: frozenset[str]
    """The names that reports give to slices, which a user type may not have."""
    cells: int
    """The number of cells, which decides how many conversations each cell keeps."""
    repeats: int = 1
    shuffle: bool = False

    @property
    def has_clicks(self) -> bool:
        """Whether the built-in `clicks` is a metric. A user's function may have that name too."""
        return CLICKS in self.metrics and not self.metrics[CLICKS]


@dataclass(frozen=True, eq=False)
class Job:
    """All that it takes to run one cell."""

    id: CellId
    solver: Solver
    dataset: Dataset | DatasetFile
    settings: Settings
    is_baseline: bool
    baseline: "Job | None" = None
    """The cell whose conversations stand beside this one's."""
    users: frozenset[str] | None = None
    """If this is set, only these users are run, as in a round of a race."""

    def cassette(self, folder: Path) -> Path:
        return cassette_path(folder, self.settings.study, *self.id)


def solver_for(prompt: Prompt | Ranker, model: Model | None) -> Solver:
    if isinstance(prompt, BuiltInRanker):
        return BuiltInSolver(prompt)
    if isinstance(prompt, Ranker):
        from pytest_recprompt.engine.ranker_solver import RankerSolver  # it loads the HTTP code

        return RankerSolver(prompt)
    assert model
    return PromptSolver(prompt, model)
