"""The four strategies on a real model. They run, but four users cannot tell them apart."""

from smollm2 import small

from pytest_recprompt import Study
from pytest_recprompt.prompts import baseline, pairwise, pointwise, shuffled, sliding_window

study = Study(
    "strategies",
    prompts=[
        baseline,
        sliding_window(baseline, size=6, step=4),
        shuffled(baseline, times=3),
        pointwise,
        pairwise,
    ],
    models=[small.replace(id="openai/SmolLM2-360M-Instruct", concurrency=40)],
    datasets=["../../evals/datasets/films/uniform.jsonl"],
    users=2,
)


@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 4
