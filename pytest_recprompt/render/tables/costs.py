"""What each prompt costs and how often it fails: the paper's Tables 10, 12, 13 and 30 to 35."""

from collections.abc import Callable, Iterator
from itertools import product

from pytest_recprompt.analysis.breakdown import ScoreRow
from pytest_recprompt.analysis.warnings import MANY
from pytest_recprompt.files import path_name
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.accuracy import score_column, score_table
from pytest_recprompt.render.tables.table import MISSING, Entry, Table, number, prompt_table
from pytest_recprompt.scores.results import all_known, total_cost
from pytest_recprompt.text import usd

_STATISTICS = ("max", "min", "mean", "std")
_UNKNOWN = Entry("unknown")


def _by_model(grid: Grid, entry: Callable[[ScoreRow], Entry]) -> dict[str | None, list[Entry]]:
    """Return a column for each model, and one for the rankers."""
    return {
        model: [entry(row) if (row := grid.row(p, model)) else MISSING for p in grid.prompts]
        for model in grid.models
    }


def cost_tables(grid: Grid) -> Iterator[Table]:
    report = grid.report
    shared = "".join(f" {sentence}" for sentence in sentences.shared_costs(report, "The cost"))
    columns = {model: score_column(grid, model, report.lead) for model in grid.hosts}
    for (model, column), (place, prompt) in product(columns.items(), enumerate(grid.prompts)):
        if row := grid.row(prompt, model) or grid.row(prompt, None):
            column[place] = column[place]._replace(after=f" / {usd(row.cost_per_1000)}")
    title = f"{report.label(report.lead)} / {sentences.cost_unit(report)}"
    table = score_table(grid, "accuracy-and-cost", title, columns)
    yield table._replace(caption=table.caption + shared)

    sizes = sorted({row.problems for row in grid.options})
    size = f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"
    counted = "attempt and repeat" if report.repeats else "attempt"
    caption = f"Each entry is the cost of {size} {report.unit}s, with every {counted}.{shared}"
    columns = _by_model(grid, lambda row: Entry(usd(row.cost), row.cost))
    totals = (total_cost(row.cost for row in grid.options if row.model == m) for m in columns)
    table = prompt_table(grid, "cost", "Cost of the study, in USD", caption, columns)
    yield table._replace(footer=[Entry("sum"), *(Entry(usd(total), total) for total in totals)])


def token_tables(grid: Grid) -> Iterator[Table]:
    """Yield every prompt's mean tokens, and their spread for the two that the paper details."""
    scores, unit = grid.scores, grid.report.unit
    with_tokens = {row.prompt for row in scores.values() if row.model and row.input_tokens}
    if not (counted := [prompt for prompt in grid.prompts if prompt in with_tokens]):
        return
    caption = (
        f"Tokens are as the provider counted them, summed over a {unit}'s calls. A retry asks "
        "again after an unreadable answer. Its tokens are counted apart, and averaged over all "
        f"{unit}s."
    )
    (columns := _by_model(grid, _mean_tokens)).pop(None, None)
    title = f"Mean input tokens for each {unit}: first attempts + retries"
    table = prompt_table(grid, "tokens", title, caption, columns)
    yield table._replace(rows=[row for row in table.rows if row[0].text in counted])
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
            for model, dataset in product(filter(None, grid.models), datasets)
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
        return [_UNKNOWN if row else MISSING] * len(_STATISTICS)
    ends = [number(spread.max, ","), number(spread.min, ",")]
    return [*ends, number(spread.mean, ",.1f"), number(spread.std, ",.1f")]


def _retries(row: ScoreRow) -> Entry:
    if not (row.input_tokens and row.first_attempt_tokens):
        return _UNKNOWN
    return number(row.input_tokens.mean - row.first_attempt_tokens.mean, ",.1f")


def _mean_tokens(row: ScoreRow) -> Entry:
    mean = _tokens(row)[_STATISTICS.index("mean")]
    return mean._replace(after=f" + {_retries(row).text}") if mean.value else mean


def failure_tables(grid: Grid) -> Iterator[Table]:
    report = grid.report
    if all(cell.failure_rate is None for cell in report.cells):
        return
    caption = (
        f"In percent of {report.unit}s, and bold where either is {MANY:.0%} or more. A failure "
        "is an answer that ranks nothing, and is not counted as a partial one. Whatever the "
        "model did not rank is left to the fallback, which is a random order by default."
    )
    is_paper = report.has_paper_metrics
    short = f"{report.k} or fewer" if is_paper else f"fewer than {report.depth or 'all'}"
    title = f"Failures / answers with {short} candidates"
    columns = _by_model(
        grid, lambda row: _rates(row.failure_rate, row.short_rate if is_paper else row.partial_rate)
    )
    yield prompt_table(grid, "failures", title, caption, columns)
    if is_paper:
        title = "Answers with half of the candidates or fewer / with fewer than all"
        columns = _by_model(grid, lambda row: _rates(row.half_rate, row.incomplete_rate))
        yield prompt_table(grid, "partial-answers", title, caption, columns)
    if any(cell.unknown_rate for cell in report.cells):
        title = "Entries that are not among the candidates"
        caption = (
            f"In percent of the answers' entries, and bold from {MANY:.0%}. They are made-up ids "
            "or titles, or items of the history, and were dropped."
        )
        columns = _by_model(grid, lambda row: _rates(row.unknown_rate, unknown=MISSING))
        yield prompt_table(grid, "unknown-items", title, caption, columns)


def _rates(*rates: float | None, unknown: Entry = _UNKNOWN) -> Entry:
    """Return shares as percentages, such as "2.0 / 13.5", in bold if any is large."""
    if not (known := all_known(rates)):
        return unknown
    text = " / ".join(f"{100 * rate:.1f}" for rate in known)
    return Entry(text, known[0], high=max(known) >= MANY)
