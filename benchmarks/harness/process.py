"""The time and memory of a command, its children included."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

REPEATS = int(os.environ.get("BENCHMARK_REPEATS", "3"))
"""Of each short run. A figure is their median."""


class BenchmarkError(Exception):
    """A run failed or did not do its job, so its figures would mean nothing."""


class Usage(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    """The peak of the largest process."""


def run(command: Sequence[object], folder: Path, env: Mapping[str, str] | None = None) -> Usage:
    """The command's output is left in the folder, as last.log."""
    words, log = list(map(str, command)), folder / "last.log"
    # A child's peak memory starts at its parent's, so a small process stands in between.
    launcher = [sys.executable, "-I", "-S", __file__, *words]
    with log.open("w") as output:
        done = subprocess.run(
            launcher,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=output,
        )
    if done.returncode:
        raise BenchmarkError(f"`{shlex.join(words)}` failed: see {log}")
    return Usage(*json.loads(done.stdout))


def _launch(command: Sequence[str]) -> int:
    started = time.perf_counter()
    _, status, used = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    wall = time.perf_counter() - started
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps(Usage(used.ru_utime + used.ru_stime, wall, peak / 1e6)))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_launch(sys.argv[1:]))
