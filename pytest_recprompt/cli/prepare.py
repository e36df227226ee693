"""`recprompt prepare` makes a dataset from raw data."""

import re
from collections.abc import Callable, Sequence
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
from pytest_recprompt.cli.prepare_output import print_read, print_written, show_progress
from pytest_recprompt.data.dataset import write_dataset
from pytest_recprompt.data.lines import MAX_CANDIDATES
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.impressions.problems import RequestSample, sample_requests
from pytest_recprompt.prepare.logs import ImpressionLog, RawLog
from pytest_recprompt.prepare.raw.downloads import ExpectedFile, find_events, find_files
from pytest_recprompt.prepare.raw.workspace import open_workspace
from pytest_recprompt.prepare.readers.impressions import IMPRESSION_FILES, read_impressions
from pytest_recprompt.prepare.readers.public import (
    AMAZON_FILES,
    FOOD_FILES,
    MIND_FILES,
    MOVIELENS_FILES,
    YELP_FILES,
    read_amazon,
    read_food,
    read_mind,
    read_movielens,
    read_yelp,
)
from pytest_recprompt.prepare.readers.table import RECBOLE_FILES, TABLE_FILES, read_table
from pytest_recprompt.prepare.sampling.interactions import write_train
from pytest_recprompt.prepare.sampling.sample import UserSample, sample_users
from pytest_recprompt.prepare.settings import ColumnChoices, SampleSettings
from pytest_recprompt.text import count

_FILE_OPTIONS = ("encoding", "separator", "date_order", "time_format")
_RAW_ENDINGS = re.compile(r"\.(csv|tsv|dat|gz|zip|tar|parquet|inter|item|xlsx)")

# Each format has the files that it expects, and a function that reads them.
_FORMATS: dict[str, tuple[Sequence[ExpectedFile], Callable[..., RawLog]]] = {
    "impressions": (IMPRESSION_FILES, read_impressions),
    "table": (TABLE_FILES, read_table),
    "amazon": (AMAZON_FILES, read_amazon),
    "yelp": (YELP_FILES, read_yelp),
    "mind": (MIND_FILES, read_mind),
    "food": (FOOD_FILES, read_food),
    "movielens": (MOVIELENS_FILES, read_movielens),
    "recbole": (RECBOLE_FILES, read_table),
}


@click.command(context_settings={"show_default": True})
@click.argument("name", metavar="FORMAT", type=click.Choice(_FORMATS, case_sensitive=False))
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
    expected_files, read = _FORMATS[name]
    choices = _take_column_choices(options)
    if read in (read_impressions, read_table):
        read = partial(read, choices=choices)
    elif choices != ColumnChoices():
        raise RecpromptError(f"The columns of {name} are fixed. To choose others, use table.")
    file_options = {key: options.pop(key) for key in _FILE_OPTIONS}
    options["candidates"] = options["candidates"] or (
        MAX_CANDIDATES if name == "impressions" else SampleSettings.candidates
    )
    settings = SampleSettings(**options)
    if settings.light[1] >= settings.heavy[0]:
        raise RecpromptError("--light must end below where --heavy starts.")
    biases = [settings.position_bias, settings.examination, choices.roles.get("shuffled")]
    if sum(map(bool, biases)) > 1:
        raise RecpromptError(
            "Give only one of --position-bias, --examination and --shuffled-column."
        )

    _check_outputs(output, train_out, paths)
    sample: UserSample | RequestSample
    with open_workspace(**file_options) as work, show_progress(work):
        files = find_files(work, paths, expected_files, without=[events] if events else [])
        event_files = [find_events(work, events, expected_files[0], files)] if events else []
        inputs = [part.path for file in files + event_files for part in file.parts or [file]]
        _check_outputs(output, train_out, inputs)
        if event_files:
            read = partial(read, events=event_files[0])
        log = read(work, *files)
        if isinstance(log, ImpressionLog):
            sample = sample_requests(work, log, settings)
        else:
            sample = sample_users(work, log, settings)
            if train_out and sample.problems:
                rows = count(write_train(work, train_out), "row")
                work.notes.append(f"wrote {rows} to {train_out}, without any user's latest item")
    print_read(sample, work.notes, log.row_word)

    item = item_word or log.item_word
    header: dict[str, object] = {"item": item, "domain": domain or log.domain or item}
    if isinstance(sample, RequestSample):
        header |= sample.header
    write_dataset(output, {**header, "source": name, "settings": sample.settings}, sample.problems)
    print_written(sample, output)


def _refuse_unused_options(name: str, has_events: bool) -> None:
    """Refuse an option that would have no effect on this format."""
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


def _take_column_choices(options: dict[str, Any]) -> ColumnChoices:
    """Remove the options that name columns from `options`, and return them as one record."""
    roles = {role: options.pop(f"{role}_column") for role in ROLES}
    return ColumnChoices(
        roles={role: column for role, column in roles.items() if column is not None},
        **{key: options.pop(key) for key in ("show", "segments", "context", "grades")},
    )


def _check_outputs(output: Path, train: Path | None, inputs: Sequence[Path]) -> None:
    for flag, file in {"-o": output, "--train-out": train}.items():
        if file and file.exists() and any(file.samefile(path) for path in inputs):
            raise RecpromptError(f"{file} is one of the inputs. Give {flag} another name.")
    if train and train.suffix.lower() != ".csv":
        raise RecpromptError(f"{train}: give --train-out a name ending in .csv.")
    if _RAW_ENDINGS.fullmatch(output.suffix.lower()):
        raise RecpromptError(f"{output}: a dataset is JSON Lines. Give -o a name ending in .jsonl.")
