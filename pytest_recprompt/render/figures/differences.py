"""Each prompt's difference from the baseline, with its interval."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pytest_recprompt.analysis.stats.paired import ALPHA
from pytest_recprompt.render.figures.plots import DifferencePlot
from pytest_recprompt.render.figures.style import (
    GREY,
    WIDTH,
    Mark,
    fitted,
    model_mark,
    new_axes,
    width_of,
)
from pytest_recprompt.text import signed

_SMALL: Mark = {"markersize": 2.2}
_MEANS: dict[bool, tuple[str, Mark]] = {
    True: (f"p < {ALPHA} (Holm)", {"color": "black", "marker": "o"}),
    False: ("not significant", {"color": GREY, "marker": "o", "markerfacecolor": "white"}),
}


def draw(plot: DifferencePlot) -> Axes:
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
        own = [
            (r.by_model[number], y + 5 / step) for y, r in enumerate(rows) if number in r.by_model
        ]
        axes.plot(*zip(*own, strict=True), **mark)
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
