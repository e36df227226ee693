"""What became of each cell that the plan expects."""

import json
from collections.abc import Iterator

import msgspec
import pytest

from pytest_recprompt.plugin.running import RESULT
from pytest_recprompt.report.run import CellRun, Run, Status
from pytest_recprompt.scoring.results import CellId, Result


class Ledger:
    def __init__(self, plan: str) -> None:
        self.runs = msgspec.convert(json.loads(plan), list[Run])
        self._outcomes: dict[str, set[str]] = {
            test: set() for run in self.runs for cell in run.cells for test in cell.tests
        }
        self._results: dict[str, tuple[list[Result], float | None]] = {}

    @property
    def started(self) -> bool:
        return any(self._outcomes.values())

    def note(self, report: pytest.TestReport) -> None:
        if (outcomes := self._outcomes.get(report.nodeid)) is None:
            return
        outcomes.add(report.outcome)
        if report.when == "teardown":
            outcomes.add("finished")
        if result := vars(report).pop(RESULT, None):
            kind = tuple[list[Result], float | None]
            self._results[report.nodeid] = msgspec.convert(json.loads(result), kind)

    def lost_tests(self) -> Iterator[str]:
        """Tests of cells that neither finished nor were seen to fail."""
        return (test for test, seen in self._outcomes.items() if not seen & {"finished", "failed"})

    def running_cells(self) -> Iterator[tuple[str, CellId]]:
        begun = {test for test in self.lost_tests() if self._outcomes[test]}
        for run in self.runs:
            yield from ((run.study, cell.id) for cell in run.cells if begun & set(cell.tests))

    def close(self, run: Run) -> list[Result]:
        """Fill in the state of a run's cells, and return its rows."""
        rows = []
        for cell in run.cells:
            if test := next((test for test in cell.tests if test in self._results), None):
                own, cell.shared_cost = self._results[test]
                cell.users = len(own)
                rows += own
            cell.status = self._status(cell)
        return rows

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
