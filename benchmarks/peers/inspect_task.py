"""The benchmark's eval for inspect-ai."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import generate, system_message
from ranking import CASES, ndcg


@scorer(metrics=[mean()])
def ndcg_at_3():
    async def score(state, target):
        return Score(value=ndcg(state.output.completion, target.text))

    return score


@task
def ranking():
    samples = [Sample(input=case["text"], target=str(case["positive"])) for case in CASES]
    solver = [system_message(CASES[0]["system"]), generate(cache=True)]
    return Task(dataset=samples, solver=solver, scorer=ndcg_at_3())
