"""summary.md, a comment for a pull request: the verdict and what changed, with the rest folded."""

import re
from collections import defaultdict

from pytest_recprompt.render import sentences
from pytest_recprompt.render.blocks import (
    GATES,
    UNCHANGED,
    WARNINGS,
    Block,
    Priority,
    fit,
    hidden_warnings,
    report_blocks,
)
from pytest_recprompt.render.changes import gate_groups
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import markdown, markdown_text
from pytest_recprompt.text import printable, without_middle

_MOST_WORDS = 150
_MOST_CHARACTERS = 60_000  # GitHub takes a comment of 65,536
_MOST_EVIDENCE = 8
_TOO_LONG = "The rest is too long for a comment: see report.html."


def summary(grid: Grid) -> str:
    report = grid.report
    heading = f"### {_text(report.study, 80)}: {sentences.gates_tally(report)}"
    # The heading and the list of folded warnings take their words first.
    room = _MOST_WORDS - len(heading.split()) - (len(report.warnings) + 3 if report.warnings else 0)
    # A reviewer of a change has no use for the whole study, even when nothing has changed.
    lowest = Priority.NOTE if gate_groups(report.gates) else Priority.EXTRA
    shown, left_out = fit(report_blocks(grid), room, lambda b: len(_markdown(b).split()), lowest)
    parts = [heading, *map(_markdown, shown)]
    if kinds := hidden_warnings(left_out):
        parts.append(f"**Warnings:** {_text(', '.join(kinds))}; see below.")

    folded: dict[str, list[str]] = defaultdict(list)
    for block in left_out:
        bullet = "- " if block.section in (GATES, WARNINGS, UNCHANGED) else ""
        folded[block.section].append(bullet + _markdown(block))
    room = _MOST_CHARACTERS - len("\n\n".join(parts))
    for section, paragraphs in folded.items():
        kept, share = [], room // 2  # so that one long section leaves room for those after it
        for paragraph in paragraphs:
            if len(paragraph) + 2 <= share:
                kept.append(paragraph)
                share -= len(paragraph) + 2
        kept += [_TOO_LONG] if len(kept) < len(paragraphs) else []
        parts.append("\n\n".join([f"<details><summary>{section}</summary>", *kept, "</details>"]))
        room -= len(parts[-1])
    return "\n\n".join(parts) + "\n"


def _markdown(block: Block) -> str:
    if block.table:
        return markdown(block.table).strip()
    if block.diff:
        diff = "\n".join(map(printable, block.diff))
        fence = "`" * max([2, *map(len, re.findall("`+", diff))]) + "`"
        return f"**{_text(block.label)}**\n\n{fence}diff\n{diff}\n{fence}"
    if block.section == GATES:
        evidence = (f"\n  - {_text(line)}" for line in block.evidence[:_MOST_EVIDENCE])
        return f"**{block.label}** {_text(block.subject)}: {_text(block.text)}{''.join(evidence)}"
    label = f"**{_text(block.label)}:** " if block.label and block.section != UNCHANGED else ""
    return (label + _text(block.text)).rstrip()


def _text(text: str, most: int = 500) -> str:
    return markdown_text(without_middle(text, most))
