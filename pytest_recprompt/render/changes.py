"""What changed, as tables: gates that compare the same two things share their rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_recprompt.analysis.gates.changes import Change, Figure
from pytest_recprompt.analysis.gates.verdicts import GateVerdict
from pytest_recprompt.render import sentences
from pytest_recprompt.render.tables.table import Entry, Table
from pytest_recprompt.text import count, percent, signed, usd, without_middle

_SAME = "none"


class Compared(NamedTuple):
    """One comparison, with its gates, the worst first."""

    change: Change
    gates: list[GateVerdict]

    @property
    def title(self) -> str:
        one = self.change
        return without_middle(f"{one.name} against {one.reference} {one.scope}", 200)

    @property
    def is_news(self) -> bool:
        """A new price changes the cost of the same calls."""
        costs = (one for one in self.change.figures if one.kind == "cost")
        is_same = self.change.unchanged and all(_difference(one) in (_SAME, "") for one in costs)
        return not is_same or any(gate.verdict != "pass" for gate in self.gates)


class Row(NamedTuple):
    compared: Compared
    figure: Figure
    gates: list[GateVerdict]

    @property
    def weight(self) -> int:
        """How much the row matters, where not all fit."""
        if any(gate.verdict != "pass" for gate in self.gates):
            return 3
        if self.figure.label == self.compared.change.figures[0].label:
            return 2
        return int(bool(self.gates) or self.figure.kind != "score")


def comparisons(gates: Sequence[GateVerdict]) -> list[Compared]:
    """Return those against ACCEPTED, and others in which a gate failed.

    The failed come first, and among equals those against ACCEPTED, which show the user's own edit.
    """
    groups: dict[tuple[str, str, str | None, int], list[GateVerdict]] = defaultdict(list)
    for gate in sentences.worst_first(gates):
        if one := gate.change:
            groups[one.name, one.scope, one.reference, one.level].append(gate)
    found = []
    for (name, scope, reference, level), own in groups.items():
        change = own[0].change
        if change and reference and (change.accepted or own[0].outcome == "failed"):
            limits = groups.get((name, scope, None, level), [])
            found.append(Compared(change, sentences.worst_first([*own, *limits])))
    return sorted(
        found, key=lambda one: (one.gates[0].outcome != "failed", not one.change.accepted)
    )


def findings(gates: Sequence[GateVerdict]) -> Iterator[str]:
    """Yield the segment in which the worst change moved most, or that there is no change."""
    compared = comparisons(gates)
    if changed := [one.change for one in compared if one.is_news]:
        for one in changed[0].segments[:1]:
            if (interval := one.figure.interval) is None or min(interval) > 0 or max(interval) < 0:
                yield (
                    f"{changed[0].name} moved most in {without_middle(one.name, 80)}: "
                    f"{one.figure.label} {_difference(one.figure)} on {count(one.users, 'user')}."
                )
    elif compared and all(gate.outcome != "failed" for gate in gates):
        yield "What the gates compare with ACCEPTED is unchanged."


def rows_of(compared: Sequence[Compared]) -> list[Row]:
    rows = []
    for one in compared:
        figures = {figure.label: figure for figure in one.change.figures}
        gates = defaultdict(list)
        for gate in one.gates:
            if change := gate.change:
                figures |= {f.label: f for f in change.figures if f.label not in figures}
                gates[change.judged].append(gate)
        rows += [
            Row(one, figure, gates[label])
            for label, figure in figures.items()
            if gates[label] or figure.before is not None or figure.now is not None
        ]
    return rows


def change_table(rows: Sequence[Row]) -> Table:
    compared = list({row.compared.title: row.compared for row in rows}.values())
    changes = [one.change for one in compared]
    levels = {f"{one.level}% " for one in changes}
    before = "accepted" if all(one.accepted for one in changes) else "reference"
    change = f"change ({levels.pop() if len(levels) == 1 else ''}interval)"
    header = ["metric", before, "now", change, "verdict"]
    entries = [[Entry(row.figure.label), *_entries(row.figure), _verdict(row)] for row in rows]
    weights = [row.weight for row in rows]
    if len(compared) == 1:
        title = f"{compared[0].title}, {count(changes[0].users, 'user')}"
        return Table("changed", title, "", header, entries, weights=weights)
    has_own_names = before == "accepted" and len({one.name for one in changes}) == len(changes)
    for row, line in zip(rows, entries, strict=True):
        line.insert(0, Entry(row.compared.change.name if has_own_names else row.compared.title))
    return Table("changed", "What changed", "", ["prompt", *header], entries, 2, weights=weights)


def detail_tables(change: Change) -> Iterator[Table]:
    """Yield the segments that moved most, and the problems that lost most."""
    before = "accepted" if change.accepted else "reference"
    label = next(
        (one.label for one in change.figures if (one.kind, one.label) == ("score", change.judged)),
        change.figures[0].label,
    )
    if change.segments:
        yield Table(
            "moved",
            f"The segments that moved most, in {label}",
            "They are picked after the fact, and their intervals do not allow for that.",
            ["segment", "users", before, "now", "change (95% interval)"],
            [
                [_name(one.name), Entry(f"{one.users:,}"), *_entries(one.figure)]
                for one in change.segments
            ],
        )
    if change.losses:
        cells = len({one.cell for one in change.losses}) > 1
        yield Table(
            "lost",
            f"The problems that lost most, in {label}",
            "Look one up in report.html, or print its conversation with --recprompt-show.",
            ["problem", before, "now", "first relevant item's place"],
            [
                [
                    _name(one.problem + f" ({one.cell})" * cells),
                    *(Entry(f"{score:.3f}") for score in (one.before, one.now)),
                    Entry(" to ".join(str(rank or "none") for rank in one.ranks)),
                ]
                for one in change.losses
            ],
        )


def _name(text: str) -> Entry:
    return Entry(without_middle(text, 80))


def _entries(figure: Figure) -> list[Entry]:
    change = _difference(figure)
    if figure.interval:
        change += " ({} to {})".format(*map(signed, figure.interval))
    return [*(Entry(_value(figure, one)) for one in (figure.before, figure.now)), Entry(change)]


def _value(figure: Figure, value: float | None) -> str:
    if value is None:
        return "unknown"
    spell = {"cost": usd, "failure_rate": percent, "latency": "{:,.2f} s".format}
    return spell.get(figure.kind, "{:.3f}".format)(value)


def _difference(figure: Figure) -> str:
    if figure.before is None or figure.now is None:
        return ""
    if not (change := round(figure.now - figure.before, 9)):
        return _SAME
    if figure.kind == "failure_rate":
        return f"{signed(100 * change, 1)} points"
    if figure.kind == "latency":
        return f"{signed(change, 2)} s"
    if figure.kind == "cost":
        return f"{signed(100 * change / figure.before, 1)}%" if figure.before else f"+{usd(change)}"
    return signed(change)


def _verdict(row: Row) -> Entry:
    words = (
        sentences.gate_verdict(gate)
        + (f" by {by}" if (by := gate.change and gate.change.by) else "")
        for gate in row.gates
    )
    text = without_middle(", ".join(dict.fromkeys(words)), 200)
    return Entry(text, high=any(gate.outcome == "failed" for gate in row.gates))
