"""--recprompt-plan and --recprompt-batch, which act on the selected cells and run no test."""

from collections import defaultdict
from collections.abc import Iterator

import pytest

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import NoLogprobsError
from pytest_recprompt.plugin.cells import (
    design_of,
    evaluator_of,
    gate_of,
    is_skipped,
    jobs_to_record,
)
from pytest_recprompt.plugin.options import shortened
from pytest_recprompt.render.spending import plan_lines
from pytest_recprompt.study.conclusion import Note
from pytest_recprompt.text import count, listed, printable


class WithoutTests:
    def __init__(self, *, is_plan: bool) -> None:
        self._title, self._act = ("plan", _plan) if is_plan else ("batches", _buy)
        self._notes: list[Note] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed and not session.config.getoption("continue_on_collection_errors"):
            return None  # pytest stops, and says why
        if any(map(design_of, session.items)):
            self._act(session, self._notes)
        session.testsfailed += sum(note.level == "error" for note in self._notes)
        return True

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._notes:
            terminalreporter.section(f"recprompt {self._title}")
        for note in self._notes:
            for line in shortened(terminalreporter.config, note).split("\n"):
                terminalreporter.line(printable(line), red=note.level == "error")


def _plan(session: pytest.Session, notes: list[Note]) -> None:
    from pytest_recprompt.study.sizing import Sizer, size_lines  # it loads numpy and scipy

    config, evaluator, planned = session.config, evaluator_of(session.config), {}
    jobs, is_verbose = jobs_to_record(session.items), config.get_verbosity() > 0
    for plan, job in zip(evaluator.plan(jobs), jobs, strict=True):
        if not plan.error:
            planned[job] = plan
        elif isinstance(plan.error, pytest.skip.Exception):
            notes.append(Note(f"{plan.name} is left out, as it skips its test: {plan.error}"))
        else:
            notes.append(Note(f"{plan.name} is left out. {plan.error}", "error"))
    plans, gates = list(planned.values()), defaultdict(list)
    for item in session.items:
        if (gate := gate_of(item)) and not is_skipped(item):
            gates[design_of(item)].append((item.name, gate.claim))
    sizes = [s for design in gates for s in Sizer(evaluator, design, planned).sizes(gates[design])]
    lines = plan_lines(plans, evaluator.budget, every_cell=is_verbose)
    notes += map(Note, map(printable, [*lines, *size_lines(sizes, every_gate=is_verbose)]))
    if evaluator.mode == "none" and any(plan.calls or plan.reused for plan in plans):
        flag = "--recprompt-record=new_episodes"
        notes.append(Note(f"To record, replace --recprompt-plan with {flag}."))


def _buy(session: pytest.Session, notes: list[Note]) -> None:
    config, jobs = session.config, jobs_to_record(session.items)
    if not jobs or config.getoption("collectonly") or config.getoption("setuponly", False):
        return
    evaluator = evaluator_of(config)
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
