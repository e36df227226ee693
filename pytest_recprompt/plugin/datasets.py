"""A study's problems. A process loads each dataset, and prints its items, once for all cells."""

from pathlib import Path

import pytest

from pytest_recprompt.data.dataset import first_users, read_dataset
from pytest_recprompt.data.problem import Case
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.cell import Cell
from pytest_recprompt.plugin.marks import study_of
from pytest_recprompt.prompts.phrases import Phrases

_Problems = list[tuple[Case, Phrases]]
_LOADED = pytest.StashKey[dict[tuple[Path, int | None], _Problems]]()


def problems_of(item: pytest.Item, cell: Cell) -> _Problems:
    study = study_of(item)
    problems = _load(item.config, cell.dataset.path, study._users)
    slices = {"all", *(dataset.name for dataset in study._datasets)}
    if clash := slices & {case.problem.user_type for case, _ in problems}:
        raise RecpromptError(
            f"{cell.dataset.path}: the user type {min(clash)!r} has the name of a dataset or of "
            "the slice of all users, so reports could not tell them apart. Rename one."
        )
    return problems


def all_problems(config: pytest.Config, cell: Cell) -> _Problems:
    """With those that the study's `users=` leaves out."""
    return _load(config, cell.dataset.path, None)


def _load(config: pytest.Config, path: Path, users: int | None) -> _Problems:
    loaded = config.stash.setdefault(_LOADED, {})
    if (path, users) not in loaded:
        cases = first_users(read_dataset(path), users)
        loaded[path, users] = [(case, Phrases(case.problem)) for case in cases]
    return loaded[path, users]
