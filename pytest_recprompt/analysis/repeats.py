"""How much a cell's score moves between repeats, and with the relevant item's place."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

import msgspec
import numpy as np

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.analysis.stats.paired import paired_test
from pytest_recprompt.scores.metrics import Metric, metric_label
from pytest_recprompt.scores.results import CellId, Result, score_of

THIRDS = ("first", "middle", "last")
_MOST_NOTES = 6


class Position(msgspec.Struct, frozen=True):
    """The first metric where a shuffle put the relevant item in one third of the list."""

    third: str
    users: int
    score: float
    interval: tuple[float, float] | None


class Repeats(msgspec.Struct, frozen=True):
    prompt: str
    model: str | None
    dataset: str
    scores: dict[Metric, list[float]]
    """Each repeat's mean over users."""
    sd: dict[Metric, float]
    positions: list[Position]


def analyse_repeats(run: Run, cell: CellId, rows: Sequence[Result]) -> Iterator[Repeats]:
    """Yield the cell's figures, if it has several repeats of the same problems."""
    if all(row.repeat == 1 for row in rows):
        return
    runs, thirds = defaultdict(list), defaultdict(list)
    for row in rows:
        runs[row.repeat].append(row)
        # Only a shuffle's places are random: the dataset's own may say how hard a problem is.
        if row.shown_at and row.ranking:
            thirds[3 * (2 * row.shown_at - 1) // (2 * len(row.ranking))].append(row)
    if len(runs) < 2 or len({len(own) for own in runs.values()}) > 1:
        return
    scores = {
        metric: [fmean(_user_means(runs[repeat], metric, run.k)) for repeat in sorted(runs)]
        for metric in run.metrics
    }
    positions = []
    for third, name in enumerate(THIRDS):
        if means := _user_means(thirds[third], run.metrics[0], run.k):
            interval = paired_test(np.array(means)).interval
            positions.append(Position(name, len(means), fmean(means), interval))
    yield Repeats(*cell, scores, {name: stdev(own) for name, own in scores.items()}, positions)


def repeat_notes(run: Run, cells: Sequence[Repeats]) -> Iterator[str]:
    """Yield a sentence or two for each of the cells that vary most."""
    lead = run.metrics[0]
    for cell in sorted(cells, key=lambda one: -one.sd[lead])[:_MOST_NOTES]:
        note = (
            f"{CellId(cell.prompt, cell.model, cell.dataset)}: {metric_label(lead, run.k)} has an "
            f"SD of {cell.sd[lead]:.3f} from run to run, over {len(cell.scores[lead])} repeats."
        )
        if thirds := ", ".join(map(_position, cell.positions)):
            note += f" By the third of the list that held the relevant item: {thirds}."
        yield note
    if len(cells) > _MOST_NOTES:
        yield "The other cells vary no more than these. report.json has the repeats of all."


def _position(one: Position) -> str:
    error = f" ± {one.interval[1] - one.score:.3f}" if one.interval else ""
    return f"{one.third} {one.score:.3f}{error}"


def _user_means(rows: Sequence[Result], metric: Metric, k: int) -> list[float]:
    """Return each user's mean of their problems' means."""
    users: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        score = score_of(row, metric, k)
        assert score is not None
        users[row.user][row.id].append(score)
    return [fmean(map(fmean, users[user].values())) for user in sorted(users)]
