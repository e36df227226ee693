"""The selected tests: the cells that they bring in, a shard's share, and what may be paid for."""

import hashlib
import json
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import pytest

# Private, but the only way to read -k, and a gate's marks, exactly as pytest does.
from _pytest.mark import KeywordMatcher
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from pytest_recprompt.analysis.run import CellRun, GateRun, Run, Shards
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.collection import Collection, design_of, gate_of, job_of
from pytest_recprompt.plugin.options import is_recording, shortened
from pytest_recprompt.scores.accepted import read_accepted
from pytest_recprompt.scores.results import CellId
from pytest_recprompt.study.declarations import DeclaredGate
from pytest_recprompt.study.evaluator import Evaluator
from pytest_recprompt.text import printable

BROUGHT_IN = pytest.StashKey[bool]()
"""Set on a cell's test that was not selected, but is needed by one that was."""
EXCLUDED = pytest.StashKey[bool]()
"""Set on such a test if the selection names it to leave it out, as `-k "not mine"` does."""


class Selection(msgspec.Struct):
    """The cells and gates that the controller expects of a run."""

    runs: list[Run]
    brought_in: set[str]
    """The node ids of the tests that run only because the selected ones need them."""


def select(session: pytest.Session, collection: Collection, evaluator: Evaluator) -> str:
    """Add the tests that the selected ones need, drop other shards', and return the selection."""
    config, items = session.config, session.items
    if needed := _needed_tests(items, collection.all_tests()):
        _bring_in(session, needed, collection.deselected)
    if is_recording(config):
        _check_before_paying(session, evaluator)
    shards, elsewhere = None, set[pytest.Item]()
    if shard := config.getoption("recprompt_shard"):
        shards, elsewhere = _shard(items, *shard)
    selection = _selection_text(items, shards, elsewhere)
    if elsewhere:
        config.hook.pytest_deselected(items=[item for item in items if item in elsewhere])
        items[:] = [item for item in items if item not in elsewhere]
    return selection


def _bring_in(session: pytest.Session, needed: list[pytest.Item], seen: set[pytest.Item]) -> None:
    """Add tests to the run. `seen` are those that the terminal has counted, as deselected."""
    # Each goes before its file's first test, so that the file's fixtures are set up once.
    by_file: dict[object, list[pytest.Item]] = {}
    for item in needed:
        item.stash[BROUGHT_IN] = True
        if _is_excluded(item):
            item.stash[EXCLUDED] = True
        by_file.setdefault(item.path, []).append(item)
    ordered = [test for item in session.items for test in (*by_file.pop(item.path, ()), item)]
    session.items[:] = ordered + [item for rest in by_file.values() for item in rest]

    # Keep the terminal's counts of collected and deselected tests true.
    if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
        deselected = terminal.stats.pop("deselected", [])
        if deselected := [item for item in deselected if BROUGHT_IN not in item.stash]:
            terminal.stats["deselected"] = deselected
        uncounted: list[Any] = list(set(needed) - seen)
        terminal.pytest_collectreport(pytest.CollectReport("", "passed", None, uncounted))


def _check_before_paying(session: pytest.Session, evaluator: Evaluator) -> None:
    """Refuse accepted scores that cannot be read, and a budget that cannot hold."""
    config, items = session.config, list(filter(design_of, session.items))
    accepts = config.getoption("recprompt_accept")
    held = (item for item in items if accepts or ((gate := gate_of(item)) and gate.claim.accepted))
    try:
        for study in sorted({design_of(item).name for item in held}):
            read_accepted(evaluator.accepted_file(study))
        evaluator.check_prices(jobs_to_record(items), "--recprompt-budget")
    except RecpromptError as error:
        raise pytest.UsageError(printable(shortened(config, error))) from None


def mode_of(item: pytest.Item) -> Mode:
    """Return a test's record mode. One that was brought in buys nothing again."""
    mode: Mode = item.config.getoption("recprompt_record")
    if EXCLUDED in item.stash:
        return "none"
    return "new_episodes" if mode == "rewrite" and BROUGHT_IN in item.stash else mode


def jobs_to_record(items: Sequence[pytest.Item]) -> dict[Job, Mode]:
    """Return each cell that recording may pay for, once however many tests it has."""
    jobs: dict[Job, Mode] = {}
    for item in items:
        if (job := job_of(item)) and EXCLUDED not in item.stash and not is_skipped(item):
            jobs[job] = "rewrite" if jobs.get(job) == "rewrite" else mode_of(item)
    return jobs


def is_skipped(item: pytest.Item) -> bool:
    with suppress(pytest.fail.Exception, TypeError):  # a bad mark is for its own test to report
        xfail = evaluate_xfail_marks(item)
        not_run = xfail and not xfail.run and not item.config.getoption("runxfail")
        return bool(evaluate_skip_marks(item) or not_run)
    return False


def _needed_tests(
    selected: Sequence[pytest.Item], made: Sequence[pytest.Item]
) -> list[pytest.Item]:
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
    cells = [job.id] if (job := job_of(item)) else []
    if (gate := gate_of(item)) and not _gate_run(item, gate).is_left_out:
        cells = list(gate.claim.cells())
        yield from cells
    for cell in cells:
        yield from design_of(item).counterparts(cell, design_of(item).baseline)


def _is_excluded(item: pytest.Item) -> bool:
    """Return whether `--deselect`, or a word under a `not` in `-k` or `-m`, names this test."""
    option = item.config.getoption
    return (
        item.nodeid.startswith(tuple(option("deselect") or ()))
        or any(map(KeywordMatcher.from_item(item), _negated_words(option("keyword"))))
        or any(map(item.get_closest_marker, _negated_words(option("markexpr"))))
    )


def _negated_words(expression: str) -> Iterator[str]:
    """Yield the words that stand under an odd number of `not`, as b does in "a and not b"."""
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


def _shard(
    items: Sequence[pytest.Item], number: int, total: int
) -> tuple[Shards, set[pytest.Item]]:
    """Return one machine's share, and the tests that it leaves to other shards or to the merge."""
    # In runs and not by turns: neighbours share a dataset, and calls that are then bought once.
    names = {
        item: (design_of(item).name, job.id.dataset, job.id.model or "", job.id.prompt)
        for item in items
        if (job := job_of(item))
    }
    cells = sorted(set(names.values()))
    ours = {cell for place, cell in enumerate(cells) if place * total // len(cells) == number - 1}
    selection = hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:12]
    others = {item for item, cell in names.items() if cell not in ours}
    return (
        Shards(numbers=[number], count=total, selection=selection),
        others | set(filter(gate_of, items)),
    )


def _selection_text(
    items: Sequence[pytest.Item], shards: Shards | None, elsewhere: Container[pytest.Item]
) -> str:
    """Return the `Selection` as JSON, less the cells' tests that run `elsewhere`."""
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
