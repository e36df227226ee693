"""How well each prompt ranks: the paper's Tables 7, 8, 9 and 28, and the spread between repeats."""

from collections import Counter
from collections.abc import Iterator
from itertools import product

from pytest_recprompt.analysis.repeats import THIRDS, Position
from pytest_recprompt.analysis.stats.paired import ALPHA
from pytest_recprompt.files import path_name
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import BETTER, RANKERS, WORSE, Grid
from pytest_recprompt.render.tables.table import (
    MISSING,
    Columns,
    Entry,
    Table,
    number,
    prompt_table,
)
from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric, built_in
from pytest_recprompt.text import signed

OTHER_USERS = "\N{DAGGER}"


def score_table(grid: Grid, name: str, title: str, columns: Columns) -> Table:
    """Return columns of `score_column` as a table, under a caption that explains their marks."""
    parts = ["The best in each column is underlined."]
    if grid.report.wilcoxon:
        parts.append(sentences.marks_legend(grid.report))
    if any(OTHER_USERS in entry.mark for column in columns.values() for entry in column):
        parts.append(f"{OTHER_USERS} marks a mean over other users than the rest of its column.")
    parts += sentences.uneven_coverage(grid.report)
    table = prompt_table(grid, name, title, " ".join(parts), columns)
    return table._replace(rows=[row for row in table.rows if set(row[1:]) != {MISSING}])


def score_tables(grid: Grid) -> Iterator[Table]:
    for metric in grid.report.metrics:
        columns = {model: score_column(grid, model, metric) for model in grid.hosts}
        yield score_table(
            grid, _file_name(metric), f"{grid.report.label(metric)} by model", columns
        )


def slice_tables(grid: Grid) -> Iterator[Table]:
    for metric, model in product(grid.report.metrics, grid.hosts) if grid.slices[1:] else ():
        title = f"{grid.report.label(metric)} by dataset and user type: {model or RANKERS}"
        columns: Columns = {name: score_column(grid, model, metric, name) for name in grid.slices}
        yield score_table(grid, _file_name(metric) + _file_suffix(model), title, columns)


def metrics_tables(grid: Grid) -> Iterator[Table]:
    """Yield the metrics side by side: under each model, and for each model under each dataset."""
    metrics = grid.report.metrics
    if len(metrics) == 1:
        return
    layouts = [("metrics", "model", {model or RANKERS: (model, "all") for model in grid.hosts})]
    for model in grid.hosts if grid.datasets[1:] else ():
        groups = {dataset: (model, dataset) for dataset in grid.datasets}
        layouts.append((f"metrics{_file_suffix(model)}", f"dataset: {model or RANKERS}", groups))
    for name, by, groups in layouts:
        columns: Columns = {
            f"{group!r}: {metric}": score_column(grid, model, metric, slice)
            for group, (model, slice) in groups.items()
            for metric in metrics
        }
        header = [grid.heading, *map(grid.report.label, metrics * len(groups))]
        table = score_table(grid, name, f"All metrics by {by}", columns)
        yield table._replace(header=header, groups=list(groups))


def _file_suffix(model: str | None) -> str:
    return f"-on-{path_name(model)}" if model else "-of-rankers"


def _file_name(metric: Metric) -> str:
    # A user's own metric may be called "cost", as another table is.
    return metric.replace("@", "-at-") if built_in(metric, 1) else f"metric-{path_name(metric)}"


def score_column(grid: Grid, model: str | None, metric: Metric, slice: str = "all") -> list[Entry]:
    """Return a model's column, in which each ranker is marked against that model's baseline."""
    rows = [grid.row(p, model, slice) or grid.row(p, None, slice) for p in grid.prompts]
    covers = [grid.coverage(row) if row else None for row in rows]
    times = Counter(filter(None, covers))
    if grid.report.race:  # most options stop early, and the best is not to be sought among them
        times = Counter(dict.fromkeys(times, 1))
    # The best is sought among the means over the same users, in the group that covers the most.
    sizes = {cover: n * sum(users for _, users in cover) for cover, n in times.most_common()}
    usual = max(sizes, key=sizes.__getitem__, default=None)
    alike = [r.scores[metric] for r, c in zip(rows, covers, strict=True) if r and c == usual]
    entries = []
    for prompt, row, cover in zip(grid.prompts, rows, covers, strict=True):
        if row is None:
            entries.append(MISSING)
            continue
        score = row.scores[metric]
        mark = grid.mark(prompt, model, metric, slice) + ("" if cover == usual else OTHER_USERS)
        best = cover == usual and score == max(alike) > min(alike)
        entries.append(Entry(f"{score:.3f}", score, mark, best=best))
    return entries


def gain_table(grid: Grid) -> Iterator[Table]:
    report = grid.report
    gains = {(row.prompt, row.model): row.gain for row in report.gains}
    models = [model for model in grid.models if any(key[1] == model for key in gains)]
    rows = []
    for overall in report.mean_gains:
        entries = []
        for model in models:
            marks = {grid.mark(overall.prompt, model, metric) for metric in report.metrics}
            entries.append(_gain(gains.get((overall.prompt, model)), marks))
        net = Entry(f"{overall.net:+}" if overall.net else "0", overall.net)
        rows.append([Entry(overall.prompt), *entries, _gain(overall.gain, {""}), net])
    labels = sentences.joined([f"in {report.label(metric)}" for metric in report.metrics])
    needed = {1: "it", 2: "both metrics"}.get(len(report.metrics), "all the metrics")
    if rows:
        yield Table(
            "gains",
            f"Relative gain over {report.baseline}, in percent",
            f"The {'mean of the gains' if report.metrics[1:] else 'gain'} {labels}, on the users "
            f"that both have. A gain is marked {BETTER}, and a loss {WORSE}, where Wilcoxon's test "
            f"is significant for {needed}. Net is the number of significant gains minus that of "
            "significant losses, over all models and metrics.",
            [grid.heading, *(model or RANKERS for model in models), "mean", "net"],
            rows,
        )


def _gain(gain: float | None, marks: set[str]) -> Entry:
    mark = marks.pop() if len(marks) == 1 else ""
    return MISSING if gain is None else Entry(signed(100 * gain, 1), gain, mark)


def mixed_model_table(grid: Grid) -> Iterator[Table]:
    if not grid.report.lmem:
        return
    rows = []
    for name in grid.slices:
        fitted = [row for row in grid.report.lmem if row.slice == name]
        effects = sorted(fitted, key=lambda row: -abs(row.coef))
        sides = ([row.prompt for row in effects if row.sign == sign] for sign in (1, -1))
        texts = [(", ".join(side) or "none") if fitted else "no fit" for side in sides]
        rows.append([Entry(text) for text in (name, *texts)])
    fitted_on = f" It is fitted on {' and '.join(map(grid.report.label, PAPER_METRICS))}."
    yield Table(
        "mixed-model",
        "Winners and losers by the mixed model",
        f"Prompts whose effect against {grid.report.baseline} has p < {ALPHA} (two-sided Wald "
        "test, uncorrected), the largest first. This test finds more false effects than the "
        f"paired test does.{'' if grid.report.has_paper_metrics else fitted_on}",
        ["slice", "better", "worse"],
        rows,
        labels=3,
    )


def repeat_table(grid: Grid) -> Iterator[Table]:
    report, rows = grid.report, []
    thirds = THIRDS if any(cell.positions for cell in report.repeats) else ()
    for cell in report.repeats:
        scores, positions = cell.scores[report.lead], {part.third: part for part in cell.positions}
        figures = min(scores), max(scores), cell.sd[report.lead]
        rows.append(
            [
                *(Entry(name or "-") for name in (cell.prompt, cell.model, cell.dataset)),
                *map(number, figures),
                *(_position(positions.get(third)) for third in thirds),
            ]
        )
    caption = "The lowest and the highest of the repeats' means, and their standard deviation."
    if thirds:
        caption += (
            " Then the score, with its 95% interval, by the third of the list in which a shuffle "
            "put the relevant item."
        )
    if rows:
        header = [grid.heading, "model", "dataset", "lowest", "highest", "SD"]
        header += [f"{third} third" for third in thirds]
        title = f"{report.label(report.lead)} from run to run"
        yield Table("repeats", title, caption, header, rows, labels=3)


def _position(position: Position | None) -> Entry:
    return number(position.score)._replace(after=position.error) if position else MISSING
