"""evals/paper, run whole on small generated datasets. Every model is simulated."""

import json
import shutil
from pathlib import Path

import pytest
from project import problem

PAPER = Path(__file__).parents[1] / "evals/paper"
NAMES = ["music", "movie", "groceries", "clothes", "book", "yelp", "news", "food"]
SIMULATING = """
import os, random
from pytest_recprompt import Model, Reply, models

def simulated(model):
    def reply(messages):
        return Reply(str(random.Random(str(messages)).sample(range(1, 11), 10)), 1000, 10)
    return Model(model.name, call=reply, price=model.price, concurrency=1)

os.fsync = lambda descriptor: None
for name in set(models.__all__) - {"PAPER"}:
    setattr(models, name, simulated(getattr(models, name)))
"""


@pytest.fixture
def paper(project):
    shutil.copytree(PAPER, project.path / "evals/paper", ignore=shutil.ignore_patterns("datasets"))
    return project


def test_without_data_they_are_skipped_in_one_line(paper):
    result = paper.run("evals", "-rs", "--recprompt-record=new_episodes")
    result.assert_outcomes(skipped=4)
    [line] = [line for line in result.outlines if line.startswith("SKIPPED")]
    assert "docs/paper.md says how" in line


def test_they_run_whole_and_show_the_published_scores(paper):
    for folder in ("evals/paper/datasets", "evals/datasets"):
        (paper.path / folder).mkdir()
    for name in NAMES:
        paper.dataset(f"evals/paper/datasets/{name}", map(problem, range(2)))
    paper.dataset("evals/datasets/movielens", 4)
    paper.pytester.makeconftest(SIMULATING)
    flags = "--recprompt-record=new_episodes", "--junitxml=junit.xml", "--tb=no", "-n2"
    paper.pytester.runpytest_subprocess("evals/paper", *flags)
    outcomes = paper.outcomes()
    assert {seen for name, seen in outcomes.items() if name.startswith("test_ranking")} == {
        "passed"
    }
    sizes = {"paper-section-4": 840, "paper-section-5.1": 480, "paper-section-5.2": 208}
    for study, cells in {**sizes, "four-prompts": 4}.items():
        report = json.loads((paper.path / "reports" / study / "report.json").read_bytes())
        assert len(report["cells"]) == cells
        assert all("cannot pass" not in gate["message"] for gate in report["gates"])
        assert bool(report["gates"]) == (study in sizes)
    # A model that guesses must not reproduce the paper's findings.
    assert outcomes["test_rephrase_beats_baseline_in_all"] == "failure"
    assert outcomes["test_step_by_step_does_not_help"] == "failure"  # 16 users show nothing
    tables = (paper.path / "reports/paper-section-4/tables").glob("published*.md")
    assert "0.458" in "".join(table.read_text(encoding="utf-8") for table in tables)
