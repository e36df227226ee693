"""The last release, unpacked beside today's code so that one run can measure both."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

from harness.process import BenchmarkError

COMMIT = "1f496f3"
ROOT = Path(__file__).parents[2]


def environment(work: Path) -> dict[str, str]:
    """Return the variables with which pytest loads that release in place of today's code."""
    folder = work / COMMIT
    if not (folder / "pytest_recprompt").exists():
        folder.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", COMMIT, "pytest_recprompt"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        compileall.compile_dir(folder, quiet=1)
    variables = {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-c", "import pytest_recprompt; print(pytest_recprompt.__file__)"]
    loaded = subprocess.check_output(command, cwd=work, env=os.environ | variables, text=True)
    if not loaded.startswith(str(folder)):
        raise BenchmarkError(f"Python loads {loaded.strip()} in place of {COMMIT}.")
    return variables
