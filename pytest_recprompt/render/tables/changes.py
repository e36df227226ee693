"""Each prompt's change from the baseline, pooled over the models, in each slice."""

from collections.abc import Iterator

from pytest_recprompt.analysis.comparisons import PairedRow
from pytest_recprompt.analysis.stats.paired import ALPHA
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import MISSING, Entry, Table, interval
from pytest_recprompt.text import p_value, signed


def change_table(grid: Grid) -> Iterator[Table]:
    report = grid.report
    rows = [
        [
            Entry(slice),
            Entry(prompt),
            *change_entries(grid, test),
            *(
                Entry(f"{users:,}", users)
                for users in (test.users, test.wins, test.ties, test.losses)
            ),
        ]
        for slice in sorted(grid.slices, key=lambda name: name != "all")
        for prompt in grid.prompts
        if (test := grid.paired_tests.get((prompt, slice, report.lead)))
    ]
    if rows:
        yield Table(
            "changes",
            f"Change in {report.label(report.lead)}, by dataset and user type",
            f"{change_caption(grid, 'the prompts of a slice')} Wins, ties and losses count users."
            + " One id in several datasets is one user." * (len(grid.datasets) > 1),
            ["slice", "prompt", *change_header(grid), "users", "wins", "ties", "losses"],
            rows,
            labels=2,
        )


def is_tested(grid: Grid) -> bool:
    """With one user, no comparison has a p."""
    return any(row.p_holm is not None for row in grid.paired.values())


def change_header(grid: Grid) -> list[str]:
    return ["change", "95% interval", *["p (Holm)"] * is_tested(grid)]


def change_entry(test: PairedRow) -> Entry:
    """The paired test speaks in words, as the marks are Wilcoxon's."""
    word = {1: "better", 0: "", -1: "worse"}[test.sign]
    return Entry(signed(test.difference), test.difference, after=word and f" {word}", tone=word)


def change_entries(grid: Grid, test: PairedRow) -> list[Entry]:
    p = MISSING if test.p_holm is None else Entry(p_value(test.p_holm), test.p_holm)
    bounds = Entry(interval(test.low, test.high), test.low)
    return [change_entry(test), bounds, *[p] * is_tested(grid)]


def change_caption(grid: Grid, family: str) -> str:
    changes = f"Changes are from {grid.report.baseline}, over all models."
    if not is_tested(grid):
        return f"{changes} They are not tested."
    return (
        f'{changes} "Better" and "worse" are by the paired test, at p < {ALPHA} after Holm\'s '
        f"correction, which allows for testing all {family} at once. The intervals are not "
        "corrected."
    )
