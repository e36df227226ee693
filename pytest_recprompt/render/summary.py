"""summary.md: the gates and the answer, short enough for a comment on a pull request."""

from collections.abc import Iterable, Iterator

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.leaders import leaders_table
from pytest_recprompt.render.tables.markdown import escape, table_lines
from pytest_recprompt.text import without_middle

_MOST_GATES, _MOST_EXPLAINED, _MOST_OPTIONS = 10, 3, 8


def summary(grid: Grid) -> str:
    report = grid.report
    blocks: list[Iterable[str]] = [
        [f"### {_text(report.study)}: {sentences.gates_tally(report)}"],
        _gates(report),
        *([f"**{_text(text)}**"] for text in sentences.failed_cells(report)),
        *([_text(note)] for note in report.notes),
    ]
    if answer := report.answer:
        blocks += [[f"**{_text(text)}**"] for text in sentences.no_pick(report)]
        blocks += [[f"**{name}:** {_text(text)}"] for name, text in sentences.picks(report)]
        blocks += [[_text(text)] for text in (*answer.caveats, *sentences.segment_findings(report))]
        blocks.append(f"- **Warning:** {_text(sentences.warning(one))}" for one in report.warnings)
    for table in leaders_table(grid, _MOST_OPTIONS):
        blocks += [table_lines(table), [escape(table.caption)]]
    return "\n\n".join(text for block in blocks if (text := "\n".join(block))) + "\n"


def _text(text: str) -> str:
    return escape(without_middle(text, 500))


def _gates(report: Report) -> Iterator[str]:
    gates = sentences.worst_first(report.gates)
    for place, gate in enumerate(gates[:_MOST_GATES]):
        sentence, evidence = " ".join(sentences.gate_sentences(gate)), sentences.gate_evidence(gate)
        name = _text(sentences.gate_name(gate))
        yield f"- **{sentences.gate_verdict(gate)}** {name}: {_text(sentence)}"
        if gate.outcome == "failed" and place < _MOST_EXPLAINED:
            yield from (f"  - {_text(line)}" for line in evidence[:8] if line.strip())
    if len(gates) > _MOST_GATES:
        yield f"- and {len(gates) - _MOST_GATES:,} more, in report.html"
