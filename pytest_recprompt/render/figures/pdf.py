"""A drawing as a PDF of its own size, with the same bytes every time."""

from collections.abc import Sequence
from io import BytesIO

from reportlab.pdfgen.canvas import Canvas

from pytest_recprompt.render.figures.drawing import (
    COLOURS,
    FONT,
    FONT_SIZE,
    WIDTH,
    Drawing,
    Line,
    Marker,
    Point,
    Text,
)
from pytest_recprompt.text import printable


def pdf(drawing: Drawing) -> bytes:
    # Compressed bytes would depend on the machine's zlib.
    file, size = BytesIO(), (WIDTH, drawing.height)
    canvas = Canvas(file, size, bottomup=0, pageCompression=0, invariant=1)
    canvas.setTitle(printable(drawing.title))
    canvas.setFont(FONT, FONT_SIZE)
    write = {
        "start": canvas.drawString,
        "middle": canvas.drawCentredString,
        "end": canvas.drawRightString,
    }
    for shape in drawing.shapes:
        canvas.setStrokeColor(COLOURS[shape.colour])
        canvas.setFillColor(COLOURS[shape.colour])
        canvas.setDash([4, 3] if isinstance(shape, Line) and shape.dashed else [])
        match shape:
            case Line(points, _, width):
                canvas.setLineWidth(width)
                _draw_path(canvas, points, closed=False)
            case Marker():
                _draw_marker(canvas, shape)
            case Text(x, y, text, _, anchor):
                # The standard fonts would show any other character as a black box.
                latin = printable(text).encode("cp1252", "backslashreplace").decode("cp1252")
                write[anchor](x, y + 0.35 * FONT_SIZE, latin)
    canvas.save()
    return file.getvalue()


def _draw_marker(canvas: Canvas, marker: Marker) -> None:
    (canvas.setFillColor if marker.hollow else canvas.setStrokeColor)(COLOURS["paper"])
    canvas.setLineWidth(1.6 if marker.hollow else 0.6)
    if marker.corners:
        _draw_path(canvas, marker.corners, closed=True)
    else:
        canvas.circle(marker.x, marker.y, marker.size, fill=1)


def _draw_path(canvas: Canvas, points: Sequence[Point], *, closed: bool) -> None:
    path = canvas.beginPath()
    path.moveTo(*points[0])
    for point in points[1:]:
        path.lineTo(*point)
    if closed:
        path.close()
    canvas.drawPath(path, fill=int(closed))
