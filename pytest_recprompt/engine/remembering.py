"""A solver that runs users' code once for each problem, however many passes are made."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytest_recprompt.engine.solver import Outcome, Solve, Solver, Task
from pytest_recprompt.engine.sources import Source


class Remembering:
    """Stands in for one cell's solver."""

    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        self._outcomes: dict[tuple[str, int], Outcome] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._solver, name)

    @contextmanager
    def running(self, source: Source) -> Iterator[Solve]:
        def solve_once(task: Task) -> Outcome:
            outcome = self._outcomes.get(task.name) or solve(task)
            if not outcome.error:
                self._outcomes[task.name] = outcome
            return outcome

        with self._solver.running(source) as solve:
            yield solve_once
