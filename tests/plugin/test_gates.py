"""Gates as ordinary tests, through real pytest runs."""

from xml.etree import ElementTree

import pytest

BEATS = "test_wins = study.expect(right).beats(baseline)\n"
LOSES = "test_false = study.expect(right).loses_to(baseline)\n"


def test_gates_count_in_the_summary_the_junit_file_and_the_exit_code(project, workers):
    project.study(BEATS)
    result = project.record(workers, "--strict-markers", "-Werror")
    result.assert_outcomes(passed=3)
    assert result.ret == 0

    project.study(BEATS + LOSES)
    result = project.run(workers, "-v")
    result.assert_outcomes(passed=3, failed=1)
    assert result.ret == 1
    assert project.outcomes() == {
        "test_ranking[baseline-sim-d]": "passed",
        "test_ranking[right-sim-d]": "passed",
        "test_wins": "passed",
        "test_false": "failure",
    }
    assert project.verdicts() == {"test_wins": "pass", "test_false": "fail"}
    result.stdout.fnmatch_lines(["*test_wins PASSED*75%*", "*test_false FAILED*100%*"])
    # The Baseline keeps the given order, so its positives lie evenly over the ten places.
    result.stdout.fnmatch_lines(
        [
            "right is not shown to lose to baseline on sim (d), at alpha = 0.05.",
            "  right     nDCG@3 1.000, failure rate 0.0%",
            "  baseline  nDCG@3 0.213, failure rate 0.0%",
            "  difference +0.787, 95% interval +0.621 to +0.953",
            "  Wilcoxon p = 1 (one-sided)",
            "  paired test p = 1 (one-sided)",
            "  n = 20 users; wins/ties/losses 18/2/0",
        ],
        consecutive=True,
    )


def test_marks(project, workers):
    project.study("""
        from pytest import mark
        true = lambda: study.expect(right).beats(baseline)
        false = lambda: study.expect(right).loses_to(baseline)
        test_xfailed = mark.xfail(reason="known")(false())
        test_xpassed = mark.xfail(true())
        test_strict = mark.xfail(strict=True)(true())
        test_not_run = mark.xfail(run=False)(true())
        test_xfail_off = mark.xfail(False, reason="no")(false())
        test_skipped = mark.skip(reason="later")(false())
        test_skipif = mark.skipif("os.sep", reason="text")(false())
        test_skipif_off = mark.skipif(False, reason="no")(true())
    """)
    result = project.record(workers, "-rsx")
    result.assert_outcomes(passed=3, failed=2, xfailed=2, xpassed=1, skipped=2)
    failed = {name for name, outcome in project.outcomes().items() if outcome == "failure"}
    assert failed == {"test_strict", "test_xfail_off"}
    result.stdout.fnmatch_lines(["SKIPPED * test_s.py:*: later", "XFAIL *test_xfailed - known"])
    project.run("--runxfail", "-k", "xfailed").assert_outcomes(passed=2, failed=1, deselected=7)


def test_narrowing(project):
    project.dataset("e", 12)
    project.study(
        """
        test_all = study.expect(picky).beats(baseline)
        test_light = study.expect(picky, user_type="light", model="a", dataset="d").beats(baseline)
        test_heavy = study.expect(picky, user_type="heavy", model=b).loses_to(right)
        test_hit = study.expect(right, metric="hit", dataset="e").beats(baseline)
        test_nobody = pytest.mark.xfail(study.expect(picky, user_type="vip").beats(baseline))
        """,
        before="""
        b = model("b")
        @prompt
        def picky(chat):
            (right if chat.problem.user_type == "light" else wrong)(chat)
        """,
        prompts="[baseline, picky, right]",
        models="[model('a'), b]",
        datasets="['d.jsonl', 'e.jsonl']",
    )
    project.record().assert_outcomes(passed=16, failed=1)
    messages = {gate["id"].split("::")[1]: gate["message"] for gate in project.report()["gates"]}
    assert "on a, b (d, e)." in messages["test_all"]
    assert "n = 20 users" in messages["test_all"]  # the 12 of e are also in d
    assert "n = 10 users" in messages["test_light"]
    assert "n = 10 users, with 16 problems; wins/ties/losses 0/0/10" in messages["test_heavy"]
    assert "Hit@3 0.417" in messages["test_hit"]
    assert messages["test_nobody"].endswith("no such users (types: heavy, light).")


def test_a_ragged_grid_compares_the_cells_that_both_prompts_have(project):
    project.study(
        BEATS,
        models="[model('a'), model('b')]",
        exclude="lambda cell: (cell.prompt, cell.model.name) == (right, 'b')",
    )
    project.record().assert_outcomes(passed=4)
    assert project.report()["gates"][0]["message"].startswith("right beats baseline on a (d).")
    assert not project.report()["partial"]


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("cell.run(); assert False", "failed"),
        ("cell.run(); request.addfinalizer(lambda: 1 / 0)", "failed"),
        ("pytest.skip()", "was skipped"),
        ("cell.run(); pytest.xfail()", "was skipped"),
        ("return", "has a test that never calls cell.run()"),
    ],
)
def test_a_gate_fails_without_its_cell_even_if_marked_xfail(project, trouble, cause):
    project.study(
        BEATS + "test_marked = pytest.mark.xfail(study.expect(right).loses_to(baseline))",
        cells=f"""
        @study.parametrize
        def test_ranking(cell, request):
            if cell.prompt is right:
                {trouble}
            cell.run()
        """,
    )
    result = project.record()
    assert (project.outcomes()["test_wins"], project.outcomes()["test_marked"]) == ("failure",) * 2
    result.stdout.fnmatch_lines(["This gate cannot pass*", f"  right-sim-d {cause}"])


def test_a_gate_fails_when_no_test_runs_its_cells(project, workers):
    project.study(BEATS, cells="")
    result = project.run(workers)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*right-sim-d has no test in this run*"])


def test_a_prompt_that_raises_fails_its_cell_and_gate_with_its_line(project):
    project.study(
        "test_wins = study.expect(buggy).beats(baseline)",
        before="""
        @prompt
        def buggy(chat):
            chat.problem.history[0]["price"]
        """,
        prompts="[baseline, buggy]",
    )
    result = project.record()
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        ["Prompt 'buggy' failed on user 'u000': KeyError: 'price'", "  test_s.py:*: chat.problem.*"]
    )
    assert not project.cassette("buggy").exists()


@pytest.mark.parametrize("arguments", [["-n2"], ["-n1", "--max-worker-restart=0"]])
def test_a_crashed_worker_fails_the_gate(project, arguments):
    project.study(
        BEATS,
        cells="""
        @study.parametrize
        def test_ranking(cell):
            cell.run()
            if cell.prompt is baseline:
                os._exit(1)
        """,
    )
    assert project.record(*arguments).ret == 1
    assert project.outcomes()["test_wins"] == "failure"
    assert project.verdicts() == {"test_wins": "fail"}


def test_a_cell_whose_reports_are_lost_fails_the_run(project):
    project.study()
    project.pytester.makeconftest("""
        def pytest_runtest_protocol(item):
            return "right" in item.name or None
    """)
    result = project.record("-n2")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["This cell's result never arrived."])


@pytest.mark.parametrize("stop", ["assert False", "raise KeyboardInterrupt"])
def test_a_stopped_run_passes_no_gate_and_leaves_no_passing_report(project, workers, stop):
    project.study(BEATS, prompts="[baseline, right, same]")
    project.record()
    assert project.verdicts() == {"test_wins": "pass"}
    project.study(
        BEATS,
        prompts="[baseline, right, same]",
        cells=f"""
        @study.parametrize
        def test_ranking(cell):
            cell.run()
            if cell.prompt is same:
                {stop}
        """,
    )
    assert project.run("-x", workers, no_reraise_ctrlc=True).ret in (1, 2)
    assert "test_wins" not in project.outcomes()
    assert project.verdicts() == {"test_wins": "fail"}


def test_each_cells_scores_and_cost_are_properties_in_the_junit_file(project, workers):
    models = "[model(), model('unpriced', price=None)]"
    project.study(BEATS, models=models, metrics="['ndcg', 'hit@1', 'mrr']")
    project.record(workers, "-Werror").assert_outcomes(passed=5)
    found = {
        case.get("name"): [(part.get("name"), part.get("value")) for part in case.iter("property")]
        for case in ElementTree.parse(project.path / "junit.xml").iter("testcase")
    }
    perfect = [("ndcg@3", "1.0"), ("hit@1", "1.0"), ("mrr", "1.0")]
    assert found["test_ranking[right-sim-d]"] == [*perfect, ("cost", "0.0204")]
    assert found["test_ranking[right-unpriced-d]"] == [*perfect, ("cost", "unknown")]
    assert float(dict(found["test_ranking[baseline-sim-d]"])["hit@1"]) == pytest.approx(0.1)
