"""CPU time of replay, through real pytest runs, reports included.

The dataset is generated and the model is simulated. Ten one-call prompts share one dataset whose
Baseline request is 8 KB. Two sizes are timed: their difference is the cost of a further problem.
"""

import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CELLS, SMALL, LARGE, REPEATS = 10, 200, 2000, 5
TARGET_MS = 0.3

STUDY = """
import os, random, zlib
from pytest_recprompt import Model, Reply, Study
from pytest_recprompt.prompts import *

def simulated(messages):
    draw = random.Random(zlib.crc32(str(messages).encode()))
    return Reply(str(draw.sample(range(1, 11), 10)), 2000, 31)

study = Study(
    "replay",
    prompts=[baseline, emotion, re_reading, both_inst, recency_focused, roleplay_user,
             roleplay_expert, roleplay_frederick, mock, echo],
    models=[Model("simulated", call=simulated, price=(0.4, 1.6))],
    datasets=["generated.jsonl"],
)

@study.parametrize
def test_ranking(cell):
    assert cell.run().failure_rate == 0
"""


def write_project(folder: Path, users: int) -> None:
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshr", k=draw.randint(2, 9))) for _ in range(2000)]

    def item(name: str) -> dict[str, object]:
        title, description = (" ".join(draw.choices(words, k=k)) for k in (4, 44))
        return {"id": name, "title": title, "description": description}

    with (folder / "generated.jsonl").open("w") as file:
        for user in range(users):
            problem = {
                "user": f"u{user}",
                "user_type": ("light", "heavy")[user % 2],
                "history": [item(f"h{n}") | {"rating": 4.0} for n in range(10)],
                "candidates": [item(f"c{n}") for n in range(10)],
                "positive": f"c{user % 10}",
            }
            print(json.dumps(problem), file=file)
    (folder / "pytest.ini").write_text("[pytest]")
    (folder / "test_replay.py").write_text(STUDY)


def run_pytest(folder: Path, *arguments: str) -> tuple[float, float]:
    """CPU seconds and wall seconds."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return cpu, time.perf_counter() - started


def main() -> None:
    cpu = {}
    print("problems  request bytes  CPU s  wall s  CPU ms a problem")
    for users in (SMALL, LARGE):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_project(folder, users)
            run_pytest(folder, "--recprompt-record=new_episodes")
            runs = [run_pytest(folder) for _ in range(REPEATS)]
            header = next(folder.rglob("baseline.jsonl")).read_text().partition("\n")[0]
        size = sum(len(message["content"]) for message in json.loads(header)["requests"][0])
        cpu[users], wall = map(statistics.median, zip(*runs, strict=True))
        each = 1000 * cpu[users] / (CELLS * users)
        print(f"{CELLS * users:8,}  {size:13,}  {cpu[users]:5.2f}  {wall:6.2f}  {each:16.3f}")
    further = 1000 * (cpu[LARGE] - cpu[SMALL]) / (CELLS * (LARGE - SMALL))
    print(f"Each further problem: {further:.3f} ms of CPU (target: {TARGET_MS} ms)")
    sys.exit(further > TARGET_MS)


if __name__ == "__main__":
    main()
