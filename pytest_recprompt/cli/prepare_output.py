"""Print the progress of `recprompt prepare`, how it read the files, and what it wrote."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.impressions.problems import RequestSample
from pytest_recprompt.prepare.raw.workspace import Workspace, warn
from pytest_recprompt.prepare.sampling.sample import UserSample
from pytest_recprompt.text import count, listed, printable

_MANY_DROPPED = 0.05  # of a log's rows


@contextmanager
def show_progress(work: Workspace) -> Iterator[None]:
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


def print_read(sample: UserSample | RequestSample, notes: Sequence[str], row: str) -> None:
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


def print_written(sample: UserSample | RequestSample, output: Path) -> None:
    if isinstance(sample, RequestSample):
        _print_requests(sample, output)
    else:
        _print_users(sample, output)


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
    sampled = f" of {sample.summary.users:,} (--users)" if len(users) < sample.summary.users else ""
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
