"""How much a cell's score moves between repeats, and with the relevant item's place."""

from collections.abc import Iterator, Sequence
from statistics import stdev

import msgspec
import numpy as np

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.analysis.stats.paired import paired_test
from pytest_recprompt.analysis.table import ScoreTable
from pytest_recprompt.scores.metrics import Metric, metric_label, score_range
from pytest_recprompt.scores.results import CellId, Result, candidate_count

THIRDS = ("first", "middle", "last")
_MOST_NOTES = 6


class Position(msgspec.Struct, frozen=True):
    """The first metric where a shuffle put the relevant item in one third of the list."""

    third: str
    users: int
    score: float
    interval: tuple[float, float] | None

    @property
    def error(self) -> str:
        """The interval as it follows the score. One that a limit has cut is given by its ends."""
        if not self.interval:
            return ""
        low, high = self.interval
        is_even = abs(low + high - 2 * self.score) < 1e-6
        return f" ± {high - self.score:.3f}" if is_even else f" ({low:.3f} to {high:.3f})"


class Repeats(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    dataset: str
    scores: dict[Metric, list[float]]
    """Each repeat's mean over users."""
    sd: dict[Metric, float]
    positions: list[Position]


def analyse_repeats(run: Run, cell: CellId, rows: ScoreTable) -> Iterator[Repeats]:
    """Yield the cell's figures, if it has several repeats of the same problems."""
    repeat, lead = rows.column("repeat"), run.metrics[0]
    runs = [rows.where(repeat == number) for number in np.unique(repeat)]
    if len(runs) < 2 or len(set(map(len, runs))) > 1:
        return
    scores = {metric: [part.mean(metric) for part in runs] for metric in run.metrics}
    positions = []
    for third, name in enumerate(THIRDS):
        if part := rows.where(rows.column(_third) == third):
            means = part.first_rows().by_user(part.by_problem(part.scores(lead)))
            test = paired_test(means, score_range(lead, run.k))
            positions.append(Position(name, test.users, test.difference, test.interval))
    yield Repeats(*cell, scores, {name: stdev(each) for name, each in scores.items()}, positions)


def _third(row: Result) -> int | None:
    # Only a shuffle's places are random: the dataset's own may say how hard a problem is.
    if not (row.shown_at and (size := candidate_count(row))):
        return None
    return 3 * (2 * row.shown_at - 1) // (2 * size)


def repeat_notes(run: Run, cells: Sequence[Repeats]) -> Iterator[str]:
    """Yield a sentence or two for each of the cells that vary most."""
    lead = run.metrics[0]
    for cell in sorted(cells, key=lambda cell: -cell.sd[lead])[:_MOST_NOTES]:
        note = (
            f"{CellId(cell.prompt, cell.model, cell.dataset)}: {metric_label(lead, run.k)} has an "
            f"SD of {cell.sd[lead]:.3f} from run to run, over {len(cell.scores[lead])} repeats."
        )
        if thirds := ", ".join(f"{p.third} {p.score:.3f}{p.error}" for p in cell.positions):
            note += f" By the third of the list that held the relevant item: {thirds}."
        yield note
    if len(cells) > _MOST_NOTES:
        yield "The other cells vary no more than these. report.json has the repeats of all."
