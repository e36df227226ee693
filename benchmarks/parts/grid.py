"""The paper's grid of 21 prompts, 5 simulated models and 8 datasets of 200 users."""

import shutil
from collections.abc import Collection, Iterator
from operator import itemgetter
from pathlib import Path
from statistics import fmean

from harness import earlier
from harness.datasets import PAPER_TOKENS, PAPER_USERS, write_paper_dataset
from harness.process import BenchmarkError
from harness.project import Project, bytes_in, pytest, run_module
from harness.table import Row

PROMPTS, MODELS = 21, 5
RANKINGS_A_DATASET = PROMPTS * MODELS * PAPER_USERS
QUARTER = "food", "news"
"""Their requests are about as long as the whole grid's, on average."""


def whole(work: Path) -> Iterator[Row]:
    return _against_release(work, "grid", "The paper's grid", PAPER_TOKENS, most_megabytes=350)


def quarter(work: Path) -> Iterator[Row]:
    return _against_release(work, "quarter-grid", "A quarter of the paper's grid", QUARTER)


def _against_release(
    work: Path, folder: str, what: str, datasets: Collection[str], most_megabytes: int | None = None
) -> Iterator[Row]:
    project, rankings = _project(work / folder, datasets), RANKINGS_A_DATASET * len(datasets)
    project.generate_recordings()
    before = project.run("-n", "2", rankings=rankings, **earlier.environment(work))
    results = _results(project)
    usage = project.run("-n", "2", rankings=rankings)
    if _results(project) != results:
        raise BenchmarkError(f"The rankings, scores or costs differ from {earlier.COMMIT}'s.")
    tokens = fmean(row["input_tokens"] for row in project.results() if row["prompt"] == "baseline")
    details = (
        f"{rankings:,} rankings from {sum(1 for _ in project.replies()):,} simulated calls; "
        f"{tokens:,.0f} tokens a Baseline request; {usage.wall:.1f} s of wall time"
    )
    yield Row(f"{what}, `pytest -n 2`", usage.cpu, "s of CPU", details=details)
    details = f"{before.cpu:.1f} s of CPU and {before.wall:.1f} s of wall time then"
    what, share = f"The same, against {earlier.COMMIT}", usage.cpu / before.cpu
    yield Row(what, share, "of its CPU", at_most=0.5, details=details)
    details = f"{before.megabytes:.0f} MB then"
    yield Row("Its largest process", usage.megabytes, "MB", at_most=most_megabytes, details=details)


def _results(project: Project) -> list[tuple[object, ...]]:
    return list(map(itemgetter("ranking", "ndcg", "hit", "cost", "calls"), project.results()))


def plan(work: Path) -> Iterator[Row]:
    """One model of the grid stands for all five, since each is planned apart."""
    project, empty = _project(work / "size", models=1), _project(work / "unrecorded", models=1)
    project.generate_recordings()
    replayed = project.run(rankings=RANKINGS_A_DATASET * len(PAPER_TOKENS) // MODELS).cpu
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
    project, rankings = _project(work / "grid"), RANKINGS_A_DATASET * len(PAPER_TOKENS)
    if not project.reports.exists() or sum(1 for _ in project.results()) != rankings:
        project.generate_recordings()
        project.run("-n", "2", rankings=rankings)
    seconds, *tests = run_module("harness.time_statistics", project.reports).split()
    wilcoxon, paired, mixed = map(int, tests)
    if not (wilcoxon and paired and mixed):
        raise BenchmarkError(f"Some statistics of {project.reports} were not computed.")
    details = f"{wilcoxon:,} Wilcoxon tests, {paired} paired tests, {mixed} mixed-model effects"
    yield Row("The grid's statistics, all slices", float(seconds), "s of CPU", details=details)


def cassette_size(work: Path) -> Iterator[Row]:
    project = _project(work / "size", models=1)
    project.forget_recordings()  # an old recording would show an old format's size
    project.generate_recordings()
    replies = [len(reply.encode()) for reply in project.replies()]
    beyond = (bytes_in(project.cassettes) - sum(replies)) / len(replies)
    details = f"{len(replies):,} calls of one model of the grid, with each cell's full conversation"
    yield Row("Cassette size beyond the reply", beyond, "B a call", at_most=250, details=details)


def _project(
    folder: Path, datasets: Collection[str] = PAPER_TOKENS, models: int = MODELS
) -> Project:
    project = Project(folder)
    for name in datasets:
        write_paper_dataset(folder / f"{name}.jsonl")
    project.write_study("PAPER", [f"simulated('simulated-{n + 1}')" for n in range(models)])
    return project
