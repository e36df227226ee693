"""Declaring a gate."""

import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, get_args

import pytest

from pytest_recprompt.plugin.marks import EXPECTATIONS
from pytest_recprompt.prompts.prompt import Prompt, PromptOnModel
from pytest_recprompt.scoring.metrics import Metric
from pytest_recprompt.scoring.results import CellId
from pytest_recprompt.stats.claims import Claim, Relation, Test

if TYPE_CHECKING:
    from pytest_recprompt.plugin.study import Study

Gate = Callable[..., None]
"""A test function to pytest, so it takes marks, `-k` and node ids like any other."""


class Expectation:
    """The first half of a gate. Assign the result of a method to a name starting with `test_`."""

    def __init__(
        self, study: "Study", cells: Sequence[CellId], user_type: str | None, metric: Metric
    ) -> None:
        self._study, self._cells, self._user_type, self._metric = study, cells, user_type, metric
        self._gates: list[Gate] = []
        module = _importing_frame()
        self._line = module.f_lineno
        module.f_globals.setdefault(EXPECTATIONS, []).append(self)

    def beats(
        self, reference: Prompt | PromptOnModel, *, alpha: float = 0.05, test: Test | None = None
    ) -> Gate:
        """Pass if the prompt scores higher, by the paper's test and by the paired test.

        `test` picks "wilcoxon", "lmem" or "paired" to decide alone.
        """
        return self._gate("beats", reference, alpha, test)

    def loses_to(
        self, reference: Prompt | PromptOnModel, *, alpha: float = 0.05, test: Test | None = None
    ) -> Gate:
        """Pass if the prompt scores lower. The mirror image of `beats`."""
        return self._gate("loses_to", reference, alpha, test)

    def _gate(
        self, relation: Relation, reference: Prompt | PromptOnModel, alpha: float, test: Test | None
    ) -> Gate:
        study = self._study
        if not isinstance(alpha, float) or not 0 < alpha < 0.5:
            raise study._error(f"alpha= must lie between 0 and 0.5, not {alpha!r}")
        if test is not None and test not in get_args(Test):
            raise study._error(f'test= is "wilcoxon", "lmem" or "paired", not {test!r}')
        if test == "lmem" and isinstance(reference, PromptOnModel):
            raise study._error('test="lmem" compares prompts on the same models, so not with .on()')
        claim = Claim(
            relation=relation,
            pairs=self._pairs(reference),
            user_type=self._user_type,
            metric=self._metric,
            alpha=alpha,
            test=test,
        )

        def gate(*_: object) -> None:
            pytest.fail("A gate is judged by the recprompt plugin; do not call it.", pytrace=False)

        self._gates.append(gate)
        line = _importing_frame().f_lineno - 1
        return pytest.mark.recprompt(study=study, claim=claim, line=line)(gate)

    def _pairs(self, reference: Prompt | PromptOnModel) -> list[tuple[CellId, CellId]]:
        study, model = self._study, None
        if isinstance(reference, PromptOnModel):
            model, reference = reference.model, reference.prompt
            study._check_known("model", model, study._models)
        study._check_known("prompt", study._name_of(reference), study._prompts)
        pairs = [
            (cell, other)
            for cell in self._cells
            if (other := CellId(reference.name, model or cell.model, cell.dataset)) != cell
            and other in study._cells
        ]
        if not pairs:
            raise study._error("this gate has no two different cells to compare")
        return pairs


def _importing_frame() -> FrameType:
    """The top-level statement that is running, past any helper, class body or comprehension."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame
