"""Telling cells and gates from other tests by their mark, and running a cell inside its test."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pytest

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.options import cassettes_folder, command, is_recording, shortened
from pytest_recprompt.text import printable, printable_lines

if TYPE_CHECKING:
    from pytest_recprompt.engine.job import Job, Mode
    from pytest_recprompt.scores.results import CellResult
    from pytest_recprompt.study.conclusion import CellOutput
    from pytest_recprompt.study.declarations import DeclaredGate
    from pytest_recprompt.study.design import Design
    from pytest_recprompt.study.evaluator import Evaluator

OUTPUT = "recprompt_output"
"""The attribute of a test's report that carries its cell's output to the controller."""

_EVALUATOR = pytest.StashKey["Evaluator"]()

BROUGHT_IN = pytest.StashKey[bool]()
"""Set on a cell's test that was not selected, but is needed by one that was."""

EXCLUDED = pytest.StashKey[bool]()
"""Set on such a test if the selection names it to leave it out, as `-k "not mine"` does."""


def design_of(item: pytest.Item) -> "Design":
    """Return the study of a cell's test or of a gate. Any other test has None."""
    design: Design = _marked(item, "design")
    return design


def job_of(item: pytest.Item) -> "Job | None":
    job: Job | None = _marked(item, "job")
    return job


def gate_of(item: pytest.Item) -> "DeclaredGate | None":
    gate: DeclaredGate | None = _marked(item, "gate")
    return gate


def mode_of(item: pytest.Item) -> "Mode":
    """Nobody asked to pay again for a cell that was brought in, or at all for an excluded one."""
    mode: Mode = item.config.getoption("recprompt_record")
    if EXCLUDED in item.stash:
        return "none"
    return "new_episodes" if mode == "rewrite" and BROUGHT_IN in item.stash else mode


def _marked(item: pytest.Item, name: str) -> Any:
    marks = (mark for mark in item.own_markers if mark.name == "recprompt")
    return next((mark.kwargs[name] for mark in marks if name in mark.kwargs), None)


def jobs_to_record(items: Sequence[pytest.Item]) -> "dict[Job, Mode]":
    """Return each cell that recording may pay for, once however many tests it has."""
    jobs: dict[Job, Mode] = {}
    for item in items:
        if (job := job_of(item)) and EXCLUDED not in item.stash and not is_skipped(item):
            jobs[job] = "rewrite" if jobs.get(job) == "rewrite" else mode_of(item)
    return jobs


def is_skipped(item: pytest.Item) -> bool:
    from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks  # private

    with suppress(pytest.fail.Exception, TypeError):  # a bad mark is for its own test to report
        xfail = evaluate_xfail_marks(item)
        not_run = xfail and not xfail.run and not item.config.getoption("runxfail")
        return bool(evaluate_skip_marks(item) or not_run)
    return False


def evaluator_of(config: pytest.Config) -> "Evaluator":
    """Return this process's evaluator. A project with no study never makes one."""
    if _EVALUATOR not in config.stash:
        from pytest_recprompt.study.evaluator import Evaluator

        option, coordinator = config.getoption, None
        if is_recording(config) and hasattr(config, "workerinput"):
            from pytest_recprompt.plugin.recording import remote_coordinator

            coordinator = remote_coordinator(config)
        config.stash[_EVALUATOR] = Evaluator(
            config.rootpath,
            option("recprompt_record"),
            option("recprompt_budget"),
            option("recprompt_batch"),
            cassettes=cassettes_folder(config),
            held=option("recprompt_conversations"),
            coordinator=coordinator,
        )
    return config.stash[_EVALUATOR]


class Running:
    """Makes `cell.run()` work during a cell's test, in whichever process pytest puts it."""

    def __init__(self) -> None:
        self._has_begun = False
        self._output: CellOutput | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not (job := job_of(item)):
            return (yield)
        if not self._has_begun and is_recording(item.config):
            evaluator_of(item.config).expect(jobs_to_record(item.session.items))
        self._has_begun = True

        def run() -> "CellResult":
            __tracebackhide__ = True
            self._output = self._output or _run(item, job)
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
        if self._output and report.when == "teardown":
            from pytest_recprompt.files import encode_json

            # xdist would lose a report that holds a lone surrogate, which JSON escapes.
            travels = hasattr(item.config, "workerinput")
            setattr(report, OUTPUT, encode_json(self._output).decode() if travels else self._output)
            if item.config.getoption("xmlpath", None):
                k = design_of(item).settings.k
                report.user_properties += _junit_properties(self._output.result(), k)
        return report


def _junit_properties(result: "CellResult", k: int) -> Iterator[tuple[str, object]]:
    from pytest_recprompt.scores.metrics import PAPER_METRICS

    for metric, score in result.scores.items():
        yield f"{metric}@{k}" if metric in PAPER_METRICS else printable(metric), score
    yield "cost", "unknown" if result.cost is None else result.cost


def _run(item: pytest.Item, job: "Job") -> "CellOutput":
    from pytest_recprompt.engine.conversations import show

    evaluator, option = evaluator_of(item.config), item.config.getoption
    try:
        done = evaluator.run_cell(job, mode_of(item))
        output, is_selected = evaluator.output(done, mode_of(item)), BROUGHT_IN not in item.stash
        if is_selected and option("recprompt_show") is not None:
            output.shown = list(show(done, option("recprompt_show")))
        if is_selected and option("recprompt_prune"):
            output.unused = evaluator.unused_calls(done)
        return output
    except RecpromptError as error:
        message = f"{error}{_remedy(item, error)}"
    pytest.fail(printable_lines(shortened(item.config, message)), pytrace=False)


def _remedy(item: pytest.Item, error: RecpromptError) -> str:
    from pytest_recprompt.cassettes.cassette import DiskError
    from pytest_recprompt.engine.sources import NotRecordedError
    from pytest_recprompt.llm.model import ModelError

    if isinstance(error, NotRecordedError):
        why = ""
        if EXCLUDED in item.stash and is_recording(item.config):
            why = "\nThe selection leaves this cell out, so nothing was bought for it."
        record = command(item, "--recprompt-record=new_episodes")
        return f"{why}\nTo record it (add --recprompt-plan to see the cost first):\n  {record}"
    if isinstance(error, ModelError | DiskError):
        options = [f"--recprompt-record={mode_of(item)}"]
        if (budget := item.config.getoption("recprompt_budget")) is not None:
            options.append(f"--recprompt-budget={budget:g}")
        return f"\nEvery reply so far is kept. To go on:\n  {command(item, *options)}"
    return ""
