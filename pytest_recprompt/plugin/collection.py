"""Collection: bring in the cells that a selection needs, and hand the gates to the controller."""

from collections.abc import Generator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import pytest

from pytest_recprompt.engine.stand_in_keys import stand_in_keys
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.marks import BROUGHT_IN, EXPECTATIONS, claim_of, study_of
from pytest_recprompt.plugin.options import is_recording
from pytest_recprompt.text import count, printable

if TYPE_CHECKING:
    from pytest_recprompt.plugin.study import Study

PLAN = "recprompt_plan"
"""Under this name, the expected cells and the gates travel from a worker to the controller."""
REFUSAL = "recprompt_refusal"
"""And under this one, why nothing may run: xdist would show a worker's own error as a crash."""


class Collection:
    def __init__(self) -> None:
        self.plan: str | None = None
        self._made: list[pytest.Item] = []
        self._classes: list[pytest.Class] = []
        self._opened: set[pytest.Collector] = set()
        self._deselected: set[pytest.Item] = set()
        self._brought_in = 0
        self._plan_sent = False

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        """See every cell and gate of a file, before node ids or --lf narrow it down."""
        made = yield
        self._opened.add(collector)
        for node in made if isinstance(made, list) else [made]:
            if isinstance(node, pytest.Class):
                self._classes.append(node)
            elif isinstance(node, pytest.Item) and study_of(node):
                self._made.append(node)
        return made

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        before = len(self._made)
        with stand_in_keys() if _may_make_a_client(collector) else nullcontext():
            report = yield
        # A doctest's module is never opened, and nor is one that --lf passes over.
        if not (
            isinstance(collector, pytest.Module) and collector in self._opened and report.passed
        ):
            return report
        if fault := self._name_clash(before) or self._lost_gate(collector, before):
            return pytest.CollectReport(collector.nodeid, "failed", printable(fault), None)
        return report

    def _name_clash(self, before: int) -> str | None:
        if len(self._made) == before:
            return None
        named: dict[str, Study] = {}
        for study in map(study_of, self._made):
            if (first := named.setdefault(study.name, study)) is not study:
                del self._made[before:]
                return (
                    f"Two studies are named {study.name!r} ({first._origin} and {study._origin}), "
                    "so they would share cassettes and reports. Rename one."
                )
        return None

    def _lost_gate(self, module: pytest.Module, before: int) -> str | None:
        """A gate that pytest does not collect would be a check that cannot fail."""
        for expectation in getattr(module.obj, EXPECTATIONS, ()):
            self._open_classes()
            collected = {getattr(item, "function", None) for item in self._made[before:]}
            if not expectation._gates or not collected.issuperset(expectation._gates):
                return (
                    f"{module.nodeid}:{expectation._line}: this gate would never be judged. Write "
                    "test_name = study.expect(...).beats(...), with a name of its own."
                )
        return None

    def _open_classes(self) -> None:
        """A class may hold cells, gates or further classes, and node ids can pass it over."""
        while self._classes:
            if (collector := self._classes.pop()) not in self._opened:
                list(collector.collect())

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(
        self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any], report: Any
    ) -> None:
        """Show a mistake in an eval file as its line and its message."""
        if report.when == "collect" and call.excinfo and call.excinfo.errisinstance(RecpromptError):
            lines = [
                entry.lineno + 1 for entry in call.excinfo.traceback if entry.path == node.path
            ]
            where = f"{node.nodeid}:{lines[-1]}" if lines else node.nodeid
            report.longrepr = printable(f"{where}: {call.excinfo.value}")

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._deselected.update(items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not any(map(study_of, session.items)):
            return
        output = getattr(session.config, "workeroutput", None)
        try:
            self._make_plan(session)
        except pytest.UsageError as error:
            session.items.clear()
            if output is None:
                raise
            output[REFUSAL] = str(error)
        if output is not None:
            session.items[:] = [item for item in session.items if not claim_of(item)]
            output[PLAN] = self.plan

    def _make_plan(self, session: pytest.Session) -> None:
        from pytest_recprompt.plugin import planning, sharding

        self._open_classes()
        for item in self._made:
            study_of(item)._collected = True
        self._bring_in(session, planning.needed_tests(session.items, self._made))
        config = session.config
        if is_recording(config) and config.getoption("recprompt_budget") is not None:
            from pytest_recprompt.plugin.forecast import check_prices

            check_prices(session.items)
        shards, elsewhere = None, set[pytest.Item]()
        if shard := config.getoption("recprompt_shard"):
            shards, elsewhere = sharding.split(session.items, *shard)
        self.plan = planning.write_plan(session.items, shards, elsewhere)
        if elsewhere:
            config.hook.pytest_deselected(items=[one for one in session.items if one in elsewhere])
            session.items[:] = [item for item in session.items if item not in elsewhere]

    def _bring_in(self, session: pytest.Session, needed: list[pytest.Item]) -> None:
        if not needed:
            return
        # Each goes before its file's first test, so that the file's fixtures are set up once.
        by_file: dict[object, list[pytest.Item]] = {}
        self._brought_in = len(needed)
        for item in needed:
            item.stash[BROUGHT_IN] = True
            by_file.setdefault(item.path, []).append(item)
        ordered = [one for item in session.items for one in (*by_file.pop(item.path, ()), item)]
        session.items[:] = ordered + [item for rest in by_file.values() for item in rest]

        # Keep the terminal's counts of collected and deselected tests true.
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            back = set(needed)
            terminal.stats["deselected"] = [
                item for item in terminal.stats.get("deselected", []) if item not in back
            ]
            if not terminal.stats["deselected"]:
                del terminal.stats["deselected"]
            uncounted: list[Any] = [item for item in needed if item not in self._deselected]
            terminal.pytest_collectreport(pytest.CollectReport("", "passed", None, uncounted))

    def pytest_report_collectionfinish(self) -> list[str]:
        if not self._brought_in:
            return []
        return [f"recprompt: brought in {count(self._brought_in, 'test')} that the selection needs"]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # A worker that crashes sends no output, so the plan also rides on its first report.
        if self.plan and not self._plan_sent and hasattr(item.config, "workerinput"):
            setattr(report, PLAN, self.plan)
            self._plan_sent = True
        return report


def _may_make_a_client(collector: pytest.Collector) -> bool:
    """The code behind a ranker often does as it is imported, and replay must need no key."""
    if not isinstance(collector, pytest.Module) or is_recording(collector.config):
        return False
    source = collector.path.read_bytes()
    return b"pytest_recprompt" in source and b"ranker" in source
