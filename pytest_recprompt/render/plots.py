"""What each figure shows, as plain data. Equal data give equal files."""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_recprompt.analysis.answer import frontier
from pytest_recprompt.render.grid import RANKERS, Grid
from pytest_recprompt.render.sentences import cost_unit


class Difference(NamedTuple):
    prompt: str
    mean: float
    interval: tuple[float, float] | None
    is_significant: bool
    by_model: dict[int, float]


class DifferencePlot(NamedTuple):
    metric: str
    baseline: str
    models: list[str]
    rows: list[Difference]


class Point(NamedTuple):
    prompt: str
    model: int
    cost: float
    score: float
    interval: tuple[float, float] | None


class CostPlot(NamedTuple):
    metric: str
    unit: str
    baseline: str
    models: list[str]
    points: list[Point]
    frontier: list[int]
    """The places in `points` of those that score higher than everything cheaper, by cost."""
    chance: float | None
    unpriced: int


class HistoryPanel(NamedTuple):
    title: str
    measure: str
    commits: list[str]
    lines: dict[str, list[tuple[int, float | None, bool]]]
    """By cell: a place in `commits`, the value there, and whether the line breaks before it."""


class HistoryPlot(NamedTuple):
    panels: list[HistoryPanel]


Plot = DifferencePlot | CostPlot | HistoryPlot


def plots(grid: Grid) -> Iterator[tuple[str, Plot]]:
    """Yield each figure's name and data. A model is its place in `models`, the same in all."""
    report, answer = grid.report, grid.report.answer
    metric, models = report.label(report.lead), [model or RANKERS for model in grid.models]
    if rows := sorted(_differences(grid), key=lambda row: -row.mean):
        yield "differences", DifferencePlot(metric, report.baseline, models, rows)
    if not answer or not (priced := [o for o in answer.options if o.cost_per_1000 is not None]):
        return
    best = {option.model: option for option in reversed(priced)}
    kept = [
        option
        for option in priced
        if option is best[option.model] or option.prompt == report.baseline
    ]
    for name, options in {"accuracy-and-cost": priced, "best-prompts": kept}.items():
        points = [
            Point(o.prompt, grid.models.index(o.model), o.cost_per_1000 or 0, o.score, o.interval)
            for o in options
        ]
        edge = [options.index(option) for option in frontier(options)]
        labels = metric, cost_unit(report), report.baseline, models
        yield (
            name,
            CostPlot(*labels, points, edge, answer.chance, len(answer.options) - len(priced)),
        )


def _differences(grid: Grid) -> Iterator[Difference]:
    for prompt, row in grid.paired.items():
        by_model = {
            number: scores.difference
            for number, model in enumerate(grid.models)
            if len(grid.hosts) > 1 and model and (scores := grid.row(prompt, model))
            if scores.difference is not None
        }
        interval = None if row.low is None or row.high is None else (row.low, row.high)
        yield Difference(prompt, row.difference, interval, bool(row.sign), by_model)
