"""A cell that the user did not choose is never accepted or pruned, nor bought if left out."""

import pytest
from project import read_lines

from pytest_recprompt.plugin.selection import _negated_words

GATE = "test_gate = study.expect(mine).no_worse_than(ACCEPTED, margin=0.1)"
ACCEPT, PRUNE = "--recprompt-accept", "--recprompt-prune"


def edit(project, words, **arguments):
    mine = f"@prompt\ndef mine(chat):\n    chat.closing += {words!r}"
    project.study(GATE, before=mine, prompts="[baseline, mine]", **arguments)


def stored(project):
    return (project.path / "cassettes/s/accepted.json").read_bytes(), calls(project)


def calls(project):
    return len(read_lines(project.cassette("mine"))) - 1


@pytest.fixture
def accepted(project):
    edit(project, " Be right.")
    project.record(ACCEPT).assert_outcomes(passed=3)
    project.calls()
    return project


def test_a_regressed_cell_that_a_gate_brings_back(accepted, workers):
    edit(accepted, " Be wrong.")
    accepted.record("-k", "not mine").stdout.fnmatch_lines(["The selection leaves this cell out*"])
    assert accepted.calls() == 0
    accepted.record("-k", "gate")
    before = stored(accepted)
    assert (accepted.calls(), before[1]) == (20, 40)
    result = accepted.run("-k", "not mine", ACCEPT, PRUNE, workers)
    result.stdout.fnmatch_lines(["*Left 1 that the selection only*", "Pruned 0 unused calls."])
    assert (stored(accepted), accepted.verdicts()) == (before, {"test_gate": "fail"})
    accepted.run(PRUNE).stdout.fnmatch_lines(["Left 1 cell unpruned*"])
    assert stored(accepted) == before
    accepted.run(ACCEPT, PRUNE, workers).stdout.fnmatch_lines(["Pruned 20 unused calls."])


def test_a_deselected_cell_is_neither_planned_nor_bought(accepted):
    edit(accepted, " Be wrong.")
    leave_out = "--deselect=test_s.py::test_ranking[mine-sim-d]"
    accepted.run("--recprompt-plan", leave_out).stdout.fnmatch_lines(["Nothing to record*"])
    accepted.record(leave_out).assert_outcomes(passed=1, failed=2, deselected=0)
    assert accepted.calls() == 0


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("wins", []),
        ("wins and not mine", ["mine"]),
        ("not a and b", ["a"]),
        ("not (a or (b and not c)) or d", ["a", "b"]),
        ("not not a", []),
    ],
)
def test_the_words_that_a_selection_leaves_out(expression, words):
    assert list(_negated_words(expression)) == words


def test_a_cell_whose_test_fails_is_not_pruned(accepted):
    cells = "@study.parametrize\ndef test_ranking(cell):\n    assert cell.run().hit < 1"
    edit(accepted, " Be right. Please.", cells=cells)
    accepted.record(PRUNE, "-k", "mine").assert_outcomes(passed=1, failed=1, deselected=1)
    assert calls(accepted) == 40


def test_accepting_a_few_users_keeps_the_others_or_is_refused(accepted):
    before = stored(accepted)[0]
    edit(accepted, " Be right.", users=1)
    assert accepted.run(ACCEPT, "-k", "ranking").ret == 0
    assert stored(accepted)[0] == before
    edit(accepted, " Be wrong.", users=1)
    result = accepted.record(ACCEPT, PRUNE, "-k", "ranking")
    result.stdout.fnmatch_lines(["error: mine-sim-d was not accepted*"])
    assert (result.ret, stored(accepted)) == (1, (before, 22))


def test_a_conflict_in_the_accepted_scores_is_found_before_anything_is_bought(accepted):
    path = accepted.path / "cassettes/s/accepted.json"
    path.write_text(f"<<<<<<< HEAD\n{path.read_text()}=======\n>>>>>>> other\n")
    edit(accepted, " Be wrong.")
    for options in ([], [ACCEPT, "-k", "ranking"]):
        result = accepted.record(*options)
        result.stderr.fnmatch_lines(["*cassettes/s/accepted.json*conflict*"])
        assert (result.ret, accepted.calls()) == (pytest.ExitCode.USAGE_ERROR, 0)
