"""The sampled conversations, each with its result and beside the baseline's for its problem."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.scores.metrics import PAPER_METRICS
from pytest_recprompt.scores.results import CellId, Conversation, Result, in_order, score_of


class Side(NamedTuple):
    result: Result
    score: float
    """On the first metric."""
    turns: list[tuple[str, str]]
    """Empty when only the result is known."""


class Example(NamedTuple):
    why: str
    candidates: list[str]
    own: Side
    baseline: Side | None


def find_examples(run: Run, results: Mapping[CellId, Sequence[Result]]) -> Iterator[Example]:
    """Return them by cell, the baseline's last: the largest disagreements, then the failures."""
    sampled: dict[CellId, dict[str, Conversation]] = {}
    for one in run.conversations:
        problems = sampled.setdefault(CellId(one.prompt, one.model, one.dataset), {})
        if one.why != "baseline" or one.id not in problems:
            problems[one.id] = one
    if not sampled:
        return
    rows = {cell: {row.id: row for row in own if row.repeat == 1} for cell, own in results.items()}
    baselines = sorted((cell for cell in rows if cell.prompt == run.baseline), key=in_order)

    def side(cell: CellId, problem: str) -> Side:
        row, said = rows[cell][problem], sampled.get(cell, {}).get(problem)
        return Side(row, score_of(row, run.metrics[0], run.k) or 0.0, said.turns if said else [])

    def baseline_side(cell: CellId, problem: str) -> Side | None:
        sides = [
            side(other, problem)
            for other in baselines
            if other.dataset == cell.dataset
            and (cell.model is None or other.model in (None, cell.model))
            and problem in rows[other]
        ]
        # A ranker meets every model's baseline: show the one that was sampled.
        return max(sides, key=lambda one: bool(one.turns), default=None)

    def gap(example: Example) -> float:
        own, other = example.own, example.baseline or example.own
        if tuple(run.metrics) == PAPER_METRICS and own.result.positive:
            return abs((own.result.rank or 0) - (other.result.rank or 0))
        return abs(own.score - other.score)

    for cell in sorted((one.id for one in run.cells), key=lambda one: one.prompt == run.baseline):
        examples = [
            Example(
                one.why,
                one.candidates,
                side(cell, problem),
                None if cell.prompt == run.baseline else baseline_side(cell, problem),
            )
            for problem, one in sampled.get(cell, {}).items()
            if one.why != "baseline" and problem in rows.get(cell, ())
        ]
        yield from sorted(examples, key=lambda one: (one.why, -gap(one), one.own.result.id))
