"""A run that may call models: the controller holds its limits and its bill, and workers ask it."""

import itertools
import json
import os
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import pytest

from pytest_recprompt.engine.loop import WAKE
from pytest_recprompt.engine.recording import Coordinator
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.options import shortened
from pytest_recprompt.render.progress import Progress
from pytest_recprompt.render.spending import spending_lines
from pytest_recprompt.text import printable

_CHANNEL = "recprompt_channel"
_LOST = "The connection to pytest's controller is lost."


def remote_coordinator(config: pytest.Config) -> Coordinator:
    """Return a worker's stand-in for the controller's coordinator."""
    given = vars(config)["workerinput"]
    connection = _Connection(given[_CHANNEL])
    # Or the controller, which can take two Ctrl-Cs for one, waits for calls that were given up.
    config.add_cleanup(connection.close)
    return Coordinator._make([*map(connection.proxy, Coordinator._fields[:-1]), given["workerid"]])


class Recording:
    def __init__(self, config: pytest.Config, coordinator: Coordinator) -> None:
        self._config, self.coordinator = config, coordinator
        # pytest redirects the original while a test runs.
        stderr = os.fdopen(os.dup(2), "w", errors="backslashreplace")
        config.add_cleanup(stderr.close)
        self._progress = Progress(self.coordinator, stderr, self._column)

    def _column(self) -> int:
        has_terminal = self._config.pluginmanager.has_plugin("terminalreporter")
        return self._config.get_terminal_writer().width_of_current_line if has_terminal else 0

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.workerinput[_CHANNEL] = node.gateway.newchannel()
        _serve(
            channel, self.coordinator._asdict(), lambda: self.coordinator.abandon(node.gateway.id)
        )

    # Registered after the controller, so that it ends before any report is written.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        with self._progress.shown():
            try:
                result = yield
            except BaseException:
                self._wait_for_workers()
                raise
        self.coordinator.journal.close()
        return result

    def _wait_for_workers(self) -> None:
        """After Ctrl-C, xdist kills its workers within seconds, and with them paid calls."""
        limiter = self.coordinator.limiter
        self.coordinator.interrupt()
        # This process's cell has done its waiting.
        self.coordinator.abandon(self.coordinator.worker)
        with suppress(KeyboardInterrupt), limiter.changed:
            while limiter.in_flight:
                limiter.changed.wait(WAKE)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self._progress.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self) -> None:
        self._progress.clear()

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.coordinator.expected.has_begun:
            terminalreporter.section("recprompt recording")
            for line in spending_lines(self.coordinator):
                terminalreporter.line(printable(shortened(self._config, line)))


def _serve(channel: Any, objects: Mapping[str, object], on_close: Callable[[], None]) -> None:
    def answer(number: int, name: str, method: str, arguments: list[Any]) -> None:
        try:
            reply = [number, getattr(objects[name], method)(*arguments), None]
        except Exception as error:  # the worker would wait for ever
            reply = [number, None, str(error) or repr(error)]
        with suppress(OSError):
            channel.send(json.dumps(reply))

    def receive(message: str | None) -> None:
        if message is None:
            return on_close()
        # A method may wait, and this thread also carries the worker's test reports.
        return threading.Thread(target=answer, args=json.loads(message), daemon=True).start()

    channel.setcallback(receive, endmarker=None)


class _Connection:
    """Calls the controller's objects from a worker, over the connection that xdist has."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[list[Any]]] = {}
        self._is_lost = False
        channel.setcallback(self._receive, endmarker=None)

    def proxy(self, name: str) -> Any:
        """Return a stand-in for an object whose methods take and return JSON data."""
        return _Proxy(partial(self._call, name))

    def close(self) -> None:
        with suppress(OSError):  # the controller may have gone first
            self._channel.close()

    def _call(self, name: str, method: str, *arguments: object) -> Any:
        number = next(self._numbers)
        future = self._waiting[number] = Future()
        try:
            self._channel.send(json.dumps([number, name, method, arguments]))
        except OSError:
            self._is_lost = True
        value, error = (None, _LOST) if self._is_lost else future.result()
        if error:
            raise RecpromptError(error)
        return value

    def _receive(self, message: str | None) -> None:
        if message is None:
            self._is_lost = True
            while self._waiting:
                self._waiting.popitem()[1].set_result([None, _LOST])
        else:
            number, *reply = json.loads(message)
            self._waiting.pop(number).set_result(reply)


class _Proxy:
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)
