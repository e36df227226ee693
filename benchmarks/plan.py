"""How far the plan is from what the shipped recordings really took, and how often its range holds.

Some of a study's recorded calls are kept, the rest are planned, and the plan is compared with them.
Name the files of other studies, such as evals/test_films.py, to plan those instead.
"""

import importlib
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from random import Random
from statistics import median

from pytest_recprompt import Study
from pytest_recprompt.cassettes.calls import Call, read_calls, write_calls
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.engine.datasets import Datasets
from pytest_recprompt.engine.planning.previews import recorded_calls

ROOT = Path(__file__).parents[1]
STUDIES = ROOT / "evals/test_shop.py", ROOT / "tests/recordings/study_movielens.py"
USERS, CHOICES, CLOSE = 5, 40, 0.15

User = tuple[str, str]
"""A user's type and name."""
Calls = dict[tuple[Path, User], list[Call]]
"""By cassette and user."""


def calls_of(study: Study, root: Path) -> Calls:
    calls, datasets = defaultdict(list), Datasets()
    for job in study._design.jobs.values():
        if job.id.model:
            path, tasks = job.cassette(root / "cassettes"), datasets.problems(job).tasks
            for task in tasks:  # one at a time, so that each user has the calls that users share
                [(_, made, _)] = recorded_calls(job.solver, [task], Cassette(path))
                problem = task.case.problem
                calls[path, (problem.user_type or "", problem.user)] += [call for _, call in made]
    return calls


def trial(study: Study, calls: Calls, kept: set[tuple[Path, User]]) -> tuple[float, float, bool]:
    """Return the error of the cost, the width of the range, and whether it held the real cost."""
    files = defaultdict(list)
    for path, user in kept:
        files[path] += calls[path, user]
    known = {call.key for made in files.values() for call in made}
    bought = {call.key: call for made in calls.values() for call in made if call.key not in known}
    real = sum(call.cost(None) for call in bought.values())
    with tempfile.TemporaryDirectory() as folder:
        for path, recorded in files.items():
            write_calls(Path(folder, *path.parts[-5:]), read_calls(path).header, recorded)
        plan = study.plan(root=folder)
    low, high = plan.cost_range
    return plan.cost / real - 1, high / low, low <= real <= high


def starts(calls: Calls) -> Iterator[tuple[str, list[set[tuple[Path, User]]]]]:
    """Yield each kind of start, with what is recorded in each of its trials."""
    paths, users = (sorted(set(side)) for side in zip(*calls, strict=True))
    yield "nothing", [set()]
    if len(paths) > 1:
        yield "the other cells", [{part for part in calls if part[0] != path} for path in paths]
    types = [list(group) for _, group in groupby(users, key=lambda user: user[0])]
    draws = {"five users": [users]} if len(users) > USERS else {}
    if len(types) > 1 and min(map(len, types)) > USERS:
        draws["five of each type"] = types  # as many as users=5 records
    for name, groups in draws.items():
        seeded = map(Random, range(CHOICES))
        choices = [
            [user for group in groups for user in rng.sample(group, USERS)] for rng in seeded
        ]
        yield name, [{part for part in calls if part[1] in chosen} for chosen in choices]


def rows(study: Study, root: Path) -> Iterator[list[str]]:
    calls = calls_of(study, root)
    keys = {name: {call.key for call in made} for name, made in calls.items()}
    every_key = set().union(*keys.values())
    for start, trials in starts(calls):
        # A cell whose every call another cell has too has no bill to compare.
        trials = [kept for kept in trials if every_key.difference(*map(keys.get, kept))]
        errors, widths, held = zip(*(trial(study, calls, kept) for kept in trials), strict=True)
        yield [
            start,
            f"{median(map(abs, errors)):.0%}",
            " to ".join(f"{error:+.0%}" for error in sorted({min(errors), max(errors)})),
            f"{sum(abs(error) <= CLOSE for error in errors)} of {len(trials)}",
            f"{sum(held)} of {len(trials)}",
            f"{median(widths):.1f}",
        ]


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "evals"))
    print("| Study | Recorded | Median error | All errors | Within 15% | In the range | High/low |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for file in [Path(name).resolve() for name in sys.argv[1:]] or STUDIES:
        sys.path.insert(0, str(file.parent))
        study = importlib.import_module(file.stem).study
        root = next(folder for folder in file.parents if (folder / "cassettes").is_dir())
        for row in rows(study, root):
            print("|", " | ".join([study._design.name, *row]), "|", flush=True)
