"""Where a run's files are, and how they are named to the user."""

import os
from pathlib import Path

import pytest

from pytest_recprompt.text import shell_command


def cassettes_folder(config: pytest.Config) -> Path:
    return config.rootpath / "cassettes"


def reports_folder(config: pytest.Config, chosen: str | None) -> Path:
    return config.invocation_params.dir / (chosen or config.rootpath / "reports")


def accepted_folder(config: pytest.Config) -> Path:
    """The cassettes folder from which gates read ACCEPTED."""
    if not (other := config.getoption("recprompt_accepted")):
        return cassettes_folder(config)
    folder: Path = config.invocation_params.dir / other
    return folder / "cassettes" if (folder / "cassettes").is_dir() else folder


def shortened(config: pytest.Config, text: object) -> str:
    """The text, with its paths relative to where pytest was started."""
    return str(text).replace(f"{config.invocation_params.dir}{os.sep}", "")


def command(item: pytest.Item, *options: str) -> str:
    """The command that runs one test, from where pytest was started."""
    config = item.config
    here = config.invocation_params.dir
    test = f"{os.path.relpath(item.path, here)}::{item.nodeid.partition('::')[2]}"
    words = ["pytest", test, *options]
    # With no configuration file, the rootdir and so the cassettes depend on the arguments.
    chosen = config.getoption("rootdir") or config.getoption("inifilename")
    if chosen or (not config.inipath and config.rootpath != here):
        words.append(f"--rootdir={os.path.relpath(config.rootpath, here)}")
    return shell_command(words)
