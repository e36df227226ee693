"""The report as a small fragment of HTML, for a notebook."""

import html
from collections.abc import Iterable

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render import sentences
from pytest_recprompt.render.blocks import GATES, Block, fit, report_blocks
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.text import printable

_MOST_ROWS = 40


def html_table(report: Report) -> str:
    """Return the verdicts, the main table, the answer and the warnings, with the rest folded."""
    grid = Grid(report)
    shown, left_out = fit(report_blocks(grid), _MOST_ROWS, _rows)
    tally = f" {sentences.gates_tally(report)}." if report.gates else ""
    parts = [_paragraph(report.study, sentences.extent(grid) + tally), *map(_html, shown)]
    parts += ["<details><summary>More</summary>", *map(_html, left_out), "</details>"]
    # The classes keep Jupyter from reading text between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _rows(block: Block) -> int:
    return len(block.table.rows) if block.table else 1


def _html(block: Block) -> str:
    if table := block.table:
        body = "".join(_row("td", (e.text + e.mark + e.after for e in row)) for row in table.rows)
        return (
            f"<table><caption>{_text(table.title)}</caption>"
            f"<thead>{_row('th', table.header)}</thead><tbody>{body}</tbody></table>"
            f"<p><small>{_text(table.caption)}</small></p>"
        )
    text = f"{block.subject}: {block.text}" if block.section == GATES else block.text
    lines = "\n".join(map(_text, (*block.evidence, *block.diff)))
    return _paragraph(block.label, text) + (f"<pre>{lines}</pre>" if lines else "")


def _paragraph(label: str, text: str) -> str:
    return f"<p><b>{_text(label)}:</b> {_text(text)}</p>" if label else f"<p>{_text(text)}</p>"


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"


def _text(text: str) -> str:
    return html.escape(printable(text))
