"""`recprompt prepare` makes a dataset from raw data, and says how it read the files."""

import hmac
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from pytest_recprompt.cli.prepare_options import OPTIONS, read_settings
from pytest_recprompt.data.dataset import write_dataset
from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.impressions.problems import sample_requests
from pytest_recprompt.prepare.logs import ImpressionLog, RawLog
from pytest_recprompt.prepare.raw.downloads import ExpectedFile, find_events, find_files
from pytest_recprompt.prepare.raw.workspace import Workspace, open_workspace
from pytest_recprompt.prepare.readers import public
from pytest_recprompt.prepare.readers.impressions import IMPRESSION_FILES, read_impressions
from pytest_recprompt.prepare.readers.table import RECBOLE_FILES, TABLE_FILES, read_table
from pytest_recprompt.prepare.sampling import sample_users, write_train
from pytest_recprompt.text import count, printable

_RAW_ENDINGS = re.compile(r"\.(csv|tsv|dat|gz|zip|tar|parquet|inter|item|xlsx)")

# Each format has the files that it expects, and a function that reads them.
_FORMATS: dict[str, tuple[Sequence[ExpectedFile], Callable[..., RawLog]]] = {
    "impressions": (IMPRESSION_FILES, read_impressions),
    "table": (TABLE_FILES, read_table),
    "amazon": (public.AMAZON_FILES, public.read_amazon),
    "yelp": (public.YELP_FILES, public.read_yelp),
    "mind": (public.MIND_FILES, public.read_mind),
    "food": (public.FOOD_FILES, public.read_food),
    "movielens": (public.MOVIELENS_FILES, public.read_movielens),
    "recbole": (RECBOLE_FILES, read_table),
}


@click.command(params=OPTIONS, context_settings={"show_default": True})
@click.argument("name", metavar="FORMAT", type=click.Choice(_FORMATS, case_sensitive=False))
@click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
def prepare(
    name: str,
    paths: tuple[Path, ...],
    output: Path,
    item_word: str | None,
    domain: str | None,
    events: Path | None,
    train_out: Path | None,
    hash_users: bool,
    **options: Any,
) -> None:
    """Make a dataset from raw data.

    FORMAT is impressions, for a log of what each request showed and what was clicked: each request
    becomes a problem. The other formats are sampled by the paper's protocol: table (your own log of
    orders or ratings), amazon, yelp, mind, food, movielens and recbole.

    PATH is the log and then the items file, or a download's folder or archive. --show and the
    options that name a column are for impressions, table and recbole. A name with dots, such as
    item.id, reaches a nested field.
    """
    settings = read_settings(name, options)
    expected_files, read = _FORMATS[name]
    if settings.named_columns and read not in (read_impressions, read_table):
        raise RecpromptError(f"The columns of {name} are fixed. To choose others, use table.")
    _check_outputs(output, train_out, paths)
    hash_id = _keyed_hash() if hash_users else None
    with open_workspace(settings) as work, _print_summary(work), _show_progress(work):
        files = find_files(work, paths, expected_files, without=[events] if events else [])
        event_files = [find_events(work, events, expected_files[0], files)] if events else []
        inputs = [part.path for file in files + event_files for part in file.parts or [file]]
        _check_outputs(output, train_out, inputs)
        if event_files:
            read = partial(read, events=event_files[0])
        log = read(work, *files)
        if isinstance(log, ImpressionLog):
            sample = sample_requests(work, log)
        else:
            sample = sample_users(work, log)
        if train_out:
            rows = count(write_train(work, train_out, hash_id), "row")
            work.notes.append(f"wrote {rows} to {train_out}, without any user's latest item")

    if hash_id:
        for problem in sample.problems:
            problem |= {key: hash_id(problem[key]) for key in ("id", "user") if key in problem}
        del sample.settings["seed"]  # with it, a list of the real ids would give the users' order
        sample.settings["hash_users"] = True
    item = item_word or log.item_word
    header = {"item": item, "domain": domain or log.domain or item, **sample.header}
    write_dataset(output, {**header, "source": name, "settings": sample.settings}, sample.problems)
    _print(f"Wrote {sample.size} to {output}.", *sample.details)
    for warning in sample.warnings:
        warn(warning)
    if hash_id:
        _print("Users' and requests' ids are hashed. Histories, segments and context are not.")
        if not settings.seed:
            _print(
                "The order of the users follows from the default seed, so anyone with a list of "
                "their ids could match those to the hashes. Give a long, secret --seed."
            )


def _keyed_hash() -> Callable[[str], str]:
    """Return the function that hashes an id. Without a key, guessing ids would undo the hash."""
    if not (key := os.fsencode(os.environ.get("RECPROMPT_HASH_KEY", "").strip())):
        raise RecpromptError(
            "--hash-users needs a secret key in the environment variable RECPROMPT_HASH_KEY. Make "
            "one with `openssl rand -hex 16`, and keep it: another key gives other ids."
        )
    if len(key) < 16:
        warn("RECPROMPT_HASH_KEY has under 16 characters, so it could be guessed.")
    return lambda text: hmac.new(key, text.encode(), "sha256").hexdigest()[:16]


def _check_outputs(output: Path, train: Path | None, inputs: Sequence[Path]) -> None:
    """Refuse an output that would replace an input, or whose name promises another format."""
    for flag, file in {"-o": output, "--train-out": train}.items():
        if file and file.exists() and any(file.samefile(path) for path in inputs):
            raise RecpromptError(f"{file} is one of the inputs. Give {flag} another name.")
    if train and train.suffix.lower() != ".csv":
        raise RecpromptError(f"{train}: give --train-out a name ending in .csv.")
    if _RAW_ENDINGS.fullmatch(output.suffix.lower()):
        raise RecpromptError(f"{output}: a dataset is JSON Lines. Give -o a name ending in .jsonl.")


@contextmanager
def _show_progress(work: Workspace) -> Iterator[None]:
    """Show the workspace's current step, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console, RenderableType
    from rich.live import Live
    from rich.progress import Progress, TextColumn, TimeElapsedColumn

    _, *bar, _ = Progress.get_default_columns()
    progress = Progress(TextColumn("{task.description}", markup=False), *bar, TimeElapsedColumn())
    task = progress.add_task("", total=1.0)

    def draw() -> RenderableType:
        with suppress(ValueError):  # the step's file has just been closed
            progress.update(task, completed=min(max(work.done(), 0), 0.99))  # 1 stops the clock
        progress.update(task, description=printable(work.step))
        return progress.get_renderable()

    # Live draws from a thread of its own, so the bar moves during a long query.
    console = Console(stderr=True)
    with Live(get_renderable=draw, console=console, transient=True, refresh_per_second=10):
        yield


@contextmanager
def _print_summary(work: Workspace) -> Iterator[None]:
    """Print how the files were read, once the work is over. That may explain an error too."""
    try:
        yield
    finally:
        if work.heading:
            dropped = (f"dropped {rows:,} that {cause}" for cause, rows in work.dropped.items())
            _print(work.heading, *work.notes, *dropped)


def _print(heading: str, *details: str) -> None:
    click.echo("\n  ".join(map(printable, [heading, *details])))
