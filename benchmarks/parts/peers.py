"""2,000 one-call problems of 8 KB, replayed from a warm cache by this plugin and by its peers."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from harness.datasets import write_8kb_dataset
from harness.process import REPEATS, BenchmarkError, Usage, run
from harness.project import Project, bytes_in, read_lines
from harness.server import Server
from harness.table import Row

from pytest_recprompt.data.dataset import read_dataset
from pytest_recprompt.prompts.phrases import Phrases, default_opening

PROBLEMS = 2000
EVALS = Path(__file__).parents[1] / "peers"


class Tool(NamedTuple):
    name: str
    replay: Callable[[], Usage]
    ndcg: Callable[[], float]
    """Of the last run, to show that each tool did the same job."""
    cache: Path
    logs: Path


def against_pytest_recording(work: Path) -> Iterator[Row]:
    (ours, peer), rows = _compare(work, [_recording])
    yield from rows
    project = Project(work / "peers-recprompt")
    again = median(project.run_again().cpu for _ in range(REPEATS))
    alone = median(project.run_from_python().cpu for _ in range(REPEATS))
    if abs(float((project.folder / "last.log").read_text()) - _mean_ndcg(project)) > 1e-6:
        raise BenchmarkError("study.run() got another nDCG@3.")
    yield Row(f"{PROBLEMS:,} problems: `study.run()`, with no reports", alone, "s of CPU")
    yield Row("pytest against pytest-recording", 100 * ours / peer, "% of its CPU")
    what, details = "The same, with the figures of the last run in place", f"{again:.2f} s of CPU"
    yield Row(what, 100 * again / peer, "% of its CPU", at_most=15, details=details)
    yield Row("`study.run()` against it", 100 * alone / peer, "% of its CPU", at_most=10)


def against_eval_tools(work: Path) -> Iterator[Row]:
    yield from _compare(work, [_promptfoo, _inspect])[1]


def _compare(
    work: Path, peers: list[Callable[[Path, Server], Tool]]
) -> tuple[list[float], list[Row]]:
    """Each tool's CPU seconds and row, ours first. They take turns, as a machine's speed varies."""
    with Server() as server:
        ours, cases = _ours(work / "peers-recprompt")
        tools = [ours]
        tools += [warm(_folder(work / f"peers{warm.__name__}", cases), server) for warm in peers]
        server.calls.clear()
        turns = [[tool.replay() for tool in tools] for _ in range(REPEATS)]
        seconds, rows = [], []
        for tool, runs in zip(tools, zip(*turns, strict=True), strict=True):
            cache, logs = bytes_in(tool.cache) / 1e6, bytes_in(tool.logs) / 1e6
            if abs(tool.ndcg() - ours.ndcg()) > 1e-6 or server.calls:
                raise BenchmarkError(f"{tool.name} called the model, or got another nDCG@3.")
            cpu, wall, peak = map(median, zip(*runs, strict=True))
            details = (
                f"{wall:.1f} s of wall time; {peak:,.0f} MB at peak; {cache:.1f} MB of cache; "
                f"{logs:.1f} MB of logs and reports a run"
            )
            seconds.append(cpu)
            rows.append(
                Row(f"{PROBLEMS:,} problems: {tool.name}", cpu, "s of CPU", details=details)
            )
    return seconds, rows


def _mean_ndcg(project: Project) -> float:
    return fmean(row["ndcg"] for row in project.results())


def _ours(folder: Path) -> tuple[Tool, list[dict[str, object]]]:
    """And the problems for the peers: the Baseline's requests, which get the same replies."""
    project = Project(folder)
    write_8kb_dataset(folder / "generated.jsonl", PROBLEMS)
    project.write_study("[baseline]", ["simulated('simulated')"])
    project.generate_recordings()
    cases: list[dict[str, object]] = []
    for case in read_dataset(folder / "generated.jsonl"):
        phrases = Phrases(case.problem)
        text = default_opening(phrases, phrases.task_inst)
        cases.append({"system": phrases.default_sys_inst, "text": text, "positive": case.positive})
    return Tool(
        "pytest-recprompt",
        lambda: project.run(rankings=PROBLEMS),
        lambda: _mean_ndcg(project),
        project.cassettes,
        project.reports,
    ), cases


def _folder(folder: Path, cases: list[dict[str, object]]) -> Path:
    shutil.copytree(EVALS, folder, dirs_exist_ok=True)
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    return folder


def _promptfoo(folder: Path, server: Server) -> Tool:
    package = folder / "node_modules/promptfoo/package.json"
    if not package.exists():
        run(["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", "promptfoo"], folder)
    tests = [{"vars": case} for case in read_lines(folder / "cases.jsonl")]
    (folder / "tests.json").write_text(json.dumps(tests))
    switches = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
    env = {f"PROMPTFOO_DISABLE_{name}": "1" for name in switches} | {
        "PROMPTFOO_CACHE_PATH": str(folder / "cache"),
        "PROMPTFOO_CONFIG_DIR": str(folder / "logs"),
    }
    command = [folder / "node_modules/.bin/promptfoo", "eval", "--no-progress-bar", "--no-table"]
    replay = _warmed(command, folder, server, env)

    def ndcg() -> float:
        _runner([*command, "-o", "out.json"], folder, server, env)()
        scored = json.loads((folder / "out.json").read_bytes())["results"]["results"]
        return sum(result["score"] for result in scored) / PROBLEMS

    name = f"promptfoo {json.loads(package.read_bytes())['version']}"
    return Tool(name, replay, ndcg, folder / "cache", folder / "logs")


def _inspect(folder: Path, server: Server) -> Tool:
    scripts, name = _installed(folder, "inspect-ai")
    command = [scripts / "inspect", "eval", "inspect_task.py", "--display=none"]
    command += ["--model=openai-api/loopback/simulated"]
    replay = _warmed(command, folder, server, {"INSPECT_CACHE_DIR": str(folder / "cache")})

    def ndcg() -> float:
        run(
            [scripts / "inspect", "log", "dump", "--header-only", *folder.glob("logs/*.eval")],
            folder,
        )
        [scores] = json.loads((folder / "last.log").read_bytes())["results"]["scores"]
        return scores["metrics"]["mean"]["value"] * scores["scored_samples"] / PROBLEMS

    return Tool(name, replay, ndcg, folder / "cache", folder / "logs")


def _recording(folder: Path, server: Server) -> Tool:
    scripts, name = _installed(folder, "pytest-recording")
    command = [scripts / "pytest", "-q", "recorded_eval.py", "--rootdir=."]
    # Its cassettes match on the address, so later runs name the one that they were recorded at.
    if not (address := folder / "recorded-at").exists():
        _warmed([*command, "--record-mode=once"], folder, server, {})
        address.write_text(server.url)
    return Tool(
        name,
        _runner(command, folder, server, {"OPENAI_BASE_URL": address.read_text()}),
        lambda: sum(json.loads((folder / "logs/scores.json").read_bytes())) / PROBLEMS,
        folder / "cache",
        folder / "logs",
    )


def _installed(folder: Path, package: str) -> tuple[Path, str]:
    """In an environment of its own. Returns its scripts, and its name with its version."""
    scripts, pattern = folder / "env/bin", f"env/lib/*/*/{package.replace('-', '_')}-*.dist-info"
    if not any(folder.glob(pattern)):
        run([sys.executable, "-m", "venv", "env"], folder)
        run([scripts / "pip", "install", "--quiet", package, "openai"], folder)
    return scripts, f"{package} {next(folder.glob(pattern)).stem.partition('-')[2]}"


def _warmed(
    command: list[object], folder: Path, server: Server, env: dict[str, str]
) -> Callable[[], Usage]:
    shutil.rmtree(folder / "cache", ignore_errors=True)
    (replay := _runner(command, folder, server, env))()
    return replay


def _runner(
    command: list[object], folder: Path, server: Server, env: dict[str, str]
) -> Callable[[], Usage]:
    reach = {
        f"{provider}_{name}": value
        for provider in ("OPENAI", "LOOPBACK")
        for name, value in (("BASE_URL", server.url), ("API_KEY", "unused"))
    }

    def once() -> Usage:
        shutil.rmtree(folder / "logs", ignore_errors=True)
        (folder / "logs").mkdir()
        return run(command, folder, os.environ | reach | env)

    return once
