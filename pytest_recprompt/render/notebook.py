"""The report as a small fragment of HTML, for a notebook."""

import html
from collections.abc import Iterable, Iterator

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.leaders import leaders_table
from pytest_recprompt.text import printable

_MOST_ROWS = 30


def html_table(report: Report) -> str:
    """Return the main table, with the answer, the warnings and the verdicts below it."""
    grid = Grid(report)
    parts = [_paragraph(f"{report.study}:", sentences.extent(grid))]
    for table in leaders_table(grid, _MOST_ROWS):
        rows = ([entry.text + entry.mark for entry in row] for row in table.rows)
        body = "".join(_row("td", row) for row in rows)
        parts.append(
            f"<table><thead>{_row('th', table.header)}</thead><tbody>{body}</tbody></table>"
        )
        parts.append(f"<p><small>{_text(table.caption)}</small></p>")
    parts += (_paragraph(title, text) for title, text in _remarks(report))
    # The classes keep Jupyter from reading text between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _remarks(report: Report) -> Iterator[tuple[str, str]]:
    plain = [*sentences.failed_cells(report), *report.notes, *sentences.no_pick(report)]
    yield from (("", text) for text in plain)
    yield from ((f"{title}:", text) for title, text in sentences.picks(report))
    plain = [*(report.answer.caveats if report.answer else ()), *sentences.segment_findings(report)]
    yield from (("", text) for text in plain)
    yield from (("Warning:", sentences.warning(warning)) for warning in report.warnings)
    for gate in sentences.worst_first(report.gates):
        text = " ".join(sentences.gate_sentences(gate))
        yield f"{sentences.gate_verdict(gate)}:", f"{sentences.gate_name(gate)}: {text}"


def _paragraph(title: str, text: str) -> str:
    return f"<p><b>{_text(title)}</b> {_text(text)}</p>" if title else f"<p>{_text(text)}</p>"


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"


def _text(text: str) -> str:
    return html.escape(printable(text))
