"""The controller's side of a run that may call models: its limits, its progress and its bill."""

from collections.abc import Generator
from typing import Any, NamedTuple

import pytest

from pytest_recprompt.cassettes.rewrites import Rewrites
from pytest_recprompt.llm.dispatcher import EVERY_MODEL, Dispatcher
from pytest_recprompt.plugin.bill import bill_lines
from pytest_recprompt.plugin.paths import cassettes_folder, shortened
from pytest_recprompt.plugin.progress import Progress
from pytest_recprompt.plugin.remote import Connection, serve
from pytest_recprompt.text import count, printable

RECORDING = "recprompt-recording"
_CHANNEL = "recprompt_channel"


class Controller(NamedTuple):
    """What a process that runs cells shares with all the others."""

    dispatcher: Dispatcher
    rewrites: Rewrites
    worker: str


def reach_controller(config: pytest.Config) -> Controller:
    if given := getattr(config, "workerinput", None):
        connection = Connection(given[_CHANNEL])
        dispatcher, rewrites = map(connection.proxy, ("dispatcher", "rewrites"))
        return Controller(dispatcher, rewrites, given["workerid"])
    recording = config.pluginmanager.get_plugin(RECORDING)
    assert isinstance(recording, Recording)
    return Controller(recording.dispatcher, recording.rewrites, "controller")


class Recording:
    def __init__(self, config: pytest.Config) -> None:
        self.dispatcher = Dispatcher(config.getoption("recprompt_budget"))
        self.rewrites = Rewrites(cassettes_folder(config))
        self._config = config
        self._progress = Progress(self.dispatcher)
        config.add_cleanup(self._progress.close)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.workerinput[_CHANNEL] = node.gateway.newchannel()
        objects = {"dispatcher": self.dispatcher, "rewrites": self.rewrites}
        serve(channel, objects, lambda: self.dispatcher.abandon(node.gateway.id))

    # Registered after the judging, so that it ends before any report is written.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        with self._progress.shown():
            try:
                result = yield
            except BaseException:
                self._wait_for_calls()
                raise
        self.rewrites.close()
        return result

    def _wait_for_calls(self) -> None:
        """After Ctrl-C, xdist kills its workers within seconds, and with them paid calls."""
        dispatcher = self.dispatcher
        dispatcher.stop(EVERY_MODEL, "the run was stopped")
        if dispatcher.in_flight:
            self._progress.say("waiting for the calls in flight. Ctrl-C again gives them up.")
        with dispatcher.changed:
            dispatcher.changed.wait_for(lambda: not dispatcher.in_flight)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self._progress.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self) -> None:
        self._progress.clear()

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self.dispatcher.has_forecast:  # no cell has run
            return
        terminalreporter.section("recprompt recording")
        for line in bill_lines(self.dispatcher):
            terminalreporter.line(printable(line))
        if resumed := self.rewrites.resumed:
            journal = shortened(self._config, self.rewrites.path)
            terminalreporter.line(
                f"Kept {count(resumed, 'cell')} that an unfinished rewrite had already replaced, "
                f"as {printable(journal)} said."
            )
