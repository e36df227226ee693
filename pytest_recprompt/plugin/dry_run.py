"""--recprompt-plan: print the forecast, in place of running any test."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pytest

from pytest_recprompt.plugin.forecast import Forecast, forecasts
from pytest_recprompt.plugin.marks import study_of
from pytest_recprompt.scores.results import total_cost
from pytest_recprompt.text import count, printable, usd

_MOST_CELLS = 20
_HEADINGS = ("model", "calls", "reused", "input tokens", "output tokens", "USD")


class DryRun:
    def __init__(self) -> None:
        self._lines: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        config = session.config
        if session.testsfailed and not config.getoption("continue_on_collection_errors"):
            return None  # pytest stops, and says why
        if any(map(study_of, session.items)):
            found = list(forecasts(config, session.items))
            session.testsfailed += sum(bool(one.error) for one in found)
            self._lines = list(_plan_lines(found, config))
        return True

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("recprompt plan")
        for line in self._lines:
            terminalreporter.line(printable(line), red=line.startswith("error: "))


def _plan_lines(found: Sequence[Forecast], config: pytest.Config) -> Iterator[str]:
    for one in found:
        if one.error:
            yield from f"error: {one.cell} is left out. {one.error}".split("\n")
    lacking = [one for one in found if one.tally.calls or one.tally.reused]
    if not lacking:
        yield f"Nothing to record in {count(sum(not one.error for one in found), 'cell')}."
        return
    yield f"Calls are missing in {len(lacking):,} of {count(len(found), 'cell')}:"
    shown = lacking if config.get_verbosity() > 0 else lacking[:_MOST_CELLS]
    yield from (f"  {one.cell}, {one.tally.calls:,} to buy" for one in shown)
    if len(shown) < len(lacking):
        yield f"  and {len(lacking) - len(shown):,} more (-v lists them)"
    yield ""
    yield from _table(lacking)
    yield ""
    yield "Tokens and cost are estimates. Each unreadable answer will add a call."
    if cut_short := sum(one.tally.cut_short for one in lacking):
        yield (
            f"For {count(cut_short, 'problem')}, what follows a missing call depends on its reply "
            "and is not counted."
        )
    cost, budget = total_cost(one.cost for one in lacking), config.getoption("recprompt_budget")
    if cost is None:
        yield "A cost is unknown where there is no price=, and litellm lists none."
    elif budget is not None:
        yield f"That is {'over' if cost > budget else 'within'} the budget of {budget:g} USD."
    mode = config.getoption("recprompt_record")
    if mode == "none":
        yield "To record, replace --recprompt-plan with --recprompt-record=new_episodes."


def _table(lacking: Sequence[Forecast]) -> Iterator[str]:
    by_model = defaultdict(list)
    for one in lacking:
        by_model[one.model].append(one)
    rows = [_HEADINGS, *(_row(*group) for group in [*by_model.items(), ("total", lacking)])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *numbers in rows:
        aligned = (text.rjust(width) for text, width in zip(numbers, widths[1:], strict=True))
        yield "  ".join([name.ljust(widths[0]), *aligned])


def _row(name: str, group: Sequence[Forecast]) -> tuple[str, ...]:
    columns = ("calls", "reused", "input_tokens", "output_tokens")
    sums = (sum(getattr(one.tally, column) for one in group) for column in columns)
    cost = total_cost(one.cost for one in group)
    return printable(name), *(f"{x:,.0f}" for x in sums), "unknown" if cost is None else usd(cost)
