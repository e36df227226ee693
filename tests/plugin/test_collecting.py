"""Collecting studies and gates, and the plugin in a project that has none."""

import pytest
from project import problem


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
    project.record("--doctest-modules", "--ignore=simulated.py").assert_outcomes(passed=3)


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


def test_pytest_does_not_compile_the_package_anew_but_rewrites_users_asserts(pytester):
    pytester.makepyfile("""
        from importlib.machinery import SourceFileLoader
        from pytest_recprompt import files
        def test_loaders():
            assert isinstance(files.__loader__, SourceFileLoader)
            assert not isinstance(__loader__, SourceFileLoader)
    """)
    # As after `pip install`, which lists the package's files where pytest looks for them.
    pytester.makeconftest("import pytest; pytest.register_assert_rewrite('pytest_recprompt.files')")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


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
