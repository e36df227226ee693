"""The controller's side of a run that may call models: its limits, its progress and its bill."""

import os
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from pytest_recprompt.engine.coordinator import INTERRUPTED, Coordinator
from pytest_recprompt.engine.threads import WAKE
from pytest_recprompt.llm.limiter import EVERY_MODEL
from pytest_recprompt.plugin.paths import cassettes_folder, shortened
from pytest_recprompt.plugin.remote import Connection, serve
from pytest_recprompt.render.progress import Progress
from pytest_recprompt.render.spending import spending_lines
from pytest_recprompt.text import printable

RECORDING = "recprompt-recording"
_CHANNEL = "recprompt_channel"


def reach_coordinator(config: pytest.Config) -> Coordinator:
    if given := getattr(config, "workerinput", None):
        connection = Connection(given[_CHANNEL])
        # Or the controller, which can take two Ctrl-Cs for one, waits for calls that were given up.
        config.add_cleanup(connection.close)
        proxies = map(connection.proxy, Coordinator._fields[:-1])
        return Coordinator._make([*proxies, given["workerid"]])
    recording = config.pluginmanager.get_plugin(RECORDING)
    assert isinstance(recording, Recording)
    return recording.coordinator


class Recording:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        budget = config.getoption("recprompt_budget")
        self.coordinator = Coordinator.start(cassettes_folder(config), budget)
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
        serve(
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
        limiter.stop(EVERY_MODEL, INTERRUPTED)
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
