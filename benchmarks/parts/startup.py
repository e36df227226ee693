"""Runs that are mostly start-up: the shipped evals on many workers, and a project with no study."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from harness import earlier
from harness.process import BenchmarkError
from harness.project import pytest
from harness.table import Row

EVALS_REPEATS, PAIRS = 3, 30


def shipped_evals(work: Path) -> Iterator[Row]:
    """Both releases run the earlier one's evals, so that they have the same cells."""
    folder, releases = work / "evals", {"now": {}, "then": earlier.environment(work)}
    for part in ("evals", "cassettes"):
        shutil.copytree(earlier.checkout(work) / part, folder / part, dirs_exist_ok=True)
    (folder / "pytest.ini").write_text("[pytest]\n")
    seconds = defaultdict(list)
    for _ in range(EVALS_REPEATS):
        for release, env in releases.items():
            shutil.rmtree(folder / "reports", ignore_errors=True)
            for start in ("with no reports yet", "again"):  # unchanged figures are not drawn again
                usage = pytest(folder, "evals", "-k", "rephrase", "-n", "8", **env)
                seconds[start, release].append(usage.wall)
    for start in dict.fromkeys(start for start, _ in seconds):
        now, then = (median(seconds[start, release]) for release in releases)
        what = f"`pytest evals -k rephrase -n 8`, {start}, against {earlier.COMMIT}"
        details = f"{now:.1f} s against {then:.1f} s; medians of {EVALS_REPEATS} runs"
        yield Row(what, now / then, "of its time", at_most=0.7, details=details)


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
