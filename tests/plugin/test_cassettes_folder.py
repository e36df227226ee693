"""The ini key recprompt_cassettes, which keeps recordings outside the repository."""

import json
import shlex

import pytest
from click.testing import CliRunner
from simulated import right

from pytest_recprompt import ACCEPTED, RecpromptError
from pytest_recprompt.cli.main import main
from pytest_recprompt.plugin import options
from pytest_recprompt.study.project import cassettes_folder

HOLDS = "test_holds = study.expect(right).no_worse_than(ACCEPTED, 0.05)"


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.json*"))


@pytest.fixture
def outside(project, tmp_path):
    project.pytester.makeini(f"[pytest]\nrecprompt_cassettes = {tmp_path / 'outside'}")
    return tmp_path / "outside"


def test_recordings_go_outside_and_are_pruned_there_while_accepted_scores_stay(
    project, outside, workers
):
    project.study(HOLDS)
    project.record(workers, "--recprompt-accept").assert_outcomes(passed=3)
    assert files(outside) == ["s/d/sim/baseline.jsonl", "s/d/sim/right.jsonl"]
    assert files(project.path / "cassettes") == ["s/accepted.json"]
    project.dataset("d", 15)
    result = project.run("--recprompt-prune", "-k", "ranking")
    result.stdout.fnmatch_lines(["Pruned 10 unused calls."])
    assert len((outside / "s/d/sim/right.jsonl").read_text().splitlines()) == 1 + 15


def test_python_and_the_command_line_use_the_same_recordings(project, outside, lab):
    project.study(HOLDS)
    project.record("--recprompt-accept")
    study, lab.path = lab.study(), project.path
    assert lab.plan(study).calls == 0
    holds = study.expect(right).no_worse_than(ACCEPTED, 0.05)
    assert lab.run(study).judge(holds).verdict == "pass"
    assert len(study.run(root=project.path / "notebooks").cells) == 2
    raced = CliRunner().invoke(main, ["race", "test_s.py"])
    assert (raced.exit_code, project.calls(), lab.calls()) == (0, 40, 0)


def test_the_starter_puts_its_recordings_there(project, outside):
    assert CliRunner().invoke(main, ["init"]).exit_code == 0
    assert files(project.path / "cassettes") == ["shop/accepted.json"]
    recordings = {name.rpartition("/")[2] for name in files(outside)}
    assert {"baseline.jsonl", "by_name.jsonl", "next_purchase.jsonl"} <= recordings


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("pytest.ini", "[pytest]\nrecprompt_cassettes = ../100% kept\n", "../100% kept"),
        ("pytest.ini", "[pytest]\n# recprompt_cassettes = kept\n", "cassettes"),
        ("pytest.ini", "[pytest]\nrecprompt_cassettes =\n", "cassettes"),
        ("tox.ini", "[tox]\n[pytest]\r\nrecprompt_cassettes: ~/kept\r\n", "home/kept"),
        ("setup.cfg", "[tool:pytest]\nrecprompt_cassettes=\n  kept\n", "kept"),
        ("pytest.toml", "[pytest]\nrecprompt_cassettes = 'kept'\n", "kept"),
        ("pyproject.toml", "[tool.pytest]\nrecprompt_cassettes = 'kept'\n", "kept"),
        ("pyproject.toml", "[tool.pytest.ini_options]\nrecprompt_cassettes = 'kept'\n", "kept"),
    ],
)
def test_python_reads_the_key_as_pytest_does(pytester, monkeypatch, name, text, expected):
    monkeypatch.setenv("HOME", str(pytester.path / "home"))
    (pytester.path / name).write_text(text)
    folder = (pytester.path / expected).resolve()
    assert cassettes_folder(pytester.path) == folder
    assert options.cassettes_folder(pytester.parseconfig()) == folder


def test_a_list_of_folders_is_refused(pytester):
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\nrecprompt_cassettes = ['a', 'b']")
    with pytest.raises(RecpromptError, match="recprompt_cassettes is one folder"):
        cassettes_folder(pytester.path)
    pytester.runpytest().stderr.fnmatch_lines(["*recprompt_cassettes is one folder."])


def test_accepted_scores_can_go_without_a_users_history(project):
    project.study(HOLDS)
    accepted = project.path / "cassettes/s/accepted.json"
    project.record("--recprompt-accept")
    assert "Seen 0" in accepted.read_text()
    project.run("--recprompt-accept", "--recprompt-conversations=none")
    assert "Seen" not in accepted.read_text()
    project.run().assert_outcomes(passed=3)
    run = json.loads((project.path / "reports/s/run.json").read_bytes())
    assert [cell["edit"] for cell in run["cells"]] == [[], []]


@pytest.mark.parametrize("flags", [["-c", "ci.ini"], ["--override-ini=recprompt_cassettes=far"]])
def test_the_command_to_record_keeps_the_flags_that_chose_the_folder(project, flags):
    project.pytester.makefile(".ini", ci="[pytest]\nrecprompt_cassettes = far")
    project.study(prompts="[baseline]")
    command = next(line for line in project.run(*flags).outlines if line.startswith("  pytest "))
    project.run(*shlex.split(command)[1:]).assert_outcomes(passed=1)
    project.run(*flags).assert_outcomes(passed=1)


def test_a_path_that_repeats_the_project_s_own_is_shown_whole(project):
    folder = f"/mounted{project.path}/far"
    project.study(prompts="[baseline]")
    result = project.run(f"--override-ini=recprompt_cassettes={folder}")
    result.stdout.fnmatch_lines([f"Nothing is recorded in {folder}/s/d/sim/baseline.jsonl."])
