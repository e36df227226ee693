"""Logged requests of 100 candidates, with two rankers, five metrics and 20 segments."""

from collections.abc import Iterator
from pathlib import Path

from harness.datasets import write_logged_dataset
from harness.process import BenchmarkError
from harness.project import Project, run_module
from harness.table import Row

FEW, MANY = 5000, 50_000
STUDY = """\
from pytest_recprompt import Study, ranker
from pytest_recprompt.rankers import as_given


@ranker
def cheapest(problem):
    return [item["id"] for item in sorted(problem.candidates, key=lambda item: item["price"])]


metrics = ["ndcg@10", "recall@20", "precision@5", "mrr", "map"]
study = Study("bench", prompts=[as_given, cheapest], datasets=["log.jsonl"], metrics=metrics)


@study.parametrize
def test_ranking(cell):
    cell.run()
"""


def measure(work: Path) -> Iterator[Row]:
    few, many = (_project(work, size).run(rankings=2 * size) for size in (FEW, MANY))
    details = f"{few.cpu:.1f} s for {FEW:,} problems and {many.cpu:.1f} s for {MANY:,}"
    what = "Ten times the logged problems"
    yield Row(what, many.cpu / few.cpu, "times the CPU", at_most=10, details=details)
    yield Row(f"{MANY:,} logged problems", many.megabytes, "MB", at_most=1500)


def metrics(work: Path) -> Iterator[Row]:
    printed = run_module("harness.logged_study", _project(work, MANY).folder)
    ours, theirs, difference = map(float, printed.split())
    if difference > 1e-9:
        raise BenchmarkError(f"A metric's mean differs from pytrec_eval's by {difference}.")
    details = f"{ours:.2f} s of CPU against {theirs:.2f} s, for {2 * MANY:,} rankings"
    what = "Five metrics and `to_pandas()`, against pytrec_eval"
    yield Row(what, ours / theirs, "times the CPU", at_most=1, details=details)


def _project(work: Path, problems: int) -> Project:
    project = Project(work / f"logged-{problems}")
    write_logged_dataset(project.folder / "log.jsonl", problems)
    (project.folder / "test_bench.py").write_text(STUDY)
    (project.folder / "pytest.ini").write_text("[pytest]\n")
    return project
