"""Selecting some tests brings in the cells that they need, and changes no result."""

import pytest

GATES = """
test_wins = study.expect(right, model="a").beats(wrong)
test_false = study.expect(same).beats(baseline)
"""


@pytest.fixture
def grid(project):
    project.study(
        GATES, prompts="[baseline, right, wrong, same]", models="[model('a'), model('b')]"
    )
    project.record().assert_outcomes(passed=9, failed=1)
    return project


def cells(*names):
    return {f"test_ranking[{name}-d]" for name in names}


BOTH = {"test_wins", *cells("right-b", "baseline-b", "right-a", "wrong-a", "baseline-a")}


@pytest.mark.parametrize(
    ("workers", "selection", "expected"),
    [
        ("-n0", ["-k", "right-b"], cells("right-b", "baseline-b")),
        ("-n0", ["test_s.py::test_ranking[right-b-d]"], cells("right-b", "baseline-b")),
        ("-n0", ["-k", "wins"], {"test_wins", *cells("right-a", "wrong-a", "baseline-a")}),
        (
            "-n0",
            ["test_s.py::test_wins"],
            {"test_wins", *cells("right-a", "wrong-a", "baseline-a")},
        ),
        ("-n2", ["-k", "right-b or wins"], BOTH),
        ("-n2", ["test_s.py::test_ranking[right-b-d]", "test_s.py::test_wins"], BOTH),
    ],
    ids=["cell by -k", "cell by id", "gate by -k", "gate by id", "xdist by -k", "xdist by id"],
)
def test_selection(grid, workers, selection, expected):
    whole = grid.rows()
    result = grid.run(workers, *selection)
    assert grid.outcomes() == dict.fromkeys(expected, "passed")
    assert all(row in whole for row in grid.rows())
    result.stdout.fnmatch_lines(["*100%*", "Part of the study: * of 8 cells. The comparisons*"])


def test_the_counts_stay_true(grid):
    result = grid.run("-k", "wins")
    result.stdout.fnmatch_lines(
        ["collected 10 items / 6 deselected / 4 selected", "*brought in 3 tests*"]
    )
    result.assert_outcomes(passed=4, deselected=6)
    grid.run("test_s.py::test_wins").stdout.fnmatch_lines(["collected 4 items"])


def test_collect_only_lists_gates_and_runs_nothing(project):
    project.study("test_wins = study.expect(right).beats(baseline)", datasets="['absent.jsonl']")
    result = project.record("--collect-only", "-q", "test_s.py::test_wins")
    result.stdout.fnmatch_lines(["*baseline-sim*", "*right-sim*", "*::test_wins", "*3 tests coll*"])
    assert result.ret == 0
    assert project.record("--setup-plan").ret == 0
    assert not (project.path / "reports").exists()


def test_last_failed_reruns_a_gate_with_its_cells(grid, workers):
    grid.run("--lf", workers)
    passed = dict.fromkeys(cells("same-a", "same-b", "baseline-a", "baseline-b"), "passed")
    assert grid.outcomes() == {"test_false": "failure", **passed}


def test_results_and_verdicts_do_not_depend_on_workers_order_or_hash_seed(grid, monkeypatch):
    def files():
        return {path.name: path.read_bytes() for path in (grid.path / "reports/s").rglob("*.*")}

    grid.run()
    serial = files()
    assert serial.keys() >= {"results.jsonl", "run.json", "report.json", "report.html"}
    grid.pytester.makeconftest("def pytest_collection_modifyitems(items): items.reverse()")
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    grid.run("-n2").assert_outcomes(passed=9, failed=1)
    assert files() == serial


def test_a_verdict_does_not_depend_on_the_other_cells(grid):
    [before] = [gate for gate in grid.report()["gates"] if gate["id"].endswith("test_wins")]
    grid.run("-k", "wins")
    assert grid.report()["gates"] == [before]


def test_cells_in_a_class_are_found_for_a_gate(project):
    project.study(
        "test_wins = study.expect(right).beats(baseline)",
        cells="""
        class TestCells:
            @pytest.fixture
            def users(self):
                return 20

            @study.parametrize
            def test_ranking(self, cell, users):
                assert cell.run().users == users
        """,
    )
    project.record("test_s.py::test_wins").assert_outcomes(passed=3)


def test_a_skipped_gate_brings_in_nothing(project, workers):
    project.study("test_later = pytest.mark.skip(study.expect(right).beats(baseline))")
    result = project.run(workers, "test_s.py::test_later")
    result.assert_outcomes(skipped=1)
    assert result.ret == 0


def test_the_study_names_its_own_baseline(project):
    project.study(prompts="[right, same]", baseline="wrong")
    project.record("-k", "right")
    assert project.outcomes().keys() == cells("right-sim", "wrong-sim")
    assert {row["difference"] for row in project.report()["paired"]} == {1}
