"""The figures' size, type and marks. Lengths are in points.

Margins follow from the widths of the texts, since a layout engine would draw each figure again.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from pytest_recprompt.text import printable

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
