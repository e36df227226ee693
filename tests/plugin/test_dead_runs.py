"""A run that dies before a study must not leave the last run's verdicts for CI to publish."""

import pytest
from click.testing import CliRunner
from forking import run_pytest

from pytest_recprompt.cli.main import main

GATE = "test_gate = study.expect(right).beats(baseline)"


@pytest.fixture
def passed(project):
    project.study(GATE)
    project.record().assert_outcomes(passed=3)
    assert "The gate passed" in text(project, "summary.md")
    return project


def text(project, name):
    return (project.path / "reports/s" / name).read_text(encoding="utf-8")


def append(project, name, line):
    with (project.path / name).open("a") as file:
        file.write(f"\n{line}\n")


@pytest.mark.parametrize(
    ("file", "line", "arguments"),
    [
        ("test_s.py", "import missing_module", []),
        ("test_s.py", "import missing_module", ["-n2"]),
        ("test_s.py", "def (", ["test_s.py::test_gate"]),
        ("test_s.py", "raise SystemExit(1)", []),
        ("test_other.py", "import missing_module", []),
        ("conftest.py", "import missing_module", []),
    ],
)
def test_the_verdicts_are_withdrawn(passed, file, line, arguments):
    results = text(passed, "results.jsonl")
    append(passed, file, line)
    assert run_pytest(*arguments).ret != 0
    for name in ("summary.md", "report.html"):
        assert "No verdict" in text(passed, name)
        assert "pass" not in text(passed, name)
    assert not (passed.path / "reports/s/report.json").exists()
    assert text(passed, "results.jsonl") == results
    again = CliRunner().invoke(main, ["report", "reports/s", "-o", "again"])
    assert (again.exit_code, "stopped early" in again.output) == (1, True)


@pytest.mark.parametrize(
    "arguments", [["test_other.py"], ["--collect-only"], ["--continue-on-collection-errors"]]
)
def test_reports_stay_when_the_run_was_not_for_them_or_renewed_them(passed, arguments):
    before = text(passed, "summary.md")
    append(passed, "test_other.py", "import missing_module")
    assert passed.run(*arguments).ret != 0
    assert text(passed, "summary.md") == before


def test_the_next_good_run_writes_them_again(passed):
    before = text(passed, "summary.md")
    append(passed, "test_s.py", "import missing_module")
    passed.run()
    passed.study(GATE)
    passed.run().assert_outcomes(passed=3)
    assert text(passed, "summary.md") == before
