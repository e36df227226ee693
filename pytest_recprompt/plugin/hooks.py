"""The plugin's entry point. pytest loads it in every project, so it imports nothing heavy."""

from collections.abc import Generator

import pytest

from pytest_recprompt.plugin.cells import Running, evaluator_of
from pytest_recprompt.plugin.collection import Collection
from pytest_recprompt.plugin.controller import Controller, withdraw_reports
from pytest_recprompt.plugin.options import add_options, check_options, is_recording


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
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
    register(collection := Collection(config), "recprompt-collection")
    register(Running(), "recprompt-running")
    if is_recording(config):  # litellm's own types set this off, and users can do nothing about it
        config.addinivalue_line("filterwarnings", "ignore:.*`ReadOnly` qualifier")
    if hasattr(config, "workerinput"):
        return
    check_options(config)
    if (is_plan := config.getoption("recprompt_plan")) or config.getoption("recprompt_batch"):
        from pytest_recprompt.plugin.without_tests import WithoutTests

        register(WithoutTests(is_plan=is_plan), "recprompt-without-tests")
        return
    register(Controller(config, collection), "recprompt-controller")
    if is_recording(config):
        from pytest_recprompt.plugin.recording import Recording

        register(Recording(config, evaluator_of(config).coordinator), "recprompt-recording")
