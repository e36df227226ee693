"""--recprompt-plan: print what recording would buy, in place of running any test."""

from collections.abc import Iterator

import pytest

from pytest_recprompt.engine.runner import Runner
from pytest_recprompt.plugin.marks import design_of
from pytest_recprompt.plugin.paths import cassettes_folder, shortened
from pytest_recprompt.plugin.selection import jobs_to_record
from pytest_recprompt.render.spending import plan_lines
from pytest_recprompt.text import printable


class DryRun:
    def __init__(self) -> None:
        self._lines: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed and not session.config.getoption("continue_on_collection_errors"):
            return None  # pytest stops, and says why
        if any(map(design_of, session.items)):
            self._lines = list(_plan(session))
        return True

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("recprompt plan")
        for line in self._lines:
            terminalreporter.line(printable(line), red=line.startswith("error: "))


def _plan(session: pytest.Session) -> Iterator[str]:
    config, plans = session.config, []
    for plan in Runner(cassettes_folder(config)).plan(jobs_to_record(session.items)):
        if not plan.error:
            plans.append(plan)
        elif isinstance(plan.error, pytest.skip.Exception):
            yield f"{plan.name} is left out, as it skips its test: {plan.error}"
        else:
            session.testsfailed += 1
            yield from shortened(config, f"error: {plan.name} is left out. {plan.error}").split(
                "\n"
            )
    budget = config.getoption("recprompt_budget")
    yield from plan_lines(plans, budget, every_cell=config.get_verbosity() > 0)
    if config.getoption("recprompt_record") == "none" and any(p.calls or p.reused for p in plans):
        yield "To record, replace --recprompt-plan with --recprompt-record=new_episodes."
