"""What recording the selected cells would call and cost. Nothing is called."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks
from vcr.record_mode import RecordMode

from pytest_recprompt.cassettes.calls import cost_of, read_recording
from pytest_recprompt.cassettes.cassette import CallCassette, partial_path
from pytest_recprompt.cassettes.library import Library, Shelf
from pytest_recprompt.cassettes.rewrites import Rewrites
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.engine.ranker_run import count_missing_requests
from pytest_recprompt.engine.rehearsal import Counting, Tally
from pytest_recprompt.engine.rehearsing import count_missing
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Price
from pytest_recprompt.llm.prices import budget_price
from pytest_recprompt.plugin.cell import Cell
from pytest_recprompt.plugin.datasets import problems_of
from pytest_recprompt.plugin.marks import cell_of, study_of, wants_rewrite
from pytest_recprompt.plugin.paths import cassette_name, cassette_path, cassettes_folder, shortened
from pytest_recprompt.text import listed


class Forecast(NamedTuple):
    cell: str
    model: str
    tally: Tally
    cost: float | None
    error: str | None = None


def forecasts(config: pytest.Config, items: Sequence[pytest.Item]) -> Iterator[Forecast]:
    library = Library(cassettes_folder(config))
    replaced = set(Rewrites(cassettes_folder(config)).replaced())
    planned: dict[str, int] = {}
    for item, cell in _cells_to_run(items):
        study = study_of(item)
        name, path = f"{study.name}: {cell._id}", cassette_path(config, study.name, cell._id)
        rewrite = wants_rewrite(item)
        anew = rewrite and cassette_name(config, path) not in replaced
        try:
            cassette = CallCassette(path, RecordMode.NONE) if anew else CallCassette.replay(path)
            for call in read_recording(partial_path(path)).calls:
                cassette.record(call)
            problems = problems_of(item, cell)
            if isinstance(cell.prompt, Ranker):
                tally = count_missing_requests(cell.prompt, problems, cassette)
            else:
                prompt, model = cell._with_model()
                counting = Counting(model, Shelf(library, path), None if rewrite else planned)
                tally = count_missing(prompt, model, problems, cassette, counting)
        except RecpromptError as error:
            yield Forecast(name, lane_of(cell), Tally(), None, shortened(config, error))
        else:
            price = _price(cell) if tally.calls else None
            cost = cost_of(tally.input_tokens, tally.output_tokens, price)
            yield Forecast(name, lane_of(cell), tally, cost)


def lane_of(cell: Cell) -> str:
    """Whose limits and bill a cell's calls count towards."""
    if not (model := cell.model):
        return f"{cell.prompt.name} (a ranker)"
    return model.name if model.id == model.name else f"{model.name} ({model.id})"


def _price(cell: Cell) -> Price | None:
    if isinstance(cell.prompt, Ranker):
        return cell.prompt._price
    return budget_price(cell._with_model()[1])


def check_prices(items: Sequence[pytest.Item]) -> None:
    unpriced = [cell for _, cell in _cells_to_run(items) if _price(cell) is None]
    if unknown := sorted({(cell.model or cell.prompt).name for cell in unpriced}):
        raise pytest.UsageError(
            f"--recprompt-budget cannot hold for {listed(unknown)}: the price is unknown. Give "
            "each a price=(input, output) in USD per million tokens, or (0, 0) if it is free."
        )


def _cells_to_run(items: Sequence[pytest.Item]) -> list[tuple[pytest.Item, Cell]]:
    """Each once, however many tests it has."""
    found: dict[Cell, pytest.Item] = {}
    for item in items:
        if (cell := cell_of(item)) and not _is_left_out(item):
            found[cell] = item if cell not in found or wants_rewrite(item) else found[cell]
    return [(item, cell) for cell, item in found.items()]


def _is_left_out(item: pytest.Item) -> bool:
    with suppress(pytest.fail.Exception, TypeError):  # a bad mark is for its own test to report
        xfail = evaluate_xfail_marks(item)
        not_run = xfail and not xfail.run and not item.config.getoption("runxfail")
        return bool(evaluate_skip_marks(item) or not_run)
    return False
