"""evals/paper, run whole on small generated datasets. Every model is simulated."""

import json
import re
import shutil
import sys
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
def paper(project, monkeypatch):
    # Other tests import this module from the repository, where it names other datasets.
    monkeypatch.delitem(sys.modules, "setting", raising=False)
    shutil.copytree(PAPER, project.path / "evals/paper", ignore=shutil.ignore_patterns("datasets"))
    return project


def test_a_skipped_experiment_names_the_files_that_it_lacks(paper):
    (paper.path / "evals/paper/datasets").mkdir()
    for name in NAMES[:-2]:
        paper.dataset(f"evals/paper/datasets/{name}", 2)
    result = paper.run("evals", "-rs", "--recprompt-record=new_episodes")
    result.assert_outcomes(skipped=4)
    lines = [line for line in result.outlines if line.startswith("SKIPPED")]
    assert "they lack news.jsonl, food.jsonl in evals/paper/datasets. docs/paper.md" in lines[0]
    assert "cassettes/four-prompts has no recordings" in lines[1]


def test_the_manuals_study_of_current_models_can_be_planned(paper):
    page = (PAPER.parents[1] / "docs/paper.md").read_text(encoding="utf-8")
    path, code = re.search(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL).groups()
    (paper.path / path).write_text(code)
    (paper.path / "evals/paper/datasets").mkdir()
    for name in NAMES:
        paper.dataset(f"evals/paper/datasets/{name}", 1)
    result = paper.run(path, "--recprompt-plan", "-k", "baseline")
    assert result.ret == 0
    # The two gates match too, so three prompts are planned, on three models and eight datasets.
    result.stdout.fnmatch_lines(["Calls are missing in 72 of 72 cells:"])
    assert "unknown" not in result.stdout.str()
    assert "warning: " not in result.stdout.str()  # as for a model that litellm lists as retired


@pytest.mark.slow
def test_they_run_whole(paper):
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
    # The simulated models have only the names of the paper's.
    assert not list((paper.path / "reports/paper-section-4/tables").glob("published*"))
