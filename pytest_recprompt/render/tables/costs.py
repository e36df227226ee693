"""What each prompt costs and how often it fails: the paper's Tables 10, 12, 13 and 30 to 35."""

from collections.abc import Iterator
from itertools import product

from pytest_recprompt.analysis.breakdown import ScoreRow
from pytest_recprompt.analysis.warnings import MANY
from pytest_recprompt.files import path_name
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import RANKERS, Grid
from pytest_recprompt.render.tables.accuracy import score_caption, score_column
from pytest_recprompt.render.tables.table import MISSING, Entry, Table, by_rows
from pytest_recprompt.scores.results import total_cost
from pytest_recprompt.text import usd

_STATISTICS = ("max", "min", "mean", "std")


def cost_tables(grid: Grid) -> Iterator[Table]:
    report = grid.report
    shared = list(sentences.shared_costs(report, "The cost"))
    columns = [
        [
            entry._replace(after=f" / {usd(row.cost_per_1000)}")
            if (row := grid.row(prompt, model) or grid.row(prompt, None))
            else entry
            for prompt, entry in zip(
                grid.prompts, score_column(grid, model, report.lead), strict=True
            )
        ]
        for model in grid.hosts
    ]
    yield Table(
        "accuracy-and-cost",
        f"{report.label(report.lead)} / {sentences.cost_unit(report)}",
        " ".join([score_caption(grid, columns), *shared]),
        [grid.heading, *(model or RANKERS for model in grid.hosts)],
        by_rows(grid.prompts, columns),
    )

    rows = [[grid.row(prompt, model) for prompt in grid.prompts] for model in grid.models]
    totals = [total_cost(row.cost for row in column if row) for column in rows]
    sizes = sorted({row.problems for column in rows for row in column if row})
    size = f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"
    counted = "attempt and repeat" if report.repeats else "attempt"
    caption = f"Each entry is the cost of {size} {report.unit}s, with every {counted}."
    yield Table(
        "cost",
        "Cost of the study, in USD",
        " ".join([caption, *shared]),
        [grid.heading, *(model or RANKERS for model in grid.models)],
        by_rows(
            grid.prompts,
            [[Entry(usd(row.cost), row.cost) if row else MISSING for row in c] for c in rows],
        ),
        footer=[Entry("sum"), *(Entry(usd(total), total) for total in totals)],
    )


def token_tables(grid: Grid) -> Iterator[Table]:
    """Yield every prompt's mean tokens, and their spread for the two that the paper details."""
    scores, unit = grid.scores, grid.report.unit
    with_tokens = {row.prompt for row in scores.values() if row.model and row.input_tokens}
    if not (counted := [prompt for prompt in grid.prompts if prompt in with_tokens]):
        return
    models = [model for model in grid.models if model]
    caption = (
        f"Tokens are as the provider counted them, summed over a {unit}'s calls. A retry asks "
        "again after an unreadable answer. Its tokens are counted apart, and averaged over all "
        f"{unit}s."
    )
    yield Table(
        "tokens",
        f"Mean input tokens for each {unit}: first attempts + retries",
        caption,
        [grid.heading, *models],
        by_rows(counted, [[_mean_tokens(grid.row(p, m)) for p in counted] for m in models]),
    )
    # The columns for everyone hold the datasets that have no user types.
    types = [*grid.user_types, None]
    datasets = [*grid.datasets, *[None] * (len(grid.datasets) > 1)]
    header = [f"{name or 'all'} {statistic}" for name in types for statistic in _STATISTICS]
    for prompt in (name for name in counted if name in (counted[0], "summarize_item")):
        rows = [
            [
                Entry(model),
                Entry(dataset or "all"),
                *(e for name in types for e in _tokens(scores.get((prompt, model, dataset, name)))),
                _retries(whole),
            ]
            for model, dataset in product(models, datasets)
            if (whole := scores.get((prompt, model, dataset, None)))
        ]
        yield Table(
            f"tokens-{path_name(prompt)}",
            f"Input tokens for each {unit}: {prompt}",
            caption,
            ["model", "dataset", *(header if grid.user_types else _STATISTICS), "retries"],
            rows,
            labels=2,
        )


def _tokens(row: ScoreRow | None) -> list[Entry]:
    if row is None or not (spread := row.first_attempt_tokens):
        return [Entry("unknown") if row else MISSING] * len(_STATISTICS)
    return [
        *(Entry(f"{value:,}", value) for value in (spread.max, spread.min)),
        *(MISSING if v is None else Entry(f"{v:,.1f}", v) for v in (spread.mean, spread.std)),
    ]


def _retries(row: ScoreRow) -> Entry:
    if not (row.input_tokens and row.first_attempt_tokens):
        return Entry("unknown")
    tokens = row.input_tokens.mean - row.first_attempt_tokens.mean
    return Entry(f"{tokens:,.1f}", tokens)


def _mean_tokens(row: ScoreRow | None) -> Entry:
    mean = _tokens(row)[_STATISTICS.index("mean")]
    return mean._replace(after=f" + {_retries(row).text}") if row and mean.value else mean


def failure_tables(grid: Grid) -> Iterator[Table]:
    report = grid.report
    if all(cell.failure_rate is None for cell in report.cells):
        return
    if report.has_paper_metrics:
        short, short_rate = f"{report.k} or fewer", "short_rate"
    else:
        short, short_rate = f"fewer than {report.depth or 'all'}", "partial_rate"
    tables = [
        ("failures", f"Failures / answers with {short} candidates", ("failure_rate", short_rate)),
        (
            "partial-answers",
            "Answers with half of the candidates or fewer / with fewer than all",
            ("half_rate", "incomplete_rate"),
        ),
    ]
    for name, title, rates in tables if report.has_paper_metrics else tables[:1]:
        columns = [[_rates(grid.row(p, m), rates) for p in grid.prompts] for m in grid.models]
        yield Table(
            name,
            title,
            f"In percent of {report.unit}s, and bold where either is {MANY:.0%} or more. A failure "
            "is an answer that ranks nothing, and is not counted as a partial one. Whatever the "
            "model did not rank is left to the fallback, which is a random order by default.",
            [grid.heading, *(model or RANKERS for model in grid.models)],
            by_rows(grid.prompts, columns),
        )
    if any(cell.unknown_rate for cell in report.cells):
        columns = [[_unknown_rate(grid.row(p, m)) for p in grid.prompts] for m in grid.models]
        yield Table(
            "unknown-items",
            "Entries that are not among the candidates",
            f"In percent of the answers' entries, and bold from {MANY:.0%}. They are made-up ids "
            "or titles, or items of the history, and were dropped.",
            [grid.heading, *(model or RANKERS for model in grid.models)],
            by_rows(grid.prompts, columns),
        )


def _unknown_rate(row: ScoreRow | None) -> Entry:
    if row is None or (rate := row.unknown_rate) is None:
        return MISSING
    return Entry(f"{100 * rate:.1f}", rate, high=rate >= MANY)


def _rates(row: ScoreRow | None, rates: tuple[str, str]) -> Entry:
    if row is None:
        return MISSING
    left, right = (getattr(row, name) for name in rates)
    if left is None:
        return Entry("unknown")
    return Entry(f"{100 * left:.1f} / {100 * right:.1f}", left, high=max(left, right) >= MANY)
