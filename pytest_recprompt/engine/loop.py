"""The one loop over a cell's problems. Replay, recording and planning differ only in the source."""

from pytest_recprompt.cassettes.calls import Header
from pytest_recprompt.cassettes.http.attribution import on_an_event_loop
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.recording import StoppedError
from pytest_recprompt.engine.rows import make_row
from pytest_recprompt.engine.solver import Outcome, Task
from pytest_recprompt.engine.sources import Source
from pytest_recprompt.engine.threads import run_in_threads
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.scores.results import Result, total_cost

_ENOUGH_WRONG_IDS = 20  # problems


class CellPass:
    """One pass over a cell's problems, made as this is constructed."""

    def __init__(self, job: Job, tasks: list[Task], source: Source) -> None:
        self.job, self.tasks, self.source = job, tasks, source
        self._rows: dict[tuple[str, int], Result] = {}
        self._kept: dict[tuple[str, int], Outcome] = {}
        self._shared_costs: dict[str, float | None] = {}
        self._wrong_ids: dict[tuple[str, int], RecpromptError] = {}
        self._has_ranked = False
        self._run()
        ids = [task.name for task in tasks]
        self.rows = [self._rows[one] for one in ids if one in self._rows]
        self.missing = list(dict.fromkeys(one[0] for one in ids if one not in self._rows))
        """The ids of the problems that lack a call."""
        self.shared_cost = total_cost(self._shared_costs.values())
        if self._wrong_ids and not self._has_ranked and not self.missing:
            raise next(self._wrong_ids[one] for one in ids if one in self._wrong_ids)

    def outcome(self, task: Task, source: Source | None = None) -> Outcome:
        """A problem's outcome again. A pure solver's is not kept, but replayed from `source`."""
        if kept := self._kept.get(task.name):
            return kept
        with self.job.solver.running(source or Source(self.source.cassette)) as solve:
            return solve(task)

    def header(self) -> Header:
        """The cassette's header, which keeps the first problem with a call in full."""
        if not self.job.solver.makes_calls:
            return Header()
        outcomes = (self.outcome(task) for task in self.tasks)
        return next((one.header() for one in outcomes if one.calls or one.shared_calls), Header())

    def _run(self) -> None:
        solver, source = self.job.solver, self.source
        if solver.is_pure:
            threads = solver.concurrency if source.is_live else 0
        else:
            # Users' code stays in their thread where it can: a database connection may insist.
            threads = solver.concurrency if solver.concurrency > 1 or on_an_event_loop() else 0
        with solver.running(source) as solve:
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
        solver, name = self.job.solver, task.name
        if not solver.is_pure:
            self._kept[name] = outcome
        if not self.source.end_problem(outcome.error):
            return
        self._rows[name] = make_row(self.job, task, outcome)
        for key, call in outcome.shared_calls.items():
            self._shared_costs[key] = call.cost(solver.price)
        if outcome.ranked:
            self._has_ranked = True
        elif outcome.wrong_id and not self._has_ranked:
            self._wrong_ids[name] = outcome.wrong_id
            # Code that returns numbers in place of ids is not to pay for every problem first.
            if self.source.is_live and solver.is_pure and len(self._wrong_ids) >= _ENOUGH_WRONG_IDS:
                raise outcome.wrong_id
