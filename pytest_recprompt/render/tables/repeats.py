"""How much each cell's score moves between repeats, and with the relevant item's place."""

from collections.abc import Iterator

from pytest_recprompt.analysis.repeats import THIRDS, Position
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import MISSING, Entry, Table


def repeat_table(grid: Grid) -> Iterator[Table]:
    report, rows = grid.report, []
    thirds = THIRDS if any(cell.positions for cell in report.repeats) else ()
    for cell in report.repeats:
        scores, positions = cell.scores[report.lead], {one.third: one for one in cell.positions}
        figures = min(scores), max(scores), cell.sd[report.lead]
        rows.append(
            [
                *(Entry(name or "-") for name in (cell.prompt, cell.model, cell.dataset)),
                *(Entry(f"{figure:.3f}", figure) for figure in figures),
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
        header = ["prompt", "model", "dataset", "lowest", "highest", "SD"]
        header += [f"{third} third" for third in thirds]
        title = f"{report.label(report.lead)} from run to run"
        yield Table("repeats", title, caption, header, rows, labels=3)


def _position(one: Position | None) -> Entry:
    if one is None:
        return MISSING
    error = f" ± {one.interval[1] - one.score:.3f}" if one.interval else ""
    return Entry(f"{one.score:.3f}", one.score, after=error)
