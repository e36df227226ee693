"""A plot as a list of shapes, in points from the top left. matplotlib is too slow to import."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from reportlab.pdfbase.pdfmetrics import stringWidth

from pytest_recprompt.text import printable

WIDTH, FONT, FONT_SIZE = 500, "Helvetica", 12

_SERIES = ["#0072b2", "#d55e00", "#009e73", "#b0569a", "#c08a00", "#3fa3dc", "#6b5fc7"]
COLOURS = {
    "ink": "#1c2330",
    "muted": "#5d6778",
    "rule": "#e2e5ea",
    "paper": "#ffffff",
    "better": "#0b7a4b",
    "worse": "#c0362c",
    **{f"series{number}": colour for number, colour in enumerate(_SERIES)},
}
"""By the names under which the page's dark theme changes them."""

Point = tuple[float, float]
_OUTLINES: list[list[Point]] = [
    [],  # a circle
    [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    [(0, -1.2), (1.15, 0.85), (-1.15, 0.85)],
    [(0, -1.25), (1.25, 0), (0, 1.25), (-1.25, 0)],
    [(0, 1.2), (1.15, -0.85), (-1.15, -0.85)],
]


class Line(NamedTuple):
    points: Sequence[Point]
    colour: str
    width: float = 1
    dashed: bool = False


class Marker(NamedTuple):
    x: float
    y: float
    colour: str
    shape: int = 0
    size: float = 4
    hollow: bool = False
    tip: str = ""

    @property
    def corners(self) -> list[Point]:
        outline = _OUTLINES[self.shape % len(_OUTLINES)]
        return [(self.x + self.size * x, self.y + self.size * y) for x, y in outline]


class Text(NamedTuple):
    x: float
    y: float
    """Of the middle of the line."""
    text: str
    colour: str = "muted"
    anchor: Literal["start", "middle", "end"] = "start"


Shape = Line | Marker | Text


@dataclass
class Drawing:
    name: str
    title: str
    caption: str
    height: float = 0
    shapes: list[Shape] = field(default_factory=list)

    def add_legend(self, keys: Sequence[tuple[str, Marker]]) -> None:
        """Below all that is drawn so far, in as many lines as it takes."""
        x = float(WIDTH)
        for name, marker in keys:
            text = fitted(name, WIDTH / 2)
            if x + 14 + width_of(text) > WIDTH:
                x, self.height = 4, self.height + 18
            y = self.height - 9
            self.shapes += [marker._replace(x=x + 4, y=y), Text(x + 14, y, text, "ink")]
            x += width_of(text) + 28


def series(number: int, x: float = 0, y: float = 0) -> Marker:
    """A model's marker: its shape differs too, for print and for colour-blind readers."""
    return Marker(x, y, f"series{number % len(_SERIES)}", number)


def width_of(text: str) -> float:
    latin = text.encode("cp1252", "ignore").decode("cp1252")
    return float(stringWidth(latin, FONT, FONT_SIZE)) + FONT_SIZE * (len(text) - len(latin))


def fitted(name: str, width: float) -> str:
    """Long names lose their middle, as they tend to differ at one end."""
    whole = text = printable(name)
    keep = min(len(whole) // 2, 50)
    while width_of(text) > width and keep:
        text, keep = f"{whole[:keep]}\N{HORIZONTAL ELLIPSIS}{whole[-keep:]}", keep - 1
    return text


class Axis(NamedTuple):
    low: float
    high: float
    start: float
    end: float

    def place(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self, most: int) -> Iterator[tuple[float, str]]:
        """Round values, and their labels."""
        least = (self.high - self.low) / most
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * times for times in (1, 2, 5, 10) if power * times >= least)
        decimals = max(0, -math.floor(math.log10(step) + 1e-9))
        for number in range(math.ceil(self.low / step), math.floor(self.high / step) + 1):
            yield number * step, f"{number * step:.{decimals}f}"


def axis_over(values: Sequence[float], start: float, end: float, least: float = 0.02) -> Axis:
    room = max(0.06 * (max(values) - min(values)), least / 2)
    return Axis(min(values) - room, max(values) + room, start, end)
