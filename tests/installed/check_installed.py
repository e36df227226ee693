"""The package as users get it, in a clean environment. It downloads: run `make installed`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NEIGHBOURS = ["pytest-recording", "pytest-randomly", "pytest-cov", "pytest-timeout", "mypy"]
TYPED_EVAL = """
from pytest_recprompt import ACCEPTED, Cell, Chat, Problem, Study, prompt, ranker
from pytest_recprompt.models import gpt_4_1_mini
from pytest_recprompt.prompts import baseline, rephrase
from pytest_recprompt.rankers import popularity

@prompt
def brief(chat: Chat) -> None:
    chat.ask("Be brief.")

@ranker(price=(0.4, 1.6))
async def mine(problem: Problem) -> list[str]:
    return [item["id"] for item in problem.candidates]

prompts = [baseline, brief >> rephrase]
study = Study("s", prompts=[*prompts, mine, popularity], models=[gpt_4_1_mini], datasets=["d"])

@study.parametrize
def test_ranking(cell: Cell) -> None:
    assert cell.run().ndcg > 0.3

test_gate = study.expect(mine).no_worse_than(ACCEPTED, margin=0.05)
"""
RANKER_EVAL = """
import pytest
from pytest_recprompt import Study, ranker

@ranker
def mine(problem):
    return [item["id"] for item in problem.candidates]

study = Study("own", prompts=[mine], datasets=["datasets/shop.jsonl"])

@pytest.mark.block_network
@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 100
"""


def run(*command, cwd, status=0):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A wheel, built from the source distribution, and a git repository of the working tree."""
    folder = tmp_path_factory.mktemp("sources")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "reports")
    repository = shutil.copytree(ROOT, folder / "repository", ignore=ignored)
    identity = ["-c", "user.name=CI", "-c", "user.email=ci@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Working tree"]):
        run("git", *command, cwd=repository)
    build = [sys.executable, "-m", "hatchling", "build", "-d", folder, "-t"]
    run(*build, "sdist", cwd=repository)
    run("tar", "xf", *folder.glob("*.tar.gz"), cwd=folder)
    run(*build, "wheel", cwd=next(folder.glob("*/PKG-INFO")).parent)
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{repository.as_uri()}"}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder / "bin"


def install(scripts, *packages):
    locked = ["--constraint", ROOT / "requirements.lock"]
    run(scripts / "pip", "install", "--quiet", "--no-compile", *locked, *packages, cwd=scripts)


@pytest.mark.parametrize("source", ["git", "wheel"])
def test_the_starter_passes(sources, scripts, source, tmp_path):
    run(scripts / "pip", "uninstall", "--yes", "pytest-recprompt", cwd=tmp_path)
    install(scripts, sources[source])
    run(scripts / "recprompt", "init", cwd=tmp_path)
    assert "6 passed" in run(scripts / "pytest", "evals", "-n", "2", cwd=tmp_path)
    requirement = f"pytest-recprompt @ {'git+' if source == 'git' else ''}file://"
    assert requirement in (tmp_path / "evals/requirements.txt").read_text()


@pytest.fixture(scope="module")
def beside_others(sources, scripts, tmp_path_factory):
    install(scripts, sources["wheel"], *NEIGHBOURS)
    folder = tmp_path_factory.mktemp("project")
    run(scripts / "recprompt", "init", cwd=folder)
    (folder / "evals/test_own.py").write_text(RANKER_EVAL)
    run(scripts / "pytest", "evals", "-p", "no:randomly", "--recprompt-out=plain", cwd=folder)
    return folder


@pytest.mark.parametrize(
    "flags",
    [
        "-p no:xdist -p no:cov --randomly-seed=1 --timeout=60",
        "-n 2 --randomly-seed=2 --cov=evals --timeout=60 --record-mode=none",
        "--block-network --strict-markers -W error",
        "-n 2 --strict-markers -W error",
    ],
)
def test_other_plugins_change_nothing(scripts, beside_others, flags):
    shutil.rmtree(beside_others / "reports", ignore_errors=True)
    assert "7 passed" in run(scripts / "pytest", "evals", *flags.split(), cwd=beside_others)
    run("diff", "-r", "plain", "reports", cwd=beside_others)


def test_an_eval_file_is_checked_by_strict_mypy(scripts, beside_others):
    file = beside_others / "typed.py"
    file.write_text(TYPED_EVAL)
    run(scripts / "mypy", "--strict", file, cwd=beside_others)
    file.write_text(TYPED_EVAL.replace("margin=0.05", "margin=[0.05]"))
    assert "[arg-type]" in run(scripts / "mypy", "--strict", file, cwd=beside_others, status=1)
