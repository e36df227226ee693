"""Planning a study from Python."""

from dataclasses import dataclass, field
from pathlib import Path

from pytest_recprompt.engine.job import Mode
from pytest_recprompt.engine.planning import cost_range
from pytest_recprompt.engine.runner import Runner
from pytest_recprompt.render.spending import plan_lines
from pytest_recprompt.scores.results import total_cost
from pytest_recprompt.study.design import Design
from pytest_recprompt.study.running import Only, failure, select
from pytest_recprompt.text import printable


@dataclass(frozen=True, repr=False)
class Plan:
    """An estimate of what recording would buy. Printed, it has a row for each model."""

    calls: int
    reused: int
    """Calls that would be copied from other cells, for nothing."""
    input_tokens: int
    output_tokens: int
    cost: float | None
    """USD; None if a price is unknown."""
    cost_range: tuple[float, float] | None
    """It is meant to hold the real cost nine times in ten."""
    batch_cost: float | None
    """With batches for the models that have them."""
    _text: str = field(compare=False)

    def __repr__(self) -> str:
        return self._text


def plan_study(design: Design, mode: Mode, root: Path, only: Only) -> Plan:
    jobs = select(design, mode, only)
    plans = list(Runner(root.absolute() / "cassettes").plan(jobs))
    if errors := {job: plan.error for job, plan in zip(jobs, plans, strict=True) if plan.error}:
        raise failure(design, errors, len(jobs), mode)
    return Plan(
        calls=sum(plan.calls for plan in plans),
        reused=sum(plan.reused for plan in plans),
        input_tokens=round(sum(plan.input_tokens for plan in plans)),
        output_tokens=round(sum(plan.output_tokens for plan in plans)),
        cost=total_cost(plan.cost for plan in plans),
        cost_range=cost_range(plans),
        batch_cost=total_cost(plan.batch_cost for plan in plans),
        _text="\n".join(map(printable, plan_lines(plans))),
    )
