"""A table for each segment: its values, with each prompt's scores and changes in them."""

from collections.abc import Iterator

from pytest_recprompt.analysis.comparisons import Segment
from pytest_recprompt.files import path_name
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.changes import (
    change_caption,
    change_entries,
    change_entry,
    change_header,
)
from pytest_recprompt.render.tables.table import MISSING, Entry, Table
from pytest_recprompt.text import count, without_middle


def segment_tables(grid: Grid) -> Iterator[Table]:
    report = grid.report
    lead = report.label(report.lead)
    header = ["prompt", "users", "problems"]
    header += [f"{lead} on {model}" if len(grid.hosts) > 1 else lead for model in grid.hosts]
    if grid.paired:
        header += change_header(grid)
        header += [f"{report.label(metric)} change" for metric in report.metrics[1:]]
    for segment in report.segments:
        if segment.values:
            yield Table(
                f"by-{path_name(segment.name)}",
                f"By {segment.name}",
                _caption(grid, segment),
                [segment.name, *header],
                list(_rows(grid, segment)),
                labels=2,
                segment=segment.name,
            )


def _rows(grid: Grid, segment: Segment) -> Iterator[list[Entry]]:
    report = grid.report
    for value in segment.values:
        scores = {(one.prompt, one.model): one.scores[report.lead] for one in value.scores}
        for prompt in grid.prompts:
            own = [scores.get((prompt, m), scores.get((prompt, None))) for m in grid.hosts]
            if set(own) == {None}:
                continue
            yield [
                Entry(without_middle(value.value, 80)),
                Entry(prompt),
                *(Entry(f"{size:,}", size) for size in (value.users, value.problems)),
                *(MISSING if score is None else Entry(f"{score:.3f}", score) for score in own),
                *(_changes(grid, prompt, value.slice) if grid.paired else ()),
            ]


def _changes(grid: Grid, prompt: str, slice: str) -> list[Entry]:
    lead, *rest = (grid.paired_tests.get((prompt, slice, name)) for name in grid.report.metrics)
    entries = change_entries(grid, lead) if lead else [MISSING] * len(change_header(grid))
    return entries + [change_entry(test) if test else MISSING for test in rest]


def _caption(grid: Grid, segment: Segment) -> str:
    parts = ["A user counts under every value for which they have a problem."]
    if grid.paired:
        parts.append(change_caption(grid, "the segments and prompts of a metric"))
    if segment.left_out:
        parts.append(f"This leaves out the {count(segment.left_out, 'value')} with fewest users.")
    return " ".join(parts)
