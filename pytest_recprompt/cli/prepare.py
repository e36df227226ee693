"""`recprompt prepare`: raw data to a dataset."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from pytest_recprompt.cli.prepare_options import ROLES, prepare_options
from pytest_recprompt.cli.progress import show_progress
from pytest_recprompt.data.dataset import write_dataset
from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.prepare.raw.downloads import find_files
from pytest_recprompt.prepare.raw.workspace import open_workspace
from pytest_recprompt.prepare.readers import READERS
from pytest_recprompt.prepare.readers.table import Names
from pytest_recprompt.prepare.sampling.protocol import Protocol
from pytest_recprompt.prepare.sampling.sample import Sample, sample
from pytest_recprompt.prepare.sampling.times import TimeSpelling
from pytest_recprompt.text import count, printable

_RAW_ENDINGS = {".csv", ".tsv", ".dat", ".gz", ".zip", ".tar", ".parquet", ".inter", ".item"}


@click.command(context_settings={"show_default": True})
@click.argument("name", metavar="FORMAT", type=click.Choice(READERS, case_sensitive=False))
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
    type=click.Path(dir_okay=False, path_type=Path),
    help="The dataset file to write.",
)
@prepare_options
def prepare(
    name: str,
    paths: tuple[Path, ...],
    output: Path,
    item_word: str | None,
    domain: str | None,
    encoding: str | None,
    show: tuple[str, ...],
    **options: Any,
) -> None:
    """Sample a dataset from raw data by the paper's protocol.

    FORMAT is table (your own CSV, TSV, JSON Lines or Parquet), amazon, yelp, mind, food, movielens
    or recbole. PATH is the download's folder or archive, or the interactions file and then the
    items file. --show and the options that name a column are for table and recbole.
    """
    reader = READERS[name]
    roles = {role: options.pop(f"{role}_column") for role in ROLES}
    names = Names({role: column for role, column in roles.items() if column is not None}, show)
    if names != Names() and not reader.takes_names:
        raise RecpromptError(f"The columns of {name} are fixed. To choose others, use table.")
    read = partial(reader.read, names=names) if reader.takes_names else reader.read
    spelling = TimeSpelling(
        date_order=options.pop("date_order"), time_format=options.pop("time_format")
    )
    protocol = Protocol(**options)
    if protocol.light[1] >= protocol.heavy[0]:
        raise RecpromptError("--light must end below where --heavy starts.")

    _check_output(output, paths)
    with open_workspace(encoding) as work, show_progress(work):
        files = find_files(work, paths, reader.parts)
        _check_output(output, [file.path for file in files])
        source = read(work, *files)
        drawn = sample(work, source, protocol, spelling)
    for line in _summary(work.notes, drawn, source.row):
        click.echo(printable(line))
    if not drawn.problems:
        raise RecpromptError("\n  ".join(["No user is eligible:", *_why_none(drawn, source.row)]))

    item = item_word or source.item
    words = {"item": item, "domain": domain or source.domain or item}
    write_dataset(
        output, {**words, "source": name, "settings": asdict(drawn.protocol)}, drawn.problems
    )
    _say_taken(drawn, output)


def _check_output(output: Path, inputs: Sequence[Path]) -> None:
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise RecpromptError(f"{output} is one of the inputs. Give -o another name.")
    if output.suffix.lower() in _RAW_ENDINGS:
        raise RecpromptError(f"{output}: a dataset is JSON Lines. Give -o a name ending in .jsonl.")


def _summary(notes: Sequence[str], drawn: Sample, row: str) -> Iterator[str]:
    yield f"Read {count(drawn.log.rows, row)}."
    yield from (f"  {note}" for note in notes)
    yield from (f"  dropped {rows:,} that {cause}" for cause, rows in drawn.log.dropped.items())


def _why_none(drawn: Sample, row: str) -> list[str]:
    if drawn.excluded:
        return [f"{users:,} {cause}" for cause, users in drawn.excluded.items()]
    return [f"{count(rows, row)} {cause}" for cause, rows in drawn.log.dropped.items()]


def _say_taken(drawn: Sample, output: Path) -> None:
    taken = Counter(problem["user_type"] for problem in drawn.problems)
    click.echo(f"Wrote {count(taken.total(), 'user')} to {printable(output)}.")
    for user_type, eligible in drawn.eligible.items():
        click.echo(f"  {user_type}: {taken[user_type]:,} of {eligible:,} eligible")
    for cause, excluded in drawn.excluded.items():
        click.echo(f"  left out {excluded:,} who {cause}")
    for user_type in drawn.eligible:
        if taken[user_type] < (asked := drawn.protocol.users):
            found = count(taken[user_type], f"{user_type} user")
            warnings.warn(
                f"found {found}, fewer than the {asked:,} asked for.",
                RecpromptWarning,
                stacklevel=1,
            )
