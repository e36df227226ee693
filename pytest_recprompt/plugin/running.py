"""Running a cell's test, in whichever process pytest puts it."""

from collections import Counter
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_recprompt.plugin.marks import cell_of
from pytest_recprompt.plugin.options import is_recording

if TYPE_CHECKING:
    from pytest_recprompt.plugin.cell_runner import CellRunner
    from pytest_recprompt.plugin.delivery import Delivery
    from pytest_recprompt.scores.results import CellResult

DELIVERY = "recprompt_delivery"
"""The attribute of a test's report that carries its cell's rows to the controller."""


class Running:
    def __init__(self) -> None:
        self._runner: CellRunner | None = None
        self._delivery: Delivery | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not (cell := cell_of(item)):
            return (yield)
        runner = self._runner = self._runner or _start(item.session)

        def run() -> "CellResult":
            __tracebackhide__ = True
            self._delivery = self._delivery or runner.run(item, cell)
            return self._delivery.result()

        cell._run = run
        try:
            return (yield)
        finally:
            cell._run = self._delivery = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._delivery and report.when == "teardown":
            from pytest_recprompt.plugin.delivery import write_delivery

            travels = hasattr(item.config, "workerinput")
            setattr(report, DELIVERY, write_delivery(self._delivery) if travels else self._delivery)
        return report


def _start(session: pytest.Session) -> "CellRunner":
    from pytest_recprompt.plugin.cell_runner import CellRunner
    from pytest_recprompt.plugin.forecast import forecasts
    from pytest_recprompt.plugin.recording import reach_controller

    config = session.config
    controller = reach_controller(config) if is_recording(config) else None
    if controller and controller.dispatcher.wants_forecast():
        calls: Counter[str] = Counter()
        for forecast in forecasts(config, session.items):
            calls[forecast.model] += forecast.tally.calls
        controller.dispatcher.expect(calls)
    return CellRunner(config, controller)
