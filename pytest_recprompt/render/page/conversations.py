"""The conversations as JSON for the page's script, within the room that is left for them."""

import json
from collections import Counter
from collections.abc import Sequence

from pytest_recprompt.analysis.examples import Example, Side
from pytest_recprompt.analysis.wording import arm_name
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.text import printable, printable_lines, without_middle

_LENGTHS = (20_000, 2000, 600)  # texts get shorter before any conversation is left out
_TOP = 30  # further down a ranking, only the relevant items are listed


def pack(grid: Grid, room: int) -> str:
    examples = grid.report.examples
    for length in _LENGTHS:
        texts, packed = _fill(grid, examples, room, length)
        if len(packed) == len(examples):
            break
    kept = ",".join(packed[place] for place in sorted(packed))
    left_out = len(examples) - len(packed)
    return f'{{"texts":[{",".join(texts)}],"examples":[{kept}],"leftOut":{left_out}}}'


def _fill(
    grid: Grid, examples: Sequence[Example], room: int, length: int
) -> tuple[list[str], dict[int, str]]:
    texts = _Texts(length)
    packed: dict[int, str] = {}
    size = 0
    for place in _cell_by_cell(examples):
        before = len(texts.encoded)
        encoded = _json(_example(grid, examples[place], texts))
        size += len(encoded.encode()) + 1
        if size + texts.size > room:
            return texts.encoded[:before], packed
        packed[place] = encoded
    return texts.encoded, packed


def _cell_by_cell(examples: Sequence[Example]) -> list[int]:
    """Order them: every cell's first disagreement and first failure, then its second ones."""
    seen: Counter[object] = Counter()
    turns = []
    for example in examples:
        row = example.own.result
        seen[key := (row.prompt, row.model, row.dataset, example.why)] += 1
        turns.append((seen[key], example.why))
    return sorted(range(len(examples)), key=turns.__getitem__)


class _Texts:
    """The page's texts, each stored once, as most recur across prompts and models."""

    def __init__(self, length: int) -> None:
        self.encoded: list[str] = []
        self.size = 0
        self._length = length
        self._places: dict[str, int] = {}

    def place(self, text: str) -> int:
        if text not in self._places:
            self._places[text] = len(self.encoded)
            self.encoded.append(_json(printable_lines(without_middle(text, self._length))))
            self.size += len(self.encoded[-1].encode()) + 1
        return self._places[text]


def _example(grid: Grid, example: Example, texts: _Texts) -> dict[str, object]:
    report, row, sides = grid.report, example.own.result, (example.own, example.baseline)
    problem = "" if row.id == row.user else f", problem {row.id}"
    by_place = report.has_paper_metrics and row.positive
    return {
        "prompt": grid.key(row.prompt, grid.prompts),
        "model": grid.key(row.model, grid.models),
        "dataset": grid.key(row.dataset, grid.datasets),
        "type": grid.key(row.user_type, grid.user_types),
        "why": example.why,
        "user": printable(f"{row.dataset}, user {row.user}{problem}"),
        "givenOrder": row.dataset in report.given_order,
        "metric": None if by_place else printable(report.label(report.lead)),
        "sides": [_side(side, example.candidates, texts) for side in sides if side],
    }


def _side(side: Side, titles: Sequence[str], texts: _Texts) -> dict[str, object]:
    row, grades = side.result, dict(side.result.grades)
    places = [
        (place, number, texts.place("".join(titles[number - 1 : number])), grades.get(place, 0))
        for place, number in enumerate(row.ranking or [], 1)
        if place <= _TOP or place in grades
    ]
    return {
        "name": texts.place(arm_name((row.prompt, row.model))),
        "rank": row.rank,
        "score": side.score,
        "places": places,
        "size": len(row.ranking or []),
        "missing": sum(place is None for place, _ in row.grades),
        "ranked": row.ranked,
        "single": row.positive is not None,
        "ended": printable(row.finish_reason or "stop"),
        "turns": [(texts.place(role), texts.place(text)) for role, text in side.turns],
    }


def _json(value: object) -> str:
    # With no "<" in it, nothing can end the element that holds it.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
