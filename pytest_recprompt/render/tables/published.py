"""The scores that the paper printed, beside those that a rerun of its experiments measured.

published.csv has the figures of Tables 7, 12 to 17 and 26 to 29 of arXiv:2507.13525.
"""

import csv
from collections.abc import Iterator
from pathlib import Path

from pytest_recprompt.llm.model import ModelIdentity
from pytest_recprompt.models import PAPER
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import (
    MISSING,
    Columns,
    Entry,
    Table,
    number,
    prompt_table,
)
from pytest_recprompt.scores.metrics import PAPER_METRICS, Metric, metric_label

_STUDIES = ("paper-section-4", "paper-section-5.1", "paper-section-5.2")
_DATASETS = {"music", "movie", "groceries", "clothes", "book", "yelp", "news", "food"}
_CREDIT = (
    "The published scores are from Revisiting Prompt Engineering: A Comprehensive Evaluation for "
    "LLM-based Personalized Recommendation (RecSys 2025, arXiv:2507.13525). Its users are "
    "another sample, and its code scores failures differently, so expect differences."
)

_Published = dict[tuple[str, str, str], dict[str, str]]


def published_tables(grid: Grid) -> Iterator[Table]:
    if grid.report.study not in _STUDIES or grid.report.k != 3:
        return
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["study"] == grid.report.study]
    published = {(row["metric"], row["model"], row["prompt"]): row for row in rows}
    # Another model may have taken the name of one of the paper's, as through `replace(id=...)`.
    others = {model.name for model in grid.report.models if not _is_the_papers(model)}
    models = [model for model in grid.models if model and model not in others]
    for metric in PAPER_METRICS:
        label = f"{metric_label(metric, 3)} as measured (and as published)"
        layouts: list[tuple[str, str, dict[str, tuple[str, str]]]]
        layouts = [(f"published-{metric}", label, {m: (m, "all") for m in models})]
        layouts += [
            (f"published-{metric}-on-{m}", f"{label}: {m}", {s: (m, s) for s in grid.slices})
            for m in models
            if published.get((metric, m, "baseline"), {}).get("light")
        ]
        for name, title, places in layouts:
            columns: Columns = {
                heading: [_entry(grid, published, metric, p, *place) for p in grid.prompts]
                for heading, place in places.items()
            }
            if any(entry.after for column in columns.values() for entry in column):
                yield prompt_table(grid, name, title, _CREDIT, columns)


def _is_the_papers(model: ModelIdentity) -> bool:
    return any(
        (model.name, model.id, model.revision, model.settings)
        == (paper.name, paper.id, paper.revision, paper.settings)
        for paper in map(ModelIdentity.of, PAPER)
    )


def _entry(
    grid: Grid, published: _Published, metric: Metric, prompt: str, model: str, slice: str
) -> Entry:
    if not (row := grid.row(prompt, model, slice)):
        return MISSING
    printed = published.get((metric, model, prompt), {}).get(slice)
    # A mean over some of the datasets does not compare with the paper's mean over all.
    compares = row.dataset or {dataset for dataset, _ in grid.coverage(row)} == _DATASETS
    entry = number(getattr(row, metric))
    return entry._replace(after=f" ({printed})") if printed and compares else entry
