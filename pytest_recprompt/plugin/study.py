"""A study: the grid of cells that an eval file declares."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Model
from pytest_recprompt.plugin.cell import Cell, DatasetFile
from pytest_recprompt.plugin.gates import Expectation
from pytest_recprompt.prompts import paper
from pytest_recprompt.prompts.prompt import Prompt, check_prompt
from pytest_recprompt.scores.metrics import METRICS, Metric
from pytest_recprompt.scores.results import CellId

_Test = TypeVar("_Test", bound=Callable[..., Any])
_Value = TypeVar("_Value")

_SLICES = ("all", "light", "heavy")


class Study:
    """Every prompt on every model and dataset, and every ranker on every dataset.

    A model may be just its litellm id. Datasets are relative to the file that makes the study.
    `users` takes the first so many of each user type. `baseline` is the prompt that reports
    compare the others with: the paper's, or the first of a study of rankers alone.
    `exclude` leaves out the cells for which it is true.
    """

    def __init__(
        self,
        name: str,
        *,
        prompts: Iterable[Prompt | Ranker],
        models: Iterable[Model | str] = (),
        datasets: Iterable[str | os.PathLike[str]],
        k: int = 3,
        users: int | None = None,
        baseline: Prompt | Ranker | None = None,
        exclude: Callable[[Cell], object] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise RecpromptError(f"A study's name must be some text, not {name!r}.")
        caller = sys._getframe(1)
        here = Path(caller.f_code.co_filename).absolute()
        self.name = name
        self.k = k
        self._origin = f"{here}:{caller.f_lineno}"
        self._users = users
        self._collected = False
        for option, value in {"k": k, "users": 1 if users is None else users}.items():
            if type(value) is not int or value < 1:
                raise self._error(f"{option}= must be a whole number from 1, not {value!r}")

        self._prompts = self._listed("prompts", prompts)
        if baseline and baseline not in self._prompts:
            self._prompts.insert(0, baseline)
        for one in self._prompts:
            self._name_of(one)
        rankers = [one for one in self._prompts if isinstance(one, Ranker)]
        only_rankers = len(rankers) == len(self._prompts)
        self._baseline = baseline or (rankers[0] if only_rankers else paper.baseline)
        models = [] if only_rankers and not models else self._listed("models", models)
        self._models = [one if isinstance(one, Model) else Model(one) for one in models]
        paths = [here.parent / one for one in self._listed("datasets", datasets)]
        self._datasets = [DatasetFile(path.stem, Path(os.path.normpath(path))) for path in paths]
        self._check_names()

        grid = (
            Cell(prompt, model, dataset)
            for dataset in self._datasets
            for model in (*self._models, None)
            for prompt in self._prompts
            if isinstance(prompt, Ranker) == (model is None)
        )
        self._cells: dict[CellId, Cell] = {
            cell._id: cell for cell in grid if not (exclude and exclude(cell))
        }
        if not self._cells:
            raise self._error("exclude= leaves no cell")

    def parametrize(self, test: _Test) -> _Test:
        """Run the test once for each cell, which it takes as its `cell` argument."""
        cells = [
            pytest.param(cell, id=str(name), marks=pytest.mark.recprompt(study=self, cell=cell))
            for name, cell in self._cells.items()
        ]
        pytest.mark.parametrize("cell", cells)(test)
        return test

    def expect(
        self,
        prompt: Prompt | Ranker,
        *,
        model: Model | str | None = None,
        dataset: str | None = None,
        user_type: str | None = None,
        metric: Metric = "ndcg",
    ) -> Expectation:
        """Start a gate on one prompt. It covers all models, datasets and users unless narrowed."""
        if self._collected:
            raise self._error(
                "a gate made inside a test is never judged. "
                "Write test_name = study.expect(...).beats(...) at the top level of the file"
            )
        model = model.name if isinstance(model, Model) else model
        self._check_known("prompt", self._name_of(prompt), self._prompts)
        if model is not None:
            self._check_known("model", model, self._models)
        if dataset is not None:
            self._check_known("dataset", dataset, self._datasets)
        if metric not in METRICS:
            raise self._error(f'metric= is "ndcg" or "hit", not {metric!r}')
        if not isinstance(user_type, str | None):
            raise self._error(f"user_type= is one user type's name, not {user_type!r}")
        cells = [
            cell
            for cell in self._cells
            if cell.prompt == prompt.name
            and (model is None or cell.model in (None, model))
            and dataset in (None, cell.dataset)
        ]
        return Expectation(self, cells, model, user_type, metric)

    def __repr__(self) -> str:
        return f"Study({self.name!r})"

    def _error(self, cause: str) -> RecpromptError:
        return RecpromptError(f"Study {self.name!r}: {cause}.")

    def _listed(self, what: str, values: Iterable[_Value]) -> list[_Value]:
        is_list = isinstance(values, Iterable) and not isinstance(values, str | set | frozenset)
        if not is_list or not (listed := list(values)):
            raise self._error(f"{what}= must be a list of one or more")
        return listed

    def _check_names(self) -> None:
        for what, names in {
            "prompts": [prompt.name for prompt in self._prompts],
            "models": [model.name for model in self._models],
            "datasets": [dataset.name for dataset in self._datasets],
        }.items():
            for name, times in Counter(names).items():
                if times > 1:
                    raise self._error(f"two {what} are named {name!r}. Give each its own name")
        for dataset in self._datasets:
            if dataset.name in _SLICES:
                raise self._error(
                    f"reports use {dataset.name!r} for a slice of users. Rename {dataset.path}"
                )

    def _counterparts(self, cell: CellId, prompt: str, model: str | None = None) -> list[CellId]:
        """Another prompt's cells that a cell is compared with. A ranker meets every model."""
        chosen = model or cell.model
        models = [chosen] if chosen else [one.name for one in self._models]
        found = (CellId(prompt, one, cell.dataset) for one in (*models, None))
        return [other for other in found if other in self._cells and other != cell]

    def _name_of(self, prompt: Prompt | Ranker) -> str:
        if not isinstance(prompt, Ranker):
            check_prompt(prompt)
        return prompt.name

    def _check_known(
        self, what: str, name: str, known: Iterable[Prompt | Ranker | Model | DatasetFile]
    ) -> None:
        names = [one.name for one in known]
        if name not in names:
            raise self._error(f"it has no {what} {name!r}, only {', '.join(map(repr, names))}")
