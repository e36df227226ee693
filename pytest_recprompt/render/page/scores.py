"""The rows of the page's table of scores, each for one choice of its filters."""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_recprompt.analysis.breakdown import Difference, ScoreRow
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import MISSING, Entry, interval
from pytest_recprompt.text import percent, signed, usd


class Line(NamedTuple):
    row: ScoreRow
    model: str | None
    """It shows when this model is chosen."""
    for_all: bool
    """It shows when none is."""
    entries: list[Entry]


def score_lines(grid: Grid) -> Iterator[Line]:
    """A ranker has a line for each model, as it meets another baseline on each."""
    report = grid.report
    # A score on a few early users must not stand above those of the options that stayed in.
    stopped = {stop.option for stop in report.race.stops} if report.race else set()
    for row in sorted(
        report.scores,
        key=lambda row: ((row.prompt, row.model) in stopped, -row.scores[report.lead]),
    ):
        pooled = None if row.difference is None else Difference(row.difference, row.low, row.high)
        yield Line(row, row.model, True, _entries(report, row, pooled))
        for model in grid.hosts if row.model is None and grid.hosts[1:] else ():
            # A baseline that is itself a ranker is the same beside every model.
            change = row.by_model.get(model or "") if row.by_model else pooled
            yield Line(row, model, False, _entries(report, row, change))


def score_header(report: Report) -> list[str]:
    changes = ["change"] if report.race else ["change", "95% interval"]
    rest = ["USD per 1,000", "failed", "partial", "users"]
    return ["prompt", "model", *map(report.label, report.metrics), *changes, *rest]


def _entries(report: Report, row: ScoreRow, change: Difference | None) -> list[Entry]:
    bounds = Entry(interval(change.low, change.high), change.low) if change else MISSING
    return [
        Entry(row.prompt),
        Entry(row.model or "-"),
        *(Entry(f"{score:.3f}", score) for score in row.scores.values()),
        Entry(signed(change.difference), change.difference) if change else MISSING,
        *([] if report.race else [bounds]),
        Entry(usd(row.cost_per_1000), row.cost_per_1000),
        *(Entry(percent(rate), rate) for rate in (row.failure_rate, row.partial_rate)),
        Entry(f"{row.users:,}", row.users),
    ]
