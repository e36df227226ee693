"""A cell's run: every problem of a dataset, replayed or recorded."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from pytest_recprompt.cassettes.changes import describe
from pytest_recprompt.data.problem import Case
from pytest_recprompt.engine.problem_run import ProblemRun
from pytest_recprompt.engine.recorder import MissingCallError, Recorder
from pytest_recprompt.engine.tickets import StoppedError
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.phrases import Phrases
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scores.results import CellResult, Result, total_cost

Problems = Sequence[tuple[Case, Phrases]]


class MissingRecordingError(RecpromptError):
    """The cassette is not there, or holds other calls than the prompt makes."""

    def __init__(self, users: Sequence[str]) -> None:
        super().__init__("Calls are missing.")
        self.users = users


def run_cell(
    prompt: Prompt,
    recorder: Recorder,
    problems: Problems,
    k: int,
    stop: threading.Event | None = None,
) -> CellResult:
    """Given `stop`, which ends the buying, it runs many problems at once."""
    model = recorder.model
    shared_costs: dict[str, float | None] = {}

    def run(place: int) -> Result | None:
        problem_run = ProblemRun(prompt, *problems[place], recorder)
        try:
            result = problem_run.result(k)
        except MissingCallError:
            return None
        if stop and place == 0:
            recorder.cassette.header = describe(model, result.user, problem_run.sent)
        for key, call in problem_run.shared_calls.items():
            shared_costs[key] = call.cost(model.price)
        return result

    if stop:
        results = _run_at_once(run, len(problems), model.concurrency, stop)
    else:
        results = [run(place) for place in range(len(problems))]
    return CellResult(every_row(problems, results), total_cost(shared_costs.values()))


def every_row(problems: Problems, results: Sequence[Result | None]) -> list[Result]:
    rows = [row for row in results if row is not None]
    if len(rows) < len(problems):
        found = {row.user for row in rows}
        users = [case.problem.user for case, _ in problems]
        raise MissingRecordingError([user for user in users if user not in found])
    return rows


def _run_at_once(
    run: Callable[[int], Result | None], problems: int, threads: int, stop: threading.Event
) -> list[Result | None]:
    pool = ThreadPoolExecutor(threads, "recprompt")
    try:
        futures = [pool.submit(run, place) for place in range(problems)]
        wait(futures, return_when=FIRST_EXCEPTION)
    finally:
        # After an error or Ctrl-C, wait for the calls in flight: they are paid for.
        stop.set()
        pool.shutdown(cancel_futures=True)
    done = [future for future in futures if not future.cancelled()]
    # The cause of a stop comes before the calls that it stopped.
    done.sort(key=lambda future: isinstance(future.exception(), StoppedError))
    return [future.result() for future in done]
