"""Each prompt's difference from the baseline, with its interval."""

from collections.abc import Iterator

from pytest_recprompt.analysis.wording import ALPHA, arm_name
from pytest_recprompt.render.figures.drawing import (
    WIDTH,
    Drawing,
    Line,
    Marker,
    Text,
    axis_over,
    fitted,
    series,
    width_of,
)
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.sentences import paired_cells


def difference_plot(grid: Grid) -> Iterator[Drawing]:
    rows = sorted(grid.paired.values(), key=lambda row: -row.difference)
    if not rows:
        return
    report = grid.report
    by_model = {
        (row.prompt, number): (model, own.difference)
        for row in rows
        for number, model in enumerate(grid.models)
        if len(grid.hosts) > 1 and model and (own := grid.row(row.prompt, model))
        if own.difference is not None
    }
    label = report.label(report.lead)
    drawing = Drawing(
        "differences",
        f"Difference from {report.baseline}",
        f"The mean over users{' and models' if by_model else ''}, with its 95% interval. Green is "
        f"better and red worse, at p < {ALPHA} after Holm's correction."
        + (" The small marks are single models." if by_model else ""),
    )
    names = [fitted(row.prompt, 165) for row in rows]
    ends = [end for row in rows for end in (row.difference, row.low, row.high) if end is not None]
    ends += [0, *(difference for _, difference in by_model.values())]
    axis = axis_over(ends, max(map(width_of, names)) + 14, WIDTH - 52)
    step = max(21, min(44, 230 // len(rows)))
    bottom = step * len(rows) + 8
    for value, text in axis.ticks(7):
        x = axis.place(value)
        drawing.shapes += [
            Line([(x, 2), (x, bottom)], "rule" if value else "muted"),
            Text(
                x,
                bottom + 11,
                f"+{text}" if value > 0 else text if value else "0",
                "muted",
                "middle",
            ),
        ]
    for place, (row, name) in enumerate(zip(rows, names, strict=True)):
        y = 4 + step * (place + 0.5)
        colour = {1: "better", 0: "muted", -1: "worse"}[row.sign]
        for number in range(len(grid.models)):
            if found := by_model.get((row.prompt, number)):
                tip = f"{arm_name((row.prompt, found[0]))}: {found[1]:+z.3f}"
                marker = series(number, axis.place(found[1]), y + 6)
                drawing.shapes.append(marker._replace(size=2.7, tip=tip))
        if row.low is not None and row.high is not None:
            drawing.shapes.append(
                Line([(axis.place(row.low), y), (axis.place(row.high), y)], colour, 2)
            )
        change, interval, p = paired_cells(row)
        tip = f"{row.prompt}: {change} ({interval}), p (Holm) {p}"
        drawing.shapes += [
            Marker(axis.place(row.difference), y, colour, size=4.5, tip=tip),
            Text(axis.start - 10, y, name, "ink", "end"),
            Text(WIDTH - 4, y, change, colour, "end"),
        ]
    title = f"{label} less that of {fitted(report.baseline, 165)}"
    drawing.shapes.append(Text((axis.start + axis.end) / 2, bottom + 29, title, "muted", "middle"))
    drawing.height = bottom + 42
    used = {number for _, number in by_model}
    drawing.add_legend([(m, series(n)) for n, m in enumerate(grid.models) if m and n in used])
    yield drawing
