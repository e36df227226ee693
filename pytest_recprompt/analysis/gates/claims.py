"""What a gate claims, as plain data."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import CellId

Relation = Literal[
    "beats",
    "loses_to",
    "no_worse_than",
    "costs_no_more_than",
    "fails_no_more_than",
    "takes_no_longer_than",
]
Test = Literal["wilcoxon", "lmem", "paired"]


class Claim(msgspec.Struct, frozen=True, kw_only=True):
    relation: Relation
    pairs: list[tuple[CellId, CellId]]
    """Each cell that is judged, with its reference: itself, in a claim that has none."""
    user_type: str | None = None
    where: dict[str, str] = {}
    """Only the problems that are in all of these segments count."""
    by: str | None = None
    """The claim must hold for each value of this segment."""
    metric: Metric = "ndcg"
    alpha: float = 0.05
    test: Test | None = None
    """None asks the paper's test and the paired test to agree."""
    margin: float = 0.0
    allow_inconclusive: bool = False
    seconds: float = 0.0
    percentile: float = 95.0
    """The limit of `takes_no_longer_than`."""
    accepted: bool = False
    """The references are cells of the accepted scores, and not of this run."""

    def cells(self) -> Iterator[CellId]:
        """Yield the cells that must run for the claim to be judged."""
        sides = 1 if self.accepted else 2
        yield from dict.fromkeys(cell for pair in self.pairs for cell in pair[:sides])
