"""The claims that `study.expect(prompt)` can make, and `ACCEPTED`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from pytest_recprompt.analysis.run import Claim, Relation, Test, share_of
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.prompts.prompt import Named, Prompt, PromptOn, given_name
from pytest_recprompt.scores.clicks import CLICKS
from pytest_recprompt.scores.results import CellId
from pytest_recprompt.study.declarations import Gate, declare
from pytest_recprompt.study.design import Design


@dataclass(frozen=True, repr=False)
class Accepted:
    """As a gate's reference: the same cells' scores, as `--recprompt-accept` last stored them."""

    model: str | None = None
    dataset: str | None = None

    def on(self, model: str | Named | None = None, *, dataset: str | None = None) -> "Accepted":
        """Return the scores accepted on another model or dataset, which the study may have lost.

        For example, `study.expect(prod).no_worse_than(ACCEPTED.on("large"), margin=0.05)`.
        """
        return Accepted(given_name(model) or self.model, given_name(dataset) or self.dataset)

    def __repr__(self) -> str:
        arguments = [repr(self.model)] if self.model else []
        arguments += [f"dataset={self.dataset!r}"] if self.dataset else []
        return f"ACCEPTED.on({', '.join(arguments)})" if arguments else "ACCEPTED"


ACCEPTED = Accepted()

Reference = Prompt | Ranker | PromptOn | Accepted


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
        self, reference: Reference, margin: float | str, *, allow_inconclusive: bool = False
    ) -> Gate:
        """Pass if the prompt is unchanged, or is shown to score less than `margin` lower.

        The margin is a difference in score, or a percentage of the reference's mean. When the users
        are too few to tell, the gate fails unless `allow_inconclusive` is set.

            test_holds = study.expect(prod).no_worse_than(ACCEPTED, margin="5%")
        """
        relative, metric = share_of(margin) is not None, self._scope.metric
        # Clicks and users' own metrics may score above 1.
        is_open_ended = not relative and (
            metric == CLICKS or self._design.settings.metrics.get(metric)
        )
        allowed = self._margin(
            margin,
            lambda size: 0 <= size < (math.inf if is_open_ended else 1),
            'a difference in score, such as 0.05, or a share of the reference\'s, such as "5%"',
        )
        claim = replace(self._claim("no_worse_than", reference), margin=allowed, relative=relative)
        return self._gate(replace(claim, allow_inconclusive=bool(allow_inconclusive)))

    def costs_no_more_than(self, reference: Reference, margin: float | str = 0.0) -> Gate:
        """Pass if the recorded cost is at most `margin` higher: 0.2 or "20%" allows a fifth more.

        A negative margin asks for a saving: -0.8 allows a fifth of the reference's cost.
        """
        allowed = self._margin(
            margin,
            lambda share: -1 < share < math.inf,
            "a share of the cost above -1, such as 0.2 for a fifth more "
            "or -0.8 for a fifth as much",
        )
        return self._gate(replace(self._claim("costs_no_more_than", reference), margin=allowed))

    def fails_no_more_than(self, reference: Reference, margin: float = 0.0) -> Gate:
        """Pass if the failure rate is at most `margin` higher: 0.02 allows two more in 100."""
        # "2%" is refused, as it could mean 2% of the problems or of the reference's failures.
        allowed = self._margin(
            margin,
            lambda share: _is_number(margin) and 0 <= share < 1,
            "a share of the problems, such as 0.02",
        )
        return self._gate(replace(self._claim("fails_no_more_than", reference), margin=allowed))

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

    def _margin(self, margin: float | str, fits: Callable[[float], bool], meaning: str) -> float:
        """Return a margin as a number, and a percentage as its share."""
        size = float(margin) if _is_number(margin) else share_of(margin)
        if size is None or not fits(size):
            raise self._design.error(f"margin= is {meaning}, not {margin!r}")
        return size

    def _superiority(
        self, relation: Relation, reference: Reference, alpha: float, test: Test | None
    ) -> Gate:
        design = self._design
        if not isinstance(alpha, float) or not 0 < alpha < 0.5:
            raise design.error(f"alpha= must lie between 0 and 0.5, not {alpha!r}")
        if test is not None and test not in get_args(Test):
            raise design.error(f'test= is "wilcoxon", "lmem" or "paired", not {test!r}')
        claim = self._claim(relation, reference)
        if test in ("wilcoxon", "lmem") and claim.metric == CLICKS and design.settings.has_clicks:
            raise design.error(
                f'test="{test}" cannot judge clicks, whose mean rests on a few large gains. '
                "Leave test= out"
            )
        if test == "lmem" and not all(a.model and a.model == b.model for a, b in claim.pairs):
            raise design.error(
                'test="lmem" compares prompts on the same models, '
                "so not with .on(model) or a ranker"
            )
        return self._gate(replace(claim, alpha=alpha, test=test))

    def _claim(self, relation: Relation, reference: Reference) -> Claim:
        if not (pairs := self._pairs(reference)):
            raise self._design.error("this gate has no two different cells to compare")
        accepted = isinstance(reference, Accepted)
        return replace(self._scope, relation=relation, pairs=pairs, accepted=accepted)

    def _pairs(self, reference: Reference) -> list[tuple[CellId, CellId]]:
        """Return each of the prompt's cells with each cell that it is compared with."""
        if isinstance(reference, Accepted):
            model, dataset = reference.model, reference.dataset
            return [
                (cell, CellId(cell.prompt, model or cell.model, dataset or cell.dataset))
                for cell in self._cells
            ]
        design = self._design
        if not isinstance(reference, PromptOn):
            design.name_of(reference)  # refuses anything but a prompt or a ranker
            reference = PromptOn(reference, None)
        name = reference.prompt.name
        design.check_known(model=reference.model, dataset=reference.dataset, prompt=name)
        model = reference.model or self._model
        return [
            (cell, other)
            for cell in self._cells
            for other in design.counterparts(cell, name, model, reference.dataset)
        ]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
