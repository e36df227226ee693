"""summary.md: the gates and the answer, short enough for a comment on a pull request."""

from collections.abc import Iterable, Iterator

from pytest_recprompt.analysis.answer import Answer
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.wording import usd
from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.markdown import escape, table_lines
from pytest_recprompt.render.tables.table import MISSING, Entry, Table
from pytest_recprompt.scores.metrics import metric_label
from pytest_recprompt.text import count, without_middle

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
        blocks += [[f"**{_text(text)}**"] for text in sentences.no_pick(answer, report.k)]
        blocks += [
            [f"**{name}:** {_text(text)}"] for name, text in sentences.picks(answer, report.k)
        ]
        blocks += [[_text(caveat)] for caveat in answer.caveats]
        blocks.append(f"- **Warning:** {_text(warning.message)}" for warning in report.warnings)
        blocks.append(_leaders(grid, answer))
    return "\n\n".join(text for block in blocks if (text := "\n".join(block))) + "\n"


def _text(text: str) -> str:
    return escape(without_middle(text, 500))


def _gates(report: Report) -> Iterator[str]:
    gates = sentences.worst_first(report.gates)
    for place, gate in enumerate(gates[:_MOST_GATES]):
        sentence, *evidence = gate.message.split("\n")
        name = _text(sentences.gate_name(gate))
        yield f"- **{sentences.gate_verdict(gate)}** {name}: {_text(sentence)}"
        if gate.outcome == "failed" and place < _MOST_EXPLAINED:
            yield from (f"  - {_text(line)}" for line in evidence[:8] if line.strip())
    if len(gates) > _MOST_GATES:
        yield f"- and {len(gates) - _MOST_GATES:,} more, in report.html"


def _leaders(grid: Grid, answer: Answer) -> Iterator[str]:
    report, rows = grid.report, []
    for one in answer.options[:_MOST_OPTIONS]:
        scores = [
            Entry(f"{score:.3f}", mark=grid.mark(one.prompt, one.model, metric))
            for metric, score in one.scores.items()
        ]
        model = Entry(without_middle(one.model, 80)) if one.model else MISSING
        rows.append(
            [Entry(without_middle(one.prompt, 80)), model, *scores, Entry(usd(one.cost_per_1000))]
        )
    metrics = (metric_label(metric, report.k) for metric in answer.options[0].scores)
    header = ["prompt", "model", *metrics, "USD per 1,000 users"]
    yield from table_lines(Table("", "", "", header, rows, labels=2))
    shown = (
        f"The top {len(rows)} of {len(answer.options):,}, on"
        if answer.options[len(rows) :]
        else "On"
    )
    legend = [f"{shown} {count(answer.users, 'user')}."]
    legend += [sentences.marks_legend(report)] if report.wilcoxon else []
    legend += [*sentences.chance_scores(report), *sentences.shared_costs(report, "The cost")]
    yield from ("", " ".join(map(_text, legend[:6])))
