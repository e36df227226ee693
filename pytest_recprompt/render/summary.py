"""summary.md, a comment for a pull request: the verdict and what changed, with the rest folded."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pytest_recprompt.analysis.gates.outcomes import GateVerdict
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render import sentences
from pytest_recprompt.render.changes import (
    Compared,
    change_table,
    comparisons,
    detail_tables,
    findings,
    rows_of,
)
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.leaders import leaders_table
from pytest_recprompt.render.tables.markdown import escape, markdown, table_lines
from pytest_recprompt.render.tables.table import Table
from pytest_recprompt.text import count, printable, without_middle

_MOST_WORDS = 150
_MOST_CHARACTERS = 60_000  # GitHub takes a comment of 65,536
_MOST_GATES, _MOST_EXPLAINED, _MOST_OPTIONS = 20, 3, 8


class _Lead:
    """The paragraphs that are not folded. Those that do not fit are kept for the folded part."""

    def __init__(self, heading: str) -> None:
        self.shown, self.left_over = [heading], list[str]()

    def fits(self, text: str, spare: int = 0) -> bool:
        return len(" ".join([*self.shown, text]).split()) + spare <= _MOST_WORDS

    def add(self, paragraphs: Iterable[str], *, spare: int = 0, repeated: bool = False) -> None:
        """Add those that leave `spare` words. Any that are `repeated` below may be dropped."""
        for text in paragraphs:
            if self.fits(text, spare):
                self.shown.append(text)
            elif not repeated:
                self.left_over.append(text)


def summary(grid: Grid) -> str:
    report, compared = grid.report, comparisons(grid.report.gates)
    changed, gates = [one for one in compared if one.is_news], sentences.worst_first(report.gates)
    lead = _Lead(f"### {escape(without_middle(report.study, 80))}: {sentences.gates_tally(report)}")
    lead.add(f"**{_text(text)}**" for text in sentences.failed_cells(report))
    counts = [str(gate.problems) for gate in gates if gate.problems][:1]
    warned = [f"**Warnings:** {_text(', '.join(one.kind for one in report.warnings))}; see below."]
    after = [*counts, *(warned if report.warnings else [])]
    spare = len(" ".join(after).split())
    alike = [one for one in changed if one.change.accepted == changed[0].change.accepted]
    in_lead = alike if _add_change_table(lead, alike, spare) else []
    lead.add(counts, repeated=True)
    spare -= len(" ".join(counts).split())
    failed = (_gate(gate) for gate in gates[:_MOST_EXPLAINED] if gate.outcome == "failed")
    lead.add(failed, spare=spare, repeated=True)
    lead.add(map(_text, findings(report.gates)), spare=spare, repeated=True)
    lead.add(map(_text, report.notes), spare=spare)
    answer, leaders = list(_answer(report)), list(map(_table, leaders_table(grid, _MOST_OPTIONS)))
    # A pick must not stand without its caveats.
    for part in () if compared else (answer, leaders):
        if part and lead.fits(" ".join(part), spare):
            lead.add(part)
            part.clear()
    lead.add(warned if report.warnings else [], repeated=True)

    folded = [("Notes", lead.left_over)]
    explained = changed[:_MOST_EXPLAINED]
    reasons = [t for one in explained for t in _reasons(one, one in in_lead, len(changed) > 1)]
    folded.append(("The edit, and where the scores moved", reasons))
    warnings = [f"- {_text(sentences.warning(one))}" for one in report.warnings]
    folded += [
        (count(len(gates), "gate"), ["\n".join(_gates(gates, lead.shown))] if gates else []),
        (count(len(warnings), "warning"), ["\n".join(warnings)] if warnings else []),
        (
            "Unchanged",
            [f"- {_text(one.title)}" for one in compared if not one.is_news][:_MOST_GATES],
        ),
        ("The whole study", answer + leaders),
    ]
    text = "\n\n".join(lead.shown)
    for title, paragraphs in folded:
        block = _details(title, paragraphs) if paragraphs else ""
        is_too_long = len(text) + len(block) > _MOST_CHARACTERS
        text += _details(title, ["This is too long: see report.html."]) if is_too_long else block
    return text + "\n"


def _add_change_table(lead: _Lead, changed: Sequence[Compared], spare: int) -> bool:
    """Add the table with as many of its rows as fit, and return whether that is all of them."""
    rows = rows_of(changed)
    by_weight = sorted(range(len(rows)), key=lambda place: -rows[place].weight)
    for size in range(min(len(rows), _MOST_WORDS // 8), 0, -1):
        text = _table(change_table([rows[place] for place in sorted(by_weight[:size])]))
        if size < len(rows):
            text += f"\n\n{count(len(rows) - size, 'row')} left out: see below, or report.html."
        if lead.fits(text, spare):
            lead.shown.append(text)
            return size == len(rows)
    return False


def _reasons(compared: Compared, table_is_shown: bool, is_one_of_many: bool) -> Iterator[str]:
    if not table_is_shown:
        yield _table(change_table(rows_of([compared])))
    elif is_one_of_many:
        yield f"#### {_text(compared.title)}"
    if edit := "\n".join(map(printable, compared.change.edit)):
        fence = "`" * max([2, *map(len, re.findall("`+", edit))]) + "`"
        yield f"**The edit**\n\n{fence}diff\n{edit}\n{fence}"
    yield from map(_table, detail_tables(compared.change))


def _answer(report: Report) -> Iterator[str]:
    if answer := report.answer:
        yield from (f"**{_text(text)}**" for text in sentences.no_pick(report))
        yield from (f"**{name}:** {_text(text)}" for name, text in sentences.picks(report))
        yield from map(_text, (*answer.caveats, *sentences.segment_findings(report)))


def _gate(gate: GateVerdict, *more: str) -> str:
    sentence = " ".join([sentences.gate_sentences(gate)[0], *more])
    return (
        f"**{sentences.gate_verdict(gate)}** {_text(sentences.gate_name(gate))}: {_text(sentence)}"
    )


def _gates(gates: Sequence[GateVerdict], said: Sequence[str]) -> Iterator[str]:
    for place, gate in enumerate(gates[:_MOST_GATES]):
        counts = (one for one in sentences.gate_sentences(gate)[1:] if one not in said)
        yield f"- {_gate(gate, *counts)}"
        if gate.outcome == "failed" and place < _MOST_EXPLAINED:
            evidence = sentences.gate_evidence(gate)[:8]
            yield from (f"  - {_text(line)}" for line in evidence if line.strip())
    if len(gates) > _MOST_GATES:
        yield f"- and {len(gates) - _MOST_GATES:,} more, in report.html"


def _table(table: Table) -> str:
    if table.title:
        return markdown(table).strip()
    return "\n".join([*table_lines(table), "", escape(table.caption)])


def _details(title: str, paragraphs: Sequence[str]) -> str:
    """The title is our own text, as Markdown's escapes do not work inside the tag."""
    return "\n\n".join([f"\n\n<details><summary>{title}</summary>", *paragraphs, "</details>"])


def _text(text: str) -> str:
    return escape(without_middle(text, 500))
