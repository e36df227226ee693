"""A figure's files, with the same bytes every time."""

from io import BytesIO

import matplotlib.style

from pytest_recprompt.render.figures import differences, frontier
from pytest_recprompt.render.figures.plots import CostPlot, Plot
from pytest_recprompt.render.figures.style import SETTINGS


def figure_files(plot: Plot) -> dict[str, bytes]:
    """Return them by their suffix. The user's own settings neither apply nor change."""
    files = {}
    with matplotlib.style.context(["default", SETTINGS]):
        axes = frontier.draw(plot) if isinstance(plot, CostPlot) else differences.draw(plot)
        figure = axes.get_figure(root=True)
        assert figure
        for format, date in {"pdf": "CreationDate", "svg": "Date"}.items():
            figure.savefig(file := BytesIO(), format=format, metadata={date: None})
            files[format] = file.getvalue()
    return files
