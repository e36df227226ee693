"""The plugin's entry point. pytest loads it in every project, so it imports nothing heavy."""

import pytest

from pytest_recprompt.plugin.collection import Collection
from pytest_recprompt.plugin.judging import Judging
from pytest_recprompt.plugin.running import Running


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("recprompt", "prompts and LLMs for ranking recommendations")
    group.addoption(
        "--recprompt-record",
        choices=["none", "new_episodes", "rewrite"],
        default="none",
        help="none (the default) replays and never calls a model; new_episodes records the calls "
        "that are missing; rewrite records the selected cells anew.",
    )
    group.addoption(
        "--recprompt-out",
        metavar="DIR",
        help="Where reports go (default: reports/ in the rootdir).",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "recprompt: a cell or a gate of a study (set by the plugin)")
    collection = Collection()
    config.pluginmanager.register(collection, "recprompt-collection")
    config.pluginmanager.register(Running(config), "recprompt-running")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Judging(config, collection), "recprompt-judging")
