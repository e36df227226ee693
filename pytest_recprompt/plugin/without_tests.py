"""--recprompt-plan and --recprompt-batch, which act on the selected cells and run no test."""

from collections import defaultdict
from collections.abc import Iterator

import pytest

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import NoLogprobsError
from pytest_recprompt.plugin.collection import design_of, gate_of
from pytest_recprompt.plugin.options import print_section, shortened
from pytest_recprompt.plugin.selection import is_skipped, jobs_to_record
from pytest_recprompt.study.conclusion import Note
from pytest_recprompt.study.evaluator import Evaluator
from pytest_recprompt.text import count, listed


class WithoutTests:
    def __init__(self, evaluator: Evaluator, *, is_plan: bool) -> None:
        self._evaluator = evaluator
        self._title, self._act = ("plan", _plan) if is_plan else ("batches", _buy)
        self._notes: list[Note] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed and not session.config.getoption("continue_on_collection_errors"):
            return None  # pytest stops, and says why
        if any(map(design_of, session.items)):
            self._act(session, self._evaluator, self._notes)
        session.testsfailed += sum(note.level == "error" for note in self._notes)
        return True

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        texts = (shortened(terminalreporter.config, note) for note in self._notes)
        lines = [line for text in texts for line in text.split("\n")]
        print_section(terminalreporter, f"recprompt {self._title}", lines)


def _plan(session: pytest.Session, evaluator: Evaluator, notes: list[Note]) -> None:
    from pytest_recprompt.study.planning import make_plan  # it loads numpy and scipy

    cells, gates = evaluator.plan(jobs_to_record(session.items)), defaultdict(list)
    for cell in cells.values():
        if isinstance(cell.error, pytest.skip.Exception):
            notes.append(Note(f"{cell.name} is left out, as it skips its test: {cell.error}"))
        elif cell.error:
            notes.append(Note(f"{cell.name} is left out. {cell.error}", "error"))
    for item in session.items:
        if (gate := gate_of(item)) and not is_skipped(item):
            gates[design_of(item)].append((item.name, gate.claim))
    plan = make_plan(evaluator, cells, gates, verbose=session.config.get_verbosity() > 0)
    notes.append(Note(str(plan)))
    if not evaluator.is_buying and (plan.calls or plan.reused):
        flag = "--recprompt-record=new_episodes"
        notes.append(Note(f"To record, replace --recprompt-plan with {flag}."))


def _buy(session: pytest.Session, evaluator: Evaluator, notes: list[Note]) -> None:
    config, jobs = session.config, jobs_to_record(session.items)
    if not jobs or config.getoption("collectonly") or config.getoption("setuponly", False):
        return
    try:
        batches = evaluator.buy_batches(jobs, lambda news: evaluator.say(shortened(config, news)))
        causes = defaultdict(list)
        for job, error in batches.errors.items():
            causes[isinstance(error, pytest.skip.Exception), str(error)].append(job.id)
        for (is_skip, cause), ids in causes.items():
            text = f"{listed(ids, 3)}: {cause}"
            notes.append(Note(f"skipped: {text}") if is_skip else Note(text, "error"))
        notes += map(Note, _advice(list(batches.errors.values()), len(batches.left), len(jobs)))
    except RecpromptError as error:
        notes.append(Note(str(error), "error"))
    finally:  # also after Ctrl-C
        notes += map(Note, evaluator.bill())


def _advice(errors: list[BaseException], left: int, cells: int) -> Iterator[str]:
    yield f"Recorded in full: {cells - len(errors) - left:,} of {count(cells, 'cell')}."
    if any(isinstance(error, NoLogprobsError) for error in errors):
        yield "Every other reply is kept."
    elif not all(isinstance(error, pytest.skip.Exception) for error in errors):
        yield "Every reply so far is kept, and the same command goes on from there."
    elif left:
        yield (
            f"To record the {count(left, 'cell')} left and run the tests, replace "
            "--recprompt-batch with --recprompt-record=new_episodes."
        )
    else:
        yield "To run the tests, leave out --recprompt-batch."
