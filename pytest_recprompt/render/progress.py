"""The progress of a plan or a recording, as a live line or as a line now and then."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

from pytest_recprompt.engine.planning.plans import CellPlan
from pytest_recprompt.engine.recording import INTERRUPTED, Coordinator
from pytest_recprompt.llm.limiter import EVERY_MODEL
from pytest_recprompt.render.spending import spending
from pytest_recprompt.text import count, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live

_TICK, _MOST_BETWEEN_LINES = 0.25, 30  # seconds
_FIRST_COUNT, _BETWEEN_COUNTS = 2, 5  # seconds


def counted(plans: Iterable[CellPlan], total: int) -> Iterator[CellPlan]:
    """Yield the plans. If they come slowly, print lines such as "planned 40 of 840 cells"."""
    next_line = time.monotonic() + _FIRST_COUNT
    for done, plan in enumerate(plans, 1):
        if (now := time.monotonic()) >= next_line and done < total:
            next_line = now + _BETWEEN_COUNTS
            with suppress(OSError):
                print(f"recprompt: planned {done:,} of {count(total, 'cell')}", file=sys.stderr)
        yield plan


class Progress:
    """Shows what a recording has spent and how much is left, and prints its news.

    `column` returns how much of the terminal's current line another writer has filled.
    """

    def __init__(
        self, coordinator: Coordinator, file: IO[str], column: Callable[[], int] = lambda: 0
    ) -> None:
        self._coordinator, self._file, self._column = coordinator, file, column
        self._live: Live | None = None
        self._said: set[str] = set()
        self._next_line = 0.0
        self._drawing = threading.RLock()

    @contextmanager
    def shown(self) -> Iterator[None]:
        ended = threading.Event()

        def keep_drawing() -> None:
            while not ended.wait(_TICK):
                self._draw(with_status=True)

        self._draw(with_status=False)
        (thread := threading.Thread(target=keep_drawing, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._draw(with_status=False)
            self.clear()

    def clear(self) -> None:
        """Take the live line away, and put the cursor back where the other writer left it."""
        with self._drawing, suppress(OSError):
            if self._live:
                from rich.control import Control

                self._live.stop()
                self._live = None
                if column := self._column():
                    self._console.control(Control.move_to_column(column, y=-1))

    @cached_property
    def _console(self) -> "Console":
        from rich.console import Console

        plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
        return Console(file=self._file, force_jupyter=False, soft_wrap=True, **plain)

    def _draw(self, *, with_status: bool) -> None:
        with self._drawing, suppress(OSError):  # a closed pipe must not end a recording
            for message in self._messages():
                if message not in self._said:
                    self._said.add(message)
                    self.say(message)
            if not with_status or not (status := self._status()):
                return
            if self._console.is_interactive:
                self._live_line().update(f"recprompt: {status}", refresh=True)
            elif (now := time.monotonic()) >= self._next_line:
                self.say(status)
                elapsed = now - self._coordinator.limiter.first_call
                self._next_line = now + min(max(elapsed, 2), _MOST_BETWEEN_LINES)

    def say(self, message: str) -> None:
        with self._drawing, suppress(OSError):
            self.clear()
            self._console.print("\n" * bool(self._column()) + f"recprompt: {printable(message)}")

    def _live_line(self) -> "Live":
        from rich.live import Live

        if not self._live:
            self._console.line(bool(self._column()))
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        return self._live

    def _messages(self) -> Iterator[str]:
        limiter = self._coordinator.limiter
        yield from (f"warning: {notice}" for notice in self._coordinator.expected.notices)
        if limiter.stops.get(EVERY_MODEL) == INTERRUPTED and limiter.in_flight:
            yield "waiting for the calls in flight. Ctrl-C again gives them up."

    def _status(self) -> str | None:
        limiter = self._coordinator.limiter
        with limiter.changed:
            traffic, left = list(limiter.traffic.values()), self._coordinator.calls_left()
        if not (bought := sum(account.bought for account in traffic)):
            return None
        seconds = (time.monotonic() - limiter.first_call) * left / bought
        to_go = f"; about {left:,} to go, {timedelta(seconds=round(seconds))} left"
        return f"spent {spending(traffic)}{to_go if left else ''}"
