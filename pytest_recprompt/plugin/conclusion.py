"""After the last cell: write each study's reports, and log its gates as ordinary tests."""

import shutil
from collections.abc import Sequence
from typing import Any, Literal

import pytest

from pytest_recprompt.analysis.gates.verdicts import GateVerdict
from pytest_recprompt.analysis.report import make_report
from pytest_recprompt.analysis.run import GateRun, Run
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name
from pytest_recprompt.plugin.outcomes import Outcomes
from pytest_recprompt.plugin.paths import (
    accepted_folder,
    cassettes_folder,
    reports_folder,
    shortened,
)
from pytest_recprompt.render.terminal import terminal_lines
from pytest_recprompt.scores.results import CellId, Result
from pytest_recprompt.study.conclusion import (
    accept_cells,
    accepted_path,
    add_outputs,
    load_accepted,
    prune_cells,
)
from pytest_recprompt.study.storage import write_folder
from pytest_recprompt.text import listed, printable

_Location = tuple[str, int | None, str]


def conclude(session: pytest.Session, outcomes: Outcomes, *, stopped: bool) -> dict[str, list[str]]:
    """Returns the terminal's lines for each study."""
    # xdist can lose a test and still exit with 0.
    for test in [] if stopped else outcomes.lost_tests():
        path, _, name = test.partition("::")
        _log(session, test, (path, None, name), "failed", "This cell's result never arrived.")
    for run in outcomes.runs:
        run.stopped = stopped
    return {printable(run.study): _conclude(session, run, outcomes) for run in outcomes.runs}


def _conclude(session: pytest.Session, run: Run, outcomes: Outcomes) -> list[str]:
    config, outputs = session.config, outcomes.close(run)
    if run.was_skipped:
        for gate in run.gates:
            _log_gate(session, gate, None)
        return []
    option, cassettes = config.getoption, cassettes_folder(config)
    rows, notes = add_outputs(run, outputs), [n for one in outputs.values() for n in one.notes]
    accepted: list[str] = []
    spared: set[CellId] = set()
    if option("recprompt_accept"):
        try:
            accepted, spared = accept_cells(cassettes, run, outputs, outcomes.selected(run))
        except RecpromptError as error:
            accepted, spared = [f"error: nothing was accepted: {error}"], set(outputs)
    load_accepted(accepted_path(accepted_folder(config), run.study), run, outputs)
    for gate in run.gates:
        gate.fault = gate.fault and shortened(config, gate.fault)
    report = make_report(run, rows)
    verdicts = {verdict.id: verdict for verdict in report.gates}
    if option("recprompt_prune"):
        # Going back to the accepted prompt needs its calls.
        for gate in run.gates:
            if gate.claim.accepted and (one := verdicts.get(gate.id)) and one.outcome == "failed":
                spared.update(gate.claim.cells())
        try:
            notes += prune_cells(cassettes, run, outputs, spared)
        except RecpromptError as error:
            notes.append(f"error: {error}")
    notes += accepted

    out = reports_folder(config, option("recprompt_out"))
    try:
        write_folder(folder := out / path_name(run.study), run, rows, report)
        notes.append(f"Reports are in {folder}")
    except RecpromptError as error:
        notes.append(f"error: {error} Choose another folder with --recprompt-out.")
    session.testsfailed += any(note.startswith("error: ") for note in notes)
    width = max(shutil.get_terminal_size().columns, 40)
    lines = list(terminal_lines(report, width, verbose=config.get_verbosity() > 0))
    lines += [shortened(config, note) for note in notes]
    if (user := option("recprompt_show")) is not None:
        lines += [x for one in outputs.values() for x in one.shown] or [_no_such_user(user, rows)]
    for gate in run.gates:
        if not (run.stopped or session.shouldfail or run.shards):
            _log_gate(session, gate, verdicts.get(gate.id))
    return lines


def _no_such_user(user: str, rows: Sequence[Result]) -> str:
    users = list(dict.fromkeys(row.user for row in rows))
    known = f" They have {listed(users, 5)}." if users else ""
    return f"No selected cell has a user {user!r} to show.{known}"


def _log_gate(session: pytest.Session, gate: GateRun, verdict: GateVerdict | None) -> None:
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
