"""`recprompt history`, on repositories that the tests make. The scores are simulated."""

import csv
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from project import matches
from simulated_grid import graded

from pytest_recprompt.cli.main import main
from pytest_recprompt.scores.accepted import AcceptedCell, Conditions, write_accepted
from pytest_recprompt.scores.results import CellId, CellResult

FILE = Path("cassettes/s/accepted.json")
FORMAT_1 = """{"format":1,"columns":["user","rank","ranked","cost","problem","calls"],"cells":[
{"prompt":"prod","model":"m","dataset":"d","summary":{"users":2,"nDCG@3":1.0,"Hit@3":1.0,
"failure_rate":0.0,"cost":0.002},"shared_cost":0.0,"users":[
["u0",1,4,0.001,"p","c"],["u1",1,4,0.001,"p","c"]]}]}"""


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit():
    git("add", "-A")
    git("commit", "-qm", "Accept")
    return git("rev-parse", "HEAD")[:7]


def accept(ranks, prompt="prod", metrics=("ndcg", "hit"), random=None, **fields):
    rows = [
        graded([1, 2, 3, 4], {rank: 1}, metrics, user=f"u{user}", problem="p", **fields)
        for user, rank in enumerate(ranks)
    ]
    cell = AcceptedCell.of(CellId(prompt, "m", "d"), CellResult(rows), 3)
    conditions = Conditions(random_scores={"revenue": {"u0": [random]}} if random else {})
    write_accepted(FILE, [replace(cell, conditions=conditions)])
    return commit()


def history(*arguments, status=0):
    result = CliRunner().invoke(main, ["history", *arguments], env={"COLUMNS": "200"})
    assert result.exit_code == status, result.output
    return "\n".join(" ".join(line.split()) for line in result.output.splitlines())


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch, shortcuts):
    (project := tmp_path / "repository/project").mkdir(parents=True)
    (project / "pytest.ini").touch()
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.chdir(project)
    git("init", "-q", "-b", "main", "..")


@pytest.mark.no_shortcuts
def test_small_losses_add_up_to_a_large_one():
    first, *_, last = [accept([4] * lost + [1] * (25 - lost)) for lost in range(6)]
    matches(
        history("-o", "out"),
        "prod on m (d):",
        "commit date users nDCG@3 Hit@3 USD",
        f"{first} 2*-*-* 25 1.000 1.000 0.0250",
        f"{last} * 25 0.800 0.800 0.0250",
        f"In all since {first}, on the same problems of 25 users: nDCG@3 -0.200, Hit@3 -0.200, *",
    )
    header, *rows = csv.reader(Path("out/history.csv").read_text().splitlines())
    assert ",".join(header) == "commit,date,study,dataset,model,prompt,ndcg@3,hit@3,cost"
    assert [row[6] for row in rows] == ["1.0", "0.96", "0.92", "0.88", "0.84", "0.8"]
    assert rows[0][0].startswith(first)
    assert rows[0][2:] == ["s", "d", "m", "prod", "1.0", "1.0", "0.025"]
    assert f"<!-- {last} -->" in Path("out/history.svg").read_text()


def test_a_changed_dataset_is_marked_and_cannot_hide_a_loss():
    first, grown = accept([1, 1, 4, 4]), accept([1, 4, 4, 4, 1, 1], cost=0.002)
    matches(
        history(),
        f"{first} * 4 0.500 0.500 0.00400",
        f"{grown} * dataset 6 0.500 0.500 0.0120",
        f"* since {first}, on the same problems of 4 users: nDCG@3 -0.250, * cost +100.0%.",
    )
    accept([1] * 20)
    assert "In all" not in history()


def test_a_changed_metric_is_marked_and_left_out_of_the_total():
    accept([1], own={"revenue": 5.0}, random=1.0)
    rescored = accept([1], own={"revenue": 6.0}, random=1.0)
    matches(history(), f"{rescored} * revenue 1 1.000 1.000 6.000 *")
    rescaled = accept([1], own={"revenue": 6.0}, random=2.0)
    matches(text := history(), f"{rescaled} * revenue 1 *")
    assert "revenue" not in text.partition("In all")[2]


def test_format_1_is_read_and_scored_in_later_metrics_too():
    FILE.parent.mkdir(parents=True)
    FILE.write_text(FORMAT_1)
    old, new = commit(), accept([2, 2], metrics=["mrr"], own={"revenue": 5.0})
    matches(
        history("s"),
        "commit date changed users nDCG@3 Hit@3 MRR revenue USD",
        f"{old} * 2 1.000 1.000 1.000 - 0.00200",
        f"{new} * list of metrics 2 0.631 1.000 0.500 5.000 0.00200",
    )


def test_a_branch_counts_once_at_its_merge_and_bad_commits_are_passed_over():
    first = accept([1, 1])
    FILE.write_text("<<<<<<< ours\n")
    damaged = commit()
    FILE.unlink()
    commit()
    git("switch", "-qc", "trial")
    tried, kept = accept([4, 4]), accept([1, 4])
    git("switch", "-q", "main")
    git("merge", "-q", "--no-ff", "--no-edit", "trial")
    merge = git("rev-parse", "HEAD")[:7]
    FILE.write_text("{}")
    matches(
        text := history(),
        "Warning: *accepted.json has changes that are not committed*",
        f"Warning: The history leaves out commit {damaged}. *merge conflict*",
        *(f"{first} * 1.000 *", f"{merge} * 0.500 *"),
    )
    assert tried not in text
    assert kept not in text


def test_a_shallow_clone_is_named_as_the_cause(tmp_path, monkeypatch):
    accept([1]), accept([2])
    assert "shallow" not in history()
    git("clone", "-q", "--depth=1", Path.cwd().parent.as_uri(), tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone/project/cassettes")
    matches(history(), "Warning: * shallow clone*git fetch --unshallow*", "* 1 0.631 *")


def test_scores_that_are_kept_in_another_folder_are_found():
    Path("pytest.ini").write_text("[pytest]\nrecprompt_cassettes = ../recordings\n")
    accept([2])
    git("mv", "cassettes", "../recordings")
    moved = commit()
    matches(history(), f"{moved} * 1 0.631 *")


def test_names_stay_text():
    accept([1], prompt="=1+1\x1b[2J", own={"date": 2.0})
    assert "\x1b" not in history("-o", "out")
    [row] = csv.DictReader(Path("out/history.csv").read_text().splitlines())
    assert (row["prompt"], row["score_date"]) == ("'=1+1\\x1b[2J", "2.0")


def test_what_is_missing_is_named():
    assert "--recprompt-accept" in history(status=2)
    accept([1])
    assert "'t' has no accepted scores. These do: 's'." in history("t", status=2)
    shutil.copytree(FILE.parent, "cassettes/t")
    assert "There is no history yet" in history("t", status=2)
    Path("../.git").rename("../moved")
    assert "must be committed to git" in history(status=2)
