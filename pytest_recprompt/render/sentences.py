"""What the terminal, the summary and the page all say."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_recprompt.analysis.answer import Answer, Pick
from pytest_recprompt.analysis.comparisons import PairedRow
from pytest_recprompt.analysis.gates.outcomes import GateVerdict
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.wording import ALPHA, BETTER, WORSE, p_value, usd
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.scores.metrics import metric_label
from pytest_recprompt.scores.results import total_cost
from pytest_recprompt.text import count


def no_pick(answer: Answer, k: int) -> Iterator[str]:
    if answer.beats_chance is False:
        best = answer.options[0]
        yield (
            "Nothing here is shown to beat a random ranking, so nothing is recommended. The "
            f"highest {metric_label('ndcg', k)} is {best.ndcg:.3f}, by {best.name}."
        )


def picks(answer: Answer, k: int) -> Iterator[tuple[str, str]]:
    """Each as a title and what follows it."""
    for place, pick in enumerate(answer.picks):
        same = place and pick.option == answer.most_accurate.option
        yield pick.title, f"the same. {pick.reason}" if same else _pick(pick, k)


def _pick(pick: Pick, k: int) -> str:
    if not (option := pick.option):
        return f"cannot tell. {pick.reason}"
    cost = option.cost_per_1000
    price = "unknown cost" if cost is None else f"{usd(cost)} USD per 1,000 users"
    return f"{option.name} ({metric_label('ndcg', k)} {option.ndcg:.3f}, {price}). {pick.reason}"


def extent(grid: Grid) -> str:
    users: dict[str, int] = defaultdict(int)
    for cell in grid.report.cells:
        users[cell.dataset] = max(users[cell.dataset], cell.users)
    sizes = [
        count(len(grid.prompts), "prompt"),
        count(sum(map(bool, grid.models)), "model"),
        count(len(grid.datasets), "dataset"),
        count(sum(users.values()), "user"),
    ]
    total = whole_cost(grid.report)
    cost = (
        "The total cost is unknown."
        if total is None
        else f"The calls cost {usd(total)} USD in all."
    )
    return f"{', '.join(sizes)}. {cost}" if users else "No results."


def failed_cells(report: Report) -> Iterator[str]:
    if cells := report.failed_cells:
        more = f" and {len(cells) - 3:,} more" if len(cells) > 3 else ""
        yield f"{count(len(cells), 'cell')} failed: {', '.join(cells[:3])}{more}."


def worst_first(gates: Sequence[GateVerdict]) -> list[GateVerdict]:
    return sorted(gates, key=lambda gate: (gate.outcome != "failed", gate.verdict == "pass"))


def gate_name(gate: GateVerdict) -> str:
    return gate.id.partition("::")[2] or gate.id


def gate_verdict(gate: GateVerdict) -> str:
    """The verdict, and what became of it where that is not the obvious."""
    if gate.outcome == "xfailed":
        return f"{gate.verdict} (expected)"
    if gate.verdict == "pass":
        return {"failed": "pass (fails the run)", "xpassed": "pass (unexpected)"}.get(
            gate.outcome, "pass"
        )
    return gate.verdict if gate.outcome == "failed" else f"{gate.verdict} (allowed)"


def gates_tally(report: Report) -> str:
    """Whether the gates fail the run, with a count of each verdict."""
    verdicts: dict[str, int] = defaultdict(int)
    for gate in report.gates:
        verdicts[gate_verdict(gate)] += 1
    failed, gates = sum(gate.outcome == "failed" for gate in report.gates), len(report.gates)
    if not gates:
        return "No gates were judged"
    if failed:
        return f"{failed:,} of {count(gates, 'gate')} failed"
    if verdicts.keys() == {"pass"}:
        return f"All {gates:,} gates passed" if gates > 1 else "The gate passed"
    return "No gate failed the run: " + ", ".join(f"{n:,} {name}" for name, n in verdicts.items())


def paired_cells(row: PairedRow) -> list[str]:
    """The change, its 95% interval and Holm's p."""
    if row.p_holm is None or row.ties == row.users:
        return [f"{row.difference:+z.3f}", "cannot tell", "-"]
    interval = "-" if row.low is None else f"{row.low:+z.3f} to {row.high:+z.3f}"
    return [f"{row.difference:+z.3f}", interval, p_value(row.p_holm)]


def marks_legend(report: Report) -> str:
    return (
        f"{BETTER} better, {WORSE} worse than {report.baseline} on that model "
        f"(one-sided Wilcoxon, p < {ALPHA}, uncorrected)."
    )


def uneven_coverage(report: Report) -> Iterator[str]:
    coverage: dict[tuple[str, str | None], set[tuple[str, int]]] = defaultdict(set)
    for cell in report.cells:
        coverage[cell.prompt, cell.model].add((cell.dataset, cell.users))
    if len(set(map(frozenset, coverage.values()))) > 1:
        yield "The means cover different users. The tests use only those that both sides have."


def chance_scores(report: Report) -> Iterator[str]:
    if report.chance:
        scores = (f"{metric_label(name, report.k)} {v:.3f}" for name, v in report.chance.items())
        yield f"A random ranking scores {' and '.join(scores)}."


def whole_cost(report: Report) -> float | None:
    return total_cost(cost for cell in report.cells for cost in (cell.cost, cell.shared_cost))


def shared_costs(report: Report, figure: str) -> Iterator[str]:
    for prompt in dict.fromkeys(cell.prompt for cell in report.cells if cell.shared_cost != 0):
        own = [cell for cell in report.cells if cell.prompt == prompt]
        shared = total_cost(cell.shared_cost for cell in own)
        amount = "an unknown amount" if shared is None else f"{usd(shared)} USD"
        yield (
            f"{figure} leaves out {amount} for {prompt}'s calls that all users share, "
            f"in {count(len(own), 'cell')}."
        )
