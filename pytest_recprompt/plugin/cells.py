"""The side that runs cells: the one process of a serial run, or each of xdist's workers."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial

import pytest

from pytest_recprompt.engine.conversations import show
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.sources import NotRecordedError
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import encode_json
from pytest_recprompt.plugin.collection import Collection, design_of, gate_of, job_of
from pytest_recprompt.plugin.controller import LATE, OUTPUT, REFUSAL, SELECTION, SENT, exchange
from pytest_recprompt.plugin.options import command, is_recording, shortened
from pytest_recprompt.plugin.selection import BROUGHT_IN, EXCLUDED, jobs_to_record, mode_of, select
from pytest_recprompt.scores.metrics import PAPER_METRICS
from pytest_recprompt.scores.results import CellResult
from pytest_recprompt.study.conclusion import CellOutput
from pytest_recprompt.study.evaluator import Evaluator, can_go_on
from pytest_recprompt.text import count, printable, printable_lines

_ENDS_OF_A_TEST = (RecpromptError, pytest.skip.Exception, pytest.fail.Exception)


class Running:
    """Makes `cell.run()` work during a cell's test, and sends the output to the controller."""

    def __init__(self, config: pytest.Config, collection: Collection, evaluator: Evaluator) -> None:
        self._config, self._collection, self._evaluator = config, collection, evaluator
        self._is_worker = hasattr(config, "workerinput")
        self._sent = config.stash[SENT] = getattr(config, "workeroutput", {})
        self._has_begun = self._has_reported = False
        self._covered: set[Job | None] = set()
        """The jobs that have a test in this run, and the baselines that were replayed here."""
        self._output: CellOutput | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not any(map(design_of, session.items)):
            return
        try:
            self._sent[SELECTION] = select(session, self._collection, self._evaluator)
        except pytest.UsageError as error:
            session.items.clear()
            if not self._is_worker:
                raise
            self._sent[REFUSAL] = str(error)
        if self._is_worker:
            session.items[:] = [item for item in session.items if not gate_of(item)]

    def pytest_report_collectionfinish(self) -> list[str]:
        if not (tests := sum(BROUGHT_IN in item.stash for item in self._collection.all_tests())):
            return []
        return [f"recprompt: brought in {count(tests, 'test')} that the selection needs"]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not (job := job_of(item)):
            return (yield)
        if not self._has_begun:
            self._has_begun, self._covered = True, set(map(job_of, item.session.items))
            if is_recording(self._config):
                self._evaluator.expect(jobs_to_record(item.session.items))

        def run() -> CellResult:
            __tracebackhide__ = True
            self._output = self._output or self._run(item, job)
            return self._output.result()

        (cell := design_of(item).cells[job.id])._run = run
        try:
            return (yield)
        finally:
            cell._run = self._output = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # A worker that crashes sends no output, so the selection also rides on its first report.
        if self._is_worker and not self._has_reported:
            setattr(report, SELECTION, self._sent.get(SELECTION))
            self._has_reported = True
        if (output := self._output) and report.when == "teardown":
            # xdist would lose a report that holds a lone surrogate, which JSON escapes.
            setattr(report, OUTPUT, encode_json(output).decode() if self._is_worker else output)
            if self._config.getoption("xmlpath", None):
                k = design_of(item).settings.k
                report.user_properties += _junit_properties(output.result(), k)
        return report

    # Registered after the controller, so that it ends before any report is written.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        # A worker that stops the run must not wait, as the others learn of it by its end.
        if not (session.shouldfail or session.shouldstop):
            with suppress(EOFError, OSError, *_ENDS_OF_A_TEST):
                late = self._evaluator.pairs.late_conversations(partial(exchange, self._config))
                self._sent[LATE] = encode_json(late).decode()
        return result

    def _run(self, item: pytest.Item, job: Job) -> CellOutput:
        evaluator, option, mode = self._evaluator, self._config.getoption, mode_of(item)
        self._cover(job.baseline)
        try:
            evaluator.pairs.add(done := evaluator.run_cell(job, mode))
            output, is_selected = evaluator.output(done, mode), BROUGHT_IN not in item.stash
            if is_selected and option("recprompt_show") is not None:
                output.shown = list(show(done, option("recprompt_show")))
            if is_selected and option("recprompt_prune"):
                output.unused = evaluator.unused_calls(done)
            return output
        except RecpromptError as error:
            message = f"{error}{_remedy(item, error)}"
        pytest.fail(printable_lines(shortened(self._config, message)), pytrace=False)

    def _cover(self, baseline: Job | None) -> None:
        """Replay a baseline that is another shard's, as the merged report shows disagreements."""
        is_wanted = self._config.getoption("recprompt_conversations") != "none"
        if is_wanted and baseline and baseline not in self._covered:
            self._covered.add(baseline)
            with suppress(*_ENDS_OF_A_TEST):  # its own test reports them
                self._evaluator.pairs.add(self._evaluator.run_cell(baseline, "none"))


def _junit_properties(result: CellResult, k: int) -> Iterator[tuple[str, object]]:
    for metric, score in result.scores.items():
        yield f"{metric}@{k}" if metric in PAPER_METRICS else printable(metric), score
    yield "cost", "unknown" if result.cost is None else result.cost


def _remedy(item: pytest.Item, error: RecpromptError) -> str:
    """Return the lines that follow a cell's error, with the command that goes on from it."""
    if isinstance(error, NotRecordedError):
        why = ""
        if EXCLUDED in item.stash and is_recording(item.config):
            why = "\nThe selection leaves this cell out, so nothing was bought for it."
        record = command(item, "--recprompt-record=new_episodes")
        return f"{why}\nTo record it (add --recprompt-plan to see the cost first):\n  {record}"
    if can_go_on(error):
        options = [f"--recprompt-record={mode_of(item)}"]
        if (budget := item.config.getoption("recprompt_budget")) is not None:
            options.append(f"--recprompt-budget={budget:g}")
        return f"\nEvery reply so far is kept. To go on:\n  {command(item, *options)}"
    return ""
