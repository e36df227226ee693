"""Marking a problem's shared openings for the provider's cache, as its calls are bought.

What a prompt asks next is found by running it ahead on made-up replies.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial

from pytest_recprompt.engine.planning.estimator import size_of
from pytest_recprompt.engine.planning.previews import coming_requests
from pytest_recprompt.engine.solver import Outcome, Solve, Solver, Task
from pytest_recprompt.engine.sources import Request, Source
from pytest_recprompt.llm.cache_marks import MARKS, Opening, openings, shared
from pytest_recprompt.llm.model import Model
from pytest_recprompt.llm.prices import cache_premium, shortest_cached

# Few, since a mark on an opening that is too short to be cached costs nothing.
_BYTES_PER_TOKEN = 2
_ENOUGH_TO_JUDGE = 3  # problems

_problem: ContextVar["_Problem | None"] = ContextVar("problem", default=None)


class _Problem:
    """One problem's marks. Safe for the threads of a `chat.map`."""

    def __init__(self, coming: Callable[[], list[Request]], shortest: float) -> None:
        self._coming, self._shortest = coming, shortest
        self._lock = threading.Lock()
        self._foreseen: set[str] = set()
        self._bought: set[str] = set()
        self._shared: set[Opening] = set()
        self._written: dict[Opening, threading.Event] = {}

    def marks(self, request: Request, done: threading.Event) -> list[Opening]:
        """Return its marks, once the calls that write them are done. `done` is this call's."""
        if size_of(request.messages) < self._shortest:
            return []
        with self._lock:
            if request.key not in self._foreseen:
                coming = [later for later in self._coming() if later.key not in self._bought]
                self._foreseen.update(later.key for later in coming)
                self._shared |= shared([self._openings(later) for later in coming])
            self._bought.add(request.key)
            marks = [opening for opening in self._openings(request) if opening in self._shared]
            writers = [self._written.setdefault(mark, done) for mark in marks]
        # Branches that started at once would each pay for a write, and none would read it.
        for writer in writers:
            if writer is not done:
                writer.wait()
        return marks

    def _openings(self, request: Request) -> list[Opening]:
        return openings(request.messages, request.settings, self._shortest)


def with_prompt_cache(solve: Solve, solver: Solver, model: Model, source: Source) -> Solve:
    """Return `solve`, made to use the cache for as long as that saves this cell money."""
    if not source.is_live or not (tokens := shortest_cached(model)):
        return solve
    premiums: list[float] = []

    def solve_cached(task: Task) -> Outcome:
        context = copy_context()
        # A later turn may be rarer than it looked, or come after the cache has expired.
        if len(premiums) < _ENOUGH_TO_JUDGE or sum(premiums) < 0:
            coming = partial(coming_requests, solver, task, source.cassette)
            context.run(_problem.set, _Problem(coming, tokens * _BYTES_PER_TOKEN))
        outcome = context.run(solve, task)
        uses = [(call.cached_tokens, call.cache_write_tokens) for call in outcome.calls]
        if premium := sum(cache_premium(model, *use) for use in uses):
            premiums.append(premium)
        return outcome

    return solve_cached


@contextmanager
def cache_marks(request: Request) -> Iterator[Request]:
    """Yield the request with any marks among its settings, for as long as it is being bought."""
    problem, done = _problem.get(), threading.Event()
    try:
        marks = problem.marks(request, done) if problem else []
        yield request._replace(settings={**request.settings, MARKS: marks}) if marks else request
    finally:
        done.set()
