"""A project with one study, written, recorded and replayed as a user would."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harness import simulated
from harness.process import BenchmarkError, Usage, run

_STUDY = """\
from pytest_recprompt import Model, Reply, Study
from pytest_recprompt.prompts import *
from simulated import reply


def simulated(name):
    call = lambda messages: Reply(*reply(messages, name))
    return Model(name, call=call, price=(0.4, 1.6), concurrency=1)


def served(url, concurrency):
    return Model("simulated", id="openai/simulated", api_base=url, api_key="unused",
                 price=(0.4, 1.6), concurrency=concurrency)


study = Study("bench", prompts={prompts}, models=[{models}], datasets={datasets})


@study.parametrize
def test_ranking(cell):
    assert cell.run().failure_rate == 0
"""

_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "AWS_EC2_METADATA_DISABLED": "true",
}
RECORD = "--recprompt-record=new_episodes"


def pytest(folder: Path, *arguments: object, **env: str) -> Usage:
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    # The tests' own plugins are not users', and a peer's environment does not have them.
    return run([*command, "-p", "no:hypothesispytest"], folder, os.environ | _OFFLINE | env)


def run_module(module: str, folder: Path) -> str:
    """Run one of the harness's scripts on a folder, and return what it printed."""
    command = [sys.executable, "-m", module, folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise BenchmarkError(f"{module} failed on {folder}.")
    return done.stdout


class Project:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.cassettes = folder / "cassettes"
        self.reports = folder / "reports" / "bench"

    def write_study(self, prompts: str, models: Iterable[str]) -> None:
        """Both arguments are source code. The study has every dataset in the folder."""
        datasets = sorted(path.name for path in self.folder.glob("*.jsonl"))
        study = _STUDY.format(prompts=prompts, models=", ".join(models), datasets=datasets)
        (self.folder / "test_bench.py").write_text(study)
        (self.folder / "pytest.ini").write_text("[pytest]\n")
        shutil.copy2(simulated.__file__, self.folder)

    def generate_recordings(self) -> None:
        """Write the cassettes that are missing."""
        run_module("harness.generate", self.folder)

    def forget_recordings(self) -> None:
        shutil.rmtree(self.cassettes, ignore_errors=True)

    def run(self, *arguments: str, rankings: int, **env: str) -> Usage:
        shutil.rmtree(self.reports, ignore_errors=True)
        usage = pytest(self.folder, *arguments, **env)
        if (scored := sum(1 for _ in self.results())) != rankings:
            raise BenchmarkError(f"{self.reports} has {scored:,} rankings, not {rankings:,}.")
        return usage

    def run_again(self) -> Usage:
        """With the last run's reports in place, so that no figure is drawn."""
        return pytest(self.folder)

    def run_from_python(self) -> Usage:
        """With no reports. The mean nDCG@3 of its one cell is left in last.log."""
        code = "from test_bench import study; print(study.run().cells[0].ndcg)"
        return run([sys.executable, "-c", code], self.folder)

    def results(self) -> Iterator[dict[str, Any]]:
        return read_lines(self.reports / "results.jsonl")

    def replies(self) -> Iterator[str]:
        for path in self.cassettes.rglob("*.jsonl"):
            yield from (line["reply"] for line in read_lines(path) if "reply" in line)


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        yield from map(json.loads, file)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
