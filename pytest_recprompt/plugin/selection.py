"""What a selection of tests needs, and the list that the controller checks the run against."""

import hashlib
import json
import re
from collections.abc import Container, Iterator, Sequence

import msgspec
import pytest

# Private, but the only way to read -k, and a gate's marks, exactly as pytest does.
from _pytest.mark import KeywordMatcher
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from pytest_recprompt.analysis.run import CellRun, GateRun, Run, Shards
from pytest_recprompt.plugin.cells import (
    BROUGHT_IN,
    design_of,
    gate_of,
    job_of,
)
from pytest_recprompt.scores.results import CellId
from pytest_recprompt.study.declarations import DeclaredGate


class Selection(msgspec.Struct):
    runs: list[Run]
    brought_in: set[str]
    """The node ids of the tests that run only because the selected ones need them."""


def needed_tests(selected: Sequence[pytest.Item], made: Sequence[pytest.Item]) -> list[pytest.Item]:
    """Return the unselected tests of the gates' cells, and of the baseline beside every cell."""
    needed = {(design_of(item).name, cell) for item in selected for cell in _needed_cells(item)}
    present = {item.nodeid for item in selected}
    tests = {
        item.nodeid: item
        for item in made
        if (job := job_of(item)) and (design_of(item).name, job.id) in needed
    }
    return [item for nodeid, item in tests.items() if nodeid not in present]


def _needed_cells(item: pytest.Item) -> Iterator[CellId]:
    cells = []
    if job := job_of(item):
        cells = [job.id]
    elif (gate := gate_of(item)) and not _gate_run(item, gate).is_left_out:
        cells = list(gate.claim.cells())
        yield from cells
    for cell in cells:
        yield from design_of(item).counterparts(cell, design_of(item).baseline)


def is_excluded(item: pytest.Item) -> bool:
    """Return whether `--deselect`, or a word under a `not` in `-k` or `-m`, names this test."""
    option = item.config.getoption
    return (
        item.nodeid.startswith(tuple(option("deselect") or ()))
        or any(map(KeywordMatcher.from_item(item), _negated_words(option("keyword"))))
        or any(map(item.get_closest_marker, _negated_words(option("markexpr"))))
    )


def _negated_words(expression: str) -> Iterator[str]:
    enclosing, is_negated = [False], False
    for word in re.findall(r"[()]|[^\s()]+", expression):
        if word == "not":
            is_negated = not is_negated
            continue
        if word == "(":
            enclosing.append(is_negated)
        elif word == ")":
            enclosing.pop()
        elif is_negated and word not in ("and", "or"):
            yield word
        is_negated = enclosing[-1]


def shard(items: Sequence[pytest.Item], number: int, count: int) -> tuple[Shards, set[pytest.Item]]:
    """Return one machine's share, and the tests that it leaves to other shards or to the merge."""
    # In runs and not by turns: neighbours share a dataset, and calls that are then bought once.
    names = {
        item: (design_of(item).name, job.id.dataset, job.id.model or "", job.id.prompt)
        for item in items
        if (job := job_of(item))
    }
    cells = sorted(set(names.values()))
    ours = {cell for place, cell in enumerate(cells) if place * count // len(cells) == number - 1}
    selection = hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:12]
    others = {item for item, cell in names.items() if cell not in ours}
    return (
        Shards(numbers=[number], count=count, selection=selection),
        others | set(filter(gate_of, items)),
    )


def write_selection(
    items: Sequence[pytest.Item], shards: Shards | None, elsewhere: Container[pytest.Item]
) -> str:
    runs: dict[str, Run] = {}
    cells: dict[tuple[str, CellId], CellRun] = {}
    # Other plugins may shuffle the tests; the selection is the same in any order.
    for item in sorted(filter(design_of, items), key=lambda item: item.nodeid):
        if (study := design_of(item).name) not in runs:
            runs[study] = msgspec.structs.replace(design_of(item).new_run(), shards=shards)
            cells |= {(study, cell.id): cell for cell in runs[study].cells}
        if (job := job_of(item)) and item not in elsewhere:
            cells[study, job.id].tests.append(item.nodeid)
        elif gate := gate_of(item):
            runs[study].gates.append(_gate_run(item, gate))
    for run in runs.values():
        run.gates.sort(key=lambda gate: gate.location)
    brought_in = {item.nodeid for item in items if BROUGHT_IN in item.stash}
    selection = Selection([runs[name] for name in sorted(runs)], brought_in)
    return json.dumps(msgspec.to_builtins(selection))


def _gate_run(item: pytest.Item, declared: DeclaredGate) -> GateRun:
    path, *names = item.nodeid.split("::")
    location = path, declared.line - 1, ".".join(names)
    gate = GateRun(id=item.nodeid, claim=declared.claim, location=location)
    try:
        skip, xfail = evaluate_skip_marks(item), evaluate_xfail_marks(item)
    except (pytest.fail.Exception, TypeError) as error:
        raise pytest.UsageError(f"{item.nodeid}: {error}") from None
    if skip:
        gate.skip = skip.reason
    elif xfail and not item.config.getoption("runxfail"):
        gate.xfail, gate.strict, gate.run = xfail.reason, xfail.strict, xfail.run
    return gate
