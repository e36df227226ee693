"""Storing a run's scores as ACCEPTED, and handing the gates theirs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pytest

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import file_lock, path_name
from pytest_recprompt.plugin.paths import cassettes_folder, shortened
from pytest_recprompt.scores.accepted import (
    ACCEPTED_FILE,
    AcceptedCell,
    read_accepted,
    write_accepted,
)
from pytest_recprompt.scores.results import CellId, CellResult, Result
from pytest_recprompt.text import count


def accept(config: pytest.Config, run: Run, rows: Sequence[Result], brought_in: set[str]) -> str:
    """Store the cells that were selected, or that a selected gate holds to ACCEPTED."""
    gates = [gate for gate in run.gates if gate.claim.accepted and not gate.is_left_out]
    held = {cell for gate in gates for cell in gate.claim.cells()}
    wanted = [
        cell
        for cell in run.cells
        if cell.tests and (cell.id in held or not brought_in.issuperset(cell.tests))
    ]
    results: dict[CellId, list[Result]] = defaultdict(list)
    for row in rows:
        results[CellId(row.prompt, row.model, row.dataset)].append(row)
    new = {
        cell.id: AcceptedCell.of(cell.id, CellResult(results[cell.id], cell.shared_cost), run.k)
        for cell in wanted
        if cell.status == "passed" and not run.stopped
    }
    path = _accepted_path(cassettes_folder(config), run)
    if new:
        with file_lock(path):
            write_accepted(path, (read_accepted(path) | new).values())
    rest = len(wanted) - len(new)
    return f"Accepted the scores of {count(len(new), 'cell')} in {path}." + (
        f" Left {rest:,} as before: a cell must pass, in a run that finishes." if rest else ""
    )


def load_accepted(config: pytest.Config, run: Run) -> None:
    if not (gates := [gate for gate in run.gates if gate.claim.accepted]):
        return
    folder = cassettes_folder(config)
    if other := config.getoption("recprompt_accepted"):
        folder = config.invocation_params.dir / other
        folder = folder / "cassettes" if (folder / "cassettes").is_dir() else folder
    try:
        accepted = read_accepted(_accepted_path(folder, run))
    except RecpromptError as error:
        for gate in gates:
            gate.fault = shortened(config, error)
        return
    for gate in gates:
        references = dict.fromkeys(other for _, other in gate.claim.pairs)
        gate.accepted = [accepted[cell] for cell in references if cell in accepted]


def _accepted_path(cassettes: Path, run: Run) -> Path:
    return cassettes / path_name(run.study) / ACCEPTED_FILE
