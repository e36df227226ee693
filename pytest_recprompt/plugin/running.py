"""Running a cell's test, in whichever process pytest puts it."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.marks import BROUGHT_IN, EXCLUDED, design_of, job_of, mode_of
from pytest_recprompt.plugin.options import is_recording
from pytest_recprompt.plugin.paths import cassettes_folder, command, shortened
from pytest_recprompt.text import printable_lines

if TYPE_CHECKING:
    from pytest_recprompt.engine.job import CellOutput, Job
    from pytest_recprompt.engine.runner import Runner
    from pytest_recprompt.scores.results import CellResult

OUTPUT = "recprompt_output"
"""The attribute of a test's report that carries its cell's output to the controller."""


class Running:
    def __init__(self) -> None:
        self._runner: Runner | None = None
        self._output: CellOutput | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not (job := job_of(item)):
            return (yield)
        from pytest_recprompt.study.cell import runnable

        runner = self._runner = self._runner or _start(item.session)

        def run() -> "CellResult":
            __tracebackhide__ = True
            self._output = self._output or _run(runner, item, job)
            return self._output.result()

        try:
            with runnable(design_of(item).cells[job.id], run):
                return (yield)
        finally:
            self._output = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._output and report.when == "teardown":
            travels = hasattr(item.config, "workerinput")
            setattr(report, OUTPUT, self._output.packed() if travels else self._output)
        return report


def _start(session: pytest.Session) -> "Runner":
    from pytest_recprompt.engine.runner import Runner

    config = session.config
    cassettes, held = cassettes_folder(config), config.getoption("recprompt_conversations")
    if not is_recording(config):
        return Runner(cassettes, held=held)
    from pytest_recprompt.plugin.recording import reach_coordinator
    from pytest_recprompt.plugin.selection import jobs_to_record

    runner = Runner(cassettes, reach_coordinator(config), held)
    runner.expect(jobs_to_record(session.items))
    return runner


def _run(runner: "Runner", item: pytest.Item, job: "Job") -> "CellOutput":
    from pytest_recprompt.engine.conversations import show

    option, is_selected = item.config.getoption, BROUGHT_IN not in item.stash
    try:
        done = runner.run(job, mode_of(item))
        output = runner.output(done, design_of(item).baseline_of(job.id), mode_of(item))
        if is_selected and option("recprompt_show") is not None:
            output.shown = list(show(done, option("recprompt_show")))
        if is_selected and option("recprompt_prune"):
            output.unused = runner.unused_calls(done)
        return output
    except RecpromptError as error:
        message = f"{error}{_remedy(item, error)}"
    pytest.fail(printable_lines(shortened(item.config, message)), pytrace=False)


def _remedy(item: pytest.Item, error: RecpromptError) -> str:
    from pytest_recprompt.cassettes.cassette import DiskError
    from pytest_recprompt.engine.runner import NotRecordedError
    from pytest_recprompt.llm.model import ModelError

    if isinstance(error, NotRecordedError):
        is_spared = EXCLUDED in item.stash and is_recording(item.config)
        why = "\nThe selection leaves this cell out, so nothing was bought for it." * is_spared
        record = command(item, "--recprompt-record=new_episodes")
        return f"{why}\nTo record it (add --recprompt-plan to see the cost first):\n  {record}"
    if isinstance(error, ModelError | DiskError):
        options = [f"--recprompt-record={mode_of(item)}"]
        if (budget := item.config.getoption("recprompt_budget")) is not None:
            options.append(f"--recprompt-budget={budget:g}")
        return f"\nEvery reply so far is kept. To go on:\n  {command(item, *options)}"
    return ""
