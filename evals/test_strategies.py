"""The four strategies on a real model. They run, but four users cannot tell them apart."""

from smollm2 import large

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
    models=[large],
    datasets=["datasets/films/uniform.jsonl"],
    users=2,
)


@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 4
