"""`recprompt race` and `recprompt improve`, which run an eval file's study without pytest."""

import math
import os
import shutil
import sys
import traceback
from collections.abc import Mapping
from contextlib import nullcontext
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name
from pytest_recprompt.study.project import absolute, cassettes_folder, find_root, keys_for_import
from pytest_recprompt.text import listed, printable, shell_command

if TYPE_CHECKING:
    from pytest_recprompt.engine.job import Mode
    from pytest_recprompt.study.design import Design


def _finite(context: click.Context, option: click.Parameter, budget: float | None) -> float | None:
    if budget is not None and not math.isfinite(budget):
        raise click.BadParameter("it is an amount in USD, such as 5.", param_hint="--budget")
    return budget


_file_argument = click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
_record_option = click.option("--record", is_flag=True, help="Buy the calls that are missing.")
_batch_option = click.option(
    "--batch", is_flag=True, help="Record each round through the providers' batch APIs."
)
_study_option = click.option(
    "--study", "name", metavar="NAME", help="Which study, if FILE has several."
)
_budget_option = click.option(
    "--budget", metavar="USD", type=click.FloatRange(0), callback=_finite, help="The most to spend."
)


@click.command()
@_file_argument
@_record_option
@_budget_option
@_batch_option
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write the reports in.  [default: reports/STUDY]",
)
@_study_option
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

    design = _find_study(file, _import_file(file, root := find_root(file), record or batch), name)
    mode: Mode = "new_episodes" if record else "none"
    go_on = _command_line(record=record or not batch)
    result = race_study(design, mode, budget, batch, root, None, go_on)._warned()
    folder = output or root / "reports" / path_name(design.name)
    report = result._write(folder)
    click.secho(f"recprompt: {printable(design.name)}", bold=True)
    width = max(shutil.get_terminal_size().columns, 40)
    for line in terminal_lines(report, width, more_with="report.html"):
        click.echo(line)
    click.echo(f"Reports are in {printable(folder)}")


@click.command()
@_file_argument
@click.argument("prompt")
@click.option(
    "--writer",
    metavar="MODEL",
    required=True,
    help="The model that writes the rewrites: the name of a Model in FILE, or a litellm id.",
)
@click.option(
    "--generations",
    metavar="N",
    type=click.IntRange(1),
    default=5,
    help="The most rounds of rewriting.  [default: 5]",
)
@click.option(
    "--holdout",
    metavar="SHARE",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.5,
    help="The users to keep for the verdict.  [default: 0.5]",
)
@click.option("--model", metavar="NAME", help="Which model ranks, if the study has several.")
@_study_option
@_record_option
@_budget_option
@_batch_option
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to save the new prompt if it passes. It may be the prompt's own file.",
)
def improve(
    file: Path,
    prompt: str,
    writer: str,
    record: bool,
    budget: float | None,
    batch: bool,
    output: Path | None,
    generations: int,
    holdout: float,
    model: str | None,
    name: str | None,
) -> None:
    """Search for a better prompt, and test it on users that the search never saw.

    FILE is an eval file, and PROMPT the name of a prompt file in its study. The text in its
    Jinja blocks is rewritten, or with no block its system text. Without --record or --batch, the
    search is replayed from its cassettes.
    """
    # Imported here so that --help and the other commands do not wait for scipy.
    from pytest_recprompt.llm.model import Model
    from pytest_recprompt.render.search import search_lines
    from pytest_recprompt.study.evaluator import Evaluator
    from pytest_recprompt.study.improving import Search

    values = _import_file(file, root := find_root(file), record or batch)
    design = _find_study(file, values, name)
    prompts = {cell.prompt.name: cell.prompt for cell in design.cells.values()}
    if (chosen := prompt if prompt in prompts else Path(prompt).stem) not in prompts:
        raise design.error(f"it has no prompt {prompt!r}, only {listed(list(prompts))}")
    declared = {key: value for key, value in values.items() if isinstance(value, Model)}
    declared |= {value.name: value for value in declared.values()}

    evaluator = Evaluator.for_study(
        design, root, "new_episodes" if record else "none", budget, batch
    )
    go_on = _command_line(record=record or not batch)
    writer_model = declared.get(writer, writer)
    search = Search(design, evaluator, prompts[chosen], writer_model, model, holdout, go_on)
    found = search.run(generations)
    click.secho(f"recprompt: {printable(design.name)}", bold=True)
    for line in search_lines(found._report, max(shutil.get_terminal_size().columns, 40)):
        click.echo(line)
    if found.verdict == "pass" and output:
        found.save(output)
        click.echo(f"Saved it in {printable(output)}. Next, record its cells with pytest.")
    elif found.verdict == "pass":
        prompt_file = os.path.relpath(found._draft.file.path)
        replay = _command_line(record=False, batch=False, budget=None, output=prompt_file)
        click.echo(f"To save it: {printable(replay)}")
    elif output:
        click.echo(f"Nothing was written to {printable(output)}.")


def _command_line(**changes: object) -> str:
    """Return the command that is running, with other values for these options."""
    context = click.get_current_context()
    words = ["recprompt", str(context.command.name)]
    for parameter in context.command.params:
        value = (context.params | changes)[str(parameter.name)]
        if isinstance(parameter, click.Argument):
            words.append(str(value))
        elif value is True:
            words.append(parameter.opts[0])
        elif value is not None and value is not False and value != parameter.default:
            words += [parameter.opts[0], str(value)]
    return shell_command(words)


def _find_study(file: Path, names: Mapping[str, object], name: str | None) -> "Design":
    """Return the only study among an eval file's names, or the one of this name."""
    from pytest_recprompt.study.study import Study

    values = names.values()
    studies = {value.name: value._design for value in values if isinstance(value, Study)}
    if not studies:
        raise RecpromptError(f"{file}: it has no study. Give one a name: study = Study(...).")
    if name not in studies and (name is not None or len(studies) > 1):
        raise RecpromptError(f"{file}: choose one of {listed(list(studies))} with --study.")
    return studies[name or next(iter(studies))]


def _import_file(file: Path, root: Path, is_buying: bool) -> dict[str, object]:
    """Return the file's names. It finds its neighbours and its package as it does under pytest."""
    file = absolute(file)
    top = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    sys.path[:0] = [str(top), str(root)]
    name = ".".join(file.relative_to(top).with_suffix("").parts)
    if not (spec := spec_from_file_location(name, file)) or not spec.loader:
        raise RecpromptError(f"{file}: FILE is a Python file with a study in it.")
    sys.modules.setdefault(name, module := module_from_spec(spec))
    try:
        with nullcontext() if is_buying else keys_for_import(file, cassettes_folder(root)):
            spec.loader.exec_module(module)
    except (RecpromptError, KeyboardInterrupt):
        raise
    except BaseException as error:  # it may exit, or skip itself
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        cause = f"{type(error).__name__}: {error}"
        raise RecpromptError(f"{file}{''.join(lines[-1:])}: cannot import it. {cause}") from None
    return vars(module)
