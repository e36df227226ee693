"""The plugin's entry point. pytest loads it in every project, so it imports nothing heavy."""

import sys
from collections.abc import Generator, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING

import pytest

from pytest_recprompt.plugin import options
from pytest_recprompt.plugin.collection import Collection, design_of
from pytest_recprompt.plugin.controller import Controller, Exchange, withdraw_reports

if TYPE_CHECKING:
    from pytest_recprompt.study.evaluator import Evaluator

_EVALUATOR = pytest.StashKey["Evaluator"]()


class _WithoutAssertRewriting:
    """Has Python itself import this package's modules, from the bytecode that pip compiled.

    pytest would compile each module of a plugin anew, to rewrite its asserts. On a new machine,
    as in CI, that adds half to the time of a short run.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_recprompt.") else None

    def uninstall(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    sys.meta_path.insert(0, finder := _WithoutAssertRewriting())
    early_config.add_cleanup(finder.uninstall)
    try:
        return (yield)
    except BaseException:
        withdraw_reports(early_config)
        raise


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if config.getoption("recprompt_plan") or config.getoption("recprompt_batch"):
        config.option.numprocesses = 0  # one process must see which cells share calls
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "recprompt: a cell or a gate of a study (set by the plugin)")
    register = config.pluginmanager.register
    register(Collection(config), "recprompt-collection")
    if options.is_recording(config):
        # litellm's own types set this off, and users can do nothing about it.
        config.addinivalue_line("filterwarnings", "ignore:.*`ReadOnly` qualifier")
    if hasattr(config, "workerinput"):
        return
    options.check_options(config)
    if (is_plan := config.getoption("recprompt_plan")) or config.getoption("recprompt_batch"):
        from pytest_recprompt.plugin.without_tests import WithoutTests

        register(WithoutTests(_evaluator(config), is_plan=is_plan), "recprompt-without-tests")
        return
    register(Controller(config, partial(_evaluator, config)), "recprompt-controller")
    register(Exchange(), "recprompt-exchange")
    if options.is_recording(config):
        from pytest_recprompt.plugin.recording import Recording

        register(Recording(config, _evaluator(config).coordinator), "recprompt-recording")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Load the rest of the plugin, if the run has a cell or a gate."""
    plugins = config.pluginmanager
    if any(map(design_of, items)) and not plugins.has_plugin("recprompt-running"):
        from pytest_recprompt.plugin.cells import Running

        collection = plugins.get_plugin("recprompt-collection")
        assert collection
        plugins.register(Running(config, collection, _evaluator(config)), "recprompt-running")


def _evaluator(config: pytest.Config) -> "Evaluator":
    """Return this process's evaluator. A project with no study never makes one."""
    if _EVALUATOR not in config.stash:
        from pytest_recprompt.study.evaluator import Evaluator

        option, coordinator = config.getoption, None
        if options.is_recording(config) and hasattr(config, "workerinput"):
            from pytest_recprompt.plugin.recording import remote_coordinator

            coordinator = remote_coordinator(config)
        config.stash[_EVALUATOR] = Evaluator(
            config.rootpath,
            option("recprompt_record"),
            option("recprompt_budget"),
            option("recprompt_batch"),
            cassettes=options.cassettes_folder(config),
            accepted=options.accepted_folder(config),
            held=option("recprompt_conversations"),
            coordinator=coordinator,
        )
    return config.stash[_EVALUATOR]
