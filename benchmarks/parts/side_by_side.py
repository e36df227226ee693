"""How fully `study.run()` uses the limits of several simulated models, and of a ranker."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.request import Request, urlopen

from harness.datasets import write_8kb_dataset
from harness.server import Server
from harness.simulated import reply
from harness.table import Row

from pytest_recprompt import Model, Reply, Study, prompts, ranker

LATENCY, MODELS, IN_FLIGHT, USERS = 0.2, 5, 8, 200


def measure(work: Path) -> Iterator[Row]:
    root = work / "side_by_side"
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    write_8kb_dataset(root / "generated.jsonl", USERS)
    yield _models(root)
    one, eight = (_ranker_seconds(root, concurrency) for concurrency in (1, 8))
    details = f"{USERS} problems of one {1000 * LATENCY:.0f} ms request: {one:.1f} s, {eight:.1f} s"
    what = "A ranker's speed with `concurrency=8`, over that with 1"
    yield Row(what, one / eight, "times", at_least=6, details=details)


def _models(root: Path) -> Row:
    calls = []

    def call(messages: list[dict[str, str]]) -> Reply:
        time.sleep(LATENCY)
        calls.append(None)
        return Reply(*reply(messages, "simulated"))

    models = [Model(f"m{n}", call=call, price=(1, 2), concurrency=IN_FLIGHT) for n in range(MODELS)]
    grid = [prompts.baseline, prompts.emotion, prompts.rephrase]
    study = Study("models", prompts=grid, models=models, datasets=[root / "generated.jsonl"])
    seconds, ideal = _seconds(study, root), MODELS * IN_FLIGHT / LATENCY
    details = f"{len(calls):,} calls in {seconds:.1f} s; the limits allow {ideal:.0f} a second"
    what = "Five models' calls a second, as a share of their limits"
    return Row(what, 100 * len(calls) / seconds / ideal, "%", at_least=80, details=details)


def _ranker_seconds(root: Path, concurrency: int) -> float:
    @ranker(price=(1, 2), concurrency=concurrency)
    def served(problem):
        body = b'{"model": "m", "messages": [{"role": "user", "content": "%b"}]}'
        urlopen(Request(f"{server.url}/chat/completions", body % problem.id.encode())).close()
        return [problem.candidates[0]["id"]]

    study = Study(f"ranker-{concurrency}", prompts=[served], datasets=[root / "generated.jsonl"])
    with Server(latency=LATENCY) as server:
        return _seconds(study, root)


def _seconds(study: Study, root: Path) -> float:
    """The whole call, with reading the dataset and estimating the calls."""
    started = time.perf_counter()
    study.run(record="new_episodes", budget=1000, root=root)
    return time.perf_counter() - started
