"""The paper's grid of 21 prompts, 5 simulated models and 8 datasets of 200 users."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from harness import earlier
from harness.datasets import PAPER_TOKENS, PAPER_USERS, write_paper_dataset
from harness.process import BenchmarkError
from harness.project import Project, bytes_in, pytest
from harness.table import Row

PROMPTS, MODELS = 21, 5
RANKINGS = PROMPTS * MODELS * len(PAPER_TOKENS) * PAPER_USERS


def replay(work: Path) -> Iterator[Row]:
    project = _project(work / "grid", MODELS)
    project.generate_recordings("-n", "2")
    before = project.run("-n", "2", rankings=RANKINGS, **earlier.environment(work))
    usage = project.run("-n", "2", rankings=RANKINGS)
    tokens = fmean(row["input_tokens"] for row in project.results() if row["prompt"] == "baseline")
    details = (
        f"{RANKINGS:,} rankings from {sum(1 for _ in project.replies()):,} simulated calls; "
        f"{tokens:,.0f} tokens a Baseline request; {usage.cpu:.1f} s of CPU"
    )
    yield Row("The paper's grid, `pytest -n 2`", usage.wall, "s", details=details)
    details = f"{before.wall:.1f} s, {before.cpu:.1f} s of CPU and {before.megabytes:.0f} MB then"
    what, share = f"The same, against {earlier.COMMIT}", usage.wall / before.wall
    yield Row(what, share, "of its time", at_most=0.6, details=details)
    yield Row("The grid's largest process", usage.megabytes, "MB", at_most=1500)


def plan(work: Path) -> Iterator[Row]:
    """One model of the grid stands for all five, since each is planned apart."""
    project, empty = _project(work / "size", models=1), _project(work / "unrecorded", models=1)
    project.generate_recordings("-n", "2")
    replayed = project.run(rankings=RANKINGS // MODELS).cpu
    usages = {"nothing": pytest(empty.folder, "--recprompt-plan")}
    shutil.copytree(project.cassettes, empty.cassettes)
    try:
        for path in empty.cassettes.rglob("emotion.jsonl"):
            path.unlink()
        usages["all but one prompt"] = pytest(empty.folder, "--recprompt-plan")
    finally:
        empty.forget_recordings()
    for recorded, usage in usages.items():
        what, details = f"Planning the grid with {recorded} recorded", f"{usage.cpu:.1f} s of CPU"
        yield Row(what, usage.cpu / replayed, "of a replay's CPU", at_most=1, details=details)


def statistics(work: Path) -> Iterator[Row]:
    project = _project(work / "grid", MODELS)
    if not project.reports.exists() or sum(1 for _ in project.results()) != RANKINGS:
        project.generate_recordings("-n", "2")
        project.run("-n", "2", rankings=RANKINGS)
    command = [sys.executable, "-m", "harness.time_statistics", project.reports]
    seconds, *tests = subprocess.check_output(command, cwd=Path(__file__).parents[1]).split()
    wilcoxon, paired, mixed = map(int, tests)
    if not (wilcoxon and paired and mixed):
        raise BenchmarkError(f"Some statistics of {project.reports} were not computed.")
    details = f"{wilcoxon:,} Wilcoxon tests, {paired} paired tests, {mixed} mixed-model effects"
    yield Row("The grid's statistics, all slices", float(seconds), "s", details=details)


def cassette_size(work: Path) -> Iterator[Row]:
    project = _project(work / "size", models=1)
    project.forget_recordings()  # an old recording would show an old format's size
    project.generate_recordings("-n", "2")
    replies = [len(reply.encode()) for reply in project.replies()]
    beyond = (bytes_in(project.cassettes) - sum(replies)) / len(replies)
    details = f"{len(replies):,} calls of one model of the grid, with each cell's full conversation"
    yield Row("Cassette size beyond the reply", beyond, "B a call", at_most=250, details=details)


def _project(folder: Path, models: int) -> Project:
    project = Project(folder)
    for name in PAPER_TOKENS:
        write_paper_dataset(folder / f"{name}.jsonl")
    project.write_study("PAPER", [f"simulated('simulated-{n + 1}')" for n in range(models)])
    return project
