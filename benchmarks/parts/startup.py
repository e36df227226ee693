"""Runs that are mostly start-up: the shipped evals on many workers, and a project with no study."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from harness.process import BenchmarkError
from harness.project import pytest
from harness.table import Row

EVALS = Path(__file__).parents[2] / "evals"
EVALS_REPEATS, PAIRS = 3, 30


def shipped_evals(work: Path) -> Iterator[Row]:
    folder = work / "evals"
    folder.mkdir(exist_ok=True)
    arguments = [EVALS, "-k", "rephrase", "-n", "8", f"--recprompt-out={folder}"]
    runs = [pytest(folder, *arguments) for _ in range(EVALS_REPEATS)]
    cpu, wall, _ = map(median, zip(*runs, strict=True))
    details = f"{cpu:.1f} s of CPU; median of {EVALS_REPEATS} runs"
    yield Row("`pytest evals -k rephrase -n 8`", wall, "s", at_most=10, details=details)


def no_study(work: Path) -> Iterator[Row]:
    folder = work / "no-study"
    folder.mkdir(exist_ok=True)
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_plain.py").write_text("def test_plain():\n    pass\n")
    without = ["-p", "no:recprompt"]
    if not _has_plugin(folder) or _has_plugin(folder, *without):
        raise BenchmarkError("`-p no:recprompt` does not make the difference that is to be timed.")
    # The difference is far below a run's noise: pair the runs, and count CPU rather than wall time.
    added = [1000 * (pytest(folder).cpu - pytest(folder, *without).cpu) for _ in range(PAIRS)]
    low, middle, high = quantiles(added)
    details = f"median of {PAIRS} pairs of runs; quartiles {low:.0f} and {high:.0f} ms"
    yield Row("Start-up added with no study", middle, "ms of CPU", at_most=20, details=details)


def _has_plugin(folder: Path, *arguments: str) -> bool:
    pytest(folder, "--help", *arguments)
    return "--recprompt-record" in (folder / "last.log").read_text()
