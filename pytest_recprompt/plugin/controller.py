"""The controller's side: gather the cells' results, and judge the gates after the last cell."""

import json
import threading
from collections.abc import Callable, Container, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from pytest_recprompt.plugin.collection import gate_of
from pytest_recprompt.plugin.options import print_section, reports_folder
from pytest_recprompt.text import printable

if TYPE_CHECKING:
    from pytest_recprompt.plugin.conclusion import Outcomes
    from pytest_recprompt.study.evaluator import Evaluator

SENT = pytest.StashKey[dict[str, Any]]()
"""What the process that runs cells tells the controller. Under xdist, it is the worker's output."""

# Its keys, and attributes of tests' reports: the selection; a cell's output; the conversations
# that waited for a baseline; and why nothing may run, which xdist would otherwise show as a crash.
SELECTION, OUTPUT = "recprompt_selection", "recprompt_output"
LATE, REFUSAL = "recprompt_conversations", "recprompt_refusal"

_EXCHANGE = "recprompt_exchange"
_DIED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)
_NOTICE = "No verdict: the last run failed before it reached this study. See its output."


class Controller:
    """Hears every test's report, in the one process of a serial run or in xdist's controller."""

    def __init__(self, config: pytest.Config, evaluator: Callable[[], "Evaluator"]) -> None:
        self._config, self._evaluator = config, evaluator
        self._outcomes: Outcomes | None = None
        self._session: pytest.Session | None = None
        self._tests_on_workers: int | None = None
        self._refusal: str | None = None
        self._sections: dict[str, list[str]] = {}
        self._collection_failed = False

    def _expect(self, selection: str | None) -> None:
        if selection and not self._outcomes:
            from pytest_recprompt.plugin.conclusion import Outcomes

            self._outcomes = Outcomes(self._evaluator(), selection)
            self._count_gates()

    def _receive(self, sent: dict[str, Any]) -> None:
        self._refusal = self._refusal or sent.get(REFUSAL)
        self._expect(sent.get(SELECTION))
        if self._outcomes and LATE in sent:
            self._outcomes.add_conversations(sent[LATE])

    def _count_gates(self) -> None:
        """xdist counts only the tests that its workers run."""
        if self._session and self._outcomes and self._tests_on_workers is not None:
            gates = sum(len(run.gates) for run in self._outcomes.runs if not run.shards)
            self._session.testscollected = self._tests_on_workers + gates

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._tests_on_workers = len(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._receive(getattr(node, "workeroutput", {}))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._expect(vars(report).pop(SELECTION, None))
        if self._outcomes:
            self._outcomes.note(report, vars(report).pop(OUTPUT, None))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if self._config.getoption("collectonly"):
            return (yield)
        self._session = session
        self._receive(sent := self._config.stash.get(SENT, {}))
        if self._outcomes:
            session.items = [item for item in session.items if not gate_of(item)]
        try:
            result = yield
        except BaseException:
            # Write what there is, so that no earlier run's passing report is left standing.
            if self._outcomes and self._outcomes.started:
                self._conclude(session, stopped=True)
            raise
        self._receive(sent)
        if self._refusal:
            raise pytest.UsageError(self._refusal)
        self._conclude(session, stopped=False)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        return result

    def _conclude(self, session: pytest.Session, *, stopped: bool) -> None:
        if self._outcomes and not self._config.getoption("setuponly", False):
            self._count_gates()  # a replaced worker resets the count
            self._sections = self._outcomes.conclude(session, stopped=stopped)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collection_failed |= report.failed

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except BaseException:  # such as sys.exit() in an eval file
            self._collection_failed = True
            raise

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._collection_failed or session.exitstatus in _DIED:
            withdraw_reports(self._config, self._sections)
        is_a_shard = self._outcomes and self._config.getoption("recprompt_shard")
        if is_a_shard and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # there are more shards than cells

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for study, lines in self._sections.items():
            print_section(terminalreporter, f"recprompt: {study}", lines)


class Exchange:
    """Hands the workers one another's messages, once each has sent its own or has ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[Any] = set()
        self._messages: dict[Any, str] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._running.add(node)
        channel = node.workerinput[_EXCHANGE] = node.gateway.newchannel()
        channel.setcallback(partial(self._hear, node))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._hear(node, None)

    def _hear(self, node: Any, message: str | None) -> None:
        with self._lock:
            self._running.discard(node)
            self._messages |= {node: message} if message else {}
            if not self._running:
                for waiting in self._messages:
                    with suppress(OSError):  # it may have crashed since
                        waiting.workerinput[_EXCHANGE].send(list(self._messages.values()))
                self._messages.clear()


def exchange(config: pytest.Config, entries: list[Any]) -> list[Any]:
    """Send a worker's entries, wait for the other workers, and return everyone's entries."""
    if not entries or not hasattr(config, "workerinput"):
        return entries
    channel = vars(config)["workerinput"][_EXCHANGE]
    channel.send(json.dumps(entries))
    return [entry for message in channel.receive() for entry in json.loads(message)]


def withdraw_reports(config: pytest.Config, concluded: Container[str] = ()) -> None:
    """Replace the reports that a dead run was to write, so that CI cannot publish old verdicts."""
    options = config.known_args_namespace  # a broken conftest.py leaves no others
    idle = ("collectonly", "recprompt_plan", "recprompt_batch")
    if any(getattr(options, name, False) for name in idle):
        return
    here = config.invocation_params.dir
    roots = [(here / name.partition("::")[0]).resolve() for name in options.file_or_dir or ["."]]
    for path in reports_folder(config, options.recprompt_out).glob("*/run.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):  # it may be another program's
            run = json.loads(path.read_bytes())
            names = {test.partition("::")[0] for cell in run["cells"] for test in cell["tests"]}
            files = [config.rootpath / name for name in names]
            # A file that is gone may have been renamed to the one that broke.
            if printable(run["study"]) not in concluded and any(
                not file.exists() or any(map(file.resolve().is_relative_to, roots))
                for file in files
            ):
                path.with_name("report.json").unlink(missing_ok=True)
                path.with_name("summary.md").write_text(f"### {_NOTICE}\n")
                path.with_name("report.html").write_text(f"<!doctype html><h1>{_NOTICE}</h1>\n")
                # So `recprompt report` passes no gate on the results, which stay.
                path.write_text(json.dumps(run | {"stopped": True}, indent=1))
