"""Accuracy against cost: the paper's Figures 1 and 3."""

import math
from collections.abc import Callable, Sequence
from itertools import product

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import Bbox

from pytest_recprompt.render.figures.plots import CostPlot
from pytest_recprompt.render.figures.style import (
    FONT_SIZE,
    GREY,
    Mark,
    fitted,
    model_mark,
    new_axes,
    width_of,
)

_HEIGHT, _LABEL_SIZE = 150, 7
_FEW = 12  # up to so many points, each has its name and its interval
_HOLLOW: Mark = {"markerfacecolor": "white"}
_STEPS: Mark = {"color": "#aaaaaa", "drawstyle": "steps-post", "zorder": 1}
_CHANCE: Mark = {"color": GREY, "linestyle": ":", "zorder": 1}
_CUT: Mark = {"marker": [(-1, -2), (1, 2)], "markersize": 6, "color": "black", "linestyle": "none"}


def draw(plot: CostPlot) -> Axes:
    points, edge = plot.points, [plot.points[place] for place in plot.frontier]
    few = points if len(points) <= _FEW else []
    scores = [one.score for one in points] + [end for one in few for end in one.interval or ()]
    # Far below every score, the line of chance would only squeeze the points together.
    chance = plot.chance if plot.chance and 2 * min(scores) - max(scores) < plot.chance else None
    scores += [chance] if chance else []
    room = max(0.07 * (max(scores) - min(scores)), 0.01)
    low, high = min(scores) - room, max(scores) + room
    ticks = [
        y for y in MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high) if low <= y <= high
    ]

    keys = [(plot.models[n], model_mark(n)) for n in sorted({one.model for one in points})]
    if any(one.prompt == plot.baseline for one in points):
        keys.append((f"hollow: {plot.baseline}", model_mark(0) | _HOLLOW | {"color": GREY}))
    keys.append(("best for its cost", _STEPS | {"drawstyle": "default"}))
    keys += [("chance", _CHANCE)] if chance else []
    if plot.unpriced:
        keys.append((f"{plot.unpriced:,} of unknown cost not shown", {"linestyle": "none"}))
    axes = new_axes(_HEIGHT, 22 + max(width_of(f"{y:.10g}") for y in ticks), 6, keys)
    axes.set(ylim=(low, high), yticks=ticks)
    axes.set_ylabel(fitted(plot.metric, 80) + ", with 95% interval" * any(p.interval for p in few))
    axes.set_xlabel(f"{plot.unit} (log scale)")
    axes.grid()
    across = _cost_axis(axes, [one.cost for one in points])

    if chance:
        axes.axhline(chance, **_CHANCE)
    steps = [*(across(one.cost) for one in edge), axes.get_xlim()[1]]
    axes.plot(steps, [one.score for one in (*edge, edge[-1])], **_STEPS)
    size: Mark = {"markersize": 4 if len(points) <= 3 * _FEW else 3}
    for hollow, model in sorted({(one.prompt == plot.baseline, one.model) for one in points}):
        own = [p for p in points if (p.prompt == plot.baseline, p.model) == (hollow, model)]
        mark = model_mark(model) | size | (_HOLLOW if hollow else {})
        axes.plot([across(one.cost) for one in own], [one.score for one in own], **mark, zorder=3)
    bars = [(across(p.cost), *p.interval, model_mark(p.model)["color"]) for p in few if p.interval]
    if bars:
        axes.vlines(*zip(*bars, strict=True), linewidth=0.5, alpha=0.6)

    place = axes.transData.transform
    taken = [Bbox(place([(across(one.cost), one.score)] * 2)).padded(2.5) for one in points]
    lines = [Bbox(place([(x, start), (x, end)])) for x, start, end, _ in bars]
    for one in dict.fromkeys([*reversed(edge), *few]):
        if one.prompt != plot.baseline:  # the legend names it
            _add_label(axes, fitted(one.prompt, 100), (across(one.cost), one.score), taken, lines)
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
