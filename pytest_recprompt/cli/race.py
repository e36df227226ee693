"""`recprompt race`: race the study of an eval file."""

import math
import shutil
import sys
import traceback
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name
from pytest_recprompt.study.project import absolute, find_root
from pytest_recprompt.text import listed, printable, shell_command

if TYPE_CHECKING:
    from pytest_recprompt.engine.job import Mode
    from pytest_recprompt.study.design import Design


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--record", is_flag=True, help="Buy the calls that are missing.")
@click.option("--budget", metavar="USD", type=click.FloatRange(0), help="The most to spend.")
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

    if budget is not None and not math.isfinite(budget):
        raise click.BadParameter("it is an amount in USD, such as 5.", param_hint="--budget")
    design = find_study(file, root := find_root(file), name)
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


def find_study(file: Path, root: Path, name: str | None) -> "Design":
    """Import an eval file, and return its only study or the one of this name."""
    from pytest_recprompt.study.study import Study

    values = _import(absolute(file), root).values()
    studies = {value.name: value._design for value in values if isinstance(value, Study)}
    if not studies:
        raise RecpromptError(f"{file}: it has no study. Give one a name: study = Study(...).")
    if name not in studies and (name is not None or len(studies) > 1):
        raise RecpromptError(f"{file}: choose one of {listed(list(studies))} with --study.")
    return studies[name or next(iter(studies))]


def _import(file: Path, root: Path) -> dict[str, object]:
    """Return the file's names. It finds its neighbours and its package as it does under pytest."""
    top = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    sys.path[:0] = [str(top), str(root)]
    name = ".".join(file.relative_to(top).with_suffix("").parts)
    if not (spec := spec_from_file_location(name, file)) or not spec.loader:
        raise RecpromptError(f"{file}: FILE is a Python file with a study in it.")
    sys.modules.setdefault(name, module := module_from_spec(spec))
    try:
        spec.loader.exec_module(module)
    except (RecpromptError, KeyboardInterrupt):
        raise
    except BaseException as error:  # it may exit, or skip itself
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        cause = f"{type(error).__name__}: {error}"
        raise RecpromptError(f"{file}{''.join(lines[-1:])}: cannot import it. {cause}") from None
    return vars(module)
