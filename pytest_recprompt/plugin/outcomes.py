"""What became of each selected cell's tests, as the controller hears of them."""

import json

import msgspec
import pytest

from pytest_recprompt.analysis.run import CellRun, Run, Status
from pytest_recprompt.engine.job import CellOutput
from pytest_recprompt.plugin.running import OUTPUT
from pytest_recprompt.plugin.selection import Selection
from pytest_recprompt.scores.results import CellId


class Outcomes:
    def __init__(self, selection: str) -> None:
        selected = msgspec.convert(json.loads(selection), Selection)
        self.runs, self._brought_in = selected.runs, selected.brought_in
        self._seen: dict[str, set[str]] = {
            test: set() for run in self.runs for cell in run.cells for test in cell.tests
        }
        self._outputs: dict[str, CellOutput] = {}

    @property
    def started(self) -> bool:
        return any(self._seen.values())

    def note(self, report: pytest.TestReport) -> None:
        if (seen := self._seen.get(report.nodeid)) is None:
            return
        seen.add(report.outcome)
        if report.when == "teardown":
            seen.add("finished")
        if output := vars(report).pop(OUTPUT, None):
            if isinstance(output, str):
                output = CellOutput.unpacked(output)
            self._outputs[report.nodeid] = output

    def lost_tests(self) -> list[str]:
        """Tests of cells that neither finished nor were seen to fail."""
        return [test for test, seen in self._seen.items() if not seen & {"finished", "failed"}]

    def selected(self, run: Run) -> set[CellId]:
        """The cells that the user chose, as against those that were brought in."""
        return {cell.id for cell in run.cells if not self._brought_in.issuperset(cell.tests)}

    def close(self, run: Run) -> dict[CellId, CellOutput]:
        """Set the status of a run's cells, and return their outputs, in the grid's order."""
        outputs = {}
        for cell in run.cells:
            if sent := [test for test in cell.tests if test in self._outputs]:
                outputs[cell.id] = self._outputs[min(sent, key=self._brought_in.__contains__)]
            cell.status = self._status(cell, has_rows=bool(sent))
        return outputs

    def _status(self, cell: CellRun, *, has_rows: bool) -> Status:
        tests = [self._seen[test] for test in cell.tests]
        if not tests:
            return "unselected"
        if any("failed" in seen for seen in tests):
            return "failed"
        if any("finished" not in seen for seen in tests):
            return "lost"
        if any("skipped" in seen for seen in tests):
            return "skipped"
        return "passed" if has_rows else "unused"
