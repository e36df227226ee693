"""Declaring a study, and the plugin in a project that has none."""

import re

import pytest
from project import problem

import pytest_recprompt
from pytest_recprompt import Model, RecpromptError, Study, prompt, prompts
from pytest_recprompt.prompts import baseline, react, rephrase


def study(**arguments):
    defaults = {"prompts": [baseline, react], "models": ["m"], "datasets": ["d.jsonl"]}
    return Study("s", **defaults | arguments)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: study(prompts=[react, baseline.named("react")]), "two prompts are named 'react'"),
        (lambda: study(models=["m", Model("m", id="x")]), "two models are named 'm'"),
        (lambda: study(datasets=["a/d.jsonl", "b/d.jsonl"]), "two datasets are named 'd'"),
        (lambda: study(datasets=["all.jsonl"]), "'all' for a slice"),
        (lambda: study(datasets=["heavy.jsonl"]), "'heavy' for a slice"),
        (lambda: study(datasets="d.jsonl"), "datasets= must be a list"),
        (lambda: study(models=[]), "models= must be a list"),
        (lambda: study(prompts=[problem]), "'problem' is not a prompt. Put @prompt"),
        (lambda: study(k=0), "k= must be"),
        (lambda: study(users=0), "users= must be"),
        (lambda: study(exclude=lambda cell: True), "leaves no cell"),
        (lambda: study().expect(rephrase), "no prompt 'rephrase', only 'baseline', 'react'"),
        (lambda: study().expect(react, model="x"), "no model 'x'"),
        (lambda: study().expect(react, dataset="x"), "no dataset 'x'"),
        (lambda: study().expect(react, metric="mrr"), "no metric 'mrr', only 'ndcg', 'hit'"),
        (lambda: study().expect(react).beats(rephrase), "no prompt 'rephrase'"),
        (lambda: study().expect(react).beats(react), "no two different cells"),
        (lambda: study().expect(react).beats(react.on("x")), "no model 'x'"),
        (lambda: study().expect(react).beats(baseline, alpha=5), "alpha= must"),
        (lambda: study().expect(react).beats(baseline, test="t"), "test= is"),
        (lambda: Model("m", price=0.4), "price= is (input, output)"),
        (lambda: Model("m", price=(-1, 1)), "price= is"),
        (lambda: Model("m", concurrency=0), "concurrency= is"),
        (lambda: Model("m", stream=True), "stream= cannot be used"),
        (lambda: Model("m", fallbacks=["other"]), "another model's reply"),
        (lambda: Model("m", stop=object()), "stop= must be JSON data"),
        (lambda: prompt("name"), "Write @prompt"),
    ],
)
def test_mistakes_are_refused_where_they_are_written(mistake, message):
    with pytest.raises(RecpromptError, match=re.escape(message)):
        mistake()


def test_a_mistake_is_shown_as_its_line_with_no_traceback(project, workers):
    project.study(prompts="[right, right]")
    result = project.run(workers)
    result.stdout.fnmatch_lines(
        ["*ERROR collecting test_s.py*", "test_s.py:7: Study 's': two prompts are named 'right'*"],
        consecutive=True,
    )
    assert result.ret != 0


@pytest.mark.parametrize(
    "gates",
    [
        "wins = study.expect(right).beats(baseline)",
        "test_twice = study.expect(right).beats(baseline)\n" * 2,
        "def test_inside():\n    assert study.expect(right).loses_to(baseline)",
        "test_all = [study.expect(one).beats(baseline) for one in [right]]",
        "class Gates:\n    test_wins = study.expect(right).beats(baseline)",
        "test_half = study.expect(right)",
    ],
    ids=["no test's name", "name used twice", "in a test", "in a list", "in no test class", "half"],
)
def test_a_gate_that_would_never_be_judged_is_an_error(project, gates):
    project.study(gates)
    result = project.record()
    assert result.ret != 0
    result.stdout.fnmatch_lines(["*never*judged*"])


def test_a_gate_in_a_test_class(project):
    project.study("class TestClaims:\n    test_wins = study.expect(right).beats(baseline)")
    project.record("-k", "Claims").assert_outcomes(passed=3)


def test_two_studies_from_one_line_are_refused(project):
    project.study("""
        def make():
            @Study("t", prompts=[baseline], models=[model()], datasets=["d.jsonl"]).parametrize
            def test(cell):
                cell.run()
            return test

        test_one, test_two = make(), make()
    """)
    project.run().stdout.fnmatch_lines(["Two studies are named 't'*"])


def test_doctest_collection_sees_no_lost_gate(project):
    project.study("test_wins = study.expect(right).beats(baseline)")
    project.record("--doctest-modules").assert_outcomes(passed=3)


def test_two_studies_of_one_name_are_refused(project):
    project.study()
    (project.path / "test_t.py").write_text((project.path / "test_s.py").read_text())
    result = project.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["Two studies are named 's' (*test_s.py:7 and *test_t.py:7)*"])


def test_a_user_type_named_like_a_dataset_is_refused(project):
    project.dataset("d", [problem(0) | {"user_type": "d"}])
    project.study()
    project.record().stdout.fnmatch_lines(["d.jsonl: the user type 'd' has the name of a dataset*"])
    assert project.calls() == 0


def test_users_and_k(project):
    project.dataset("d", [problem(number) for number in (0, 2, 4, 1, 6, 3, 5)])
    project.study(users=2, k=2)
    result = project.record()
    hits = {row["user"]: row["hit"] for row in project.rows("baseline")}
    assert hits == {"u000": 1, "u001": 1, "u002": 0, "u003": 0}
    result.stdout.fnmatch_lines(["prompt * nDCG@2 * Hit@2 *"])


def test_paths_do_not_depend_on_where_pytest_starts(project, monkeypatch):
    project.study()
    monkeypatch.chdir(project.pytester.mkdir("elsewhere"))
    result = project.run("../test_s.py")
    result.stdout.fnmatch_lines(["  pytest '../test_s.py::test_ranking[[]baseline-sim-d]' --rec*"])
    project.record("../test_s.py", "--recprompt-out=out").assert_outcomes(passed=2)
    assert project.cassette().exists()
    assert (project.path / "elsewhere/out/s/results.jsonl").exists()


def test_without_xdist_it_works_and_without_the_plugin_nothing_passes(project):
    project.study("test_wins = study.expect(right).beats(baseline)")
    project.record("-p", "no:xdist").assert_outcomes(passed=3)
    project.run("-p", "no:recprompt").assert_outcomes(failed=3)


def test_a_project_with_no_study_sees_and_loads_nothing(pytester):
    pytester.makeconftest("""
        import sys
        def pytest_unconfigure():
            heavy = {"litellm", "numpy", "scipy", "vcr", "duckdb", "msgspec"} & set(sys.modules)
            print("loaded:", sorted(heavy), "pytest_recprompt" in sys.modules)
    """)
    pytester.makepyfile("def test_sum(): assert 1 + 1 == 2")
    result = pytester.runpytest_subprocess("-q")
    assert [line.split(" ")[0] for line in result.outlines if line] == [".", "1", "loaded:"]
    assert "loaded: [] True" in result.outlines


def test_the_public_names():
    classes = "Cell CellResult Chat Dataset Model Problem Prompt Ranker RecpromptError Reply"
    classes += " Result Study StudyResult"
    parsers = ["parse_ids", "parse_numbers", "parse_titles"]
    names = [*classes.split(), "metric", *parsers, "prompt", "ranker"]
    assert pytest_recprompt.__all__ == ["ACCEPTED", *names]
    assert all(getattr(pytest_recprompt, name).__name__ == name for name in names)
    assert repr(pytest_recprompt.ACCEPTED) == "ACCEPTED"
    extras = set(prompts.__all__) - {prompt.name for prompt in prompts.PAPER}
    assert extras == {"PAPER", "COMBINED", "self_refine", "self_consistency"}
