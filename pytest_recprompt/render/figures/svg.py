"""A drawing as SVG, for a file of its own or inside the page."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from pytest_recprompt.render.figures.drawing import (
    COLOURS,
    FONT_SIZE,
    WIDTH,
    Drawing,
    Line,
    Marker,
    Point,
    Text,
)
from pytest_recprompt.text import printable


def svg(drawing: Drawing) -> str:
    size = {"width": str(WIDTH), "height": f"{drawing.height:g}"}
    root = Element(
        "svg",
        {
            "xmlns": "http://www.w3.org/2000/svg",
            "viewBox": f"0 0 {WIDTH} {drawing.height:g}",
            "font-family": "Helvetica, Arial, sans-serif",
            "font-size": str(FONT_SIZE),
            "role": "img",
            "aria-label": _text(drawing.title),
            **size,
        },
    )
    SubElement(root, "rect", size | _paint(fill="paper"))
    for shape in drawing.shapes:
        match shape:
            case Line(points, colour, width, dashed):
                stroke = {"stroke-width": f"{width:g}"}
                stroke |= {"stroke-dasharray": "4 3"} if dashed else {}
                SubElement(root, "polyline", _paint(stroke=colour) | stroke, points=_points(points))
            case Marker():
                _add_marker(root, shape)
            case Text(x, y, text, colour, anchor):
                place = {"x": f"{x:.1f}", "y": f"{y + 0.35 * FONT_SIZE:.1f}", "text-anchor": anchor}
                SubElement(root, "text", place | _paint(fill=colour)).text = _text(text)
    return tostring(root, encoding="unicode")


def _add_marker(root: Element, marker: Marker) -> None:
    inside, edge = ("paper", marker.colour) if marker.hollow else (marker.colour, "paper")
    paint = _paint(fill=inside, stroke=edge) | {"stroke-width": "1.6" if marker.hollow else "0.6"}
    if marker.corners:
        element = SubElement(root, "polygon", paint, points=_points(marker.corners))
    else:
        centre = {"cx": f"{marker.x:.1f}", "cy": f"{marker.y:.1f}"}
        element = SubElement(root, "circle", paint | centre, r=f"{marker.size:g}")
    if marker.tip:
        SubElement(element, "title").text = _text(marker.tip)


def _paint(**colours: str) -> dict[str, str]:
    classes = " ".join(f"{part}-{name}" for part, name in colours.items())
    return {"class": classes, "fill": "none"} | {p: COLOURS[name] for p, name in colours.items()}


def _points(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))  # XML has no place for those two
