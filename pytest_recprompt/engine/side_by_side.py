"""Running many cells in one process, with every model at its own concurrency."""

import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from pytest_recprompt.engine.coordinator import INTERRUPTED, Coordinator
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.runner import Runner
from pytest_recprompt.engine.threads import run_in_threads
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.limiter import EVERY_MODEL


def run_cells(
    runner: Runner, jobs: Sequence[Job], mode: Mode, coordinator: Coordinator | None
) -> dict[Job, CellPass | RecpromptError]:
    """Each cell's pass or its error, in the order of the jobs."""
    done: dict[Job, CellPass | RecpromptError] = {}

    def run(job: Job) -> None:
        try:
            done[job] = runner.run(job, mode)
        except RecpromptError as error:
            done[job] = error

    by_model: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        if coordinator and job.solver.is_pure and job.solver.makes_calls:
            by_model[job.solver.account].append(job)
    if coordinator:
        stop = threading.Event()

        def interrupt() -> None:
            coordinator.limiter.stop(EVERY_MODEL, INTERRUPTED)

        def run_model(own: list[Job]) -> None:
            for error in run_in_threads(run, own, _cells_at_once(runner, own), stop, interrupt):
                raise error

        models = list(by_model.values())
        for error in run_in_threads(run_model, models, len(models), stop, interrupt):
            raise error
    # A ranker's requests are caught by patching the HTTP clients, which a model's calls use too.
    for job in jobs:
        if job not in done:
            run(job)
    return {job: done[job] for job in jobs}


def _cells_at_once(runner: Runner, jobs: Sequence[Job]) -> int:
    """Enough to fill the model's concurrency, and one more for while a cell's last calls end."""
    sizes = [jobs[0].solver.concurrency]
    for job in jobs:
        with suppress(RecpromptError):
            sizes.append(len(runner.datasets.problems(job).tasks))
    return math.ceil(sizes[0] / min(sizes)) + 1
