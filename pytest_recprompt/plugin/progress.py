"""Live progress of a recording, on the real standard error."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from pytest_recprompt.llm.dispatcher import Dispatcher
from pytest_recprompt.plugin.bill import spending

_TICK, _BETWEEN_LOG_LINES = 0.5, 30
_ERASE_BELOW = "\x1b[J"
# Make room under pytest's own line, write there, and put the cursor back.
_UNDER_THE_CURSOR = _ERASE_BELOW + "\x1bD\x1b[A\x1b7\r\n{}\x1b8"


class Progress:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._stderr = os.dup(2)  # pytest redirects the original while a test runs
        self._is_terminal = os.isatty(self._stderr) and os.environ.get("TERM", "dumb") != "dumb"
        self._ended = threading.Event()

    @contextmanager
    def shown(self) -> Iterator[None]:
        thread = threading.Thread(target=self._show, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join()
            self.clear()

    def say(self, text: str) -> None:
        self._write(f"\nrecprompt: {text}\n")

    def clear(self) -> None:
        if self._is_terminal:
            self._write(_ERASE_BELOW)

    def close(self) -> None:
        os.close(self._stderr)

    def _show(self) -> None:
        next_line = 0.0
        while not self._ended.wait(_TICK):
            if not (status := self._status()):
                continue
            if self._is_terminal:
                width = shutil.get_terminal_size().columns - 1
                self._write(_UNDER_THE_CURSOR.format(f"recprompt: {status}"[:width]))
            elif time.monotonic() >= next_line:
                self.say(status)
                next_line = time.monotonic() + _BETWEEN_LOG_LINES

    def _status(self) -> str | None:
        with self._dispatcher.changed:
            lanes, left = list(self._dispatcher.lanes.values()), self._dispatcher.calls_left
            if not (bought := sum(lane.bought for lane in lanes)):
                return None
            seconds = (time.monotonic() - self._dispatcher.first_call) * left / bought
            to_go = f"; about {left:,} to go, {timedelta(seconds=round(seconds))} left"
            return f"spent {spending(lanes)}{to_go if left else ''}"

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a closed pipe must not end a recording
            os.write(self._stderr, text.encode())
