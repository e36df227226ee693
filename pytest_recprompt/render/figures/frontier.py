"""Accuracy against cost: the paper's Figures 1 and 3."""

import math
from collections.abc import Callable, Iterator, Sequence

from pytest_recprompt.analysis.answer import Answer, Option, frontier
from pytest_recprompt.analysis.wording import RANKERS
from pytest_recprompt.render.figures.drawing import (
    WIDTH,
    Drawing,
    Line,
    Marker,
    Point,
    Text,
    axis_over,
    fitted,
    series,
    width_of,
)
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.sentences import cost_unit
from pytest_recprompt.text import count, usd

_LEFT, _RIGHT, _TOP, _BOTTOM = 40, WIDTH - 6, 24, 300
_FEW = 12  # up to so many points, each has its name and its interval
_Box = tuple[float, float, float, float]


def cost_plots(grid: Grid) -> Iterator[Drawing]:
    if not (answer := grid.report.answer):
        return
    priced = [one for one in answer.options if one.cost_per_1000 is not None]
    if not priced:
        return
    yield _plot(grid, answer, priced, "accuracy-and-cost", "Accuracy against cost")
    best = {one.model: one for one in reversed(priced)}
    kept = [one for one in priced if one is best[one.model] or one.prompt == grid.report.baseline]
    title = f"Each model's best prompt, and {grid.report.baseline}"
    yield _plot(grid, answer, kept, "best-prompts", title)


def _plot(grid: Grid, answer: Answer, options: Sequence[Option], name: str, title: str) -> Drawing:
    label, edge = grid.report.label(grid.report.lead), frontier(options)
    caption = (
        f"On the same {count(answer.users, 'user')}. The steps trace the highest score to be had "
        f"at each cost{'' if grid.report.race else ', and the bars are 95% intervals'}."
    )
    if unpriced := sum(one.cost_per_1000 is None for one in answer.options):
        caption += f" Left out for unknown cost: {unpriced:,} of {len(answer.options):,}."
    drawing = Drawing(name, title, caption, _BOTTOM + 42)
    named = [*reversed(edge), *(one for one in options if len(options) <= _FEW and one not in edge)]

    scores = [one.score for one in options] + [end for one in named for end in one.interval or ()]
    # Far below every score, the line of chance would only squeeze the points together.
    near = answer.chance is not None and 2 * min(scores) - max(scores) < answer.chance
    random = [answer.chance] if near and answer.chance else []
    up = axis_over(scores + random, _BOTTOM, _TOP)
    drawing.shapes.append(Text(2, 8, label))
    for value, text in up.ticks(7):
        y = up.place(value)
        drawing.shapes += [Line([(_LEFT, y), (_RIGHT, y)], "rule"), Text(34, y, text, anchor="end")]
    across = _cost_axis(
        drawing, [one.cost_per_1000 or 0 for one in options], cost_unit(grid.report)
    )
    points = {one: (across(one.cost_per_1000 or 0), up.place(one.score)) for one in options}
    taken = [(x - 5, y - 5, x + 5, y + 5) for x, y in points.values()]
    for y in map(up.place, random):
        drawing.shapes.append(Line([(_LEFT, y), (_RIGHT, y)], "muted", dashed=True))
        _add_label(drawing, "chance", (_RIGHT + 6, y), taken, "muted")

    steps = [points[edge[0]]]
    for x, y in (points[one] for one in edge[1:]):
        steps += [(x, steps[-1][1]), (x, y)]
    drawing.shapes.append(Line([*steps, (_RIGHT, steps[-1][1])], "muted", 1.2))
    markers = {one: series(grid.models.index(one.model), *points[one]) for one in options}
    for one in named:
        if ends := [(points[one][0], up.place(end)) for end in one.interval or ()]:
            drawing.shapes.append(Line(ends, markers[one].colour, 0.8))
    for one in sorted(options, key=lambda one: (one.prompt == grid.report.baseline, one.score)):
        tip = f"{one.name}: {label} {one.score:.3f}, {usd(one.cost_per_1000)} USD"
        hollow = one.prompt == grid.report.baseline
        drawing.shapes.append(markers[one]._replace(size=4.5, hollow=hollow, tip=tip))
    for one in named:
        _add_label(drawing, fitted(one.prompt, 150), points[one], taken, markers[one].colour)

    models = {one.model for one in options}
    keys = [(m or RANKERS, series(n)) for n, m in enumerate(grid.models) if m in models]
    if any(one.prompt == grid.report.baseline for one in options):
        keys.append((f"hollow: {grid.report.baseline}", Marker(0, 0, "muted", hollow=True)))
    drawing.add_legend(keys)
    return drawing


def _cost_axis(drawing: Drawing, costs: Sequence[float], unit: str) -> Callable[[float], float]:
    """Draw a logarithmic axis, with a place of its own for what is free."""
    logs, free = [math.log10(cost) for cost in costs if cost], _LEFT + 14.0
    across = axis_over(logs or [0], _LEFT + (44 if 0 in costs else 4), _RIGHT - 14, least=0.3)
    span = across.high - across.low
    powers = range(math.floor(across.low), math.ceil(across.high) + 1, math.ceil(span / 6))
    multiples = (1, 2, 3, 5, 7) if span < 1.2 else (1, 2, 5) if span < 2.6 else (1,)
    ticks = [(free, "0")] if 0 in costs else []
    ticks += [
        (across.place(log), f"{10**log:,.{max(0, -power)}f}")
        for power in powers
        for times in multiples
        if logs and across.low <= (log := power + math.log10(times)) <= across.high
    ]
    for x, text in ticks:
        rule = Line([(x, _TOP), (x, _BOTTOM)], "rule")
        drawing.shapes += [rule, Text(x, _BOTTOM + 11, text, anchor="middle")]
    title = f"{unit} (logarithmic)"
    drawing.shapes.append(Text((_LEFT + _RIGHT) / 2, _BOTTOM + 29, title, anchor="middle"))
    return lambda cost: across.place(math.log10(cost)) if cost else free


def _add_label(drawing: Drawing, text: str, at: Point, taken: list[_Box], colour: str) -> None:
    """Draw the text in the first free place beside the point, or not at all."""
    width = width_of(text)
    for rise in (9, -9, 0):
        for left in (at[0] - 7 - width, at[0] + 7):
            y = at[1] - rise
            box = (left, y - 6, left + width, y + 6)
            inside = left >= _LEFT and left + width <= WIDTH and box[3] < _BOTTOM + 4
            if inside and not any(_overlap(box, other) for other in taken):
                taken.append(box)
                drawing.shapes.append(Text(left, y, text, colour))
                return


def _overlap(one: _Box, other: _Box) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]
