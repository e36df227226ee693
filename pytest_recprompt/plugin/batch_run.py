"""--recprompt-batch: record the selection through batch APIs, in place of running any test."""

import sys
from collections import defaultdict
from collections.abc import Iterator

import pytest

from pytest_recprompt.engine.batching import Batched, buy_in_batches
from pytest_recprompt.engine.coordinator import Coordinator
from pytest_recprompt.engine.runner import Runner
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import NoLogprobsError
from pytest_recprompt.plugin.paths import cassettes_folder, shortened
from pytest_recprompt.plugin.selection import jobs_to_record
from pytest_recprompt.render.progress import Progress
from pytest_recprompt.render.spending import spending_lines
from pytest_recprompt.text import count, listed, printable


class BatchRun:
    def __init__(self) -> None:
        self._lines: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        config, option = session.config, session.config.getoption
        if session.testsfailed and not option("continue_on_collection_errors"):
            return None  # pytest stops, and says why
        if option("collectonly") or option("setuponly", False):
            return True
        if not (jobs := jobs_to_record(session.items)):
            return True
        cassettes = cassettes_folder(config)
        coordinator = Coordinator.start(cassettes, option("recprompt_budget"))
        say = Progress(coordinator, sys.stderr).say
        try:
            batched = buy_in_batches(
                Runner(cassettes, coordinator), jobs, lambda text: say(shortened(config, text))
            )
            self._lines = list(_outcome(session, batched, len(jobs)))
        except RecpromptError as error:
            session.testsfailed += 1
            self._lines = [f"error: {error}"]
        finally:
            self._lines += spending_lines(coordinator)
        return True

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("recprompt batches")
        for text in self._lines:
            for line in shortened(terminalreporter.config, text).split("\n"):
                terminalreporter.line(printable(line), red=text.startswith("error: "))


def _outcome(session: pytest.Session, batched: Batched, cells: int) -> Iterator[str]:
    causes = defaultdict(list)
    for job, error in batched.errors.items():
        is_skip = isinstance(error, pytest.skip.Exception)
        session.testsfailed += not is_skip
        causes["skipped" if is_skip else "error", str(error)].append(job.id)
    for (kind, cause), ids in causes.items():
        yield f"{kind}: {listed(ids, 3)}: {cause}"
    whole = cells - len(batched.errors) - len(batched.left)
    yield f"Recorded in full: {whole:,} of {count(cells, 'cell')}."
    if any(isinstance(error, NoLogprobsError) for error in batched.errors.values()):
        yield "Every other reply is kept."
    elif any(kind == "error" for kind, _ in causes):
        yield "Every reply so far is kept, and the same command goes on from there."
    elif batched.left:
        yield (
            f"To record the {count(len(batched.left), 'cell')} left and run the tests, replace "
            "--recprompt-batch with --recprompt-record=new_episodes."
        )
    else:
        yield "To run the tests, leave out --recprompt-batch."
