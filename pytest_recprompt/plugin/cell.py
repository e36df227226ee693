"""A cell, as its test gets it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scores.results import CellId, CellResult


@dataclass(frozen=True)
class DatasetFile:
    name: str
    path: Path


@dataclass(eq=False, repr=False)
class Cell:
    """One (prompt, model, dataset) of a study. Each of the three has a `name`.

    A ranker stands in the prompt's place, and has no model.
    """

    prompt: Prompt | Ranker
    model: Model | None
    dataset: DatasetFile
    _run: Callable[[], CellResult] | None = field(default=None, init=False)

    def run(self) -> CellResult:
        """Rank every user's candidates, from the cassette or, when recording, with the model."""
        __tracebackhide__ = True
        if self._run is None:
            pytest.fail(
                "cell.run() works only inside a test that has @study.parametrize, "
                "with the recprompt plugin enabled.",
                pytrace=False,
            )
        return self._run()

    @property
    def _id(self) -> CellId:
        return CellId(self.prompt.name, self.model.name if self.model else None, self.dataset.name)

    def _with_model(self) -> tuple[Prompt, Model]:
        """For a cell that is known not to be a ranker's."""
        assert isinstance(self.prompt, Prompt)
        assert self.model
        return self.prompt, self.model

    def __repr__(self) -> str:
        return f"Cell({str(self._id)!r})"
