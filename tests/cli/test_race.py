"""`recprompt race`, on simulated models."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from _pytest.config.findpaths import determine_setup
from batch_server import BatchServer, text_of
from click.testing import CliRunner
from project import matches
from racers import answer

from pytest_recprompt.cli.main import main
from pytest_recprompt.study.project import find_root

GATES = """
test_holds = study.expect(p81).takes_no_longer_than(60)
test_wins = study.expect(p81).beats(p10)
"""


def race(*arguments, file="test_s.py"):
    return CliRunner().invoke(main, ["race", file, *arguments])


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.fixture
def racing(project):
    shutil.copy(Path(__file__).parents[1] / "racers.py", project.path)
    project.dataset("d", 70)

    def write(prompts, models="[model(call=counted)]"):
        before = """
            from racers import *
            def counted(messages):
                print(file=open("calls.log", "a"), flush=True)
                return answer(messages)
        """
        project.study(GATES, before=before, prompts=prompts, models=models, baseline="p10")

    project.write = write
    return project


def test_from_a_budget_to_the_winners_gates(racing):
    racing.write("[p10, p50, p81]")
    lacking = race()
    assert lacking.exit_code == 2
    matches(lacking.output, "*Nothing is recorded*", "*To go on: recprompt race test_s.py --record")
    assert race("--record", "--budget", "0.1").exit_code == 2
    done = race("--record", "--budget", "0.1")
    assert (done.exit_code, racing.calls()) == (0, 150), done.output
    matches(done.stdout, "p10 on sim * stopped *", "*: p81 on sim (*", "*ended after 50 of 70*")
    matches(done.stdout, "report.html adds *")  # this command has no -v
    assert racing.report()["gates"] == []

    assert CliRunner().invoke(main, ["report", "reports/s", "-o", "again"]).exit_code == 0
    assert files(racing.path / "again") == files(racing.path / "reports/s")

    racing.run()
    assert set(racing.outcomes().values()) == {"failure"}
    racing.record("-k", "p81 or holds")
    assert (racing.outcomes()["test_holds"], racing.calls()) == (
        "passed",
        2 * 20,
    )  # with the baseline
    merged = CliRunner().invoke(main, ["report", "again", "reports/s", "-o", "merged"])
    assert "The race of 's' cannot be merged" in merged.output


def test_what_batches_bought_replays_with_no_key_and_no_server(racing):
    def run(*arguments, **more):
        env = os.environ | more | {"PYTHONPROFILEIMPORTTIME": "1"}
        command = [Path(sys.executable).with_name("recprompt"), "race", "test_s.py", *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return done

    with BatchServer("openai") as api:
        api.answer = lambda body: answer([{"content": text_of(body)}]).text
        racing.write(
            "[p10, p81]", f"[Model('gpt-4.1-mini', api_base='{api.url}/v1', price=(1, 2))]"
        )
        bought = run("--batch", "-o", "out", OPENAI_API_KEY="sk-not-a-real-key")
    assert (api.sizes, api.requests) == ([100], [])
    first, replayed = files(racing.path / "out"), run("-o", "out")
    assert (replayed.stdout, files(racing.path / "out")) == (bought.stdout, first)
    assert " litellm\n" in bought.stderr
    assert "litellm\n" not in replayed.stderr


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("x = 1", [], "it has no study"),
        ("\n1 / 0", [], "odd.py:2: cannot import it. ZeroDivisionError"),
        ("def (", [], "cannot import it. SyntaxError"),
        ("from test_s import study as a\nfrom test_t import study", [], "'s', 't' with --study"),
        ("from test_s import study", ["--study", "t"], "choose one of 's'"),
        ("from test_s import study", ["--budget", "nan"], "an amount in USD"),
    ],
)
def test_bad_input(project, source, arguments, message):
    project.study()
    project.study(name="t")
    (project.path / "odd.py").write_text(source)
    done = race(*arguments, file="odd.py")
    assert (done.exit_code, project.calls()) == (2, 0)
    assert message in done.output


@pytest.mark.parametrize(
    "made",
    [
        {},
        {"pytest.ini": "", "a/pyproject.toml": "[tool.ruff]", "a/b/setup.cfg": "[flake8]"},
        {"pytest.ini": "", "a/pyproject.toml": "[tool.pytest.ini_options]\nxfail_strict = true"},
        {"a/pyproject.toml": "", "a/b/tox.ini": "[tox]", "a/b/setup.py": ""},
        {"setup.cfg": "[tool:pytest]\nxfail_strict = true", "a/setup.py": ""},
        {"a/b/setup.py": "", "a/b/old-pytest.ini": ""},
    ],
)
@pytest.mark.parametrize("here", [".", "a/other"])
def test_it_keeps_its_cassettes_where_pytest_does(tmp_path, monkeypatch, made, here):
    for name, text in {"a/b/test_s.py": "", "a/other/empty": "", **made}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path / here)
    file = os.path.relpath(tmp_path / "a/b/test_s.py")
    unset = dict.fromkeys(["inifile", "override_ini", "rootdir_cmd_arg"])
    assert (
        find_root(Path(file)) == determine_setup(args=[file], invocation_dir=Path.cwd(), **unset)[0]
    )


def test_a_replay_needs_no_key_for_a_ranker_that_makes_its_client_on_import(project):
    before = "KEY = os.environ['OPENAI_API_KEY']\n@ranker\ndef mine(problem): return ['c1']"
    project.study(before=before, prompts="[mine, mine.named('twin')]", models="[]")
    assert (done := race()).exit_code == 0, done.output
    assert "OPENAI_API_KEY" in race("--record").output
