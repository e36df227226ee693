"""Telling cells and gates from other tests, by their `recprompt` mark and with no heavy import."""

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_recprompt.analysis.gates.claims import Claim
    from pytest_recprompt.plugin.cell import Cell
    from pytest_recprompt.plugin.study import Study

BROUGHT_IN = pytest.StashKey[bool]()
"""Set on a cell's test that was not selected, but is needed by one that was."""

EXPECTATIONS = "__recprompt_expectations__"
"""The global in which a module lists its `study.expect(...)` calls."""


def marked(item: pytest.Item, name: str) -> Any:
    marks = (mark for mark in item.own_markers if mark.name == "recprompt")
    return next((mark.kwargs[name] for mark in marks if name in mark.kwargs), None)


def study_of(item: pytest.Item) -> "Study":
    study: Study = marked(item, "study")
    return study


def cell_of(item: pytest.Item) -> "Cell | None":
    cell: Cell | None = marked(item, "cell")
    return cell


def claim_of(item: pytest.Item) -> "Claim | None":
    claim: Claim | None = marked(item, "claim")
    return claim


def wants_rewrite(item: pytest.Item) -> bool:
    """Nobody asked to pay again for a cell that was only brought in."""
    return item.config.getoption("recprompt_record") == "rewrite" and BROUGHT_IN not in item.stash
