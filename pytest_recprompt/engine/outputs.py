"""What a cell that has run hands to its report."""

from pytest_recprompt.engine import conversations
from pytest_recprompt.engine.datasets import Problems
from pytest_recprompt.engine.job import CellOutput
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.scores.accepted import Conditions
from pytest_recprompt.scores.results import Held


def cell_output(
    done: CellPass, problems: Problems, baseline: CellPass | None, notes: list[str], held: Held
) -> CellOutput:
    job = done.job
    return CellOutput(
        rows=done.rows,
        shared_cost=done.shared_cost,
        nothing_relevant=problems.nothing_relevant,
        left_out=[task.case.problem.id for task in problems.left_out if task.repeat == 1],
        given_order=problems.retriever_order,
        shows_example=bool(job.id.model) and conversations.shows_example(done),
        chance=problems.chance,
        conditions=Conditions(
            shuffle=job.settings.shuffle,
            fallback=job.solver.fallback,
            random_scores=problems.random_scores,
        ),
        header=done.header(),
        conversations=list(conversations.held_by(done, baseline, held)),
        held=held,
        titles=problems.titles(),
        notes=notes,
    )
