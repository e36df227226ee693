"""`recprompt race`: race the study of an eval file."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_recprompt.cli.eval_file import budget_option, find_study, import_file
from pytest_recprompt.files import path_name
from pytest_recprompt.study.project import find_root
from pytest_recprompt.text import printable, shell_command

if TYPE_CHECKING:
    from pytest_recprompt.engine.job import Mode


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--record", is_flag=True, help="Buy the calls that are missing.")
@budget_option
@click.option("--batch", is_flag=True, help="Record each round through the providers' batch APIs.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write the reports in.  [default: reports/STUDY]",
)
@click.option("--study", "name", metavar="NAME", help="Which study, if FILE has several.")
def race(
    file: Path,
    record: bool,
    budget: float | None,
    batch: bool,
    output: Path | None,
    name: str | None,
) -> None:
    """Find the best prompt and model, and stop paying for those that fall behind.

    FILE is an eval file. Without --record or --batch, the race is replayed from its cassettes.
    With both, what cannot go in a batch is bought at the ordinary price.
    """
    # Imported here so that --help and the other commands do not wait for scipy.
    from pytest_recprompt.render.terminal import terminal_lines
    from pytest_recprompt.study.racing import race_study

    design = find_study(file, import_file(file, root := find_root(file)), name)
    words = ["recprompt", "race", str(file)]
    words += ["--record"] if record or not batch else []
    words += ["--batch"] if batch else []
    words += [] if name is None else ["--study", name]
    words += [] if budget is None else ["--budget", f"{budget:g}"]
    words += [] if output is None else ["-o", str(output)]
    mode: Mode = "new_episodes" if record else "none"
    result = race_study(design, mode, budget, batch, root, None, shell_command(words))._warned()
    folder = output or root / "reports" / path_name(design.name)
    report = result._write(folder)
    click.secho(f"recprompt: {printable(design.name)}", bold=True)
    for line in terminal_lines(report, max(shutil.get_terminal_size().columns, 40)):
        click.echo(line)
    click.echo(f"Reports are in {printable(folder)}")
