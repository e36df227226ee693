"""What `recprompt prepare` prints: how it read the files, and what it wrote."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.prepare.impressions.problems import RequestSample
from pytest_recprompt.prepare.sampling.sample import Sample
from pytest_recprompt.text import count, listed, printable

_MANY_DROPPED = 0.05  # of a log's rows


def say_read(drawn: Sample | RequestSample, notes: Sequence[str], row: str) -> None:
    """Print how the files were read. Raise if that gave no problem."""
    read = f"Read {count(drawn.log.rows, row)}"
    if isinstance(drawn, RequestSample):
        read += f": {count(drawn.log.requests, 'request')} by {count(drawn.log.users, 'user')}"
    dropped = (f"dropped {rows:,} that {cause}" for cause, rows in drawn.log.dropped.items())
    _say(f"{read}.", *notes, *dropped)
    if drawn.problems:
        return
    if isinstance(drawn, RequestSample):
        causes = [f"{count(items, 'item')} {cause}" for cause, items in drawn.left_out.items()]
        raise RecpromptError("\n  ".join(["No sampled request has a candidate:", *causes]))
    causes = [f"{users:,} {cause}" for cause, users in drawn.excluded.items()] or [
        f"{count(rows, row)} {cause}" for cause, rows in drawn.log.dropped.items()
    ]
    raise RecpromptError("\n  ".join(["No user is eligible:", *causes]))


def say_written(drawn: Sample | RequestSample, output: Path) -> None:
    if isinstance(drawn, RequestSample):
        _say_requests(drawn, output)
    else:
        _say_users(drawn, output)


def _say_users(drawn: Sample, output: Path) -> None:
    taken = Counter(problem["user_type"] for problem in drawn.problems)
    _say(
        f"Wrote {count(taken.total(), 'user')} to {output}.",
        *(f"{kind}: {taken[kind]:,} of {n:,} eligible" for kind, n in drawn.eligible.items()),
        *(f"left out {users:,} who {cause}" for cause, users in drawn.excluded.items()),
    )
    for user_type in drawn.eligible:
        if taken[user_type] < (asked := drawn.protocol.users):
            found = count(taken[user_type], f"{user_type} user")
            _warn(f"found {found}, fewer than the {asked:,} asked for.")


def _say_requests(drawn: RequestSample, output: Path) -> None:
    problems = drawn.problems
    users = Counter(problem["user"] for problem in problems)
    scored = [problem for problem in problems if problem["relevant"]]
    sizes = [len(problem["candidates"]) for problem in problems]
    segments: dict[str, Counter[str]] = {}
    for problem in problems:
        for name, value in problem.get("segments", {}).items():
            segments.setdefault(name, Counter())[value] += 1
    sampled = f" of {drawn.log.users:,} (--users)" * (len(users) < drawn.log.users)
    _say(
        f"Wrote {count(len(problems), 'problem')} to {output}.",
        f"users: {len(users):,}{sampled}; problems for each: {_span([*users.values()])}",
        f"with something relevant: {count(len(scored), 'problem')} of "
        f"{count(len({problem['user'] for problem in scored}), 'user')}; only these are scored",
        f"candidates: {_span(sizes)}; history: {_span([len(p['history']) for p in problems])}",
        *(f"{name}: {listed([v for v, _ in n.most_common()], 8)}" for name, n in segments.items()),
        *(f"left out {count(items, 'item')} {cause}" for cause, items in drawn.left_out.items()),
    )
    if drawn.untitled:
        _warn(
            f"left out {count(drawn.untitled, 'relevant item')} with no title, "
            "so scores will differ from those of the whole log."
        )
    elif (dropped := sum(drawn.log.dropped.values())) > _MANY_DROPPED * drawn.log.rows:
        _warn(f"dropped {dropped / drawn.log.rows:.0%} of the rows, for the causes above.")
    if not scored:
        _warn("no sampled request has a relevant item, so nothing can be scored. Raise --users.")


def _span(numbers: Sequence[int]) -> str:
    low, high = min(numbers), max(numbers)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _say(heading: str, *details: str) -> None:
    click.echo("\n  ".join(map(printable, [heading, *details])))


def _warn(message: str) -> None:
    warnings.warn(message, RecpromptWarning, stacklevel=1)
