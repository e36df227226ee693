"""A cell, as users' code gets it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pytest_recprompt.data.dataset import Dataset, DatasetFile
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scores.results import CellId, CellResult


@dataclass(eq=False, repr=False)
class Cell:
    """One (prompt, model, dataset) of a study. Each of the three has a `name`.

    A ranker stands in the prompt's place, and has no model.
    """

    prompt: Prompt | Ranker
    model: Model | None
    dataset: DatasetFile | Dataset
    _run: Callable[[], CellResult] | None = field(default=None, init=False)

    def run(self) -> CellResult:
        """Rank every problem's candidates, from the cassette or, when recording, with the model."""
        __tracebackhide__ = True
        if self._run is None:
            raise RecpromptError(
                "cell.run() works only inside a test that has @study.parametrize, with the "
                "recprompt plugin enabled. Elsewhere, use study.run()."
            )
        return self._run()

    def __repr__(self) -> str:
        return f"Cell({str(cell_id(self))!r})"


def cell_id(cell: Cell) -> CellId:
    return CellId(cell.prompt.name, cell.model.name if cell.model else None, cell.dataset.name)


@contextmanager
def runnable(cell: Cell, run: Callable[[], CellResult]) -> Iterator[None]:
    """Make `cell.run()` call this function, until the block ends."""
    cell._run = run
    try:
        yield
    finally:
        cell._run = None
