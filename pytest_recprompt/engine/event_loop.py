"""The one event loop of async rankers: a client's connections belong to the loop that made them."""

import asyncio
import atexit
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

_Value = TypeVar("_Value")

_PATIENCE = 60  # seconds


def wait_for(coroutine: Coroutine[Any, Any, _Value]) -> _Value:
    """Run it on the rankers' loop, in the caller's context."""
    runner = _runner()
    if (loop := runner.get_loop()).is_running():
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    return runner.run(coroutine, context=copy_context())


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
    atexit.register(runner.close)
    return runner
