"""A run that may call models: the controller holds its limits and its bill, and workers ask it."""

import json
import os
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any

import pytest

from pytest_recprompt.engine.loop import WAKE
from pytest_recprompt.engine.recording import Coordinator
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.options import print_section, shortened
from pytest_recprompt.render.progress import Progress
from pytest_recprompt.render.spending import spending_lines

_CHANNEL = "recprompt_channel"


def remote_coordinator(config: pytest.Config) -> Coordinator:
    """Return a worker's stand-in for the controller's coordinator."""
    given = vars(config)["workerinput"]
    channel = given[_CHANNEL]

    def close() -> None:
        with suppress(OSError):  # the controller may have gone first
            channel.close()

    # Or the controller, which can take two Ctrl-Cs for one, waits for calls that were given up.
    config.add_cleanup(close)
    parts = (_Remote(channel, name) for name in Coordinator._fields[:-1])
    return Coordinator._make([*parts, given["workerid"]])


class Recording:
    """Shows a recording's progress and its bill, and serves the coordinator to the workers."""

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
        channel.setcallback(partial(self._receive, node.gateway.id), endmarker=None)

    def _receive(self, worker: str, message: tuple[Any, str] | None) -> None:
        if message is None:
            self.coordinator.abandon(worker)
        else:  # a method may wait, and this thread also carries the worker's test reports
            threading.Thread(target=self._answer, args=message, daemon=True).start()

    def _answer(self, channel: Any, request: str) -> None:
        name, method, arguments = json.loads(request)
        try:
            reply = [getattr(getattr(self.coordinator, name), method)(*arguments), None]
        except Exception as error:  # the worker would wait for ever
            reply = [None, str(error) or repr(error)]
        with suppress(OSError):
            channel.send(json.dumps(reply))
            channel.close()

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
            lines = [shortened(self._config, line) for line in spending_lines(self.coordinator)]
            print_section(terminalreporter, "recprompt recording", lines)


class _Remote:
    """Stands in for a part of the controller's coordinator. Its methods take and return JSON."""

    def __init__(self, channel: Any, name: str) -> None:
        self._channel, self._name = channel, name

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            reply = self._channel.gateway.newchannel()  # many threads call at once
            self._channel.send((reply, json.dumps([self._name, method, arguments])))
            value, error = json.loads(reply.receive())
        except (OSError, EOFError):
            raise RecpromptError("The connection to pytest's controller is lost.") from None
        if error:
            raise RecpromptError(error)
        return value
