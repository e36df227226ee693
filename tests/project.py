"""A user's project in a temporary folder, run through real pytest."""

import json
import shutil
from pathlib import Path
from textwrap import dedent
from xml.etree import ElementTree

import pytest

OUTCOMES = ("failure", "error", "skipped")
# These plugins come with our dependencies, and every run and worker would load them.
OTHER_PLUGINS_OFF = "-p no:anyio -p no:huggingface_hub -p no:hypothesispytest"
IMPORTS = """\
import os, pytest
from pytest_recprompt import *
from pytest_recprompt.prompts import *
from simulated import answer, model, right, same, wrong
"""
CELLS = """
@study.parametrize
def test_ranking(cell):
    cell.run()
"""


def problem(number):
    """The positive is candidate 1 for user 0, candidate 2 for user 1, and so on."""
    candidates = [
        {"id": f"c{place}", "title": f"Other {'ABCDEFGHIJ'[place]}"} for place in range(10)
    ]
    candidates[number % 10]["title"] = "Liked"
    return {
        "user": f"u{number:03}",
        "user_type": "heavy" if number % 2 else "light",
        "history": [{"id": f"h{number}", "title": f"Seen {number}", "rating": 4.0}],
        "candidates": candidates,
        "positive": f"c{number % 10}",
    }


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def matches(text, *patterns):
    """Assert that the text has lines like these glob patterns, in this order."""
    __tracebackhide__ = True
    pytest.LineMatcher(str(text).splitlines()).fnmatch_lines(patterns)


class Project:
    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        pytester.makeini("[pytest]")
        shutil.copy(Path(__file__).with_name("simulated.py"), self.path)
        self.dataset("d", 20)

    def dataset(self, name, problems):
        rows = map(problem, range(problems)) if isinstance(problems, int) else problems
        (self.path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def study(self, gates="", *, before="", cells=CELLS, name="s", **arguments):
        """Write test_<name>.py. The arguments of `Study` are given as source."""
        defaults = {
            "prompts": "[baseline, right]",
            "models": "[model()]",
            "datasets": "['d.jsonl']",
        }
        listed = ", ".join(f"{key}={value}" for key, value in (defaults | arguments).items())
        parts = [IMPORTS, before, f"study = Study({name!r}, {listed})", cells, gates]
        source = "\n".join(map(dedent, parts))
        (self.path / f"test_{name}.py").write_text(source, encoding="utf-8")
        # An edit of the same length within a second would not outdate the cached bytecode.
        shutil.rmtree(self.path / "__pycache__", ignore_errors=True)

    def run(self, *arguments, **options):
        return self.pytester.runpytest("--junitxml=junit.xml", *arguments, **options)

    def record(self, *arguments, **options):
        return self.run("--recprompt-record=new_episodes", *arguments, **options)

    def outcomes(self):
        """Each test's outcome in the JUnit file of the last run."""
        cases = ElementTree.parse(self.path / "junit.xml").iter("testcase")
        return {
            case.get("name"): next((part.tag for part in case if part.tag in OUTCOMES), "passed")
            for case in cases
        }

    def calls(self):
        """How many calls the simulated models got since this was last asked."""
        log = self.path / "calls.log"
        calls = len(log.read_text().splitlines()) if log.exists() else 0
        log.unlink(missing_ok=True)
        return calls

    def cassette(self, prompt="baseline", model="sim"):
        return self.path / "cassettes" / "s" / "d" / model / f"{prompt}.jsonl"

    def rows(self, prompt=None):
        rows = read_lines(self.path / "reports/s/results.jsonl")
        return [row for row in rows if prompt in (None, row["prompt"])]

    def report(self):
        return json.loads((self.path / "reports/s/report.json").read_bytes())

    def verdicts(self):
        return {gate["id"].split("::")[-1]: gate["verdict"] for gate in self.report()["gates"]}
