"""A study's accepted scores at each commit that changed them, read from git."""

import json
import math
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.files import refuse_lfs_pointer
from pytest_recprompt.scores.accepted import (
    AcceptedCell,
    AcceptedRow,
    mean_scores,
    parse_accepted,
    rescored,
)
from pytest_recprompt.scores.metrics import Metric, built_in
from pytest_recprompt.scores.results import CellId, total_cost

_ANY_K = 3  # the names in a summary spell out their cut-offs, so no k applies to them
_NOT_METRICS = {"users", "problems", "failure_rate", "cost"}


class Measures(NamedTuple):
    """The means and the total cost of some accepted rows. None stands for unknown."""

    users: int
    scores: dict[Metric, float | None]
    cost: float | None


class Version(NamedTuple):
    """A cell as it was accepted at one commit."""

    commit: str
    date: str
    measures: Measures
    breaks: list[str]
    """What else than the prompt has changed since the version before, such as "dataset"."""


class Drift(NamedTuple):
    """An earlier version and the newest, both measured on the problems that they share."""

    since: str
    before: Measures
    now: Measures


class History(NamedTuple):
    commits: list[str]
    metrics: list[Metric]
    """All that the study has had. A built-in one is computed for the earlier versions too."""
    versions: dict[CellId, list[Version]]
    """The oldest comes first."""
    drifts: dict[CellId, Drift]


def read_history(path: Path) -> History:
    """Return the history of an accepted.json, along the current branch's first parents.

    Each file is read twice, so that only a few are in memory, however long the history is.
    """
    listing = _git(path, "rev-list", "--first-parent", "--format=%H %cI", "HEAD", "--", path.name)
    dates = dict(line.split() for line in listing.decode().splitlines()[1::2])  # newest first
    if _git(path, "rev-parse", "--is-shallow-repository").strip() == b"true":
        warn(
            f"{path} is in a shallow clone, so its history may be cut short. Run `git fetch "
            "--unshallow`; on GitHub Actions, give actions/checkout `fetch-depth: 0`."
        )
    if _git(path, "--no-optional-locks", "status", "--porcelain", "--", path.name):
        warn(f"{path} has changes that are not committed. The history leaves them out.")

    names: dict[Metric, None] = {}
    for commit in list(dates):
        try:
            for cell in _cells_at(path, commit):
                names |= dict.fromkeys(_metrics(cell))
        except RecpromptError as error:
            cause = str(error).partition(". ")[0]  # the remedy is of no use for an old commit
            warn(f"The history leaves out commit {commit[:7]}. {cause}.")
            del dates[commit]

    history = History(list(reversed(dates)), list(names), defaultdict(list), {})
    newest: dict[CellId, AcceptedCell] = {}
    later: dict[CellId, AcceptedCell] = {}
    redefined: dict[CellId, set[Metric]] = defaultdict(set)
    for commit, date in dates.items():
        for cell in _cells_at(path, commit):
            versions = history.versions[cell.id]
            if versions:
                changed = _changed_metrics(cell, later[cell.id])
                versions[0].breaks.extend(_breaks(cell, later[cell.id], changed))
                redefined[cell.id] |= changed
                alike = [name for name in names if name not in redefined[cell.id]]
                if sides := _shared_rows(cell, newest[cell.id]):
                    before, now = (_measure(cell.id, rows, alike) for rows in sides)
                    history.drifts[cell.id] = Drift(commit, before, now)
            versions.insert(0, Version(commit, date, _measure(cell.id, cell.users, [*names]), []))
            newest.setdefault(cell.id, cell)
            later[cell.id] = cell
    return history


def _git(path: Path, *arguments: str, stdin: str = "") -> bytes:
    command = ["git", "-C", str(path.parent), *arguments]
    try:
        done = subprocess.run(command, input=stdin.encode(), capture_output=True, check=False)
    except OSError as error:
        raise RecpromptError(f"Cannot run git, which holds the history: {error}.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise RecpromptError(f"{path} must be committed to git to have a history. git says: {said}")
    return done.stdout


def _cells_at(path: Path, commit: str) -> list[AcceptedCell]:
    output = _git(path, "cat-file", "--batch", stdin=f"{commit}:./{path.name}\n")
    header, _, content = output.removesuffix(b"\n").partition(b"\n")
    if header.endswith(b" missing"):  # the commit deleted it
        return []
    refuse_lfs_pointer(path, content)
    text = content.decode(json.detect_encoding(content), "replace")
    return [cell for cell in parse_accepted(text, path).values() if cell.users]


def _metrics(cell: AcceptedCell) -> list[Metric]:
    """Return the names of a cell's metrics. Its summary has built-in ones as labels."""
    custom = cell.users[0].scores
    labels = (label.lower() for label in cell.summary if label not in {*_NOT_METRICS, *custom})
    return [*(name for name in labels if built_in(name, _ANY_K)), *custom]


def _measure(cell: CellId, accepted: Sequence[AcceptedRow], metrics: Sequence[Metric]) -> Measures:
    rows = [row.result(cell, _ANY_K) for row in accepted]
    scores = mean_scores(rows, metrics, _ANY_K)
    return Measures(len({row.user for row in rows}), scores, total_cost(row.cost for row in rows))


def _problems(cell: AcceptedCell) -> set[tuple[str, str | None]]:
    return {(row.key[0], row.problem) for row in cell.users}


def _breaks(old: AcceptedCell, new: AcceptedCell, changed_metrics: set[Metric]) -> Iterator[str]:
    if _problems(old) != _problems(new):
        yield "dataset"
    yield from (f"metric {name}" for name in sorted(changed_metrics))
    if {*_metrics(old)} != {*_metrics(new)}:
        yield "list of metrics"
    if len({max(row.repeat for row in cell.users) for cell in (old, new)}) > 1:
        yield "repeats"
    for setting in ("shuffle", "fallback", "bias"):
        if len({getattr(cell.conditions, setting) for cell in (old, new)} - {None}) > 1:
            yield setting


def _changed_metrics(old: AcceptedCell, new: AcceptedCell) -> set[Metric]:
    """Return the custom metrics that give one ranking of one problem two different scores."""
    rows = {(row.key[0], row.problem, row.ranking): row for row in old.users}
    same = ((row, rows.get((row.key[0], row.problem, row.ranking), row)) for row in new.users)
    changed = {name for row, other in same if row.ranking for name in rescored(row, other)}
    now, ids = new.conditions, [id for id, _ in _problems(old) & _problems(new)]
    return changed | {m for m in now.random_scores if now.scores_differ(old.conditions, m, ids)}


def _shared_rows(old: AcceptedCell, new: AcceptedCell) -> list[list[AcceptedRow]] | None:
    """Return each side's rows of the problems that both have, if those are half of the new ones."""
    shared = _problems(old) & _problems(new)
    fallbacks = {cell.conditions.fallback for cell in (old, new)} - {None}
    if 2 * len(shared) < len(_problems(new)) or len(fallbacks) > 1:
        return None
    # Later repeats are left out, unless both sides have the same ones.
    last = 1 if {"repeats", "shuffle"} & {*_breaks(old, new, set())} else math.inf
    return [
        [row for row in cell.users if row.repeat <= last and (row.key[0], row.problem) in shared]
        for cell in (old, new)
    ]
