"""Each prompt's change from the baseline, in each dataset, user type and segment."""

from collections.abc import Iterator

from pytest_recprompt.analysis.comparisons import PairedRow, Segment
from pytest_recprompt.analysis.stats.paired import ALPHA
from pytest_recprompt.files import path_name
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import MISSING, Entry, Table, change_texts, number
from pytest_recprompt.text import count, p_value, without_middle


def slice_change_table(grid: Grid) -> Iterator[Table]:
    report = grid.report
    rows = [
        [
            Entry(slice),
            Entry(prompt),
            *_change_entries(grid, test),
            *(number(users, ",") for users in (test.users, test.wins, test.ties, test.losses)),
        ]
        for slice in sorted(grid.slices, key=lambda name: name != "all")
        for prompt in grid.prompts
        if (test := grid.paired_tests.get((prompt, slice, report.lead)))
    ]
    if rows:
        yield Table(
            "changes",
            f"{report.label(report.lead)} by dataset and user type, against {report.baseline}",
            f"{change_caption(grid, 'the prompts of a slice')} Wins, ties and losses count users."
            + (" A user who is in several datasets counts once." if grid.datasets[1:] else ""),
            ["slice", grid.heading, *_change_header(grid), "users", "wins", "ties", "losses"],
            rows,
            labels=2,
        )


def _is_tested(grid: Grid) -> bool:
    """Return whether any comparison has a p-value. With one user, none has."""
    return any(row.p_holm is not None for row in grid.paired.values())


def _change_header(grid: Grid) -> list[str]:
    return ["change", "95% interval", *["p (Holm)"] * _is_tested(grid)]


def change_entry(test: PairedRow) -> Entry:
    """Return the change, with the paired test's result as a word, since marks are Wilcoxon's."""
    word = {1: "better", 0: "", -1: "worse"}[test.sign]
    return Entry(change_texts(test)[0], test.difference, after=word and f" {word}", tone=word)


def _change_entries(grid: Grid, test: PairedRow) -> list[Entry]:
    p = MISSING if test.p_holm is None else Entry(p_value(test.p_holm), test.p_holm)
    bounds = Entry(change_texts(test)[1], test.low)
    return [change_entry(test), bounds, *[p] * _is_tested(grid)]


def change_caption(grid: Grid, family: str) -> str:
    changes = f"Changes are from {grid.report.baseline}, over all models."
    if not _is_tested(grid):
        return f"{changes} They are not tested."
    return (
        f'{changes} "Better" and "worse" are by the paired test, at p < {ALPHA} after Holm\'s '
        f"correction, which allows for testing all {family} at once. The intervals are not "
        "corrected."
    )


def segment_tables(grid: Grid) -> Iterator[Table]:
    report = grid.report
    lead = report.label(report.lead)
    header = [grid.heading, "users", "problems"]
    header += [f"{lead} on {model}" if len(grid.hosts) > 1 else lead for model in grid.hosts]
    first_change = 1 + len(header)
    if grid.paired:
        header += _change_header(grid)
        header += [f"{report.label(metric)} change" for metric in report.metrics[1:]]
    for segment in report.segments:
        if segment.values:
            yield Table(
                f"by-{path_name(segment.name)}",
                f"By {segment.name}" + (f", against {report.baseline}" if grid.paired else ""),
                _segment_caption(grid, segment),
                [segment.name, *header],
                list(_segment_rows(grid, segment)),
                labels=2,
                segment=segment.name,
                leading=range(first_change, first_change + 2) if grid.paired else (),
            )


def _segment_rows(grid: Grid, segment: Segment) -> Iterator[list[Entry]]:
    report = grid.report
    for value in segment.values:
        scores = {(row.prompt, row.model): row.scores[report.lead] for row in value.scores}
        for prompt in grid.prompts:
            by_model = [scores.get((prompt, m), scores.get((prompt, None))) for m in grid.hosts]
            if set(by_model) == {None}:
                continue
            yield [
                Entry(without_middle(value.value, 80)),
                Entry(prompt),
                *(number(size, ",") for size in (value.users, value.problems)),
                *map(number, by_model),
                *(_segment_changes(grid, prompt, value.slice) if grid.paired else ()),
            ]


def _segment_changes(grid: Grid, prompt: str, slice: str) -> list[Entry]:
    lead, *rest = (grid.paired_tests.get((prompt, slice, name)) for name in grid.report.metrics)
    entries = _change_entries(grid, lead) if lead else [MISSING] * len(_change_header(grid))
    return entries + [change_entry(test) if test else MISSING for test in rest]


def _segment_caption(grid: Grid, segment: Segment) -> str:
    parts = [f"A user with problems of more than one {segment.name} counts in each."]
    if grid.paired:
        parts.append(change_caption(grid, "the segments and prompts of a metric"))
    if segment.left_out:
        parts.append(f"This leaves out the {count(segment.left_out, 'value')} with fewest users.")
    return " ".join(parts)
