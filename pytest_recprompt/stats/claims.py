"""What a gate claims, as plain data."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from pytest_recprompt.scoring.metrics import Metric
from pytest_recprompt.scoring.results import CellId

Relation = Literal["beats", "loses_to"]
Test = Literal["wilcoxon", "lmem", "paired"]


class Claim(msgspec.Struct, frozen=True, kw_only=True):
    relation: Relation
    pairs: list[tuple[CellId, CellId]]
    """Each cell that is judged, with its reference."""
    user_type: str | None = None
    metric: Metric = "ndcg"
    alpha: float = 0.05
    test: Test | None = None
    """None asks the paper's test and the paired test to agree."""

    def cells(self) -> Iterator[CellId]:
        yield from dict.fromkeys(cell for pair in self.pairs for cell in pair)
