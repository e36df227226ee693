"""Telling cells and gates from other tests, by their `recprompt` mark and with no heavy import."""

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_recprompt.engine.job import Job, Mode
    from pytest_recprompt.study.declarations import DeclaredGate
    from pytest_recprompt.study.design import Design

BROUGHT_IN = pytest.StashKey[bool]()
"""Set on a cell's test that was not selected, but is needed by one that was."""

EXCLUDED = pytest.StashKey[bool]()
"""Set on such a test if the selection names it to leave it out, as `-k "not mine"` does."""


def design_of(item: pytest.Item) -> "Design":
    """None for a test that is neither a cell's nor a gate."""
    design: Design = _marked(item, "design")
    return design


def job_of(item: pytest.Item) -> "Job | None":
    job: Job | None = _marked(item, "job")
    return job


def gate_of(item: pytest.Item) -> "DeclaredGate | None":
    gate: DeclaredGate | None = _marked(item, "gate")
    return gate


def mode_of(item: pytest.Item) -> "Mode":
    """Nobody asked to pay again for a cell that was brought in, or at all for an excluded one."""
    mode: Mode = item.config.getoption("recprompt_record")
    if EXCLUDED in item.stash:
        return "none"
    return "new_episodes" if mode == "rewrite" and BROUGHT_IN in item.stash else mode


def _marked(item: pytest.Item, name: str) -> Any:
    marks = (mark for mark in item.own_markers if mark.name == "recprompt")
    return next((mark.kwargs[name] for mark in marks if name in mark.kwargs), None)
