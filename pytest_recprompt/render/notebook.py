"""The report as a small fragment of HTML, for a notebook."""

import html

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render.terminal import terminal_lines


def html_table(report: Report) -> str:
    """Return the main table, with the answer, the warnings and the verdicts below it."""
    return "<pre>" + html.escape("\n".join(terminal_lines(report, 120))) + "</pre>"
