"""The sampled conversations, each with its result and beside the baseline's for the same user."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.scores.results import CellId, Conversation, Result, in_order


class Side(NamedTuple):
    result: Result
    turns: list[tuple[str, str]]
    """Empty when only the result is known."""


class Example(NamedTuple):
    why: str
    candidates: list[str]
    own: Side
    baseline: Side | None


def find_examples(run: Run, results: Mapping[CellId, Sequence[Result]]) -> Iterator[Example]:
    """By cell, the baseline's last: the largest disagreements, and then the failures."""
    sampled: dict[CellId, dict[str, Conversation]] = {}
    for one in run.conversations:
        users = sampled.setdefault(CellId(one.prompt, one.model, one.dataset), {})
        if one.why != "baseline" or one.user not in users:
            users[one.user] = one
    if not sampled:
        return
    rows = {cell: {row.user: row for row in own} for cell, own in results.items()}
    baselines = sorted((cell for cell in rows if cell.prompt == run.baseline), key=in_order)

    def baseline_side(cell: CellId, user: str) -> Side | None:
        sides = [
            Side(
                rows[other][user], said.turns if (said := sampled.get(other, {}).get(user)) else []
            )
            for other in baselines
            if other.dataset == cell.dataset
            and (cell.model is None or other.model in (None, cell.model))
            and user in rows[other]
        ]
        # A ranker meets every model's baseline: show the one that was sampled.
        return max(sides, key=lambda side: bool(side.turns), default=None)

    for cell in sorted((one.id for one in run.cells), key=lambda one: one.prompt == run.baseline):
        examples = [
            Example(
                one.why,
                one.candidates,
                Side(rows[cell][user], one.turns),
                None if cell.prompt == run.baseline else baseline_side(cell, user),
            )
            for user, one in sampled.get(cell, {}).items()
            if one.why != "baseline" and user in rows.get(cell, ())
        ]
        yield from sorted(examples, key=lambda one: (one.why, -_gap(one), one.own.result.user))


def _gap(example: Example) -> int:
    other = example.baseline or example.own
    return abs((example.own.result.rank or 0) - (other.result.rank or 0))
