"""Running a study from Python."""

import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import get_args

from pytest_recprompt.cassettes.cassette import DiskError
from pytest_recprompt.engine.batching import buy_in_batches
from pytest_recprompt.engine.coordinator import Coordinator
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.runner import NotRecordedError, Runner, check_prices
from pytest_recprompt.engine.side_by_side import run_cells
from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.llm.batches.support import NO_REWRITE
from pytest_recprompt.llm.model import ModelError, NoLogprobsError
from pytest_recprompt.render.progress import Progress
from pytest_recprompt.render.spending import spending_lines
from pytest_recprompt.study.cell import Cell
from pytest_recprompt.study.design import Design
from pytest_recprompt.study.result import StudyResult
from pytest_recprompt.text import count, listed, printable, printable_lines

_MOST_ERRORS = 5

Only = Callable[[Cell], object] | None


def run_study(
    design: Design, mode: Mode, budget: float | None, batch: bool, root: Path, only: Only
) -> StudyResult:
    jobs, cassettes = select(design, mode, only), root.absolute() / "cassettes"
    check_budget(design, budget)
    if batch and mode == "rewrite":
        raise design.error(NO_REWRITE)
    if budget is not None and (batch or mode != "none"):
        check_prices(jobs, "budget=")
    if batch:
        runner = Runner(cassettes, coordinator := Coordinator.start(cassettes, budget))
        done = _record_in_batches(runner, jobs, coordinator)
    elif mode == "none":
        done = run_cells(runner := Runner(cassettes), list(jobs), mode, None)
    else:
        runner = Runner(cassettes, coordinator := Coordinator.start(cassettes, budget))
        done = _record(runner, jobs, mode, coordinator)
    if errors := {job: one for job, one in done.items() if isinstance(one, RecpromptError)}:
        raise failure(design, errors, len(jobs), mode, batch=batch)
    outputs = {}
    for job, cell in done.items():
        assert isinstance(cell, CellPass)
        baseline = design.baseline_of(job.id)
        outputs[job.id] = runner.output(cell, baseline if baseline in jobs else None, mode)
        for note in outputs[job.id].notes:
            warnings.warn(printable(note.removeprefix("warning: ")), RecpromptWarning, stacklevel=3)
    cases = {
        job.id.dataset: [one.case for one in runner.datasets.problems(job).tasks if one.repeat == 1]
        for job in jobs
    }
    return StudyResult(design, cassettes, outputs, cases)


def check_budget(design: Design, budget: float | None) -> None:
    if budget is not None and not (isinstance(budget, int | float) and 0 <= budget < math.inf):
        raise design.error(f"budget= is an amount in USD, such as 5 or 0.25, not {budget!r}")


def select(design: Design, mode: Mode, only: Only) -> dict[Job, Mode]:
    if mode not in get_args(Mode):
        raise design.error(f'record= is "none", "new_episodes" or "rewrite", not {mode!r}')
    if not (only is None or callable(only)):
        raise design.error('only= is a function, like lambda cell: cell.prompt.name == "mine"')
    jobs = [job for job in design.jobs.values() if not only or only(design.cells[job.id])]
    if not jobs:
        raise design.error("only= leaves no cell")
    return dict.fromkeys(jobs, mode)


def print_spending(coordinator: Coordinator) -> None:
    print(*map(printable, spending_lines(coordinator)), sep="\n", file=sys.stderr)


def _record(
    runner: Runner, jobs: dict[Job, Mode], mode: Mode, coordinator: Coordinator
) -> dict[Job, CellPass | RecpromptError]:
    runner.expect(jobs)
    try:
        with Progress(coordinator, sys.stderr).shown():
            done = run_cells(runner, list(jobs), mode, coordinator)
        coordinator.journal.close()
        return done
    finally:
        print_spending(coordinator)


def _record_in_batches(
    runner: Runner, jobs: dict[Job, Mode], coordinator: Coordinator
) -> dict[Job, CellPass | RecpromptError]:
    try:
        errors = buy_in_batches(runner, jobs, Progress(coordinator, sys.stderr).say).errors
    finally:
        print_spending(coordinator)
    return after_batches(runner, jobs, errors)


def after_batches(
    runner: Runner, jobs: Iterable[Job], errors: Mapping[Job, BaseException]
) -> dict[Job, CellPass | RecpromptError]:
    """Replay the cells that the batches gave no error."""
    done = run_cells(runner, [job for job in jobs if job not in errors], "none", None)
    for job, error in errors.items():
        if not isinstance(error, RecpromptError):
            raise error
        done[job] = error
    return done


def failure(
    design: Design,
    errors: Mapping[Job, BaseException],
    cells: int,
    mode: Mode,
    *,
    batch: bool = False,
) -> RecpromptError:
    """One error for all the cells that failed, with each cause once."""
    causes = defaultdict(list)
    for job, error in errors.items():
        causes[str(error)].append(job.id)
    lines = [f"Study {design.name!r}: {len(errors):,} of {count(cells, 'cell')} failed."]
    lines += [f"{listed(ids, 3)}: {cause}" for cause, ids in causes.items()][:_MOST_ERRORS]
    if any(isinstance(error, NotRecordedError) for error in errors.values()):
        lines.append('To record, use study.run(record="new_episodes"); study.plan() has the cost.')
    # Another run would pay for a call with no logprobs again.
    curable = [error for error in errors.values() if not isinstance(error, NoLogprobsError)]
    if any(isinstance(error, ModelError | DiskError) for error in curable):
        how = "batch=True" if batch else f'record="{mode}"'
        lines.append(f"Every reply so far is kept. To go on, use study.run({how}) again.")
    return RecpromptError(printable_lines("\n".join(lines)))
