"""Declaring a gate."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, get_args

import pytest
from msgspec.structs import replace

from pytest_recprompt.analysis.gates.claims import Claim, Relation, Test
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.plugin.marks import EXPECTATIONS
from pytest_recprompt.prompts.prompt import Named, Prompt, PromptOnModel
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.results import CellId

if TYPE_CHECKING:
    from pytest_recprompt.plugin.study import Study

Gate = Callable[..., None]
"""A test function to pytest, so it takes marks, `-k` and node ids like any other."""


@dataclass(frozen=True, repr=False)
class Accepted:
    """As a gate's reference: the same cells' scores, as `--recprompt-accept` last stored them."""

    _model: str | None = None

    def on(self, model: str | Named) -> "Accepted":
        """The scores accepted on another model, which need no longer be in the study."""
        return Accepted(model if isinstance(model, str) else model.name)

    def __repr__(self) -> str:
        return "ACCEPTED" + (f".on({self._model!r})" if self._model else "")


ACCEPTED = Accepted()

Reference = Prompt | Ranker | PromptOnModel | Accepted


class Expectation:
    """The first half of a gate. Assign the result of a method to a name starting with `test_`."""

    def __init__(
        self,
        study: "Study",
        cells: Sequence[CellId],
        model: str | None,
        user_type: str | None,
        metric: Metric,
    ) -> None:
        self._study, self._cells, self._user_type, self._metric = study, cells, user_type, metric
        self._model = model
        self._gates: list[Gate] = []
        module = _importing_frame()
        self._line = module.f_lineno
        module.f_globals.setdefault(EXPECTATIONS, []).append(self)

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
        self._check_margin(margin, 1, "a difference in score, such as 0.05")
        claim = self._claim("no_worse_than", reference)
        return self._gate(
            replace(claim, margin=float(margin), allow_inconclusive=bool(allow_inconclusive))
        )

    def costs_no_more_than(self, reference: Reference, margin: float = 0.0) -> Gate:
        """Pass if the recorded cost is at most `margin` higher: 0.2 allows a fifth more."""
        self._check_margin(margin, math.inf, "a share of the cost, such as 0.2 for a fifth more")
        claim = self._claim("costs_no_more_than", reference)
        return self._gate(replace(claim, margin=float(margin)))

    def fails_no_more_than(self, reference: Reference, margin: float = 0.0) -> Gate:
        """Pass if the failure rate is at most `margin` higher: 0.02 allows two more in 100."""
        self._check_margin(margin, 1, "a share of the users, such as 0.02")
        claim = self._claim("fails_no_more_than", reference)
        return self._gate(replace(claim, margin=float(margin)))

    def _check_margin(self, margin: float, limit: float, meaning: str) -> None:
        if (
            isinstance(margin, bool)
            or not isinstance(margin, int | float)
            or not 0 <= margin < limit
        ):
            raise self._study._error(f"margin= is {meaning}, not {margin!r}")

    def _superiority(
        self, relation: Relation, reference: Reference, alpha: float, test: Test | None
    ) -> Gate:
        study = self._study
        if not isinstance(alpha, float) or not 0 < alpha < 0.5:
            raise study._error(f"alpha= must lie between 0 and 0.5, not {alpha!r}")
        if test is not None and test not in get_args(Test):
            raise study._error(f'test= is "wilcoxon", "lmem" or "paired", not {test!r}')
        claim = self._claim(relation, reference)
        if test == "lmem" and not all(a.model and a.model == b.model for a, b in claim.pairs):
            raise study._error(
                'test="lmem" compares prompts on the same models, so not with .on() or a ranker'
            )
        return self._gate(replace(claim, alpha=alpha, test=test))

    def _gate(self, claim: Claim) -> Gate:
        def gate(*_: object) -> None:
            pytest.fail("A gate is judged by the recprompt plugin; do not call it.", pytrace=False)

        self._gates.append(gate)
        line = _importing_frame().f_lineno - 1
        return pytest.mark.recprompt(study=self._study, claim=claim, line=line)(gate)

    def _claim(self, relation: Relation, reference: Reference) -> Claim:
        if isinstance(reference, Accepted):
            pairs = [
                (cell, cell._replace(model=reference._model or cell.model)) for cell in self._cells
            ]
        else:
            pairs = self._pairs(reference)
        if not pairs:
            raise self._study._error("this gate has no two different cells to compare")
        return Claim(
            relation=relation,
            pairs=pairs,
            user_type=self._user_type,
            metric=self._metric,
            accepted=isinstance(reference, Accepted),
        )

    def _pairs(self, reference: Prompt | Ranker | PromptOnModel) -> list[tuple[CellId, CellId]]:
        study, model = self._study, self._model
        if isinstance(reference, PromptOnModel):
            model, reference = reference.model, reference.prompt
            study._check_known("model", model, study._models)
        study._check_known("prompt", study._name_of(reference), study._prompts)
        return [
            (cell, other)
            for cell in self._cells
            for other in study._counterparts(cell, reference.name, model)
        ]


def _importing_frame() -> FrameType:
    """The top-level statement that is running, past any helper, class body or comprehension."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame
