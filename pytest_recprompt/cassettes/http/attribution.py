"""Which problem a request belongs to, when a ranker runs on several at once.

A context variable names the problem. It is carried into the threads, thread-pool jobs and tasks
that the problem starts. The clients are patched for the whole process, so the same variable marks
the requests of a study's models, which another thread may be recording.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

from pytest_recprompt.errors import RecpromptError

_WAIT_FOR_REPLIES, _WAIT_FOR_THREADS = 60, 1  # seconds; a thread may be meant to stay
_POLL = 0.002  # seconds


class Halt(BaseException):
    """Stops a ranker. An SDK would retry an Exception, and a ranker might swallow one."""


class _SharedWorkerError(RecpromptError):
    """A request could belong to any of several problems."""


@dataclass(eq=False)
class _Worker:
    """A thread, a thread pool's job or a task that a problem started."""

    handle: threading.Thread | Future[Any] | asyncio.Task[Any] | None = None
    overlapped: bool = False
    """It, or a worker that it started, made a request while another problem was running."""

    def is_running(self) -> bool:
        if isinstance(self.handle, threading.Thread):
            return self.handle.is_alive()
        if isinstance(self.handle, asyncio.Task) and self.handle.cancelling():
            return False
        return self.handle is not None and not self.handle.done()

    def is_worth_waiting_for(self) -> bool:
        if isinstance(self.handle, threading.Thread):
            return self.is_running() and (self.overlapped or not self.handle.daemon)
        return self.is_running() and isinstance(self.handle, Future)


class RunningProblem:
    """One problem of a ranker, with the workers that it has started."""

    def __init__(self, ranker: str) -> None:
        self.ranker = ranker
        self.fault: Exception | None = None
        """The error that stopped the problem, even if the ranker caught it."""
        self.workers: list[_Worker] = []

    def is_waiting_for_a_reply(self) -> bool:
        return False

    async def finish_tasks(self) -> None:
        """Let the tasks of an async ranker that raised end: their requests are paid for."""
        tasks = [
            worker.handle for worker in self.workers if isinstance(worker.handle, asyncio.Task)
        ]
        if left := asyncio.all_tasks().intersection(tasks) - {asyncio.current_task()}:
            await asyncio.wait(left, timeout=_WAIT_FOR_REPLIES)
            for task in left:
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)

    def cannot_be_told_apart(self) -> None:
        self.fault = self.fault or _SharedWorkerError(
            f"Ranker {self.ranker!r} makes requests from a thread or a task that serves several "
            "problems, so there is no telling which problem a request is for. Use concurrency=1, "
            "or hand such work to a ThreadPoolExecutor."
        )


class _Origin(NamedTuple):
    problem: RunningProblem
    workers: tuple[_Worker, ...] = ()
    """The chain of workers, from the one that the problem started to the one that is running."""


_origin: ContextVar[_Origin | None] = ContextVar("recprompt_origin", default=None)
_running: list[RunningProblem] = []
_OUTSIDE = _Origin(RunningProblem(""))


def outside_rankers() -> AbstractContextManager[None]:
    """Keep the requests of a block, and of the workers that it starts, from any running ranker."""
    return _coming_from(_OUTSIDE)


@contextmanager
def running(problem: RunningProblem) -> Iterator[None]:
    """Attribute requests to the problem, until the block and the threads it left have ended."""
    _running.append(problem)
    try:
        with _coming_from(_Origin(problem)):
            yield
    except (Exception, Halt):
        _wait_for_threads(problem)
        raise
    else:
        _wait_for_threads(problem)
        # A worker that outlives its problem may have been serving the others too.
        if any(worker.overlapped and worker.is_running() for worker in problem.workers):
            problem.cannot_be_told_apart()
    finally:
        _running.remove(problem)


def current_problem() -> RunningProblem | None:
    """Return the problem that makes this request, or None outside rankers. Raise if unclear."""
    origin, problems = _origin.get(), list(_running)
    if origin and origin.problem is _OUTSIDE.problem:
        return None
    if origin and origin.problem in problems:
        for worker in origin.workers:
            worker.overlapped |= len(problems) > 1
        return origin.problem
    fault = origin and origin.problem.fault
    if origin and origin.workers and fault and not isinstance(fault, _SharedWorkerError):
        # It is left over from a problem that was stopped, but a thread may have new work by now.
        is_a_thread = isinstance(origin.workers[0].handle, threading.Thread)
        if not is_a_thread or len(problems) > 1:
            raise Halt
    if len(problems) == 1 and not isinstance(problems[0].fault, _SharedWorkerError):
        return problems[0]
    for problem in problems:
        problem.cannot_be_told_apart()
    # A Halt would end a worker that catches Exception, and leave the problems waiting for it.
    raise _SharedWorkerError(str(problems[0].fault)) if problems else Halt


def on_an_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _wait_for_threads(problem: RunningProblem) -> None:
    """Wait for a problem's threads. When one raises, the others go on making its requests."""
    started = time.monotonic()
    while True:
        if problem.is_waiting_for_a_reply():
            limit = _WAIT_FOR_REPLIES
        elif any(worker.is_worth_waiting_for() for worker in problem.workers):
            limit = _WAIT_FOR_THREADS
        else:
            return
        if time.monotonic() - started > limit:
            return
        time.sleep(_POLL)


@contextmanager
def _coming_from(origin: _Origin | None) -> Iterator[None]:
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


def _new_worker() -> _Origin | None:
    """Return the origin of a worker that starts here, or None outside any problem."""
    origin = _origin.get()
    if origin and origin.problem is _OUTSIDE.problem:
        return _Origin(origin.problem, (_Worker(),))
    if not origin or not (origin.workers or origin.problem in _running):
        return None
    worker = _Worker()
    origin.problem.workers.append(worker)
    return _Origin(origin.problem, (*origin.workers, worker))


@contextmanager
def carried_into_workers() -> Iterator[None]:
    """Patch the ways to start a thread, a pool's job and a task, so that each knows its problem."""
    real_start, real_submit = threading.Thread.start, ThreadPoolExecutor.submit
    real_create_task = asyncio.BaseEventLoop.create_task

    def start(thread: threading.Thread) -> None:
        if origin := _new_worker():
            origin.workers[-1].handle, real_run = thread, thread.run

            def run() -> None:
                with _coming_from(origin), suppress(Halt):  # the problem has the fault
                    real_run()

            vars(thread)["run"] = run
        real_start(thread)

    def submit(pool: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        if not (origin := _new_worker()):
            return real_submit(pool, fn, *args, **kw)

        def job() -> Any:
            with _coming_from(origin):
                return fn(*args, **kw)

        with _coming_from(None):  # a thread that the pool starts now is not this problem's
            future = origin.workers[-1].handle = real_submit(pool, job)
        return future

    def create_task(loop: asyncio.BaseEventLoop, coro: Any, **options: Any) -> Any:
        if options.get("context") is not None or not (origin := _new_worker()):
            return real_create_task(loop, coro, **options)
        with _coming_from(origin):
            options["context"] = copy_context()
        task = origin.workers[-1].handle = real_create_task(loop, coro, **options)
        return task

    with (
        mock.patch.object(threading.Thread, "start", start),
        mock.patch.object(ThreadPoolExecutor, "submit", submit),
        mock.patch.object(asyncio.BaseEventLoop, "create_task", create_task),
    ):
        yield
