"""The sentences that the terminal, the comment and the page have in common."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_recprompt.analysis.answer import Pick
from pytest_recprompt.analysis.gates.verdicts import GateVerdict
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.stats.paired import ALPHA
from pytest_recprompt.llm.model import ModelIdentity
from pytest_recprompt.render.grid import BETTER, WORSE, Grid
from pytest_recprompt.render.tables.table import change_texts
from pytest_recprompt.scores.metrics import built_in
from pytest_recprompt.scores.results import total_cost
from pytest_recprompt.text import count, usd, without_middle

_MOST_SEGMENTS = 3
_OUTCOMES = {
    "passed": "passed",
    "xpassed": "passed unexpectedly",
    "xfailed": "failed as expected",
    "allowed": "could not be decided, which is allowed",
}
_MEANINGS = {
    "ndcg": "is 1 when the relevant items come first, and falls as they sink",
    "hit": "is 1 when a relevant item is near the top",
    "recall": "is the share of the relevant items that are near the top",
    "precision": "is the share of the top that is relevant",
    "mrr": "is 1 divided by the place of the first relevant item",
    "map": "is the mean precision at the places of the relevant items",
}


def joined(parts: Sequence[str]) -> str:
    """Return "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def cost_unit(report: Report) -> str:
    return f"USD per 1,000 {report.unit}s"


def no_pick(report: Report) -> Iterator[str]:
    """Yield why nothing is recommended, if nothing is shown to beat chance."""
    if report.answer and report.answer.beats_chance is False:
        best = report.answer.options[0]
        yield (
            "Nothing here is shown to beat a random ranking, so nothing is recommended. The "
            f"highest score in {report.label(report.lead)} is {best.score:.3f}, by {best.name}."
        )


def picks(report: Report) -> Iterator[tuple[str, str]]:
    """Yield each pick as a title and the text that follows it."""
    chosen = report.answer.picks if report.answer else []
    for place, pick in enumerate(chosen):
        is_repeated = place and pick.option and pick.option == chosen[0].option
        yield ("", pick.reason) if is_repeated else (pick.title, _pick(report, pick))


def _pick(report: Report, pick: Pick) -> str:
    if not (option := pick.option):
        return f"{'no winner' if pick.tied else 'cannot tell'}. {pick.reason}"
    cost = option.cost_per_1000
    price = "unknown cost" if cost is None else f"{usd(cost)} {cost_unit(report)}"
    score = f"{report.label(report.lead)} {option.score:.3f}"
    score += ", 95% interval {:.3f} to {:.3f}".format(*option.interval) if option.interval else ""
    return f"{option.name} ({score}, {price}). {pick.reason}"


def segment_findings(report: Report) -> Iterator[str]:
    """Yield the segments in which a prompt differs from the baseline, the losses first."""
    slices = {value.slice for segment in report.segments for value in segment.values}
    tests = [row for row in report.paired if row.slice in slices and row.metric == report.lead]
    scope = f"{report.label(report.lead)}, allowing for the number of segments"
    for sign, word in ((-1, "Worse"), (1, "Better")):
        found = sorted((t for t in tests if t.sign == sign), key=lambda t: -abs(t.difference))
        named = [
            f"{test.prompt} in {without_middle(test.slice, 80)} ({change_texts(test)[0]})"
            for test in found[:_MOST_SEGMENTS]
        ]
        more = [f"{len(found) - len(named):,} more"] if found[len(named) :] else []
        if found:
            yield f"{word} than {report.baseline} by segment ({scope}): {joined(named + more)}."
    if tests and not any(test.sign for test in tests):
        segments = count(len(slices), "segment")
        yield f"No difference from {report.baseline} is shown in {segments} ({scope})."
    if unlisted := [segment.name for segment in report.segments if not segment.values]:
        yield f"There is no table by {joined(unlisted)}, as every value has just one user."


def _sizes(report: Report) -> tuple[int, int]:
    """Return the numbers of users and of problems, over the largest cell of each dataset."""
    sizes: dict[str, tuple[int, int]] = defaultdict(lambda: (0, 0))
    for cell in report.cells:
        sizes[cell.dataset] = max(sizes[cell.dataset], (cell.users, cell.problems))
    return sum(users for users, _ in sizes.values()), sum(size for _, size in sizes.values())


def extent(grid: Grid) -> str:
    """Return the study's size and cost, as in "2 prompts, 1 model, 1 dataset, 100 users. ..."."""
    report = grid.report
    users, problems = _sizes(report)
    numbers = {
        "prompt": len(grid.prompts) - len(grid.rankers),
        "ranker": len(grid.rankers),
        "model": sum(map(bool, grid.models)),
        "dataset": len(grid.datasets),
        "user": users,
        "problem": problems if problems > users else 0,
    }
    sizes = [count(number, noun) for noun, number in numbers.items() if number]
    cost = (
        "The total cost is unknown."
        if report.cost is None
        else f"The calls cost {usd(report.cost)} USD in all."
    )
    return f"{', '.join(sizes)}. {cost}" if users else "No results."


def means_over_users(report: Report) -> Iterator[str]:
    users, problems = _sizes(report)
    if problems > users:
        yield f"The {problems:,} problems are averaged for each user, and then over the users."


def failed_cells(report: Report) -> Iterator[str]:
    if cells := report.failed_cells:
        more = f" and {len(cells) - 3:,} more" if len(cells) > 3 else ""
        yield f"{count(len(cells), 'cell')} failed: {', '.join(cells[:3])}{more}."


def worst_first(gates: Sequence[GateVerdict]) -> list[GateVerdict]:
    return sorted(gates, key=lambda gate: (gate.outcome != "failed", gate.verdict == "pass"))


def gate_name(gate: GateVerdict) -> str:
    return gate.id.partition("::")[2] or gate.id


def gate_sentences(gate: GateVerdict) -> list[str]:
    """Return a gate's verdict in a sentence, and how its problems have changed, if they have."""
    return [gate.lines[0], *([str(gate.problems)] if gate.problems else [])]


def gate_evidence(gate: GateVerdict) -> list[str]:
    """Return the other lines of a gate's message."""
    return [line for line in gate.lines[1:] if line != str(gate.problems)]


def gate_verdict(gate: GateVerdict) -> str:
    """Return the verdict, and what became of it where that is not the obvious."""
    if gate.outcome == "xfailed":
        return f"{gate.verdict} (expected)"
    if gate.verdict == "pass":
        return {"failed": "pass (fails the run)", "xpassed": "pass (unexpected)"}.get(
            gate.outcome, "pass"
        )
    return gate.verdict if gate.outcome == "failed" else f"{gate.verdict} (allowed)"


def gates_tally(report: Report) -> str:
    """Return whether the gates fail the run, as in "2 gates passed and 4 failed as expected"."""
    outcomes = Counter(
        gate.outcome if gate.verdict == "pass" or gate.outcome != "passed" else "allowed"
        for gate in report.gates
    )
    if not (gates := len(report.gates)):
        return "No gates were judged"
    if failed := outcomes["failed"]:
        return f"{failed:,} of {count(gates, 'gate')} failed"
    if outcomes["passed"] == gates:
        return f"All {gates:,} gates passed" if gates > 1 else "The gate passed"
    (number, first), *others = [
        (outcomes[name], w) for name, w in _OUTCOMES.items() if outcomes[name]
    ]
    return joined([f"{count(number, 'gate')} {first}", *(f"{n:,} {words}" for n, words in others)])


def model_identity(model: ModelIdentity) -> str:
    """Return what stands behind a model's name, in a sentence."""
    revision = f", at revision {model.revision}" if model.revision else ""
    return f"The model {model.name} is {model.id or 'a function of your own'}{revision}."


def marks_legend(report: Report) -> str:
    return (
        f"{BETTER} marks a better score than {report.baseline} has on that model, and {WORSE} a "
        f"worse one (one-sided Wilcoxon test, p < {ALPHA}, uncorrected)."
        + (" That test does not suit clicks, which has no marks." if report.biases else "")
    )


def changes_legend(grid: Grid) -> Iterator[str]:
    report = grid.report
    lead = report.label(report.lead)
    yield f"The change is in {lead}, from {report.baseline} on the same model and users."
    if grid.rankers and grid.hosts[1:]:
        yield f"A ranker is compared with the mean of {report.baseline} over the models."
    if not report.race:
        yield "Each interval stands alone: it is not widened for the number of rows."


def uneven_coverage(report: Report) -> Iterator[str]:
    coverage: dict[tuple[str, str | None], set[tuple[str, int]]] = defaultdict(set)
    for cell in report.cells:
        coverage[cell.prompt, cell.model].add((cell.dataset, cell.users))
    if len(set(map(frozenset, coverage.values()))) > 1:
        yield "Some scores are over different users. A comparison uses only those that both have."


def chance_scores(report: Report) -> Iterator[str]:
    if report.chance:
        scores = [f"{report.label(name)} {score:.3f}" for name, score in report.chance.items()]
        yield f"A random ranking scores {joined(scores)}."


def shared_costs(report: Report, figure: str) -> Iterator[str]:
    """Yield what a `figure`, such as "The cost", leaves out for the calls of `chat.ask_once`."""
    for prompt in dict.fromkeys(cell.prompt for cell in report.cells if cell.shared_cost != 0):
        cells = [cell for cell in report.cells if cell.prompt == prompt]
        shared = total_cost(cell.shared_cost for cell in cells)
        amount = "an unknown amount" if shared is None else f"{usd(shared)} USD"
        yield (
            f"{figure} leaves out {amount} that {prompt} spends on calls that all users share, "
            f"in {count(len(cells), 'cell')}."
        )


def clicks_meaning(report: Report) -> Iterator[str]:
    if biases := dict.fromkeys(report.biases.values()):
        has_range = any(bias.curves[1:] for bias in biases)
        yield (
            "clicks is the clicks, or their grades, that a request would get in this order, at "
            f"{joined(list(map(str, biases)))}."
            + (
                " Scores are at its middle, and changes' intervals cover it all."
                if has_range
                else ""
            )
            + (" The other metrics lean to the order shown." if report.metrics[1:] else "")
        )


def metric_meanings(report: Report) -> Iterator[str]:
    """Yield a sentence that explains each of the built-in metrics that the study has."""
    yield from clicks_meaning(report)
    known = {name: found for name in report.metrics if (found := built_in(name, report.k))}
    labels = {found.kind: report.label(name).partition("@")[0] for name, found in known.items()}
    yield from (f"{label} {_MEANINGS[kind]}." for kind, label in labels.items())
    if cutoff := next((found.cutoff for found in known.values() if found.cutoff), None):
        yield f"@{cutoff} counts only the top {cutoff}."
