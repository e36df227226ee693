"""Running a cell's test, in whichever process pytest puts it."""

import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_recprompt.plugin.marks import cell_of

if TYPE_CHECKING:
    from pytest_recprompt.plugin.cell_runner import CellRunner
    from pytest_recprompt.scoring.results import CellResult

RESULT = "recprompt_result"
"""The attribute of a test's report that carries its cell's rows to the controller."""

_STARTED = "recprompt_started"


class Running:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._started: float = getattr(config, "workerinput", {}).get(_STARTED, time.time())
        self._runner: CellRunner | None = None
        self._result: CellResult | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_STARTED] = self._started

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not (cell := cell_of(item)):
            return (yield)

        def run() -> "CellResult":
            __tracebackhide__ = True
            from pytest_recprompt.plugin.cell_runner import CellRunner

            self._runner = self._runner or CellRunner(self._config, self._started)
            self._result = self._result or self._runner.run(item, cell)
            return self._result

        cell._run = run
        try:
            return (yield)
        finally:
            cell._run = self._result = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._result and report.when == "teardown":
            from pytest_recprompt.plugin.cell_runner import write_result

            setattr(report, RESULT, write_result(self._result))
        return report
