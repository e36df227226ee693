"""A cell's run: every problem of a dataset, replayed or recorded."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from pytest_recprompt.data.problem import Case
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.cassette import CallCassette
from pytest_recprompt.llm.model import Model
from pytest_recprompt.llm.recorder import MissingCallError, Recorder
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.prompts.phrases import Phrases
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scoring.problem_run import ProblemRun
from pytest_recprompt.scoring.results import CellResult, Result, total_cost
from pytest_recprompt.text import count


class MissingRecordingError(RecpromptError):
    """The cassette is not there, or holds other calls than the prompt makes."""


def run_cell(
    prompt: Prompt,
    model: Model,
    problems: Sequence[tuple[Case, Phrases]],
    cassette: CallCassette,
    k: int,
) -> CellResult:
    recorder = Recorder(model, cassette)
    first_requests: list[list[Message]] = []
    shared_costs: dict[str, float | None] = {}

    def run(place: int) -> Result | None:
        problem_run = ProblemRun(prompt, *problems[place], recorder)
        try:
            result = problem_run.result(k)
        except MissingCallError:
            return None
        if place == 0:
            first_requests.extend(problem_run.requests)
        for key, call in problem_run.shared_calls.items():
            shared_costs[key] = call.cost(model.price)
        return result

    if cassette.write_protected:
        results = [run(place) for place in range(len(problems))]
    else:
        results = _run_at_once(run, len(problems), recorder)
    rows = [row for row in results if row is not None]
    if len(rows) < len(problems):
        user = problems[results.index(None)][0].problem.user
        raise MissingRecordingError(_what_is_missing(cassette, len(rows), len(problems), user))
    if not cassette.write_protected:
        cassette.describe(model, rows[0].user, _whole_conversations(first_requests))
    return CellResult(rows, total_cost(shared_costs.values()))


def _run_at_once(
    run: Callable[[int], Result | None], problems: int, recorder: Recorder
) -> list[Result | None]:
    pool = ThreadPoolExecutor(recorder.model.concurrency, "recprompt")
    try:
        futures = [pool.submit(run, place) for place in range(problems)]
        wait(futures, return_when=FIRST_EXCEPTION)
    finally:
        # After an error or Ctrl-C, wait for the calls in flight: they are paid for.
        recorder.stop.set()
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures if not future.cancelled()]


def _what_is_missing(cassette: CallCassette, found: int, problems: int, user: str) -> str:
    if not len(cassette):
        return f"Nothing is recorded in {cassette.path}."
    return (
        f"{cassette.path} is stale or incomplete: it lacks calls for {problems - found:,} of "
        f"{count(problems, 'user')}, the first being {user!r}.\n"
        "The prompt, the model's settings or the dataset changed, or recording was cut short."
    )


def _whole_conversations(requests: list[list[Message]]) -> list[list[Message]]:
    """Leave out each request that the next one only continues or repeats."""
    following = [*requests[1:], []]
    return [
        one for one, after in zip(requests, following, strict=False) if after[: len(one)] != one
    ]
