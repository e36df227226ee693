"""`recprompt improve`: search for a better text for a prompt file."""

import os
import shutil
from pathlib import Path

import click

from pytest_recprompt.cli.eval_file import budget_option, find_study, import_file
from pytest_recprompt.study.project import find_root
from pytest_recprompt.text import listed, printable, shell_command


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("prompt")
@click.option(
    "--writer",
    metavar="MODEL",
    required=True,
    help="The model that writes the rewrites: the name of a Model in FILE, or a litellm id.",
)
@click.option("--record", is_flag=True, help="Buy the calls that are missing.")
@budget_option
@click.option("--batch", is_flag=True, help="Record each round through the providers' batch APIs.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to save the new prompt if it passes. It may be the prompt's own file.",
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
@click.option("--study", "name", metavar="NAME", help="Which study, if FILE has several.")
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

    values = import_file(file, root := find_root(file))
    design = find_study(file, values, name)
    prompts = {cell.prompt.name: cell.prompt for cell in design.cells.values()}
    if (chosen := prompt if prompt in prompts else Path(prompt).stem) not in prompts:
        raise design.error(f"it has no prompt {prompt!r}, only {listed(list(prompts))}")
    declared = {key: value for key, value in values.items() if isinstance(value, Model)}
    declared |= {value.name: value for value in declared.values()}

    words = ["recprompt", "improve", str(file), prompt, "--writer", writer]
    words += [] if generations == 5 else ["--generations", str(generations)]
    words += [] if holdout == 0.5 else ["--holdout", str(holdout)]
    words += [] if model is None else ["--model", model]
    words += [] if name is None else ["--study", name]
    buying = ["--record"] if record or not batch else []
    buying += ["--batch"] if batch else []
    buying += [] if budget is None else ["--budget", str(budget)]
    buying += [] if output is None else ["-o", str(output)]

    evaluator = Evaluator.for_study(
        design, root, "new_episodes" if record else "none", budget, batch
    )
    search = Search(
        design,
        evaluator,
        prompts[chosen],
        declared.get(writer, writer),
        model,
        holdout,
        shell_command([*words, *buying]),
    )
    found = search.run(generations)
    click.secho(f"recprompt: {printable(design.name)}", bold=True)
    for line in search_lines(found._report, max(shutil.get_terminal_size().columns, 40)):
        click.echo(line)
    if found.verdict == "pass" and output:
        found.save(output)
        click.echo(f"Saved it in {printable(output)}. Next, record its cells with pytest.")
    elif found.verdict == "pass":
        own_file = os.path.relpath(found._draft.file.path)
        click.echo(f"To save it: {printable(shell_command([*words, '-o', own_file]))}")
    elif output:
        click.echo(f"Nothing was written to {printable(output)}.")
