"""ACCEPTED, and the gates on scores, cost and failures, through real pytest runs."""

import json
import shutil

import pytest
from project import matches, problem

MINE = """
@prompt
def mine(chat):
    {}
"""
RIGHT = "chat.closing += ' Be right.'"
HOLDS = "test_gate = study.expect(mine).no_worse_than(ACCEPTED, margin=0.1)"


@pytest.fixture
def edit(project):
    def write(body=RIGHT, gates=HOLDS, **arguments):
        arguments.setdefault("prompts", "[baseline, mine]")
        project.study(gates, before=MINE.format(body), **arguments)

    project.dataset("d", 40)
    return write


def accepted_file(project):
    return project.path / "cassettes/s/accepted.json"


def accepted(project):
    cells = json.loads(accepted_file(project).read_bytes())["cells"]
    return {(cell["prompt"], cell["model"]): cell for cell in cells}


@pytest.mark.parametrize(
    ("body", "users", "verdict", "sentence"),
    [
        (RIGHT, 2, "pass", "mine is unchanged on sim (d)*"),
        (RIGHT + " ' Please.'", 20, "pass", "mine is no worse than ACCEPTED*margin of 0.1."),
        (RIGHT.replace("right", "wrong"), 20, "fail", "mine is worse than ACCEPTED*"),
        (
            RIGHT + " ' Please.'",
            2,
            "inconclusive",
            "Cannot tell from 4 users*four times in five with about 29 users.",
        ),
    ],
    ids=["unchanged", "harmless", "worse", "too few users"],
)
def test_the_verdicts(project, edit, body, users, verdict, sentence):
    edit(users=users)
    project.record("--recprompt-accept").assert_outcomes(passed=3)
    stored = accepted_file(project).read_bytes()
    edit(body, users=users)
    result = project.record()
    assert (project.verdicts(), result.ret) == ({"test_gate": verdict}, verdict != "pass")
    result.stdout.fnmatch_lines([f"*{sentence}"])
    assert accepted_file(project).read_bytes() == stored


def test_a_gate_may_let_an_inconclusive_verdict_through(project, edit):
    gate = HOLDS.replace("0.1", "0.1, allow_inconclusive=True")
    edit(gates=gate, users=2)
    project.record().assert_outcomes(passed=2, failed=1)
    project.run("--recprompt-accept")
    edit(RIGHT + " ' Please.'", gate, users=2)
    project.record().assert_outcomes(passed=3)
    assert project.verdicts() == {"test_gate": "inconclusive"}


def test_nothing_accepted_fails_even_under_xfail(project, edit):
    edit(gates=HOLDS + "\ntest_gate = pytest.mark.xfail(test_gate)")
    result = project.record()
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["Nothing is accepted yet for mine-sim-d.", "*--recprompt-accept*"])
    assert not accepted_file(project).exists()


def test_edited_problems_are_compared_and_gone_ones_pass_no_gate(project, edit):
    edit()
    project.record("--recprompt-accept")
    project.dataset("d", 45)
    project.record().stdout.fnmatch_lines(["*: 0 edited, 0 gone, 5 added."])
    assert project.verdicts() == {"test_gate": "pass"}
    project.dataset("d", [problem(n) | ({"positive": "c9"} if n < 3 else {}) for n in range(45)])
    project.record().stdout.fnmatch_lines(["Cannot tell from 40 users*", "*3 edited, 0 gone, 5*"])
    assert project.verdicts() == {"test_gate": "inconclusive"}
    project.dataset("d", map(problem, range(50, 60)))
    project.record().stdout.fnmatch_lines(["None of the accepted problems is in this run*"])
    assert project.verdicts() == {"test_gate": "fail"}


def test_accepting_leaves_other_cells_alone(project, edit):
    edit(models="[model('a'), model('b')]", gates="")
    project.record("--recprompt-accept", "-k", "mine")
    assert set(before := accepted(project)) == {("mine", "a"), ("mine", "b")}
    edit("pass", models="[model('a'), model('b')]", gates="")
    project.record("--recprompt-accept", "-k", "mine-a")
    after = accepted(project)
    assert after["mine", "b"] == before["mine", "b"]
    assert (before["mine", "a"]["summary"]["Hit@3"], after["mine", "a"]["summary"]["Hit@3"]) == (
        1,
        0.3,
    )


def test_a_cell_whose_test_fails_is_not_accepted(project, edit):
    edit(cells="@study.parametrize\ndef test_ranking(cell):\n    assert cell.run().hit < 1")
    project.record("--recprompt-accept").stdout.fnmatch_lines(["Accepted*1 cell*Left 1 as before*"])
    assert set(accepted(project)) == {("baseline", "sim")}


@pytest.mark.parametrize(
    ("folder", "workers"), [("base", "-n0"), ("base/cassettes", "-n0"), ("base", "-n2")]
)
def test_a_branch_cannot_accept_its_own_regression(project, edit, workers, folder):
    edit()
    project.record("--recprompt-accept", workers).assert_outcomes(passed=3)
    shutil.copytree(project.path / "cassettes", project.path / "base/cassettes")
    edit("pass")
    project.record("--recprompt-accept").assert_outcomes(passed=3)
    project.run(f"--recprompt-accepted={folder}", workers).assert_outcomes(passed=2, failed=1)


@pytest.mark.parametrize(
    "options", [["--recprompt-accepted=nowhere"], ["--recprompt-accepted=.", "--recprompt-accept"]]
)
def test_options_that_cannot_work_are_refused(project, edit, options):
    edit()
    assert project.run(*options).ret == pytest.ExitCode.USAGE_ERROR


def test_a_change_of_model(project, edit):
    edit(models="[model('old')]")
    project.record("--recprompt-accept")
    edit(models="[model('new')]")
    project.record().stdout.fnmatch_lines(["*make the gate's reference ACCEPTED.on('old')."])
    gate = HOLDS.replace("ACCEPTED", "ACCEPTED.on('old')")
    for new, verdict in [("model('new')", "pass"), ("model('deaf', call=lambda _: '[1]')", "fail")]:
        edit(gates=gate, models=f"[{new}]")
        project.record()
        assert project.verdicts() == {"test_gate": verdict}


@pytest.mark.parametrize("turn", ["ask('Think.')", "ask_once(chat.problem.user)"])
def test_a_prompt_that_doubles_the_bill_is_a_regression(project, edit, turn):
    gates = """
    test_tight = study.expect(mine).costs_no_more_than(ACCEPTED, margin=0.99)
    test_loose = study.expect(mine).costs_no_more_than(ACCEPTED, margin=1)
    """
    edit(gates=gates)
    project.record("--recprompt-accept").assert_outcomes(passed=4)
    edit(f"chat.{turn}; {RIGHT}", gates)
    project.record().stdout.fnmatch_lines(["mine costs 2.04 USD per 1,000 users, against 1.02*"])
    assert project.verdicts() == {"test_tight": "fail", "test_loose": "pass"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 3, "x": 1}', "format 3 is newer"),
        ('{"format": 2, "x": 1}', "it is damaged"),
        ("<<<<<<< HEAD\n{}", "it has an unresolved merge conflict"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_left_alone(project, edit, text, message):
    edit()
    project.record()
    accepted_file(project).write_text(text)
    for options in ([], ["--recprompt-accept"]):
        result = project.run(*options)
        result.stdout.fnmatch_lines([f"cassettes/s/accepted.json: {message}*"])
        assert (result.ret, accepted_file(project).read_text()) == (1, text)


def test_accepted_scores_of_format_1_are_read_and_left_as_they_were(project):
    project.dataset("d", [problem(1)])
    project.study(HOLDS.replace("mine", "rephrase"), prompts="[rephrase]")
    project.record()
    accepted_file(project).write_text(FORMAT_1)
    project.run().stdout.fnmatch_lines(["*rephrase is unchanged*"])
    assert accepted_file(project).read_text() == FORMAT_1


def test_the_comment_shows_the_edit_unless_conversations_are_kept_out(project, edit):
    edit()
    project.record("--recprompt-accept")
    edit(RIGHT.replace("right", "wrong"))
    summary = project.path / "reports/s/summary.md"
    project.record("-n2")
    matches(summary.read_text(), "```diff", "- *Be right.", "+ *Be wrong.", "```")
    project.run("--recprompt-conversations=none")
    assert "Be wrong" not in summary.read_text()
    matches(summary.read_text(), "| nDCG@3 | 1.000 | 0.000 | * | **fail** |")


FORMAT_1 = """\
{"format":1,"columns":["user", "rank", "ranked", "cost", "problem", "calls"],"cells":[
{"prompt":"rephrase","model":"sim","dataset":"d","summary":{"users":1,"nDCG@3":0.6309,\
"Hit@3":1.0,"failure_rate":0.0,"cost":0.00204},"shared_cost":0.0,"users":[
 ["u001",2,10,0.00204,"a379997664ad","feabb5037c88"]
]}
]}
"""
