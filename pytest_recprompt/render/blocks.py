"""A report as a list of sentences and tables, each with a priority.

The terminal, the pull-request comment and the notebook all print this list. Each keeps the blocks
that fit its room, and puts the others behind `-v` or in a folded part.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render import sentences
from pytest_recprompt.render.changes import change_table, detail_tables, findings, gate_groups
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.overview import leaders_table, legend, model_table, race_table
from pytest_recprompt.render.tables.slices import slice_change_table
from pytest_recprompt.render.tables.table import Table
from pytest_recprompt.text import count

_FEW = 3
"""How many gates, changes or warnings of each kind get a place among the first blocks."""

GATES, CHANGES, UNCHANGED = "Gates", "The edit, and where the scores moved", "Unchanged"
STUDY, NOTES, WARNINGS = "The whole study", "Notes", "Warnings"


class Priority(IntEnum):
    """The order in which blocks get room. Notes qualify the answer, so they come before it."""

    ALERT = auto()
    CHANGE = auto()
    FAILED_GATE = auto()
    NOTE = auto()
    ANSWER = auto()
    WARNING = auto()
    SCORES = auto()
    EXTRA = auto()
    DETAIL = auto()
    """No short output shows it, however much room is left."""


class Block(NamedTuple):
    """One sentence or one table of a report."""

    section: str
    """The heading under which it is folded."""
    priority: Priority
    text: str = ""
    label: str = ""
    """The word that introduces the text, such as "fail", "warning" or "Most accurate"."""
    subject: str = ""
    """The name of the gate, or the kind of warning, that the text is about."""
    evidence: Sequence[str] = ()
    """Further lines, which short outputs leave out."""
    diff: Sequence[str] = ()
    table: Table | None = None


def report_blocks(grid: Grid) -> list[Block]:
    """Return all that the short outputs can say of a report, in reading order."""
    report = grid.report
    has_changed = any(group.has_changed for group in gate_groups(report.gates))
    # Someone who has just changed a prompt wants the change, and not the whole study again.
    study = (
        block._replace(priority=Priority.DETAIL) if has_changed else block
        for block in _study_blocks(grid)
    )
    return [
        *(Block(NOTES, Priority.ALERT, text) for text in sentences.failed_cells(report)),
        *_change_blocks(report),
        *_gate_blocks(report),
        *study,
        *(Block(NOTES, Priority.NOTE, text) for text in report.notes),
        *_warning_blocks(report),
    ]


def fit(
    blocks: Sequence[Block],
    room: int,
    size: Callable[[Block], int],
    lowest: Priority = Priority.EXTRA,
) -> tuple[list[Block], list[Block]]:
    """Return the blocks that fit in the room, and those that are left out or were shortened.

    Both lists keep the reading order. A table that is too long loses its least important rows.
    """
    shown: dict[int, Block] = {}
    for place, whole in sorted(enumerate(blocks), key=lambda pair: pair[1].priority):
        if whole.priority > lowest:
            break
        for block in _ever_shorter(whole, room):
            if (needed := size(block)) <= room:
                shown[place], room = block, room - needed
                break
        else:
            if whole.priority <= Priority.NOTE and whole.section in (NOTES, STUDY):
                lowest = Priority.NOTE  # an answer must not stand without what qualifies it
    left_out = [block for place, block in enumerate(blocks) if shown.get(place) != block]
    return [shown[place] for place in sorted(shown)], left_out


def hidden_warnings(left_out: Sequence[Block]) -> list[str]:
    """Return the kinds of the warnings that did not fit."""
    return [block.subject for block in left_out if block.section == WARNINGS]


def _ever_shorter(block: Block, room: int) -> Iterator[Block]:
    """Yield a sentence without its evidence, or a table with fewer and fewer rows."""
    if not (table := block.table):
        yield block._replace(evidence=())
        return
    places = range(len(table.rows))
    by_weight = sorted(places, key=lambda place: -table.weights[place]) if table.weights else places
    for size in range(min(len(places), room), min(len(places), 2) - 1, -1):
        more = len(places) - size
        note = f"{count(more, 'more row')} {'are' if more > 1 else 'is'} left out." if more else ""
        rows = [table.rows[place] for place in sorted(by_weight[:size])]
        yield block._replace(
            table=table._replace(rows=rows, caption=f"{table.caption} {note}".strip())
        )


def _change_blocks(report: Report) -> Iterator[Block]:
    """Yield one table of what changed, and then the edits and the problems behind it."""
    groups = gate_groups(report.gates)
    changed = [group for group in groups if group.has_changed]
    # A change from ACCEPTED and a difference between two prompts need different headings.
    for place, accepted in enumerate(dict.fromkeys(g.change.accepted for g in changed)):
        table = change_table([group for group in changed if group.change.accepted == accepted])
        yield Block(CHANGES, Priority.DETAIL if place else Priority.CHANGE, table=table)
    yield from (Block(CHANGES, Priority.NOTE, text) for text in findings(report.gates))
    counts = (
        f"{gate.change.name}: {gate.problems}" if gate.change else str(gate.problems)
        for gate in report.gates
        if gate.problems
    )
    for place, text in enumerate(dict.fromkeys(counts)):
        yield Block(NOTES, Priority.ALERT if place < _FEW else Priority.DETAIL, text)
    for group in changed[:_FEW]:
        if changed[1:]:
            yield Block(CHANGES, Priority.DETAIL, label=group.title)
        if group.change.edit:
            yield Block(CHANGES, Priority.DETAIL, label="The edit", diff=group.change.edit)
        for table in detail_tables(group.change):
            yield Block(CHANGES, Priority.DETAIL, table=table)
    unchanged = (group.title for group in groups if not group.has_changed)
    yield from (Block(UNCHANGED, Priority.DETAIL, title, "unchanged") for title in unchanged)


def _gate_blocks(report: Report) -> Iterator[Block]:
    surprises, has_failed = 0, any(gate.outcome == "failed" for gate in report.gates)
    for gate in sentences.worst_first(report.gates):
        verdict = sentences.gate_verdict(gate)
        if verdict != "pass" and gate.outcome != "xfailed":
            surprises += 1
            priority = Priority.FAILED_GATE if surprises <= _FEW else Priority.EXTRA
        elif len(report.gates) <= _FEW and not has_failed:
            priority = Priority.ANSWER
        else:
            priority = Priority.DETAIL
        name, evidence = sentences.gate_name(gate), sentences.gate_evidence(gate)
        yield Block(GATES, priority, sentences.gate_sentences(gate)[0], verdict, name, evidence)


def _study_blocks(grid: Grid) -> Iterator[Block]:
    """Yield the table of scores, what qualifies it, and the answer."""
    report = grid.report
    if not report.cells:
        return
    for table in race_table(grid) if report.race else [leaders_table(grid)]:
        yield Block(STUDY, Priority.SCORES, table=table)
    yield from (Block(STUDY, Priority.DETAIL, text) for text in legend(grid))
    for table in (*slice_change_table(grid), *model_table(grid)):
        yield Block(STUDY, Priority.DETAIL, table=table)
    for model in report.models:
        if model.id not in (None, model.name) or model.revision:
            yield Block(STUDY, Priority.EXTRA, sentences.model_identity(model))
    caveats = [*sentences.uneven_coverage(report), *sentences.shared_costs(report, "USD/1k")]
    yield from (Block(STUDY, Priority.NOTE, text) for text in caveats)
    if (answer := report.answer) and (len(answer.options) > 1 or report.race):
        yield from (Block(STUDY, Priority.ANSWER, text) for text in sentences.no_pick(report))
        for title, text in sentences.picks(report):
            yield Block(STUDY, Priority.ANSWER, text, title)
        yield from (Block(STUDY, Priority.NOTE, text) for text in answer.caveats)
    yield from (Block(STUDY, Priority.WARNING, text) for text in sentences.segment_findings(report))


def _warning_blocks(report: Report) -> Iterator[Block]:
    for place, warning in enumerate(report.warnings):
        priority = Priority.WARNING if place < _FEW else Priority.DETAIL
        text = f"{warning.message} [{warning.kind}]"
        yield Block(WARNINGS, priority, text, "warning", warning.kind)
