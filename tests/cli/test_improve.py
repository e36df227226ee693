"""`recprompt improve`, on simulated models."""

import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from project import matches
from rewriting import FILE

from pytest_recprompt.cli.main import main

BEFORE = """
from rewriting import rank, skills, writing

def counted(messages):
    print(file=open("calls.log", "a"), flush=True)
    return rank(messages)

prod = prompt.from_file("prod.yaml")
good, bad = model("good", call=writing("Skill 90. ::error::")), model("bad", call=skills(1))
"""


def improve(*arguments):
    words = ["improve", "test_s.py", "prod", "--generations", "1", *arguments]
    return CliRunner().invoke(main, words)


@pytest.fixture
def searching(project):
    for name in "rewriting.py", "project.py":
        shutil.copy(Path(__file__).parents[1] / name, project.path)
    (project.path / "prod.yaml").write_text(FILE)
    project.dataset("d", 60)
    project.study(before=BEFORE, prompts="[prod]", models="[model(call=counted)]", baseline="prod")
    return project


def test_from_a_search_to_the_winner_s_cell_and_the_losers_pruning(searching):
    lacking = improve("--writer", "good")
    assert lacking.exit_code == 2
    matches(lacking.output, "*To go on: recprompt improve test_s.py prod --writer good * --record")
    done = improve("--writer", "good", "--record", "--budget", "1")
    assert (done.exit_code, searching.calls()) == (0, 120), done.output
    matches(done.stderr, "*held-out users can show a gain*", "*generation 1 of 1*", "Spent in *")
    matches(done.stdout, "pass: *", "+ *Skill 90.*", "To save it: recprompt improve * -o prod.yaml")
    assert "::error" not in done.output
    assert (searching.path / "prod.yaml").read_text() == FILE

    saved = CliRunner().invoke(main, shlex.split(done.stdout.split("To save it: recprompt")[1]))
    assert saved.exit_code == 0, saved.output
    assert "Skill 90." in (searching.path / "prod.yaml").read_text()
    matches(searching.record("--recprompt-prune").stdout.str(), "*s.improve holds the searches*")
    assert searching.calls() == 0


def test_a_search_that_finds_nothing_writes_nothing(searching):
    done = improve("--writer", "bad", "--record", "-o", "new.yaml")
    matches(done.stdout, "fail: prod on sim stays as it is.*", "Nothing was written to new.yaml.")
    assert (done.exit_code, (searching.path / "new.yaml").exists()) == (0, False)
