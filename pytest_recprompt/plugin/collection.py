"""Collection: bring in the cells that a selection needs, and hand the gates to the controller."""

import ast
from collections.abc import Container, Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import pytest

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.cells import (
    BROUGHT_IN,
    EXCLUDED,
    design_of,
    evaluator_of,
    gate_of,
    jobs_to_record,
)
from pytest_recprompt.plugin.options import (
    accepted_folder,
    cassettes_folder,
    is_recording,
    shortened,
)
from pytest_recprompt.study.declarations import Declaration, declared_gate, watch_declarations
from pytest_recprompt.text import count, printable

if TYPE_CHECKING:
    from pytest_recprompt.study.design import Design

SELECTION = "recprompt_selection"
"""Under this name, the expected cells and the gates travel from a worker to the controller."""
REFUSAL = "recprompt_refusal"
"""And under this one, why nothing may run: xdist would show a worker's own error as a crash."""


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        config.add_cleanup((stack := ExitStack()).close)
        self._declarations = stack.enter_context(watch_declarations())
        self.selection: str | None = None
        self._made: list[pytest.Item] = []
        self._classes: list[pytest.Class] = []
        self._opened: set[pytest.Collector] = set()
        self._deselected: set[pytest.Item] = set()
        self._brought_in = 0
        self._selection_sent = False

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
            elif isinstance(node, pytest.Item):
                if gate := declared_gate(getattr(node, "function", None)):
                    node.add_marker(pytest.mark.recprompt(design=gate.design, gate=gate))
                if design_of(node):
                    self._made.append(node)
        return made

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        before = len(self._made)
        with _keys_for_import(collector):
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
        named: dict[str, Design] = {}
        for study in map(design_of, self._made):
            if (first := named.setdefault(study.name, study)) is not study:
                del self._made[before:]
                return (
                    f"Two studies are named {study.name!r} ({first.origin} and {study.origin}), "
                    "so they would share cassettes and reports. Rename one."
                )
        return None

    def _lost_gate(self, module: pytest.Module, before: int) -> str | None:
        """A gate that pytest does not collect would be a check that cannot fail."""
        if declared := [made for made in self._declarations if made.namespace is vars(module.obj)]:
            self._open_classes()
        collected = set(map(gate_of, self._made[before:]))
        for lost in (made for made in declared if _is_lost(made, collected)):
            return (
                f"{module.nodeid}:{lost.line}: this gate would never be judged. Write "
                "test_name = study.expect(...).beats(...), with a name of its own."
            )
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        self._declarations.clear()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        result = yield
        for lost in (made for made in self._declarations if _is_lost(made, ())):
            if any(design_of(item) is lost.design for item in self._made):
                pytest.fail(
                    "A gate made inside a test is never judged. Write "
                    "test_name = study.expect(...).beats(...) at the top level of the file.",
                    pytrace=False,
                )
        return result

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
        if not any(map(design_of, session.items)):
            return
        output = getattr(session.config, "workeroutput", None)
        try:
            self._select(session)
        except pytest.UsageError as error:
            session.items.clear()
            if output is None:
                raise
            output[REFUSAL] = str(error)
        if output is not None:
            session.items[:] = [item for item in session.items if not gate_of(item)]
            output[SELECTION] = self.selection

    def _select(self, session: pytest.Session) -> None:
        from pytest_recprompt.plugin import selection

        self._open_classes()
        needed = selection.needed_tests(session.items, self._made)
        for item in filter(selection.is_excluded, needed):
            item.stash[EXCLUDED] = True
        self._bring_in(session, needed)
        if is_recording(config := session.config):
            _check_before_paying(config, session.items)
        shards, elsewhere = None, set[pytest.Item]()
        if shard := config.getoption("recprompt_shard"):
            shards, elsewhere = selection.shard(session.items, *shard)
        self.selection = selection.write_selection(session.items, shards, elsewhere)
        if elsewhere:
            config.hook.pytest_deselected(items=list(filter(elsewhere.__contains__, session.items)))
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
        ordered = [test for item in session.items for test in (*by_file.pop(item.path, ()), item)]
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
        # A worker that crashes sends no output, so the selection also rides on its first report.
        if self.selection and not self._selection_sent and hasattr(item.config, "workerinput"):
            setattr(report, SELECTION, self.selection)
            self._selection_sent = True
        return report


def _is_lost(declaration: Declaration, collected: Container[object]) -> bool:
    gates = declaration.gates
    return not gates or not all(gate.is_judged or gate in collected for gate in gates)


def _check_before_paying(config: pytest.Config, items: list[pytest.Item]) -> None:
    from pytest_recprompt.scores.accepted import read_accepted
    from pytest_recprompt.study.conclusion import accepted_path

    accepts = config.getoption("recprompt_accept")
    held = (item for item in items if accepts or ((gate := gate_of(item)) and gate.claim.accepted))
    try:
        for study in sorted({design_of(item).name for item in held if design_of(item)}):
            read_accepted(accepted_path(accepted_folder(config), study))
        evaluator_of(config).check_prices(jobs_to_record(items), "--recprompt-budget")
    except RecpromptError as error:
        raise pytest.UsageError(printable(shortened(config, error))) from None


def _keys_for_import(collector: pytest.Collector) -> AbstractContextManager[None]:
    """Stand-in keys for a file that makes a ranker, or uses a recorded one.

    The code behind a ranker often makes its client as it is imported, and replay must need no key.
    """
    if not isinstance(collector, pytest.Module) or is_recording(collector.config):
        return nullcontext()
    if b"pytest_recprompt" in (source := collector.path.read_bytes()):
        from pytest_recprompt.cassettes.cassette import recorded_rankers
        from pytest_recprompt.files import path_name
        from pytest_recprompt.llm.secrets import stand_in_keys

        rankers = {"ranker", *recorded_rankers(cassettes_folder(collector.config))}
        with suppress(SyntaxError, ValueError):  # pytest reports them
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Name | ast.Attribute | ast.alias):
                    name = next(filter(None, map(vars(node).get, ("id", "attr", "name"))))
                    if name == "Ranker" or path_name(name) in rankers:
                        return stand_in_keys()
    return nullcontext()
