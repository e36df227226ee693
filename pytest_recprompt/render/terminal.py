"""The report as plain lines for a terminal: one screen of it, or all of it with `-v`."""

import io
from collections.abc import Iterator, Sequence
from itertools import pairwise
from textwrap import TextWrapper

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render import sentences
from pytest_recprompt.render.blocks import (
    CHANGES,
    GATES,
    Block,
    fit,
    hidden_warnings,
    report_blocks,
)
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import Table
from pytest_recprompt.text import count, printable

# With the tally of gates, the closing line and the plugin's few lines, this makes 45.
_ROOM = 37
_GAP = 2
# Keeps digits in line with those that have a mark. It stands for a space, which rich would strip.
_PAD = "\N{BRAILLE PATTERN BLANK}"


def terminal_lines(
    report: Report, width: int, *, verbose: bool = False, more_with: str = "-v"
) -> list[str]:
    """Return lines with no colour and no markup. `more_with` names the way to see the rest."""

    def lines_of(block: Block) -> list[str]:
        return list(_block_lines(block, width, verbose))

    shown, left_out = report_blocks(Grid(report)), list[Block]()
    if not verbose:
        shown, left_out = fit(shown, _ROOM, lambda block: len(lines_of(block)))
    lines = wrapped(f"{sentences.gates_tally(report)}.", width) if report.gates else []
    for line in (line for block in shown for line in lines_of(block)):
        if line or (lines and lines[-1]):  # two tables share the empty line between them
            lines.append(line)
    if left_out and (rest := _what_is_left_out(shown, left_out)):
        lines += wrapped(f"{more_with} adds {sentences.joined(rest)}.", width)
    return lines


def _what_is_left_out(shown: Sequence[Block], left_out: Sequence[Block]) -> list[str]:
    rest = []
    if kinds := hidden_warnings(left_out):
        rest.append(f"{count(len(kinds), 'more warning')} ({', '.join(kinds)})")
    if any(block.section == CHANGES and block.table for block in shown):
        rest += ["the edit"] if any(block.diff for block in left_out) else []
        has_losses = any(block.table and block.table.name == "lost" for block in left_out)
        rest += ["the problems that lost most"] if has_losses else []
        rest.append("the scores of the whole study")
    elif any(block.table for block in shown):
        rest += ["a legend", "more tables"] if any(b.table for b in left_out) else ["a legend"]
    return rest


def _block_lines(block: Block, width: int, verbose: bool) -> Iterator[str]:
    if table := block.table:
        yield from ("", *table_lines(table, width, verbose=verbose), "")
    elif block.section == GATES:
        yield f"{block.label}: {printable(block.subject)}"
        for text in (block.text, *block.evidence):
            yield from wrapped(text.strip(), width, "  ")
    else:
        yield from wrapped(f"{block.label}: {block.text}" if block.label else block.text, width)
        yield from map(printable, block.diff)


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return TextWrapper(width, indent, "  ", break_on_hyphens=False).wrap(printable(text))


def table_lines(table: Table, width: int, *, verbose: bool) -> Iterator[str]:
    """Yield a table, without the optional columns that do not fit. With `verbose` they follow."""
    from rich.cells import cell_len  # rich is slow to import, and workers print no table

    columns = []
    for name, entries in zip(table.header, zip(*table.rows, strict=True), strict=True):
        parts = [(name, ""), *((entry.text, entry.mark + entry.after) for entry in entries)]
        longest = max(len(suffix) for _, suffix in parts)
        columns.append([printable(text + suffix.ljust(longest, _PAD)) for text, suffix in parts])
    if table.is_grouped:  # a long label would wrap in every row
        columns[0] = ["" if text == above else text for above, text in pairwise(["", *columns[0]])]
    widths = {place: max(map(cell_len, column)) for place, column in enumerate(columns)}
    dropped = []
    for place in table.optional:
        if sum(widths.values()) + _GAP * (len(widths) - 1) > width:
            dropped.append(place)
            del widths[place]
    # Words may be wrapped to fit, but a number is never wrapped or cut short.
    numbers = sum(size + _GAP for place, size in widths.items() if place >= table.labels)
    room = max(width, numbers + 12 * table.labels)
    yield from wrapped(f"{table.title}:", width)
    yield from _drawn([columns[place] for place in widths], table.labels, room)
    if verbose and dropped:
        rest = [*columns[: table.labels], *(columns[place] for place in sorted(dropped))]
        yield from ("", *_drawn(rest, table.labels, 10**5))
    yield from wrapped(table.caption, width)


def _drawn(columns: Sequence[Sequence[str]], labels: int, width: int) -> Iterator[str]:
    from rich import table as rich
    from rich.console import Console
    from rich.text import Text

    words = (rich.Column(overflow="fold") for _ in range(labels))
    numbers = (rich.Column(justify="right", no_wrap=True) for _ in columns[labels:])
    drawn = rich.Table.grid(*words, *numbers, padding=(0, _GAP))
    for row in zip(*columns, strict=True):
        drawn.add_row(*map(Text, row))  # a Text is never read as markup
    console = Console(file=io.StringIO(), width=width, force_jupyter=False, legacy_windows=False)
    for line in console.render_lines(drawn, pad=False):
        yield "".join(part.text for part in line).replace(_PAD, " ").rstrip()
