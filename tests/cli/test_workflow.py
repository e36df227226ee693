"""The shell steps of the workflow that `recprompt init` writes, run on real git repositories.

GitHub's part is imitated as its documentation describes it: a run gets a shallow checkout of the
pull request merged into its base branch, and the event's values in place of the expressions.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from project import OTHER_PLUGINS_OFF, problem
from shortcuts import sitecustomize

import pytest_recprompt

WORKFLOW = Path(pytest_recprompt.__file__).parent / "cli/workflow.yml"
STEPS = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gates"]["steps"]
SCORES = "cassettes/s/accepted.json"
STUDY = """
from pytest_recprompt import ACCEPTED, Study, ranker

@ranker
def prod(problem):
    by_taste = sorted(problem.candidates, key=lambda item: item["title"] != "Liked")
    return [item["id"] for item in by_taste][::{direction}]

study = Study("s", prompts=[prod], datasets=["d.jsonl"])

@study.parametrize
def test_ranking(cell):
    cell.run()

test_holds = study.expect(prod).no_worse_than(ACCEPTED, margin=0.05)
"""


def bash(script, folder, **more):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST", "GIT"))}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [sitecustomize.FOLDER, env.get("PYTHONPATH")]))
    env["PYTEST_ADDOPTS"] = OTHER_PLUGINS_OFF
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "PYTHONDONTWRITEBYTECODE": "1"}
    env |= {"PYTEST_XDIST_AUTO_NUM_WORKERS": "0", **more}
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True
    )


def expressions(action, label, labels):
    """Return the value of each of the workflow's expressions in one event."""
    return {
        "github.event.action == 'labeled' && github.event.label.name == 'accept-scores'": (
            action == "labeled" and label == "accept-scores"
        ),
        "contains(github.event.pull_request.labels.*.name, 'accept-scores')": (
            "accept-scores" in labels
        ),
    }


class Repository:
    def __init__(self, path):
        self.path, self.runs = path / "origin", 0
        (self.path / "evals").mkdir(parents=True)
        self.shell("git init -qb main; git config user.name CI; git config user.email ci@invalid")
        lines = "".join(json.dumps(problem(number)) + "\n" for number in range(20))
        self.commit({"pytest.ini": "[pytest]", "evals/d.jsonl": lines})

    def shell(self, script, folder=None):
        done = bash(script, folder or self.path)
        assert done.returncode == 0, done.stdout + done.stderr

    def commit(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        self.shell("git add -A; git commit -qm edit")

    def run(self, action="synchronize", label=None, labels=(), *, ref="merged", steps=None):
        """Run the named steps for the branch `edit`. Return the status and the job's summary."""
        self.runs += 1
        self.temp = self.path.parent / f"run-{self.runs}"
        (checkout := self.temp / "checkout").mkdir(parents=True)
        self.shell(
            "git checkout -qB merged main; git merge -q --no-ff -m m edit; git checkout edit"
        )
        depth = STEPS[0]["with"]["fetch-depth"]
        self.shell(f"git clone -q --depth {depth} -b {ref} '{self.path.as_uri()}' .", checkout)
        (summary := self.temp / "summary").touch()
        values = expressions(action, label, labels)
        for step in [step for step in STEPS if "name" in step][:steps]:
            env = {k: json.dumps(values[v.strip("${ }")]) for k, v in step.get("env", {}).items()}
            env |= {"RUNNER_TEMP": str(self.temp), "GITHUB_STEP_SUMMARY": str(summary)}
            if status := bash(step["run"], checkout, **env).returncode:
                break
        return status, summary.read_text()


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """The eval file and accepted scores of a ranker that is always right, and of its reverse."""
    repository, files = Repository(tmp_path_factory.mktemp("versions")), {}
    for name, direction in {"good": 1, "bad": -1}.items():
        source = {"evals/test_s.py": STUDY.format(direction=direction)}
        repository.commit(source)
        repository.shell("python -m pytest evals --recprompt-accept")
        files[name] = source | {SCORES: (repository.path / SCORES).read_text()}
    return files


@pytest.fixture
def loss(tmp_path, versions):
    """A pull request that makes the ranker worse, and accepts its own scores."""
    repository = Repository(tmp_path)
    repository.commit(versions["good"])
    repository.shell("git checkout -qb edit")
    repository.commit(versions["bad"])
    return repository


def test_the_label_passes_a_loss_and_the_summary_still_shows_it(loss):
    status, summary = loss.run("labeled", "accept-scores", ["accept-scores"])
    assert status == 0
    assert summary.strip().startswith("**Passed with the label accept-scores**")
    assert "-1.000" in summary.replace("\\", "")
    assert "unchanged" not in summary.lower()


@pytest.mark.parametrize(
    ("action", "label", "labels"),
    [
        ("opened", None, []),
        ("synchronize", None, ["accept-scores"]),
    ],
)
def test_a_loss_fails_in_every_run_that_adding_the_label_did_not_start(loss, action, label, labels):
    status, summary = loss.run(action, label, labels)
    assert status == 1
    assert "is worse than ACCEPTED" in summary
    assert ("remove it and add it again" in summary) == bool(labels)


def test_the_label_does_not_pass_a_loss_whose_scores_were_not_accepted(loss, versions):
    loss.commit({SCORES: versions["good"][SCORES]})
    status, summary = loss.run("labeled", "accept-scores", ["accept-scores"])
    assert status == 1
    assert "Failed despite the label" in summary


def test_a_loss_that_the_base_branch_took_later_does_not_fail_the_pull_request(tmp_path, versions):
    repository = Repository(tmp_path)
    repository.commit(versions["good"])
    repository.shell("git checkout -qb edit")
    repository.commit({"README": "An edit that changes no score."})
    repository.shell("git checkout -q main")
    repository.commit(versions["bad"])
    status, summary = repository.run()
    assert status == 0
    assert "The gate passed" in summary


def test_deleting_the_accepted_scores_does_not_remove_the_reference(loss, versions):
    loss.shell(f"git rm -q {SCORES}; git commit -qm delete")
    assert loss.run(steps=1) == (0, "")
    assert (loss.temp / "base" / SCORES).read_text() == versions["good"][SCORES]


def test_a_new_study_is_judged_by_its_own_scores_and_the_summary_says_so(tmp_path, versions):
    repository = Repository(tmp_path)
    repository.shell("git checkout -qb edit")
    repository.commit(versions["bad"])
    status, summary = repository.run()
    assert status == 0
    assert f"`{SCORES}` is new" in summary


def test_a_checkout_that_is_no_merge_is_refused(loss):
    assert loss.run(ref="edit", steps=1) == (1, "")
