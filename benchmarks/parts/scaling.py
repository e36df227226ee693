"""Ten one-call prompts on one dataset, at two sizes. Their difference leaves out fixed costs."""

import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness.datasets import write_8kb_dataset
from harness.process import REPEATS
from harness.project import Project
from harness.table import Row

PROMPTS = """[baseline, emotion, re_reading, both_inst, recency_focused, roleplay_user,
    roleplay_expert, roleplay_frederick, mock, echo]"""
CELLS, FEW, MANY = 10, 200, 2000


def measure(work: Path) -> Iterator[Row]:
    projects = [_project(work / f"scaling-{users}", users) for users in (FEW, MANY)]
    turns = [[project.run_again().cpu for project in projects] for _ in range(REPEATS)]
    few, many = map(median, zip(*turns, strict=True))
    further = 1000 * (many - few) / (CELLS * (MANY - FEW))
    details = f"{CELLS} cells sharing a dataset; 8 KB a Baseline request"
    yield Row("Each further one-call problem", further, "ms of CPU", details=details)
    floor = median(_floor(projects[-1]) for _ in range(15))
    details = f"{floor:.4f} ms to hash the request, decode the call and parse the reply"
    yield Row("The same, over the floor", further / floor, "times", at_most=5, details=details)
    details = f"{few:.2f} s for {FEW} users, {many:.2f} s for {MANY:,}; medians of {REPEATS} runs"
    yield Row("Ten times the users", many / few, "times the CPU", at_most=11, details=details)


def _floor(project: Project) -> float:
    """The milliseconds of the least that a replayed call needs, with the standard library."""
    header, *lines = next(project.cassettes.rglob("baseline.jsonl")).read_bytes().splitlines()
    texts = [message["content"] for message in json.loads(header)["requests"][0]]
    started = time.process_time()
    for line in lines:
        hashlib.sha256("".join(texts).encode()).hexdigest()
        json.loads(json.loads(line)["reply"])
    return 1000 * (time.process_time() - started) / len(lines)


def _project(folder: Path, users: int) -> Project:
    project = Project(folder)
    write_8kb_dataset(folder / "generated.jsonl", users)
    project.write_study(PROMPTS, ["simulated('simulated')"])
    project.generate_recordings()
    project.run(rankings=CELLS * users)  # this draws the figures, whose cost is fixed
    return project
