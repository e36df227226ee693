"""Draw figures for a paper, with the same bytes every time. Only this module imports matplotlib.

Lengths are in points. Margins follow from the widths of the texts, since a layout engine would
draw each figure twice.
"""

import math
from collections.abc import Callable, Sequence
from io import BytesIO
from itertools import product
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import Bbox

from pytest_recprompt.analysis.stats.paired import ALPHA
from pytest_recprompt.render.plots import CostPlot, DifferencePlot, HistoryPlot, Plot
from pytest_recprompt.text import printable, signed

WIDTH = 240  # a column of a two-column paper
FONT_SIZE = 8
GREY = "#666666"
SETTINGS = {
    # It comes with matplotlib, goes with Times, and is quicker to embed than the default font.
    "font.family": "STIXGeneral",
    "font.size": FONT_SIZE,
    "text.parse_math": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.4,
    "lines.linewidth": 0.7,
    "lines.markeredgewidth": 0.7,
    "lines.markersize": 4,
    **{f"{axis}tick.major.size": 2 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.5 for axis in "xy"},
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "pdf.compression": 0,  # compressed bytes would depend on the machine's zlib
    "svg.hashsalt": "recprompt",  # ids are otherwise random
}
# Okabe and Ito's colours, less the yellow. Shapes differ too, for print in grey.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_SHAPES = "os^DvP"

Mark = dict[str, Any]
"""The properties of a Line2D."""
_SMALL: Mark = {"markersize": 2.2}
_MEANS: dict[bool, tuple[str, Mark]] = {
    True: (f"p < {ALPHA} (Holm)", {"color": "black", "marker": "o"}),
    False: ("not significant", {"color": GREY, "marker": "o", "markerfacecolor": "white"}),
}
_HEIGHT, _LABEL_SIZE = 150, 7
_FEW = 12  # up to so many points, each has its name and its interval
_HOLLOW: Mark = {"markerfacecolor": "white"}
_STEPS: Mark = {"color": "#aaaaaa", "drawstyle": "steps-post", "zorder": 1}
_CHANCE: Mark = {"color": GREY, "linestyle": ":", "zorder": 1}
_CUT: Mark = {"marker": [(-1, -2), (1, 2)], "markersize": 6, "color": "black", "linestyle": "none"}


def model_mark(number: int) -> Mark:
    colour, shape = _COLOURS[number % len(_COLOURS)], _SHAPES[number % len(_SHAPES)]
    return {"color": colour, "marker": shape, "linestyle": "none"}


def width_of(text: str) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0]


def fitted(name: str, width: float) -> str:
    """Return a name that the font can print. A long one keeps its ends, which tend to differ."""
    font = get_font(findfont(FontProperties()))
    signs = [s if font.get_char_index(ord(s)) else f"[U+{ord(s):04X}]" for s in printable(name)]
    text, keep = "".join(signs), min(len(signs) // 2, 30)
    while keep and width_of(text) > width:
        text, keep = "".join([*signs[:keep], "\N{HORIZONTAL ELLIPSIS}", *signs[-keep:]]), keep - 1
    return text


def new_axes(height: float, left: float, right: float, keys: Sequence[tuple[str, Mark]]) -> Axes:
    """Return axes of that height and with those margins, in a figure with a legend below them."""
    names = [fitted(name, WIDTH - 24) for name, _ in keys]
    widths = [width_of(name) + 2.5 * FONT_SIZE for name in names]
    rows = next(n for n in range(1, len(keys) + 1) if _legend_width(widths, n) <= WIDTH)
    bottom = 30 + 1.45 * FONT_SIZE * rows
    whole = bottom + height + 4
    figure = Figure((WIDTH / 72, whole / 72), dpi=72)
    figure.legend(
        [Line2D([], [], **mark) for _, mark in keys],
        names,
        loc="lower center",
        ncols=math.ceil(len(keys) / rows),
        frameon=False,
        borderaxespad=0,
        borderpad=0.2,
        columnspacing=0.8,
        handlelength=1.3,
        handletextpad=0.4,
        labelspacing=0.35,
    )
    return figure.add_axes(
        (left / WIDTH, bottom / whole, 1 - (left + right) / WIDTH, height / whole)
    )


def _legend_width(widths: Sequence[float], rows: int) -> float:
    columns = np.array_split(widths, math.ceil(len(widths) / rows))  # as matplotlib fills them
    return float(sum(column.max() for column in columns))


def _draw_differences(plot: DifferencePlot) -> Axes:
    """Draw each prompt's difference from the baseline, with its interval."""
    rows = plot.rows
    names = [fitted(row.prompt, 100) for row in rows]
    means = [signed(row.mean).replace("-", "\N{MINUS SIGN}") for row in rows]
    models = {n: model_mark(n) | _SMALL for row in rows for n in row.by_model}
    keys = [(plot.models[number], models[number]) for number in sorted(models)]
    keys += [key for kind, key in _MEANS.items() if any(r.is_significant == kind for r in rows)]
    step = max(14 if models else 10, min(20, 80 / len(rows)))
    left, right = (max(map(width_of, texts)) + 7 for texts in (names, means))
    axes = new_axes(step * (len(rows) + 0.3), left, right, keys)

    axes.axvline(0, color=GREY, linewidth=0.5)
    for number, mark in models.items():
        places = [
            (r.by_model[number], y + 5 / step) for y, r in enumerate(rows) if number in r.by_model
        ]
        axes.plot(*zip(*places, strict=True), **mark)
    for kind, (_, mark) in _MEANS.items():
        chosen = {y: row for y, row in enumerate(rows) if row.is_significant == kind}
        if bars := [(y, *row.interval) for y, row in chosen.items() if row.interval]:
            axes.hlines(*zip(*bars, strict=True), color=mark["color"], linewidth=0.9)
        axes.plot([row.mean for row in chosen.values()], list(chosen), linestyle="none", **mark)
    # Plain texts take a fraction of the time of ticks.
    beside, gap = axes.get_yaxis_transform(), 1 / (WIDTH - left - right)
    for y, (name, mean) in enumerate(zip(names, means, strict=True)):
        for x, text in ((-4 * gap, name), (1 + (right - 2) * gap, mean)):
            axes.text(x, y, text, transform=beside, ha="right", va="center_baseline")
        if y % 2 == 0:
            axes.axhspan(y - 0.38, y + 0.62, color="#f3f3f3", linewidth=0, zorder=0)

    low, high = axes.get_xlim()
    axes.set(xlim=(min(low, -0.01), max(high, 0.01)), ylim=(len(rows) - 0.3, -0.6), yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(int(1 / gap / 28), steps=[1, 2, 5, 10]))
    axes.spines["left"].set_visible(False)
    label = (
        f"{fitted(plot.metric, 50)} difference from {fitted(plot.baseline, 55)}, with 95% interval"
    )
    # Centred under the axes, as far as the figure's edge allows.
    middle = min((WIDTH + left - right) / 2, WIDTH - 2 - width_of(label) / 2)
    axes.set_xlabel(label, x=(middle - left) * gap)
    return axes


def _draw_costs(plot: CostPlot) -> Axes:
    """Draw accuracy against cost, as in the paper's Figures 1 and 3."""
    points, edge = plot.points, [plot.points[place] for place in plot.frontier]
    few = points if len(points) <= _FEW else []
    scores = [point.score for point in points] + [
        end for point in few for end in point.interval or ()
    ]
    # Far below every score, the line of chance would only squeeze the points together.
    chance = plot.chance if plot.chance and 2 * min(scores) - max(scores) < plot.chance else None
    scores += [chance] if chance else []
    room = max(0.07 * (max(scores) - min(scores)), 0.01)
    low, high = min(scores) - room, max(scores) + room
    ticks = [
        y for y in MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high) if low <= y <= high
    ]

    keys = [(plot.models[n], model_mark(n)) for n in sorted({point.model for point in points})]
    if any(point.prompt == plot.baseline for point in points):
        keys.append((f"hollow: {plot.baseline}", model_mark(0) | _HOLLOW | {"color": GREY}))
    keys.append(("best for its cost", _STEPS | {"drawstyle": "default"}))
    keys += [("chance", _CHANCE)] if chance else []
    if plot.unpriced:
        keys.append((f"{plot.unpriced:,} of unknown cost not shown", {"linestyle": "none"}))
    axes = new_axes(_HEIGHT, 22 + max(width_of(f"{y:.10g}") for y in ticks), 6, keys)
    axes.set(ylim=(low, high), yticks=ticks)
    has_bars = any(point.interval for point in few)
    axes.set_ylabel(fitted(plot.metric, 80) + (", with 95% interval" if has_bars else ""))
    axes.set_xlabel(f"{plot.unit} (log scale)")
    axes.grid()
    across = _cost_axis(axes, [point.cost for point in points])

    if chance:
        axes.axhline(chance, **_CHANCE)
    steps = [*(across(point.cost) for point in edge), axes.get_xlim()[1]]
    axes.plot(steps, [point.score for point in (*edge, edge[-1])], **_STEPS)
    size: Mark = {"markersize": 4 if len(points) <= 3 * _FEW else 3}
    for hollow, model in sorted({(point.prompt == plot.baseline, point.model) for point in points}):
        alike = [p for p in points if (p.prompt == plot.baseline, p.model) == (hollow, model)]
        mark = model_mark(model) | size | (_HOLLOW if hollow else {})
        axes.plot(
            [across(point.cost) for point in alike],
            [point.score for point in alike],
            **mark,
            zorder=3,
        )
    bars = [(across(p.cost), *p.interval, model_mark(p.model)["color"]) for p in few if p.interval]
    if bars:
        axes.vlines(*zip(*bars, strict=True), linewidth=0.5, alpha=0.6)

    place = axes.transData.transform
    taken = [Bbox(place([(across(point.cost), point.score)] * 2)).padded(2.5) for point in points]
    lines = [Bbox(place([(x, start), (x, end)])) for x, start, end, _ in bars]
    for point in dict.fromkeys([*reversed(edge), *few]):
        if point.prompt != plot.baseline:  # the legend names it
            _add_label(
                axes, fitted(point.prompt, 100), (across(point.cost), point.score), taken, lines
            )
    return axes


def _cost_axis(axes: Axes, costs: Sequence[float]) -> Callable[[float], float]:
    """Set up a logarithmic axis, broken to give what is free a place. Return where a cost goes."""
    logs = [math.log10(cost) for cost in costs if cost] or [0]
    room = max(0.1 * (max(logs) - min(logs)), 0.3 - (max(logs) - min(logs)) / 2)
    low, high = min(logs) - room, max(logs) + room
    span = high - low
    multiples = (1, 2, 3, 5, 7) if span < 1 else (1, 2, 5) if span < 2.4 else (1,)
    values = LogLocator(subs=multiples, numticks=7).tick_values(10**low, 10**high)
    ticks = {
        math.log10(value): f"{value:,.12f}".rstrip("0").rstrip(".")
        for value in values
        if any(costs) and low <= math.log10(value) <= high - 0.03 * span
    }
    free = low - 0.12 * span
    if 0 in costs:
        ticks[free] = "0"
        gap = [low - 0.06 * span, low - 0.045 * span]
        axes.plot(gap, [0, 0], transform=axes.get_xaxis_transform(), clip_on=False, **_CUT)
        low = free - 0.06 * span
    axes.set_xticks(list(ticks), ticks.values())
    axes.set_xlim(low, high)
    return lambda cost: math.log10(cost) if cost else free


def _add_label(
    axes: Axes, text: str, at: tuple[float, float], taken: list[Bbox], lines: Sequence[Bbox]
) -> None:
    """Write the text in the nearest free place, if any, and join a distant one to its point."""
    (x, y), width = axes.transData.transform(at), width_of(text) * _LABEL_SIZE / FONT_SIZE
    places = []
    for rise, side, reach in product((4, 0, -4, 12, -12, 20, -20, 28, -28), (-1, 1), (4, 14)):
        left, bottom = x + side * reach - width * (side < 0), y + rise - _LABEL_SIZE / 2
        box = Bbox.from_bounds(left, bottom, width, _LABEL_SIZE)
        is_inside = all(axes.bbox.contains(*corner) for corner in box.get_points())
        if is_inside and not box.count_overlaps(taken):
            distance = math.hypot(reach, max(abs(rise), 4))
            places.append((distance + 4 * box.count_overlaps(lines), side * reach, rise, box))
    if not places:
        return
    _, shift, rise, box = min(places, key=lambda place: place[0])
    taken.append(box.padded(0.5))
    back = axes.transData.inverted().transform
    end = back((x + shift, y + rise))
    aligned = "right" if shift < 0 else "left"
    axes.text(end[0], end[1], text, size=_LABEL_SIZE, ha=aligned, va="center_baseline")
    if math.hypot(shift, rise) > 7:
        axes.plot([at[0], end[0]], [at[1], end[1]], color=GREY, linewidth=0.3)


def _draw_history(plot: HistoryPlot) -> Axes:
    """Draw a panel for each measure, by commit. A line breaks where its values stop comparing."""
    size = 2 * WIDTH / 72, 1.7 * len(plot.panels)
    column = Figure(size, dpi=72, layout="constrained").subplots(len(plot.panels), squeeze=False)
    axes: Axes
    for axes, panel in zip(column[:, 0], plot.panels, strict=True):
        keys = []
        for number, (name, points) in enumerate(panel.lines.items()):
            line: list[tuple[float, float]] = []
            for place, value, breaks in points:
                line += [(place, math.nan)] if breaks else []
                line.append((place, math.nan if value is None else value))
            mark = model_mark(number) | {"linestyle": "-"}
            keys.append((*axes.plot(*zip(*line, strict=True), **mark), fitted(name, 150)))
        places = {place for points in panel.lines.values() for place, _, cut in points if cut}
        if rules := [axes.axvline(place - 0.5, **_CHANCE) for place in sorted(places)]:
            keys.append((rules[0], "the dataset, a metric or a setting changed"))
        ticks = range(0, len(panel.commits), math.ceil(len(panel.commits) / 7))
        axes.set_xticks(ticks, [panel.commits[place][:7] for place in ticks])
        axes.set_title(fitted(panel.title, WIDTH), loc="left", size=FONT_SIZE)
        axes.set_ylabel(fitted(panel.measure, 80))
        axes.legend(*zip(*keys, strict=True), loc=(1.02, 0), frameon=False, labelspacing=0)
        axes.grid(axis="y")
    return axes


def figure_files(plot: Plot) -> dict[str, bytes]:
    """Return a figure's files by suffix. The user's own settings neither apply nor change."""
    files = {}
    with matplotlib.style.context(["default", SETTINGS]):
        axes = draw(plot)
        figure = axes.get_figure(root=True)
        assert figure
        for format, date in {"pdf": "CreationDate", "svg": "Date"}.items():
            figure.savefig(file := BytesIO(), format=format, metadata={date: None})
            files[format] = file.getvalue()
    return files


def draw(plot: Plot) -> Axes:
    if isinstance(plot, HistoryPlot):
        return _draw_history(plot)
    return _draw_costs(plot) if isinstance(plot, CostPlot) else _draw_differences(plot)
