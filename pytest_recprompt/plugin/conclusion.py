"""After the last cell: write each study's reports, and log its gates as ordinary tests."""

import json
import shutil
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import pytest

from pytest_recprompt.analysis.run import CellRun, GateRun, Run, Status
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name
from pytest_recprompt.plugin.cells import OUTPUT, evaluator_of
from pytest_recprompt.plugin.options import accepted_folder, reports_folder, shortened
from pytest_recprompt.plugin.selection import Selection
from pytest_recprompt.scores.results import CellId, Result
from pytest_recprompt.study.conclusion import CellOutput, Conclusion, Note, accepted_path
from pytest_recprompt.text import listed, printable

if TYPE_CHECKING:
    from pytest_recprompt.analysis.gates.verdicts import GateVerdict

_Location = tuple[str, int | None, str]


class Outcomes:
    """What became of each selected cell's tests, as the controller hears of them."""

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
                output = CellOutput.decoded(output)
            self._outputs[report.nodeid] = output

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
            conclusion = evaluator_of(session.config).conclude(run, self._close(run))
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
    from pytest_recprompt.render.terminal import terminal_lines

    config, option, run = session.config, session.config.getoption, conclusion.run
    if run.was_skipped:
        for gate in run.gates:
            _log_gate(session, gate, None)
        return []
    conclusion.accepted = accepted_path(accepted_folder(config), run.study)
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
        shown = [line for output in conclusion.outputs.values() for line in output.shown]
        lines += shown or [_no_such_user(user, conclusion.rows)]
    verdicts = {verdict.id: verdict for verdict in report.gates}
    for gate in run.gates:
        if not (run.stopped or session.shouldfail or run.shards):
            _log_gate(session, gate, verdicts.get(gate.id))
    return lines


def _no_such_user(user: str, rows: Sequence[Result]) -> str:
    users = list(dict.fromkeys(row.user for row in rows))
    known = f" They have {listed(users, 5)}." if users else ""
    return f"No selected cell has a user {user!r} to show.{known}"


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
    location: _Location,
    outcome: Literal["passed", "failed", "skipped"],
    longrepr: Any,
    **extra: Any,
) -> None:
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
