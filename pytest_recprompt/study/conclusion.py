"""What follows the last cell: filling in the run, accepted scores, and pruning."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.cassettes.calls import Header
from pytest_recprompt.cassettes.cassette import cassette_path, prune
from pytest_recprompt.cassettes.changes import edit
from pytest_recprompt.engine.job import CellOutput
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name
from pytest_recprompt.scores.accepted import ACCEPTED_FILE, accept, read_accepted
from pytest_recprompt.scores.results import CellId, Result
from pytest_recprompt.scores.titles import Titles
from pytest_recprompt.text import count

Outputs = Mapping[CellId, CellOutput]


def add_outputs(run: Run, outputs: Outputs) -> list[Result]:
    """Note in the run what each cell gave, and return all the rows, in the grid's order."""
    rows = []
    for cell in run.cells:
        if output := outputs.get(cell.id):
            cell.users, cell.problems = (result := output.result()).users, result.problems
            cell.shared_cost, cell.nothing_relevant = output.shared_cost, output.nothing_relevant
            cell.given_order, cell.chance = output.given_order, output.chance
            cell.shows_example, cell.conditions = output.shows_example, output.conditions
            run.held = output.held
            rows += output.rows
    for dataset, text in {
        (cell.dataset, one.titles) for cell, one in outputs.items() if one.titles
    }:
        run.add_titles(dataset, Titles.unpacked(text))
    run.add_conversations(one for output in outputs.values() for one in output.conversations)
    return rows


def accepted_path(cassettes: Path, study: str) -> Path:
    return cassettes / path_name(study) / ACCEPTED_FILE


def load_accepted(path: Path, run: Run, outputs: Outputs) -> None:
    """Hand each gate its accepted scores, or why there are none, and each cell its edit."""
    if not (gates := [gate for gate in run.gates if gate.claim.accepted]):
        return
    try:
        accepted = read_accepted(path)
    except RecpromptError as error:
        for gate in gates:
            gate.fault = str(error)
        return
    for gate in gates:
        references = dict.fromkeys(other for _, other in gate.claim.pairs)
        gate.accepted = [replace(accepted[c], header=Header()) for c in references if c in accepted]
        lacking = {(cell.prompt, cell.dataset) for cell in references if cell not in accepted}
        models = {cell.model for cell in accepted if (cell.prompt, cell.dataset) in lacking}
        gate.other_models = sorted(filter(None, models - {cell.model for cell in references}))
    others = dict(pair for gate in reversed(gates) for pair in gate.claim.pairs)
    for cell in run.cells:
        if cell.id in outputs and others.get(cell.id) in accepted:
            old, new = accepted[others[cell.id]].header, outputs[cell.id].header
            cell.edit = edit(old, new, with_text=run.held != "none")


def accept_cells(
    cassettes: Path, run: Run, outputs: Outputs, selected: Collection[CellId]
) -> tuple[list[str], set[CellId]]:
    """Store the scores of the selected cells that passed. Returns lines, and the refused cells."""
    path = accepted_path(cassettes, run.study)
    passed = {cell: outputs[cell] for cell in _passed(run) if cell in selected}
    results = {cell: (output.result(), output.left_out) for cell, output in passed.items()}
    headers = {cell: output.header for cell, output in passed.items()}
    conditions = {cell: output.conditions for cell, output in passed.items()}
    refused = accept(path, results, run.k, headers, conditions) if results else {}
    line = f"Accepted the scores of {count(len(passed) - len(refused), 'cell')} in {path}."
    if rest := len(selected) - len(passed):
        line += f" Left {rest:,} as before: a cell must pass, in a run that finishes."
    if brought_in := sum(bool(cell.tests) for cell in run.cells) - len(selected):
        line += f" Left {brought_in:,} that the selection only brought in."
    errors = [f"error: {cell} was not accepted. {why}" for cell, why in refused.items()]
    return [line, *errors], set(refused)


def prune_cells(
    cassettes: Path, run: Run, outputs: Outputs, spared: Collection[CellId]
) -> Iterator[str]:
    """Drop the unused calls of the cells that passed, and say what was done."""
    paths = {cell.id: cassette_path(cassettes, run.study, *cell.id) for cell in run.cells}
    unused = {cell: keys for cell, one in outputs.items() if (keys := one.unused) is not None}
    cells = [cell for cell in _passed(run) if cell in unused and cell not in spared]
    pruned = sum(prune(paths[cell], set(unused[cell])) for cell in cells if paths[cell].exists())
    yield f"Pruned {count(pruned, 'unused call')}."
    if kept := sum(bool(keys) for cell, keys in unused.items() if cell not in cells):
        yield f"Left {count(kept, 'cell')} unpruned: a cell must pass, and hold against ACCEPTED."
    folder = cassettes / path_name(run.study)
    if others := sorted(set(folder.glob("*/*/*.jsonl")) - set(paths.values())):
        yield "These belong to no cell of the study as it is now. Delete any that you do not need:"
        yield from (f"  {path}" for path in others)


def _passed(run: Run) -> list[CellId]:
    return [cell.id for cell in run.cells if cell.status == "passed" and not run.stopped]
