"""From a cell's test to its dataset, its cassette and its result."""

import json
import os
import shlex
from pathlib import Path

import msgspec
import pytest

from pytest_recprompt.data.dataset import first_users, read_dataset
from pytest_recprompt.data.problem import Case
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name
from pytest_recprompt.llm.cassette import open_cassette
from pytest_recprompt.llm.model import ModelError
from pytest_recprompt.plugin.cell import Cell
from pytest_recprompt.plugin.marks import BROUGHT_IN, study_of
from pytest_recprompt.plugin.study import Study
from pytest_recprompt.prompts.phrases import Phrases
from pytest_recprompt.scoring.cell_run import MissingRecordingError, run_cell
from pytest_recprompt.scoring.results import CellId, CellResult
from pytest_recprompt.text import printable_lines


class CellRunner:
    """Runs one process's cells, and loads each dataset once for them all."""

    def __init__(self, config: pytest.Config, started: float) -> None:
        self._config = config
        self._started = started
        self._mode: str = config.getoption("recprompt_record")
        self._datasets: dict[tuple[Path, int | None], list[tuple[Case, Phrases]]] = {}

    def run(self, item: pytest.Item, cell: Cell) -> CellResult:
        study = study_of(item)
        path = cassette_path(self._config, study.name, cell._id)
        mode = self._mode
        if mode == "rewrite" and BROUGHT_IN in item.stash:
            mode = "new_episodes"  # nobody asked to pay for this one again
        try:
            problems = self._problems(study, cell.dataset.path)
            with open_cassette(path, mode, self._started) as cassette:
                return run_cell(cell.prompt, cell.model, problems, cassette, study.k)
        except MissingRecordingError as error:
            message = f"{error}\nTo record it:\n  {self._command(item, 'new_episodes')}"
        except ModelError as error:
            message = (
                f"{error}\nEvery reply so far is kept. To go on:\n  {self._command(item, mode)}"
            )
        except RecpromptError as error:
            message = str(error)
        message = message.replace(f"{self._config.invocation_params.dir}{os.sep}", "")
        pytest.fail(printable_lines(message), pytrace=False)

    def _problems(self, study: Study, path: Path) -> list[tuple[Case, Phrases]]:
        if (path, study._users) not in self._datasets:
            cases = first_users(read_dataset(path), study._users)
            self._datasets[path, study._users] = [(case, Phrases(case.problem)) for case in cases]
        problems = self._datasets[path, study._users]
        slices = {"all", *(dataset.name for dataset in study._datasets)}
        if clash := slices & {case.problem.user_type for case, _ in problems}:
            raise RecpromptError(
                f"{path}: the user type {min(clash)!r} has the name of a dataset or of the slice "
                "of all users, so reports could not tell them apart. Rename one."
            )
        return problems

    def _command(self, item: pytest.Item, mode: str) -> str:
        """It works as it stands, from where pytest was started."""
        here = self._config.invocation_params.dir
        test = f"{os.path.relpath(item.path, here)}::{item.nodeid.partition('::')[2]}"
        words = ["pytest", test, f"--recprompt-record={mode}"]
        # With no configuration file, the rootdir and so the cassettes depend on the arguments.
        chosen = self._config.getoption("rootdir") or self._config.getoption("inifilename")
        if chosen or (not self._config.inipath and self._config.rootpath != here):
            words.append(f"--rootdir={os.path.relpath(self._config.rootpath, here)}")
        return shlex.join(words)


def cassette_path(config: pytest.Config, study: str, cell: CellId) -> Path:
    *folders, prompt = map(path_name, (study, cell.dataset, cell.model or "", cell.prompt))
    return config.rootpath.joinpath("cassettes", *folders, f"{prompt}.jsonl")


def write_result(result: CellResult) -> str:
    # ASCII only: xdist loses a whole report that holds a lone surrogate.
    return json.dumps([msgspec.to_builtins(result.rows), result.shared_cost])
