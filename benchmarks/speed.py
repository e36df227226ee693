"""Measure speed and size against their targets, and print a Markdown table.

Every input is generated and every model is simulated. Exits with 1 if a target is missed.
Short runs are made three times, or BENCHMARK_REPEATS times.
"""

import compileall
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

import click
from harness.process import BenchmarkError
from harness.table import HEADER
from parts import grid, logged, peers, recording, scaling, side_by_side, startup

PARTS = {
    "starter": startup.starter,
    "peer": peers.against_pytest_recording,
    "eval-tools": peers.against_eval_tools,
    "scaling": scaling.measure,
    "grid": grid.whole,
    "quarter-grid": grid.quarter,
    "plan": grid.plan,
    "statistics": grid.statistics,
    "logged": logged.measure,
    "metrics": logged.metrics,
    "startup": startup.no_study,
    "recording": recording.measure,
    "side-by-side": side_by_side.measure,
    "size": grid.cassette_size,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--work",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=Path(tempfile.gettempdir(), "recprompt-benchmarks"),
    show_default=True,
    help="Keeps inputs, recordings and peers for the next run. Delete a folder to make it anew.",
)
def main(parts: tuple[str, ...], work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(Path(__file__).parents[1] / "pytest_recprompt", quiet=1)  # as pip does
    rows, broken = [], False
    for name in parts or PARTS:
        click.echo(f"{name}: ", nl=False, err=True)
        started = time.perf_counter()
        try:
            rows.extend(PARTS[name](work))
            click.echo(f"took {time.perf_counter() - started:.0f} s", err=True)
        except BenchmarkError as error:
            click.echo(f"error: {error}", err=True)
            broken = True
    print(HEADER, *rows, "", _hardware(), sep="\n")
    sys.exit(2 if broken else int(any(row.missed for row in rows)))


def _hardware() -> str:
    processor = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        names = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        processor = names[0].partition(": ")[2] if names else processor
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}."
    )


if __name__ == "__main__":
    main()
