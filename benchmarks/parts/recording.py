"""Recording through litellm, timed at a slow server from its first request to its last reply."""

from collections.abc import Iterator
from pathlib import Path

from harness.datasets import write_8kb_dataset
from harness.process import BenchmarkError
from harness.project import RECORD, Project
from harness.server import Server
from harness.table import Row

LATENCY, IN_FLIGHT = 0.2, 8
# Rephrase makes two calls, so the cells are of unequal lengths, as in any real study.
PROMPTS, CELLS, CALLS_A_USER, USERS = "[baseline, emotion, mock, rephrase]", 4, 5, 200


def measure(work: Path) -> Iterator[Row]:
    project = Project(work / "recording")
    write_8kb_dataset(project.folder / "generated.jsonl", USERS)
    yield _record(project, "Recording, serial")
    yield _record(project, "Recording, `-n 2`", "-n", "2")


def _record(project: Project, what: str, *arguments: str) -> Row:
    project.forget_recordings()
    with Server(latency=LATENCY) as server:
        project.write_study(PROMPTS, [f"served({server.url!r}, {IN_FLIGHT})"])
        usage = project.run(RECORD, *arguments, rankings=CELLS * USERS)
    calls, most = server.calls, server.most_in_flight()
    if len(calls) != CALLS_A_USER * USERS or most > IN_FLIGHT:
        raise BenchmarkError(
            f"{what} made {len(calls):,} calls, up to {most} at once, in place of "
            f"{CALLS_A_USER * USERS:,}, up to {IN_FLIGHT} at once."
        )
    seconds = max(call.answered for call in calls) - min(call.arrived for call in calls)
    ideal = IN_FLIGHT / LATENCY
    details = (
        f"{len(calls):,} calls of {1000 * LATENCY:.0f} ms, up to {most} in flight; the ideal is "
        f"{ideal:.0f}; {seconds:.1f} s at the server, {usage.wall:.1f} s in all"
    )
    return Row(what, len(calls) / seconds, "calls a second", at_least=0.85 * ideal, details=details)
