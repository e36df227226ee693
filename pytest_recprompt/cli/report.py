"""`recprompt report`: reports and verdicts from stored results, with no eval file."""

import shutil
from pathlib import Path

import click

from pytest_recprompt.files import path_name
from pytest_recprompt.text import printable


@click.command()
@click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write the reports in.",
)
@click.option("--baseline", metavar="PROMPT", help="The prompt to compare the others with.")
@click.option(
    "--k", type=click.IntRange(1), help="The cut-off for files with no run.json.  [default: 3]"
)
@click.option("-v", "--verbose", is_flag=True, help="Print every gate, and where scores moved.")
def report(
    paths: tuple[Path, ...], output: Path, baseline: str | None, k: int | None, verbose: bool
) -> None:
    """Merge results, judge their gates and write the reports.

    PATH is a report folder, a results.jsonl, or a CSV file with the columns user, dataset,
    user_type, model, prompt and rank. Exits with 1 if a gate or a cell failed, or a
    shard is missing.
    """
    # Imported here so that --help and the other commands do not wait for scipy.
    from pytest_recprompt.analysis.report import make_report
    from pytest_recprompt.cli.merging import load_studies
    from pytest_recprompt.render.terminal import terminal_lines
    from pytest_recprompt.study.storage import write_folder

    studies = load_studies(paths, k, baseline)
    failures = []
    for run, rows in studies:
        made = make_report(run, rows)
        folder = output if len(studies) == 1 else output / path_name(run.study)
        write_folder(folder, run, rows, made)
        click.secho(f"recprompt: {printable(run.study)}", bold=True)
        width = max(shutil.get_terminal_size().columns, 40)
        for line in terminal_lines(made, width, verbose=verbose):
            click.echo(line)
        click.echo(f"Reports are in {printable(folder)}\n")
        failures += [
            f"{cell.status.upper()} cell {printable(cell.id)} of {printable(run.study)}"
            for cell in run.cells
            if cell.status in ("failed", "lost")
        ]
        if run.shards:
            missing = ", ".join(f"{number}/{run.shards.count}" for number in run.shards.missing())
            failures.append(f"MISSING shard {missing} of {printable(run.study)}")
        failures += [
            f"FAILED {printable(gate.id)}\n{gate.message}"
            for gate in made.gates
            if gate.outcome == "failed"
        ]
    if failures:
        click.secho("\n".join(failures), fg="red")
        raise SystemExit(1)
