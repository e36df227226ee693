"""Declaring a gate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from pytest_recprompt.analysis.run import Claim, Relation, Test
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.prompts.prompt import Named, Prompt, PromptOnModel
from pytest_recprompt.scores.results import CellId
from pytest_recprompt.study.declarations import Gate, declare
from pytest_recprompt.study.design import Design


@dataclass(frozen=True, repr=False)
class Accepted:
    """As a gate's reference: the same cells' scores, as `--recprompt-accept` last stored them."""

    model: str | None = None

    def on(self, model: str | Named) -> "Accepted":
        """The scores accepted on another model, which need no longer be in the study."""
        return Accepted(model if isinstance(model, str) else model.name)

    def __repr__(self) -> str:
        return "ACCEPTED" + (f".on({self.model!r})" if self.model else "")


ACCEPTED = Accepted()

Reference = Prompt | Ranker | PromptOnModel | Accepted


class Expectation:
    """The first half of a gate. Assign the result of a method to a name starting with `test_`.

    `scope` is a claim that has all but its relation and its pairs.
    """

    def __init__(
        self, design: Design, cells: Sequence[CellId], model: str | None, scope: Claim
    ) -> None:
        self._design, self._cells, self._model, self._scope = design, cells, model, scope
        self._gate = declare(design).add_gate

    def beats(self, reference: Reference, *, alpha: float = 0.05, test: Test | None = None) -> Gate:
        """Pass if the prompt scores higher, by the paper's test and by the paired test.

        `test` picks "wilcoxon", "lmem" or "paired" to decide alone.
        """
        return self._superiority("beats", reference, alpha, test)

    def loses_to(
        self, reference: Reference, *, alpha: float = 0.05, test: Test | None = None
    ) -> Gate:
        """Pass if the prompt scores lower. The mirror image of `beats`."""
        return self._superiority("loses_to", reference, alpha, test)

    def no_worse_than(
        self, reference: Reference, margin: float, *, allow_inconclusive: bool = False
    ) -> Gate:
        """Pass if the prompt is unchanged, or is shown to score less than `margin` lower.

        When the users are too few to tell, the gate fails unless `allow_inconclusive` is set.
        """
        limit = math.inf if self._design.settings.metrics.get(self._scope.metric) else 1
        self._check_margin(margin, limit, "a difference in score, such as 0.05")
        claim = self._claim("no_worse_than", reference)
        return self._gate(
            replace(claim, margin=float(margin), allow_inconclusive=bool(allow_inconclusive))
        )

    def costs_no_more_than(self, reference: Reference, margin: float = 0.0) -> Gate:
        """Pass if the recorded cost is at most `margin` higher: 0.2 allows a fifth more.

        A negative margin asks for a saving: -0.8 allows a fifth of the reference's cost.
        """
        if not _is_number(margin) or not -1 < margin < math.inf:
            raise self._design.error(
                "margin= is a share of the cost above -1, such as 0.2 for a fifth more or -0.8 "
                f"for a fifth as much, not {margin!r}"
            )
        claim = self._claim("costs_no_more_than", reference)
        return self._gate(replace(claim, margin=float(margin)))

    def fails_no_more_than(self, reference: Reference, margin: float = 0.0) -> Gate:
        """Pass if the failure rate is at most `margin` higher: 0.02 allows two more in 100."""
        self._check_margin(margin, 1, "a share of the problems, such as 0.02")
        claim = self._claim("fails_no_more_than", reference)
        return self._gate(replace(claim, margin=float(margin)))

    def takes_no_longer_than(self, seconds: float, *, percentile: float = 95) -> Gate:
        """Pass if that percentile of the problems' recorded latency is at most `seconds`."""
        if not _is_number(seconds) or not 0 < seconds < math.inf:
            raise self._design.error(f"the limit is seconds, such as 2.0, not {seconds!r}")
        if not _is_number(percentile) or not 1 <= percentile <= 100:
            raise self._design.error(f"percentile= is from 1 to 100, not {percentile!r}")
        if not self._cells:
            raise self._design.error("this gate has no cell")
        claim = replace(self._scope, pairs=[(cell, cell) for cell in self._cells])
        limit = {"seconds": float(seconds), "percentile": float(percentile)}
        return self._gate(replace(claim, relation="takes_no_longer_than", **limit))

    def _check_margin(self, margin: float, limit: float, meaning: str) -> None:
        if not _is_number(margin) or not 0 <= margin < limit:
            raise self._design.error(f"margin= is {meaning}, not {margin!r}")

    def _superiority(
        self, relation: Relation, reference: Reference, alpha: float, test: Test | None
    ) -> Gate:
        design = self._design
        if not isinstance(alpha, float) or not 0 < alpha < 0.5:
            raise design.error(f"alpha= must lie between 0 and 0.5, not {alpha!r}")
        if test is not None and test not in get_args(Test):
            raise design.error(f'test= is "wilcoxon", "lmem" or "paired", not {test!r}')
        claim = self._claim(relation, reference)
        if test == "lmem" and not all(a.model and a.model == b.model for a, b in claim.pairs):
            raise design.error(
                'test="lmem" compares prompts on the same models, so not with .on() or a ranker'
            )
        return self._gate(replace(claim, alpha=alpha, test=test))

    def _claim(self, relation: Relation, reference: Reference) -> Claim:
        if isinstance(reference, Accepted):
            pairs = [(one, one._replace(model=reference.model or one.model)) for one in self._cells]
        else:
            pairs = self._pairs(reference)
        if not pairs:
            raise self._design.error("this gate has no two different cells to compare")
        accepted = isinstance(reference, Accepted)
        return replace(self._scope, relation=relation, pairs=pairs, accepted=accepted)

    def _pairs(self, reference: Prompt | Ranker | PromptOnModel) -> list[tuple[CellId, CellId]]:
        design, model = self._design, self._model
        if isinstance(reference, PromptOnModel):
            model, reference = reference.model, reference.prompt
            design.check_known("model", model)
        design.check_known("prompt", design.name_of(reference))
        return [
            (cell, other)
            for cell in self._cells
            for other in design.counterparts(cell, reference.name, model)
        ]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
