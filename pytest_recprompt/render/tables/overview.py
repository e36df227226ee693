"""The tables that sum a study up: its options by score, how a race went, and its models."""

import json
import math
from collections.abc import Iterator, Sequence

from pytest_recprompt.analysis.breakdown import ScoreRow
from pytest_recprompt.analysis.run import Stop, StopReason
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import MISSING, Entry, Table, change_texts, number
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import option_name
from pytest_recprompt.text import count, percent, usd, without_middle

_MOST_DATASETS = 4
_CHANCE, _BLANK = "(chance)", Entry("")
_WHY_STOPPED: dict[StopReason, str] = {
    "behind": "",
    "margin": ", which is outside the margin",
    "no_cheaper": ", and is no cheaper",
    "dearer": ", and a cheaper option is within the margin",
}
_DEFAULT_TEMPERATURE = "A default temperature is not sent to a model that refuses one."


def leaders_table(grid: Grid) -> Table:
    """Return the one table of the short outputs: every option, the highest score first."""
    report = grid.report
    rows = sorted(grid.options, key=lambda row: -row.scores[report.lead])
    models, sizes = [model for model in grid.models if model], {row.users for row in rows}

    labels = [("prompt", [_name(row.prompt) for row in rows])]
    if len(models) > 1:
        labels.append(("model", [_name(row.model or "") for row in rows]))
    scores = [(report.label(metric), _scores(grid, rows, metric)) for metric in report.metrics]
    datasets = grid.datasets if 1 < len(grid.datasets) <= _MOST_DATASETS else []
    columns = [*labels, *scores]
    columns.append(("USD/1k", [Entry(usd(row.cost_per_1000)) for row in rows]))
    columns.append(("failed", [Entry(percent(row.failure_rate)) for row in rows]))
    if len(sizes) > 1:
        columns.append(("users", [Entry(f"{row.users:,}") for row in rows]))

    title = count(min(sizes), "user") if len(sizes) == 1 else "Scores"
    title += f" on {_name(models[0]).text}" if len(models) == 1 else ""
    if any(row.difference is not None for row in rows):
        title += f", with the change in {report.label(report.lead)} from {report.baseline}"
        changes = [("", "") if row.difference is None else change_texts(row) for row in rows]
        columns.append(("change", [Entry(change) for change, _ in changes]))
        columns.append(("95% interval", [Entry(bounds) for _, bounds in changes]))
    optional = [*range(len(labels) + 1, len(labels) + len(scores))][::-1]
    optional += range(len(columns), len(columns) + len(datasets))[::-1]
    columns += [(name, _scores(grid, rows, report.lead, name)) for name in datasets]

    lines = [list(line) for line in zip(*(entries for _, entries in columns), strict=True)]
    weights = [row.scores[report.lead] for row in rows]
    if report.lead in (chance := report.chance or {}):
        line = [Entry(_CHANCE), *[_BLANK] * (len(labels) - 1)]
        line += (
            Entry(f"{chance[name]:.3f}") if name in chance else _BLANK for name in report.metrics
        )
        place = sum(score >= chance[report.lead] for score in weights)
        lines.insert(place, line + [_BLANK] * (len(columns) - len(line)))
        weights.insert(place, math.inf)
    header = [name for name, _ in columns]
    return Table(
        "leaders", title, "", header, lines, len(labels), weights=weights, optional=optional
    )


def legend(grid: Grid) -> Iterator[str]:
    """Yield the sentences that explain the table of scores."""
    report = grid.report
    if report.wilcoxon:
        yield sentences.marks_legend(report)
    if len({test.model for test in report.wilcoxon if test.prompt in grid.rankers}) > 1:
        yield "A ranker is marked only where the difference holds on every model."
    if grid.paired:
        yield from sentences.changes_legend(grid)
    if 1 < len(grid.datasets) <= _MOST_DATASETS and not report.race:
        yield f"The columns named after datasets show {report.label(report.lead)}."
    yield from sentences.clicks_meaning(report)
    yield from sentences.means_over_users(report)
    yield from sentences.chance_scores(report)
    if any(cell.cost is not None for cell in report.cells):
        total = "" if report.cost is None else f" These cells cost {usd(report.cost)} USD in all."
        yield f"USD/1k is the cost of 1,000 {report.unit}s.{total}"


def _name(text: str) -> Entry:
    return Entry(without_middle(text, 80))


def _scores(
    grid: Grid, rows: Sequence[ScoreRow], metric: Metric, dataset: str = "all"
) -> list[Entry]:
    parts = ((row, grid.row(row.prompt, row.model, dataset)) for row in rows)
    return [
        Entry(f"{part.scores[metric]:.3f}", mark=grid.mark(row.prompt, row.model, metric, dataset))
        if part
        else _BLANK
        for row, part in parts
    ]


def race_table(grid: Grid) -> Iterator[Table]:
    report = grid.report
    if not (race := report.race):
        return
    stops = {(stop.prompt, stop.model): stop for stop in race.stops}
    ran = [row for option in (*race.still_in, *stops) if (row := grid.row(*option))]
    ran.sort(key=lambda r: ((r.prompt, r.model) in stops, -r.users, -r.scores[report.lead]))
    rows, goes_on = [], "not stopped" if race.finished else "still in"
    for row in ran:
        stop = stops.get(option := (row.prompt, row.model))
        words = Entry(option_name(option)), Entry(_outcome(stop) if stop else goes_on)
        users, cost = number((stop or race).users, ","), row.cost_per_1000
        rows.append([*words, users, number(row.scores[report.lead]), Entry(usd(cost), cost)])
    yield Table(
        "race",
        "When and why each option of the race stopped",
        "Scores can be compared only between options that have as many users. A gap between two "
        "options is measured on the users that both have. "
        f"The margin is {race.margin:g}. USD/1k is the cost of 1,000 {report.unit}s.",
        ["option", "outcome", "users", report.label(report.lead), "USD/1k"],
        rows,
        labels=2,
    )


def _outcome(stop: Stop) -> str:
    return f"stopped {stop.gap:.3f} behind {option_name(stop.rival)}{_WHY_STOPPED[stop.why]}"


def model_table(grid: Grid) -> Iterator[Table]:
    models, rows = grid.report.models, []
    for model in models:
        settings = [
            f"{name}={json.dumps(value, ensure_ascii=False)}"
            + (" (default)" if name in model.defaults else "")
            for name, value in model.settings.items()
        ]
        id = model.id or "a function of your own"
        texts = model.name, id, model.revision, ", ".join(settings)
        rows.append([Entry(text) if text else MISSING for text in texts])
    if rows:
        caption = _DEFAULT_TEMPERATURE if any(model.defaults for model in models) else ""
        yield Table("models", "Models", caption, ["model", "id", "revision", "settings"], rows, 4)
