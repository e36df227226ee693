"""After the last cell: write each study's reports, and log its gates as ordinary tests."""

import json
import shutil
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import pytest

from pytest_recprompt.analysis.run import CellRun, GateRun, Run, Status
from pytest_recprompt.engine.conversations import Late
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import decode_json, path_name
from pytest_recprompt.plugin.options import reports_folder, shortened
from pytest_recprompt.plugin.selection import Selection
from pytest_recprompt.scores.results import CellId
from pytest_recprompt.study.conclusion import CellOutput, Conclusion, Note
from pytest_recprompt.study.evaluator import Evaluator
from pytest_recprompt.text import printable

if TYPE_CHECKING:
    from pytest_recprompt.analysis.gates.verdicts import GateVerdict


class Outcomes:
    """What became of each selected cell's tests, as the controller hears of them."""

    def __init__(self, evaluator: Evaluator, selection: str) -> None:
        self._evaluator = evaluator
        selected = msgspec.convert(json.loads(selection), Selection)
        self.runs, self._brought_in = selected.runs, selected.brought_in
        self._seen: dict[str, set[str]] = {
            test: set() for run in self.runs for cell in run.cells for test in cell.tests
        }
        self._outputs: dict[str, CellOutput] = {}

    @property
    def started(self) -> bool:
        return any(self._seen.values())

    def note(self, report: pytest.TestReport, output: CellOutput | str | None) -> None:
        """Take note of a test's report, and of the output that came with it."""
        if (seen := self._seen.get(report.nodeid)) is None:
            return
        seen.add(report.outcome)
        if report.when == "teardown":
            seen.add("finished")
        if output:
            decoded = CellOutput.decoded(output) if isinstance(output, str) else output
            self._outputs[report.nodeid] = decoded

    def add_conversations(self, late: str) -> None:
        by_study = decode_json(late, Late)
        for run in self.runs:
            run.add_conversations(by_study.get(run.study, ()))

    def conclude(self, session: pytest.Session, *, stopped: bool) -> dict[str, list[str]]:
        """Conclude each study, and return its lines for the terminal."""
        for test, seen in self._seen.items():
            if not (stopped or seen & {"finished", "failed"}):  # xdist can lose one and exit with 0
                path, _, name = test.partition("::")
                lost = "This cell's result never arrived."
                _log(session, test, (path, None, name), "failed", lost)
        sections = {}
        for run in self.runs:
            run.stopped = stopped
            selected = {c.id for c in run.cells if not self._brought_in.issuperset(c.tests)}
            conclusion = self._evaluator.conclude(run, self._close(run))
            sections[printable(run.study)] = _conclude(session, conclusion, selected)
        return sections

    def _close(self, run: Run) -> dict[CellId, CellOutput]:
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


def _conclude(session: pytest.Session, conclusion: Conclusion, selected: set[CellId]) -> list[str]:
    """Accept, report and prune as the flags ask, and return the study's lines for the terminal."""
    from pytest_recprompt.render.terminal import terminal_lines

    config, option, run = session.config, session.config.getoption, conclusion.run
    if run.was_skipped:
        for gate in run.gates:
            _log_gate(session, gate, None)
        return []
    if option("recprompt_accept"):
        conclusion.accept(selected)
    conclusion.set_gates(run.gates, partial(shortened, config))
    report, notes = conclusion.report(), conclusion.notes
    if option("recprompt_prune"):
        conclusion.prune(report)
    folder = reports_folder(config, option("recprompt_out")) / path_name(run.study)
    try:
        conclusion.write(folder, report)
        notes.append(Note(f"Reports are in {folder}"))
    except RecpromptError as error:
        notes.append(Note(f"{error} Choose another folder with --recprompt-out.", "error"))
    session.testsfailed += any(note.level == "error" for note in notes)

    width = max(shutil.get_terminal_size().columns, 40)
    lines = list(terminal_lines(report, width, verbose=config.get_verbosity() > 0))
    lines += [shortened(config, note) for note in notes]
    if (user := option("recprompt_show")) is not None:
        lines += conclusion.shown(user)
    verdicts = {verdict.id: verdict for verdict in report.gates}
    for gate in run.gates:
        if not (run.stopped or session.shouldfail or run.shards):
            _log_gate(session, gate, verdicts.get(gate.id))
    return lines


def _log_gate(session: pytest.Session, gate: GateRun, verdict: "GateVerdict | None") -> None:
    if gate.skip is not None:
        path, line, _ = gate.location
        reason = (str(session.config.rootpath / path), line + 1, f"Skipped: {gate.skip}")
        _log(session, gate.id, gate.location, "skipped", reason)
    elif verdict is None:
        _log(session, gate.id, gate.location, "skipped", "", wasxfail=f"[NOTRUN] {gate.xfail}")
    elif verdict.outcome == "failed":
        _log(session, gate.id, gate.location, "failed", verdict.message)
    elif verdict.outcome == "xfailed":
        _log(session, gate.id, gate.location, "skipped", verdict.message, wasxfail=gate.xfail)
    else:
        marks = {"wasxfail": gate.xfail} if verdict.outcome == "xpassed" else {}
        sections = [("recprompt", verdict.message + "\n")]
        _log(session, gate.id, gate.location, "passed", None, sections=sections, **marks)


def _log(
    session: pytest.Session,
    nodeid: str,
    location: tuple[str, int | None, str],
    outcome: Literal["passed", "failed", "skipped"],
    longrepr: Any,
    **extra: Any,
) -> None:
    """Report a test that pytest itself has not run."""
    hook = session.config.hook
    keywords: dict[str, Literal[1]] = {"recprompt": 1}
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    for report in (
        pytest.TestReport(nodeid, location, keywords, "passed", None, "setup"),
        pytest.TestReport(nodeid, location, keywords, outcome, longrepr, "call", **extra),
        pytest.TestReport(nodeid, location, keywords, "passed", None, "teardown"),
    ):
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
