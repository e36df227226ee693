"""What a selection of tests needs, and the plan that the controller checks a run against."""

import json
from collections.abc import Container, Iterator, Sequence

import msgspec
import pytest

# Private, but the only way to give a gate's marks exactly the meaning that other tests' have.
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from pytest_recprompt.analysis.gates.claims import Claim
from pytest_recprompt.analysis.run import CellRun, GateRun, Run, Shards
from pytest_recprompt.plugin.marks import BROUGHT_IN, cell_of, claim_of, marked, study_of
from pytest_recprompt.scores.results import CellId


class Plan(msgspec.Struct):
    runs: list[Run]
    brought_in: set[str]
    """Node ids."""


def needed_tests(selected: Sequence[pytest.Item], made: Sequence[pytest.Item]) -> list[pytest.Item]:
    """The tests, not yet selected, of the gates' cells and of the Baseline beside every cell."""
    needed = {(study_of(item).name, cell) for item in selected for cell in _needed_cells(item)}
    present = {item.nodeid for item in selected}
    tests = {
        item.nodeid: item
        for item in made
        if (cell := cell_of(item)) and (study_of(item).name, cell._id) in needed
    }
    return [item for nodeid, item in tests.items() if nodeid not in present]


def _needed_cells(item: pytest.Item) -> Iterator[CellId]:
    cells = []
    if cell := cell_of(item):
        cells = [cell._id]
    elif (claim := claim_of(item)) and not _gate_run(item, claim).is_left_out:
        cells = list(claim.cells())
        yield from cells
    for one in cells:
        study = study_of(item)
        yield from study._counterparts(one, study._baseline.name)


def write_plan(
    items: Sequence[pytest.Item], shards: Shards | None, elsewhere: Container[pytest.Item]
) -> str:
    runs: dict[str, Run] = {}
    cells: dict[tuple[str, CellId], CellRun] = {}
    for item in items:
        if not (study := study_of(item)):
            continue
        if study.name not in runs:
            grid = [CellRun(**cell._asdict()) for cell in study._cells]
            cells |= {(study.name, cell.id): cell for cell in grid}
            baseline = study._baseline.name
            runs[study.name] = Run(
                study=study.name, k=study.k, baseline=baseline, cells=grid, shards=shards
            )
        if (cell := cell_of(item)) and item not in elsewhere:
            cells[study.name, cell._id].tests.append(item.nodeid)
        elif claim := claim_of(item):
            runs[study.name].gates.append(_gate_run(item, claim))
    # Other plugins may shuffle the tests; the plan is the same in any order.
    for planned in cells.values():
        planned.tests.sort()
    for run in runs.values():
        run.gates.sort(key=lambda gate: (gate.location, gate.id))
    brought_in = {item.nodeid for item in items if BROUGHT_IN in item.stash}
    return json.dumps(msgspec.to_builtins(Plan([runs[name] for name in sorted(runs)], brought_in)))


def _gate_run(item: pytest.Item, claim: Claim) -> GateRun:
    path, *names = item.nodeid.split("::")
    gate = GateRun(
        id=item.nodeid, claim=claim, location=(path, marked(item, "line"), ".".join(names))
    )
    try:
        skip, xfail = evaluate_skip_marks(item), evaluate_xfail_marks(item)
    except (pytest.fail.Exception, TypeError) as error:
        raise pytest.UsageError(f"{item.nodeid}: {error}") from None
    if skip:
        gate.skip = skip.reason
    elif xfail and not item.config.getoption("runxfail"):
        gate.xfail, gate.strict, gate.run = xfail.reason, xfail.strict, xfail.run
    return gate
