"""Answers that were not whole rankings: the paper's Tables 10 and 30."""

from collections.abc import Iterator

from pytest_recprompt.analysis.breakdown import ScoreRow
from pytest_recprompt.analysis.warnings import MANY
from pytest_recprompt.render.grid import RANKERS, Grid
from pytest_recprompt.render.tables.table import MISSING, Entry, Table, by_rows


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
        columns = [[_entry(grid.row(p, m), rates) for p in grid.prompts] for m in grid.models]
        yield Table(
            name,
            title,
            f"In percent of {report.unit}s, and bold where either is {MANY:.0%} or more. A failure "
            "ranks nothing, and does not count as a partial answer. The fallback, which is a "
            "random order by default, completes both.",
            ["prompt", *(model or RANKERS for model in grid.models)],
            by_rows(grid.prompts, columns),
        )


def _entry(row: ScoreRow | None, rates: tuple[str, str]) -> Entry:
    if row is None:
        return MISSING
    left, right = (getattr(row, name) for name in rates)
    if left is None:
        return Entry("unknown")
    return Entry(f"{100 * left:.1f} / {100 * right:.1f}", left, high=max(left, right) >= MANY)
