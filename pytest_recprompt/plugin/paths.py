"""Where a run's files are, and how they are named to the user."""

import os
import shlex
from pathlib import Path

import pytest

from pytest_recprompt.files import path_name
from pytest_recprompt.scores.results import CellId

_NO_MODEL = "+rankers"  # no model's name is escaped to this


def cassettes_folder(config: pytest.Config) -> Path:
    return config.rootpath / "cassettes"


def model_folder(model: str | None) -> str:
    return path_name(model) if model else _NO_MODEL


def cassette_path(config: pytest.Config, study: str, cell: CellId) -> Path:
    folders = path_name(study), path_name(cell.dataset), model_folder(cell.model)
    return cassettes_folder(config).joinpath(*folders, f"{path_name(cell.prompt)}.jsonl")


def cassette_name(config: pytest.Config, path: Path) -> str:
    """The same on every machine."""
    return path.relative_to(cassettes_folder(config)).as_posix()


def shortened(config: pytest.Config, text: object) -> str:
    """With its paths relative to where pytest was started."""
    return str(text).replace(f"{config.invocation_params.dir}{os.sep}", "")


def command(item: pytest.Item, *options: str) -> str:
    """It runs one test as it stands, from where pytest was started."""
    config = item.config
    here = config.invocation_params.dir
    test = f"{os.path.relpath(item.path, here)}::{item.nodeid.partition('::')[2]}"
    words = ["pytest", test, *options]
    # With no configuration file, the rootdir and so the cassettes depend on the arguments.
    chosen = config.getoption("rootdir") or config.getoption("inifilename")
    if chosen or (not config.inipath and config.rootpath != here):
        words.append(f"--rootdir={os.path.relpath(config.rootpath, here)}")
    return shlex.join(words)
