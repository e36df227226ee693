"""What became of each cell that the plan expects."""

import json
from collections.abc import Iterator

import msgspec
import pytest

from pytest_recprompt.analysis.run import CellRun, Run, Status
from pytest_recprompt.plugin.delivery import Delivery, read_delivery
from pytest_recprompt.plugin.planning import Plan
from pytest_recprompt.plugin.running import DELIVERY


class Ledger:
    def __init__(self, plan: str) -> None:
        planned = msgspec.convert(json.loads(plan), Plan)
        self.runs, self.brought_in = planned.runs, planned.brought_in
        self._outcomes: dict[str, set[str]] = {
            test: set() for run in self.runs for cell in run.cells for test in cell.tests
        }
        self._deliveries: dict[str, Delivery] = {}

    @property
    def started(self) -> bool:
        return any(self._outcomes.values())

    def note(self, report: pytest.TestReport) -> None:
        if (outcomes := self._outcomes.get(report.nodeid)) is None:
            return
        outcomes.add(report.outcome)
        if report.when == "teardown":
            outcomes.add("finished")
        if delivery := vars(report).pop(DELIVERY, None):
            is_text = isinstance(delivery, str)
            self._deliveries[report.nodeid] = read_delivery(delivery) if is_text else delivery

    def lost_tests(self) -> Iterator[str]:
        """Tests of cells that neither finished nor were seen to fail."""
        return (test for test, seen in self._outcomes.items() if not seen & {"finished", "failed"})

    def close(self, run: Run) -> list[Delivery]:
        """Fill in the state of a run's cells, and return what they sent, in the grid's order."""
        deliveries = []
        for cell in run.cells:
            if sent := [self._deliveries[test] for test in cell.tests if test in self._deliveries]:
                sent[0].pruned = sum(delivery.pruned for delivery in sent)
                cell.users, cell.shared_cost = len(sent[0].rows), sent[0].shared_cost
                deliveries.append(sent[0])
            cell.status = self._status(cell)
        run.add_conversations(one for delivery in deliveries for one in delivery.conversations)
        return deliveries

    def _status(self, cell: CellRun) -> Status:
        outcomes = [self._outcomes[test] for test in cell.tests]
        if not outcomes:
            return "unselected"
        if any("failed" in seen for seen in outcomes):
            return "failed"
        if any("finished" not in seen for seen in outcomes):
            return "lost"
        if any("skipped" in seen for seen in outcomes):
            return "skipped"
        return "passed" if cell.users else "unused"
