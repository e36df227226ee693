"""What changed, as tables: gates that compare the same two things share their rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_recprompt.analysis.gates.changes import Change, Figure
from pytest_recprompt.analysis.gates.verdicts import GateVerdict
from pytest_recprompt.render import sentences
from pytest_recprompt.render.tables.table import Entry, Table
from pytest_recprompt.text import count, percent, signed, signed_percent, usd, without_middle

_SAME = "none"
_LONGEST_HEADING = 30


class GateGroup(NamedTuple):
    """The gates that compare the same two things, the worst first."""

    change: Change
    gates: list[GateVerdict]

    @property
    def title(self) -> str:
        change = self.change
        return without_middle(f"{change.name} against {change.reference} {change.scope}", 200)

    @property
    def has_changed(self) -> bool:
        """Whether there is anything to show. A new price changes the cost of the same calls."""
        costs = (_difference(figure) for figure in self.change.figures if figure.kind == "cost")
        is_same = self.change.unchanged and {*costs} <= {_SAME, ""}
        return not is_same or any(gate.verdict != "pass" for gate in self.gates)


def gate_groups(gates: Sequence[GateVerdict]) -> list[GateGroup]:
    """Return the groups that compare with ACCEPTED, and any other in which a gate failed.

    The failed come first, and among equals those against ACCEPTED, which show the user's own edit.
    """
    by_sides: dict[tuple[str, str, str | None, int], list[GateVerdict]] = defaultdict(list)
    for gate in sentences.worst_first(gates):
        if change := gate.change:
            by_sides[change.name, change.scope, change.reference, change.level].append(gate)
    groups = []
    for (name, scope, reference, level), alike in by_sides.items():
        change = alike[0].change
        if change and reference and (change.accepted or alike[0].outcome == "failed"):
            limits = by_sides.get((name, scope, None, level), [])
            groups.append(GateGroup(change, sentences.worst_first([*alike, *limits])))
    return sorted(groups, key=lambda g: (g.gates[0].outcome != "failed", not g.change.accepted))


def findings(gates: Sequence[GateVerdict]) -> Iterator[str]:
    """Yield the segment in which the worst change moved most, or that there is no change."""
    groups = gate_groups(gates)
    if change := next((group.change for group in groups if group.has_changed), None):
        for segment in change.segments[:1]:
            figure = segment.figure
            if not figure.interval or min(figure.interval) > 0 or max(figure.interval) < 0:
                yield (
                    f"{change.name} moved most in {without_middle(segment.name, 80)}: "
                    f"{figure.label} {_difference(figure)} on {count(segment.users, 'user')}."
                )
    elif groups and all(gate.outcome != "failed" for gate in gates):
        yield "The gates found no change since the scores were accepted."


def change_table(groups: Sequence[GateGroup]) -> Table:
    """Return each measure on both sides, with its change and the verdicts of its gates."""
    changes = [group.change for group in groups]
    levels = {f"{change.level}% " for change in changes}
    interval = f"{levels.pop() if len(levels) == 1 else ''}interval"
    header = ["metric", *_side_names(changes), f"change ({interval})", "verdict"]
    owners, rows, weights = zip(*(row for group in groups for row in _rows(group)), strict=True)
    if len({group.title for group in groups}) == 1:
        title = f"{groups[0].title}, {count(changes[0].users, 'user')}"
        return Table("changed", title, "", header, rows, weights=weights, leading=(3, 4))
    is_accepted = all(change.accepted for change in changes)
    names_differ = is_accepted and len({change.name for change in changes}) == len(changes)
    for group, row in zip(owners, rows, strict=True):
        row.insert(0, Entry(group.change.name if names_differ else group.title))
    header.insert(0, "prompt" if is_accepted else "comparison")
    return Table(
        "changed", "What changed", "", header, rows, labels=2, weights=weights, is_grouped=True
    )


def _side_names(changes: Sequence[Change]) -> list[str]:
    """Return the headings of the reference's column and of the prompt's."""
    if all(change.accepted for change in changes):
        return ["accepted", "now"]
    references, names = {str(c.reference) for c in changes}, {c.name for c in changes}
    return [
        without_middle(side.pop(), _LONGEST_HEADING) if len(side) == 1 else general
        for general, side in (("reference", references), ("prompt", names))
    ]


def _rows(group: GateGroup) -> Iterator[tuple[GateGroup, list[Entry], int]]:
    """Yield the group with each of its rows, and how much that row matters where not all fit."""
    figures = {figure.label: figure for figure in group.change.figures}
    judging = defaultdict(list)
    for gate in group.gates:
        if change := gate.change:
            figures |= {f.label: f for f in change.figures if f.label not in figures}
            judging[change.judged].append(gate)
    for place, (label, figure) in enumerate(figures.items()):
        if (gates := judging[label]) or figure.before is not None or figure.now is not None:
            weight = 2 if place == 0 else int(bool(gates) or figure.kind != "score")
            weight = 3 if any(gate.verdict != "pass" for gate in gates) else weight
            yield group, [Entry(label), *_entries(figure), _verdict(gates)], weight


def detail_tables(change: Change) -> Iterator[Table]:
    """Yield the segments that moved most, and the problems that lost most."""
    sides = _side_names([change])
    scores = [figure.label for figure in change.figures if figure.kind == "score"]
    label = change.judged if change.judged in scores else scores[0]
    if change.segments:
        yield Table(
            "moved",
            f"The segments that moved most against {change.reference}, in {label}",
            "These were picked for having moved most, so their changes may be overstated.",
            ["segment", "users", *sides, "change (95% interval)"],
            [
                [_name(segment.name), Entry(f"{segment.users:,}"), *_entries(segment.figure)]
                for segment in change.segments
            ],
            leading=(4,),
        )
    if change.losses:
        has_many_cells = len({loss.cell for loss in change.losses}) > 1
        yield Table(
            "lost",
            f"The problems that lost most, in {label}",
            "Look one up in report.html, or print its conversation with --recprompt-show.",
            ["problem", *sides, "place of the first relevant item"],
            [
                [
                    _name(f"{loss.problem} ({loss.cell})" if has_many_cells else loss.problem),
                    *(Entry(f"{score:.3f}") for score in (loss.before, loss.now)),
                    Entry(" to ".join(str(rank or "none") for rank in loss.ranks)),
                ]
                for loss in change.losses
            ],
        )


def _name(text: str) -> Entry:
    return Entry(without_middle(text, 80))


def _entries(figure: Figure) -> list[Entry]:
    change = _difference(figure)
    if figure.relative and figure.interval:
        change = str(figure.relative)
    elif figure.interval:
        change += " ({} to {})".format(*map(signed, figure.interval))
    return [*(Entry(_value(figure, side)) for side in (figure.before, figure.now)), Entry(change)]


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
        return signed_percent(change / figure.before) if figure.before else f"+{usd(change)}"
    return signed_percent(figure.relative.difference) if figure.relative else signed(change)


def _verdict(gates: Sequence[GateVerdict]) -> Entry:
    words = (
        sentences.gate_verdict(gate)
        + (f" by {by}" if (by := gate.change and gate.change.by) else "")
        for gate in gates
    )
    text = without_middle(", ".join(dict.fromkeys(words)), 200)
    return Entry(text, high=any(gate.outcome == "failed" for gate in gates))
