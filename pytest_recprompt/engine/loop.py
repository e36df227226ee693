"""The one loop over a cell's problems. Replay, recording and planning differ only in the source."""

import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Header
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.cassettes.changes import changes
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.rows import make_row
from pytest_recprompt.engine.solver import Outcome, Task
from pytest_recprompt.engine.sources import NotRecordedError, Source, StoppedError
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.scores.results import Result, total_cost

_Item = TypeVar("_Item")

WAKE = 0.5  # seconds; a wait with no end can miss Ctrl-C, and on Windows always does


class CellPass:
    """One pass over a cell's problems, made as this is constructed."""

    def __init__(self, job: Job, tasks: list[Task], source: Source) -> None:
        self.job, self.tasks, self.source = job, tasks, source
        self.baseline: CellPass | None = None
        """The baseline's pass over the same problems, once the caller has it."""
        job.solver.check(tasks)
        self._solver = job.solver.remembering()
        self._shared_costs: dict[str, float | None] = {}
        self._rows: dict[tuple[str, int], Result] = {}
        self._wrong_ids: dict[tuple[str, int], RecpromptError] = {}
        self._has_ranked = False
        self._run()
        names = [task.name for task in tasks]
        self.rows = [self._rows[name] for name in names if name in self._rows]
        self.missing = list(dict.fromkeys(name[0] for name in names if name not in self._rows))
        """The ids of the problems that lack a call."""
        self.shared_cost = total_cost(self._shared_costs.values())
        if self._wrong_ids and not self._has_ranked and not self.missing:
            raise next(self._wrong_ids[name] for name in names if name in self._wrong_ids)

    def outcome(self, task: Task, source: Source | None = None) -> Outcome:
        """Return a problem's outcome again. A prompt replays it, by default from the cassette."""
        return self._solver.recall(task, source or Source(self.source.cassette))

    def header(self) -> Header:
        """Return the cassette's header, which holds the first problem that made a call."""
        for task in self.tasks if self._solver.makes_calls else ():
            if (outcome := self.outcome(task)).calls or outcome.shared_calls:
                return outcome.header()
        return Header()

    def _run(self) -> None:
        source, threads = self.source, self._solver.threads(self.source)
        with self._solver.running(source) as solve:
            if not threads:
                for task in self.tasks:
                    self._take(task, solve(task))
                return
            errors = run_in_threads(
                lambda task: self._take(task, solve(task)),
                self.tasks,
                threads,
                source.stop,
                source.interrupt,
            )
        if errors:  # the cause of a stop comes before the calls that it stopped
            raise min(errors, key=lambda error: isinstance(error, StoppedError))

    def _take(self, task: Task, outcome: Outcome) -> None:
        if not self.source.end_problem(outcome.error):
            return
        self._rows[task.name] = make_row(self.job, task, outcome)
        for key, call in outcome.shared_calls.items():
            self._shared_costs[key] = call.cost(self._solver.price)
        if outcome.ranked:
            self._has_ranked = True
        elif outcome.wrong_id and not self._has_ranked:
            self._wrong_ids[task.name] = outcome.wrong_id
            # Code that returns numbers in place of ids is not to pay for every problem first.
            if self.source.is_live and len(self._wrong_ids) >= self._solver.most_wrong_ids:
                raise outcome.wrong_id


def replay(job: Job, tasks: list[Task], path: Path) -> CellPass:
    """Rank the problems from the cassette at `path`, or raise an error that says what it lacks."""
    if (done := CellPass(job, tasks, Source(Cassette(path)))).missing:
        raise NotRecordedError("\n".join(_what_is_missing(done, path)))
    return done


def _what_is_missing(done: CellPass, path: Path) -> Iterator[str]:
    from pytest_recprompt.engine.planning.previews import header_source  # only needed here

    cassette, tasks = done.source.cassette, [task for task in done.tasks if task.repeat == 1]
    if cassette.calls:
        is_by_user = all(task.case.problem.id == task.case.problem.user for task in tasks)
        yield (
            f"{path} is stale or incomplete: it lacks calls for {len(done.missing):,} of "
            f"{len(tasks):,} {'users' if is_by_user else 'problems'}, "
            f"the first being {done.missing[0]!r}."
        )
    else:
        yield f"Nothing is recorded in {path}."
    if (recorded := cassette.header).model:
        task = next((task for task in tasks if task.case.problem.id == recorded.user), tasks[0])
        now = done.outcome(task, header_source(cassette)).header()
        if now.user != recorded.user:  # only the model can be compared
            now = replace(recorded, model=now.model, settings=now.settings)
        yield from changes(recorded, now)


def run_in_threads(
    function: Callable[[_Item], None],
    items: Sequence[_Item],
    threads: int,
    stop: threading.Event,
    on_interrupt: Callable[[], None],
) -> list[BaseException]:
    """Call the function on each item until `stop` is set. Return the errors in the items' order.

    An error or Ctrl-C sets `stop`, and the calls that have begun are waited for. A second Ctrl-C
    gives them up, which is why the threads are daemons and not an executor's.
    """
    errors: dict[int, BaseException] = {}
    places = iter(range(len(items)))
    ended = [threading.Event() for _ in range(min(threads, len(items)))]

    def work(has_ended: threading.Event) -> None:
        while not stop.is_set() and (place := next(places, None)) is not None:
            try:
                function(items[place])
            except BaseException as error:
                errors[place] = error
                stop.set()
        has_ended.set()

    def wait() -> None:
        for event in started:
            while not event.wait(WAKE):
                pass

    started = []
    try:
        for event in ended:
            threading.Thread(target=work, args=(event,), name="recprompt", daemon=True).start()
            started.append(event)
        wait()
    except BaseException:
        stop.set()
        on_interrupt()
        wait()
        raise
    return [errors[place] for place in sorted(errors)]
