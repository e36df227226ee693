"""The one event loop of async rankers: a client's connections belong to the loop that made them."""

import asyncio
import atexit
import threading
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

_Value = TypeVar("_Value")

_PATIENCE = 60  # seconds

_started: ContextVar[list["asyncio.Task[Any]"]] = ContextVar("started")


def loop_is_running() -> bool:
    """Whether this thread is inside an event loop, as a notebook's is."""
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def wait_for(awaitable: Awaitable[_Value]) -> _Value:
    """Run it on the rankers' loop, in the caller's context."""
    runner = _runner()
    if (loop := runner.get_loop()).is_running():
        return asyncio.run_coroutine_threadsafe(_with_its_tasks(awaitable), loop).result()
    return runner.run(_with_its_tasks(awaitable), context=copy_context())


@contextmanager
def loop_in_background() -> Iterator[None]:
    """Let several threads `wait_for` at once."""
    loop, started = _runner().get_loop(), threading.Event()
    loop.call_soon(started.set)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    started.wait()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(_PATIENCE)


@cache
def _runner() -> asyncio.Runner:
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    runner.get_loop().set_task_factory(_noted_task)
    atexit.register(runner.close)
    return runner


def _noted_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> "asyncio.Task[Any]":
    _started.get([]).append(task := asyncio.Task(work, loop=loop, **options))
    return task


async def _with_its_tasks(awaitable: Awaitable[_Value]) -> _Value:
    tasks: list[asyncio.Task[Any]] = []
    _started.set(tasks)
    try:
        return await awaitable
    except BaseException:
        # Requests that are still in flight are paid for, and belong to this problem.
        if tasks:
            await asyncio.wait(tasks, timeout=_PATIENCE)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        raise
