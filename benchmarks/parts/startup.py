"""Runs that are mostly start-up: the starter's replay, and a project with no study."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from harness.process import REPEATS, BenchmarkError, run
from harness.project import pytest
from harness.table import Row

PAIRS = 10 * REPEATS
_WITHOUT = "-p", "no:recprompt"


def starter(work: Path) -> Iterator[Row]:
    """The project of `recprompt init`, against a test that only imports what any report needs."""
    project, reference = work / "starter", work / "imports-only"
    shutil.rmtree(project, ignore_errors=True)
    run([Path(sys.executable).with_name("recprompt"), "init", project], work)
    _write_plain_project(reference, "import numpy\nimport scipy.special\n")
    first = pytest(project, "evals").cpu
    pytest(reference, *_WITHOUT)
    turns = [
        (pytest(project, "evals").cpu, pytest(reference, *_WITHOUT).cpu) for _ in range(REPEATS)
    ]
    ours, imports = map(median, zip(*turns, strict=True))
    what = "The starter's replay, over a pytest run that imports numpy and `scipy.special`"
    details = f"{ours:.2f} s of CPU against {imports:.2f} s; medians of {REPEATS} runs"
    yield Row(what, ours / imports, "times", at_most=1.6, details=details)
    what = "Its first run, which draws the figures"
    yield Row(what, first / imports, "times", details=f"{first:.2f} s of CPU")


def no_study(work: Path) -> Iterator[Row]:
    _write_plain_project(folder := work / "no-study", "")
    if not _has_plugin(folder) or _has_plugin(folder, *_WITHOUT):
        raise BenchmarkError("`-p no:recprompt` does not make the difference that is to be timed.")
    # The difference is far below a run's noise: pair the runs, and count CPU rather than wall time.
    added = [1000 * (pytest(folder).cpu - pytest(folder, *_WITHOUT).cpu) for _ in range(PAIRS)]
    low, middle, high = quantiles(added)
    details = f"median of {PAIRS} pairs of runs; quartiles {low:.0f} and {high:.0f} ms"
    yield Row("Start-up added with no study", middle, "ms of CPU", at_most=20, details=details)


def _write_plain_project(folder: Path, imports: str) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_plain.py").write_text(f"{imports}def test_plain():\n    pass\n")


def _has_plugin(folder: Path, *arguments: str) -> bool:
    pytest(folder, "--help", *arguments)
    return "--recprompt-record" in (folder / "last.log").read_text()
