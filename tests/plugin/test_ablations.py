"""Gates whose reference is on another dataset. The models and rankers are simulated."""

import random
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner
from lab import dataset
from project import problem, read_lines
from simulated import right

from pytest_recprompt import ACCEPTED, RecpromptError, ranker
from pytest_recprompt.cli.main import main


def with_history(length, numbers=range(30), **fields):
    history = [{"id": f"h{n}", "title": f"Seen {n}"} for n in range(length)]
    return dataset([problem(n) | {"history": history} | fields for n in numbers], f"h{length}")


@ranker
def needs_history(problem):
    items = sorted(problem.candidates, key=lambda item: item["title"] == "Liked")
    return [item["id"] for item in items][:: -1 if len(problem.history) > 2 else 1]


def test_a_longer_history_beats_a_shorter_one(lab):
    datasets = [with_history(1, user_type="light"), with_history(5)]
    study = lab.study(needs_history, datasets=datasets, repeats=2, shuffle=True)
    result, short = lab.run(study), needs_history.on(dataset="h1")
    judged = result.judge(study.expect(needs_history).beats(short))
    assert judged.lines[0] == "needs_history beats needs_history.on(dataset='h1') on h5."
    assert "n = 30 users; wins/ties/losses 30/0/0" in judged.message
    for by in "dataset", "user_type":
        assert result.judge(study.expect(needs_history, by=by).beats(short)).verdict == "pass"
    long = needs_history.on(dataset="h5")
    assert result.judge(study.expect(needs_history).no_worse_than(long, "5%")).verdict == "fail"


@pytest.mark.parametrize(
    ("short", "cause"),
    [
        (with_history(1, range(25)), "share only 25 of 30 problems"),
        (with_history(1, range(40, 70)), "has no problem to compare"),
        (
            dataset([problem(n) | {"id": f"u{n:03}", "user": f"x{n}"} for n in range(30)], "h1"),
            "has no problem to compare",
        ),
    ],
    ids=["fewer", "other ids", "other users"],
)
def test_datasets_of_other_problems_decide_nothing(lab, short, cause):
    study = lab.study(needs_history, datasets=[short, with_history(5)])
    gate = study.expect(needs_history).beats(needs_history.on(dataset="h1"))
    judged = lab.run(study).judge(gate)
    assert (judged.verdict, cause in judged.message) == ("inconclusive", True)


def test_a_mistaken_dataset_is_an_error(lab):
    with pytest.raises(RecpromptError, match="no dataset 'h9', only 'd'"):
        lab.study().expect(right).beats(right.on(dataset="h9"))
    with pytest.raises(RecpromptError, match="no two different cells"):
        lab.study().expect(right).beats(right.on(dataset="d"))


def test_scores_accepted_on_a_dataset_that_has_left_the_study(project):
    project.study()
    project.record("--recprompt-accept")
    project.dataset("e", [problem(number) | {"history": []} for number in range(20)])
    reference = ACCEPTED.on(dataset="d")
    gate = f"test_gate = study.expect(right).no_worse_than({reference!r}, margin='20%')"
    project.study(gate, datasets="['e.jsonl']")
    project.record()
    [judged] = project.report()["gates"]
    assert judged["message"].startswith(f"right is no worse than {reference} on sim (e), within")


def test_the_manuals_recipe_for_history_length(project):
    draw, lines = random.Random(0), ["request_id,user_id,timestamp,item_id,title,position,clicked"]
    for user, day in ((user, day) for user in range(8) for day in range(1, 10)):
        clicked = draw.randrange(10)
        for place in range(10):
            title = "Liked" if place == clicked else f"Other {place}"
            request = f"r{user}-{day},u{user},2025-03-0{day} 09:30:00"
            lines.append(f"{request},i{user}-{day}-{place},{title},{place + 1},{place == clicked}")
    (project.path / "log.csv").write_text("\n".join(lines))
    page = (Path(__file__).parents[2] / "docs/reference/gates.md").read_text(encoding="utf-8")
    commands, source = re.search(r"```sh\n(.*?)```\s*```py\n(.*?)```", page, re.DOTALL).groups()
    for command in commands.splitlines():
        done = CliRunner().invoke(main, shlex.split(command)[1:])
        assert done.exit_code == 0, done.output
    short, long = (read_lines(project.path / f"h{size}.jsonl")[1:] for size in (5, 50))
    assert [line | {"history": line["history"][-5:]} for line in long] == short != long

    study, gates = source.replace('"history"', '"s"').split("\n)\n")
    project.study(gates, before="prod, small = right, model()")
    path = project.path / "test_s.py"
    path.write_text(re.sub(r"study = Study.*", f"{study})", path.read_text()))
    project.record("-k", "short_is")
    # The simulated model ignores the history and has one price, and eight ties prove nothing.
    enough, cheaper = (gate["message"] for gate in project.report()["gates"])
    assert "from 8 users whether right is no worse than right.on(dataset='h50')" in enough
    assert "within a margin of 10%" in enough
    assert "n = 8 users, with 72 problems; wins/ties/losses 0/8/0" in enough
    assert "100.0% as much, where at most 80.0% is allowed" in cheaper
