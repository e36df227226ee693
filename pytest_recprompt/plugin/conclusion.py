"""After the last cell: write each study's reports, and log its gates as ordinary tests."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import pytest

from pytest_recprompt.analysis.gates.outcomes import GateVerdict
from pytest_recprompt.analysis.report import make_report
from pytest_recprompt.analysis.run import GateRun, Run
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name
from pytest_recprompt.plugin.accepting import accept, load_accepted
from pytest_recprompt.plugin.ledger import Ledger
from pytest_recprompt.plugin.paths import cassette_path, cassettes_folder, shortened
from pytest_recprompt.render.terminal import terminal_lines
from pytest_recprompt.scores.results import Result
from pytest_recprompt.study.storage import write_folder
from pytest_recprompt.text import count, listed, printable

_Location = tuple[str, int | None, str]


def conclude(session: pytest.Session, ledger: Ledger, *, stopped: bool) -> dict[str, list[str]]:
    """Returns the terminal's lines for each study."""
    config = session.config
    here = config.invocation_params.dir
    chosen = config.getoption("recprompt_out")
    out: Path = here / chosen if chosen else config.rootpath / "reports"
    deliveries = {run.study: ledger.close(run) for run in ledger.runs}
    if not stopped:
        # xdist can lose a test and still exit with 0.
        for test in list(ledger.lost_tests()):
            path, _, name = test.partition("::")
            _log(session, test, (path, None, name), "failed", "This cell's result never arrived.")

    sections = {}
    for run in ledger.runs:
        run.stopped = stopped
        rows = [row for delivery in deliveries[run.study] for row in delivery.rows]
        done = [note for delivery in deliveries[run.study] for note in delivery.notes]
        if config.getoption("recprompt_prune"):
            done += _pruned(config, run, sum(one.pruned for one in deliveries[run.study]))
        if config.getoption("recprompt_accept"):
            try:
                done.append(accept(config, run, rows, ledger.brought_in))
            except RecpromptError as error:
                done.append(f"error: nothing was accepted: {error}")
                session.testsfailed += 1
        load_accepted(config, run)
        report = make_report(run, rows)
        lines = list(terminal_lines(report, max(shutil.get_terminal_size().columns, 40)))
        lines += [printable(shortened(config, line)) for line in done]
        folder = out / path_name(run.study)
        try:
            write_folder(folder, run, rows, report)
            lines.append(f"Reports are in {printable(shortened(config, folder))}")
        except RecpromptError as error:
            lines.append(f"error: {printable(error)} Choose another folder with --recprompt-out.")
            session.testsfailed += 1
        if (user := config.getoption("recprompt_show")) is not None:
            shown = [one.shown for one in deliveries[run.study] if one.shown]
            lines += "\n".join(shown).split("\n") if shown else [_no_such_user(user, rows)]
        sections[printable(run.study)] = lines
        verdicts = {verdict.id: verdict for verdict in report.gates}
        for gate in run.gates:
            if not (stopped or session.shouldfail or run.shards):
                _log_gate(session, gate, verdicts.get(gate.id))
    return sections


def _no_such_user(user: str, rows: Sequence[Result]) -> str:
    users = list(dict.fromkeys(row.user for row in rows))
    known = f" They have {listed(users, 5)}." if users else ""
    return printable(f"No selected cell has a user {user!r} to show.{known}")


def _pruned(config: pytest.Config, run: Run, calls: int) -> Iterator[str]:
    yield f"Pruned {count(calls, 'unused call')}."
    used = {cassette_path(config, run.study, cell.id) for cell in run.cells}
    folder = cassettes_folder(config) / path_name(run.study)
    if others := sorted(set(folder.glob("*/*/*.jsonl")) - used):
        yield "These belong to no cell of the study as it is now. Delete any that you do not need:"
        yield from (f"  {path}" for path in others)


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
