"""How well each prompt does: the paper's Tables 7, 8, 9 and 28."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from pytest_recprompt.analysis.wording import ALPHA, BETTER, RANKERS, WORSE
from pytest_recprompt.files import path_name
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import MISSING, Entry, Table, by_rows
from pytest_recprompt.scores.metrics import METRICS, Metric, metric_label

OTHER_USERS = "\N{DAGGER}"


def score_tables(grid: Grid) -> Iterator[Table]:
    names = [model or RANKERS for model in grid.hosts]
    for metric in METRICS:
        columns = [score_column(grid, model, metric) for model in grid.hosts]
        title = f"{metric_label(metric, grid.report.k)} by model"
        rows = by_rows(grid.prompts, columns)
        yield Table(metric, title, score_caption(grid, columns), ["prompt", *names], rows)


def slice_tables(grid: Grid) -> Iterator[Table]:
    if len(grid.slices) == 1:
        return
    for metric in METRICS:
        for model in grid.hosts:
            columns = [score_column(grid, model, metric, name) for name in grid.slices]
            yield Table(
                f"{metric}-on-{path_name(model)}" if model else f"{metric}-of-rankers",
                f"{metric_label(metric, grid.report.k)} by dataset and user type: "
                f"{model or RANKERS}",
                score_caption(grid, columns),
                ["prompt", *grid.slices],
                [row for row in by_rows(grid.prompts, columns) if set(row[1:]) != {MISSING}],
                model=model,
            )


def score_column(grid: Grid, model: str | None, metric: Metric, slice: str = "all") -> list[Entry]:
    """A ranker's score stands in each model's column, with its mark against that model."""
    rows = [grid.row(p, model, slice) or grid.row(p, None, slice) for p in grid.prompts]
    covers = [grid.coverage(row) if row else None for row in rows]
    usual = max(Counter(filter(None, covers)).most_common(), key=_size, default=(None, 0))[0]
    alike = [getattr(r, metric) for r, c in zip(rows, covers, strict=True) if r and c == usual]
    entries = []
    for prompt, row, cover in zip(grid.prompts, rows, covers, strict=True):
        if row is None:
            entries.append(MISSING)
            continue
        score = getattr(row, metric)
        mark = grid.mark(prompt, model, metric, slice) + ("" if cover == usual else OTHER_USERS)
        best = cover == usual and score == max(alike) > min(alike)
        entries.append(Entry(f"{score:.3f}", score, mark, best=best))
    return entries


def _size(counted: tuple[frozenset[tuple[str, int]], int]) -> int:
    return counted[1] * sum(users for _, users in counted[0])


def score_caption(grid: Grid, columns: list[list[Entry]]) -> str:
    parts = ["The best in each column is underlined."]
    if grid.report.wilcoxon:
        parts.append(sentences.marks_legend(grid.report))
    if any(OTHER_USERS in entry.mark for column in columns for entry in column):
        parts.append(f"{OTHER_USERS} covers other users than the rest of its column.")
    parts += sentences.uneven_coverage(grid.report)
    return " ".join(parts)


def gain_table(grid: Grid) -> Iterator[Table]:
    report = grid.report
    gains = {(row.prompt, row.model): row.gain for row in report.gains}
    models = [model for model in grid.models if any(key[1] == model for key in gains)]
    ranked = []
    for prompt in dict.fromkeys(row.prompt for row in report.gains):
        entries, net = [], 0
        for model in models:
            marks = [grid.mark(prompt, model, metric) for metric in METRICS]
            if (prompt, model) in gains:
                net += marks.count(BETTER) - marks.count(WORSE)
            gain, mark = gains.get((prompt, model)), marks[0] if len(set(marks)) == 1 else ""
            entries.append(MISSING if gain is None else Entry(f"{100 * gain:+z.1f}", gain, mark))
        known = [entry.value for entry in entries if entry.value is not None]
        mean = Entry(f"{100 * fmean(known):+z.1f}", fmean(known)) if known else MISSING
        ranked.append([Entry(prompt), *entries, mean, Entry(f"{net:+}" if net else "0", net)])
    ranked.sort(key=lambda row: (-(row[-1].value or 0), -(row[-2].value or 0)))
    if ranked:
        yield Table(
            "gains",
            f"Relative gain over {report.baseline}, in percent",
            f"The mean of the gains in {metric_label('ndcg', report.k)} and in "
            f"{metric_label('hit', report.k)}, on the users that both prompts have. "
            f"{BETTER} better and {WORSE} worse need both metrics to be significant. "
            "Net counts the significant gains less the losses, over models and metrics.",
            ["prompt", *(model or RANKERS for model in models), "mean", "net"],
            ranked,
        )


def mixed_model_table(grid: Grid) -> Iterator[Table]:
    if not grid.report.lmem:
        return
    rows = []
    for name in grid.slices:
        fitted = [row for row in grid.report.lmem if row.slice == name]
        effects = sorted((row for row in fitted if row.p < ALPHA), key=lambda row: -abs(row.coef))
        sides = ([row.prompt for row in effects if sign * row.coef > 0] for sign in (1, -1))
        texts = [(", ".join(side) or "none") if fitted else "no fit" for side in sides]
        rows.append([Entry(text) for text in (name, *texts)])
    yield Table(
        "mixed-model",
        "Winners and losers by the mixed model",
        f"Prompts whose effect against {grid.report.baseline} has p < {ALPHA} (two-sided Wald "
        "test, uncorrected), the largest first. This test finds more false effects than the "
        "paired test does.",
        ["slice", "better", "worse"],
        rows,
        labels=3,
    )
