"""`recprompt prepare`: raw data to a dataset."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pytest_recprompt.cli.prepare_options import (
    IMPRESSIONS_ONLY,
    NOT_FOR_IMPRESSIONS,
    ROLES,
    prepare_options,
)
from pytest_recprompt.cli.prepare_summary import say_read, say_written
from pytest_recprompt.cli.progress import show_progress
from pytest_recprompt.data.dataset import write_dataset
from pytest_recprompt.data.lines import MAX_CANDIDATES
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.impressions.problems import RequestSample, sample_requests
from pytest_recprompt.prepare.raw.downloads import find_events, find_files
from pytest_recprompt.prepare.raw.workspace import open_workspace
from pytest_recprompt.prepare.readers import READERS
from pytest_recprompt.prepare.readers.table import Names
from pytest_recprompt.prepare.sampling.protocol import Protocol
from pytest_recprompt.prepare.sampling.sample import Sample, sample
from pytest_recprompt.prepare.sampling.times import TimeSpelling
from pytest_recprompt.prepare.sampling.train import write_train
from pytest_recprompt.prepare.source import Impressions
from pytest_recprompt.text import count

_RAW_ENDINGS = {
    ".csv",
    ".tsv",
    ".dat",
    ".gz",
    ".zip",
    ".tar",
    ".parquet",
    ".inter",
    ".item",
    ".xlsx",
}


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
    separator: str | None,
    events: Path | None,
    train_out: Path | None,
    **options: Any,
) -> None:
    """Make a dataset from raw data.

    FORMAT is impressions, for a log with a row for each item that a request showed: each request
    becomes a problem. The other formats are sampled by the paper's protocol: table (your own log of
    orders or ratings), amazon, yelp, mind, food, movielens and recbole.

    PATH is the log and then the items file, or a download's folder or archive. --show and the
    options that name a column are for impressions, table and recbole.
    """
    _refuse_unused_options(name, has_events=bool(events))
    reader = READERS[name]
    names = _take_names(options)
    if names != Names() and not reader.takes_names:
        raise RecpromptError(f"The columns of {name} are fixed. To choose others, use table.")
    read = partial(reader.read, names=names) if reader.takes_names else reader.read
    spelling = TimeSpelling(
        date_order=options.pop("date_order"), time_format=options.pop("time_format")
    )
    options["candidates"] = options["candidates"] or (
        MAX_CANDIDATES if name == "impressions" else Protocol.candidates
    )
    protocol = Protocol(**options)
    if protocol.light[1] >= protocol.heavy[0]:
        raise RecpromptError("--light must end below where --heavy starts.")

    _check_outputs(output, train_out, paths)
    drawn: Sample | RequestSample
    with open_workspace(encoding, separator) as work, show_progress(work):
        files = find_files(work, paths, reader.inputs, without=[events] if events else [])
        history = [find_events(work, events, reader.inputs[0], files)] if events else []
        inputs = [part.path for file in files + history for part in file.parts or [file]]
        _check_outputs(output, train_out, inputs)
        if history:
            read = partial(read, events=history[0])
        source = read(work, *files)
        if isinstance(source, Impressions):
            drawn = sample_requests(work, source, protocol, spelling)
        else:
            drawn = sample(work, source, protocol, spelling)
            if train_out and drawn.problems:
                rows = count(write_train(work, train_out), "row")
                work.notes.append(f"wrote {rows} to {train_out}, without any user's latest item")
    say_read(drawn, work.notes, source.row)

    item = item_word or source.item
    words = {"item": item, "domain": domain or source.domain or item}
    write_dataset(output, {**words, "source": name, "settings": drawn.settings}, drawn.problems)
    say_written(drawn, output)


def _refuse_unused_options(name: str, has_events: bool) -> None:
    context = click.get_current_context()
    unused = set(IMPRESSIONS_ONLY)
    if name == "impressions":
        unused = {*NOT_FOR_IMPRESSIONS, *(() if has_events else ["rating_column", "review_column"])}
    elif context.params["label_column"] == "":  # for a table that only looks like impressions
        unused.remove("label_column")
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_given and option.name in unused:
            if name == "impressions":
                raise RecpromptError(
                    f"{option.opts[0]} has no use here: `prepare impressions` takes the candidates "
                    "and their labels from the log."
                )
            raise RecpromptError(f"{option.opts[0]} is for `recprompt prepare impressions`.")


def _take_names(options: dict[str, Any]) -> Names:
    roles = {role: options.pop(f"{role}_column") for role in ROLES}
    return Names(
        roles={role: column for role, column in roles.items() if column is not None},
        **{key: options.pop(key) for key in ("show", "segments", "context", "grades")},
    )


def _check_outputs(output: Path, train: Path | None, inputs: Sequence[Path]) -> None:
    for flag, file in {"-o": output, "--train-out": train}.items():
        if file and file.exists() and any(file.samefile(path) for path in inputs):
            raise RecpromptError(f"{file} is one of the inputs. Give {flag} another name.")
    if train and train.suffix.lower() != ".csv":
        raise RecpromptError(f"{train}: give --train-out a name ending in .csv.")
    if output.suffix.lower() in _RAW_ENDINGS:
        raise RecpromptError(f"{output}: a dataset is JSON Lines. Give -o a name ending in .jsonl.")
