"""Collection: finding a file's cells and gates, and refusing a gate that would go unjudged."""

from collections.abc import Container, Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.options import cassettes_folder, is_recording
from pytest_recprompt.study.declarations import (
    Declaration,
    DeclaredGate,
    declared_gate,
    watch_declarations,
)
from pytest_recprompt.study.project import keys_for_import
from pytest_recprompt.text import printable

if TYPE_CHECKING:
    from pytest_recprompt.engine.job import Job
    from pytest_recprompt.study.design import Design


def design_of(item: pytest.Item) -> "Design":
    """Return the study of a cell's test or of a gate. Any other test has None."""
    design: Design = _marked(item, "design")
    return design


def job_of(item: pytest.Item) -> "Job | None":
    job: Job | None = _marked(item, "job")
    return job


def gate_of(item: pytest.Item) -> DeclaredGate | None:
    gate: DeclaredGate | None = _marked(item, "gate")
    return gate


def _marked(item: pytest.Item, name: str) -> Any:
    marks = (mark for mark in item.own_markers if mark.name == "recprompt")
    return next((mark.kwargs[name] for mark in marks if name in mark.kwargs), None)


class Collection:
    """Keeps every cell and gate of the collected files, whether or not it is selected."""

    def __init__(self, config: pytest.Config) -> None:
        config.add_cleanup((stack := ExitStack()).close)
        self._declarations = stack.enter_context(watch_declarations())
        self._made: list[pytest.Item] = []
        self._classes: list[pytest.Class] = []
        self._opened: set[pytest.Collector] = set()
        self.deselected: set[pytest.Item] = set()

    def all_tests(self) -> list[pytest.Item]:
        """Return the cells and gates, also of the classes that node ids have passed over."""
        while self._classes:
            if (collector := self._classes.pop()) not in self._opened:
                list(collector.collect())
        return self._made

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
        if not isinstance(collector, pytest.Module):
            return (yield)
        before = len(self._made)
        with ExitStack() as stack:
            if not is_recording(config := collector.config):
                stack.enter_context(keys_for_import(collector.path, cassettes_folder(config)))
            report = yield
        # A doctest's module is never opened, and nor is one that --lf passes over.
        if collector not in self._opened or not report.passed:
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
        declared = [made for made in self._declarations if made.namespace is vars(module.obj)]
        collected = set(map(gate_of, self.all_tests()[before:] if declared else ()))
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
        self.deselected.update(items)


def _is_lost(declaration: Declaration, collected: Container[object]) -> bool:
    gates = declaration.gates
    return not gates or not all(gate.is_judged or gate in collected for gate in gates)
