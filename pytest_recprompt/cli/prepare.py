"""`recprompt prepare` makes a dataset from raw data, and says how it read the files."""

import hmac
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pytest_recprompt.cli.prepare_options import (
    IMPRESSIONS_ONLY,
    NOT_FOR_IMPRESSIONS,
    OPTIONS,
    ROLES,
)
from pytest_recprompt.data.dataset import write_dataset
from pytest_recprompt.data.lines import MAX_CANDIDATES
from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.impressions.problems import RequestSample, sample_requests
from pytest_recprompt.prepare.logs import ImpressionLog, RawLog
from pytest_recprompt.prepare.raw.downloads import ExpectedFile, find_events, find_files
from pytest_recprompt.prepare.raw.workspace import Workspace, open_workspace
from pytest_recprompt.prepare.readers import public
from pytest_recprompt.prepare.readers.impressions import IMPRESSION_FILES, read_impressions
from pytest_recprompt.prepare.readers.table import RECBOLE_FILES, TABLE_FILES, read_table
from pytest_recprompt.prepare.sampling import UserSample, sample_users, write_train
from pytest_recprompt.prepare.settings import ColumnChoices, SampleSettings
from pytest_recprompt.text import count, listed, printable

_FILE_OPTIONS = ("encoding", "separator", "list_separator", "date_order", "time_format")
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

_MANY_DROPPED = 0.05  # of a log's rows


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
    hashed = _keyed_hash() if hash_users else None
    sample: UserSample | RequestSample
    with open_workspace(**file_options) as work, _show_progress(work):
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
                rows = count(write_train(work, train_out, hashed), "row")
                work.notes.append(f"wrote {rows} to {train_out}, without any user's latest item")
    _print_read(sample, work.notes, log.row_word)

    item = item_word or log.item_word
    header: dict[str, object] = {"item": item, "domain": domain or log.domain or item}
    if isinstance(sample, RequestSample):
        header |= sample.header
    recorded = dict(sample.settings)
    if hashed:
        for problem in sample.problems:
            problem |= {key: hashed(problem[key]) for key in ("id", "user") if key in problem}
        del recorded["seed"]  # with it, a list of the real ids would give the order of the users
        recorded["hash_users"] = True
    write_dataset(output, {**header, "source": name, "settings": recorded}, sample.problems)
    if isinstance(sample, RequestSample):
        _print_requests(sample, output)
    else:
        _print_users(sample, output)
    if hashed:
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


def _refuse_unused_options(name: str, has_events: bool) -> None:
    """Refuse an option that would have no effect on this format."""
    context = click.get_current_context()
    unused = dict.fromkeys(IMPRESSIONS_ONLY, "is for `recprompt prepare impressions`")
    if name == "impressions":
        cause = "`prepare impressions` takes the candidates and their labels from the log"
        unused = dict.fromkeys(NOT_FOR_IMPRESSIONS, f"has no use here: {cause}")
        if not has_events:
            unused["rating_column"] = unused["review_column"] = "is used only with --events"
    elif context.params["label_column"] == "":  # for a table that only looks like impressions
        del unused["label_column"]
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_given and option.name in unused:
            raise RecpromptError(f"{option.opts[0]} {unused[option.name]}.")


def _take_column_choices(options: dict[str, Any]) -> ColumnChoices:
    """Remove the options that name columns from `options`, and return them as one record."""
    roles = {role: options.pop(f"{role}_column") for role in ROLES}
    return ColumnChoices(
        roles={role: column for role, column in roles.items() if column is not None},
        segments=options.pop("segment"),
        **{key: options.pop(key) for key in ("show", "context", "grades")},
    )


def _check_outputs(output: Path, train: Path | None, inputs: Sequence[Path]) -> None:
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


def _print_read(sample: UserSample | RequestSample, notes: Sequence[str], row: str) -> None:
    """Print how the files were read. Raise if no problem could be made from them."""
    read = f"Read {count(sample.summary.rows, row)}"
    if isinstance(sample, RequestSample):
        requests, users = sample.summary.requests, sample.summary.users
        read += f": {count(requests, 'request')} by {count(users, 'user')}"
    dropped = (f"dropped {rows:,} that {cause}" for cause, rows in sample.summary.dropped.items())
    _print(f"{read}.", *notes, *dropped)
    if sample.problems:
        return
    if isinstance(sample, RequestSample):
        causes = [f"{count(items, 'item')} {cause}" for cause, items in sample.left_out.items()]
        raise RecpromptError("\n  ".join(["No sampled request has a candidate:", *causes]))
    causes = [f"{users:,} {cause}" for cause, users in sample.excluded.items()] or [
        f"{count(rows, row)} {cause}" for cause, rows in sample.summary.dropped.items()
    ]
    raise RecpromptError("\n  ".join(["No user is eligible:", *causes]))


def _print_users(sample: UserSample, output: Path) -> None:
    taken = Counter(problem["user_type"] for problem in sample.problems)
    _print(
        f"Wrote {count(taken.total(), 'user')} to {output}.",
        *(f"{kind}: {taken[kind]:,} of {n:,} eligible" for kind, n in sample.eligible.items()),
        *(f"left out {users:,} who {cause}" for cause, users in sample.excluded.items()),
    )
    for user_type in sample.eligible:
        if taken[user_type] < (asked := sample.settings["users"]):
            found = count(taken[user_type], f"{user_type} user")
            warn(f"found {found}, fewer than the {asked:,} asked for.")


def _print_requests(sample: RequestSample, output: Path) -> None:
    problems = sample.problems
    users = Counter(problem["user"] for problem in problems)
    scored = [problem for problem in problems if problem["relevant"]]
    sizes = [len(problem["candidates"]) for problem in problems]
    segments: dict[str, Counter[str]] = {}
    for problem in problems:
        for name, value in problem.get("segments", {}).items():
            segments.setdefault(name, Counter())[value] += 1
    sampled = f" of {sample.eligible:,} (--users)" if len(users) < sample.eligible else ""
    _print(
        f"Wrote {count(len(problems), 'problem')} to {output}.",
        f"users: {len(users):,}{sampled}; problems for each: {_span([*users.values()])}",
        f"with something relevant: {count(len(scored), 'problem')} of "
        f"{count(len({problem['user'] for problem in scored}), 'user')}; only these are scored",
        f"candidates: {_span(sizes)}; history: {_span([len(p['history']) for p in problems])}",
        *(f"{name}: {listed([v for v, _ in n.most_common()], 8)}" for name, n in segments.items()),
        *(f"left out {count(items, 'item')} {cause}" for cause, items in sample.left_out.items()),
    )
    if sample.untitled:
        warn(
            f"left out {count(sample.untitled, 'relevant item')} with no title, "
            "so scores will differ from those of the whole log."
        )
    elif (dropped := sum(sample.summary.dropped.values())) > _MANY_DROPPED * sample.summary.rows:
        warn(f"dropped {dropped / sample.summary.rows:.0%} of the rows, for the causes above.")
    if not scored:
        warn("no sampled request has a relevant item, so nothing can be scored. Raise --users.")


def _span(numbers: Sequence[int]) -> str:
    low, high = min(numbers), max(numbers)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _print(heading: str, *details: str) -> None:
    click.echo("\n  ".join(map(printable, [heading, *details])))
