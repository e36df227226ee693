"""All 29 prompts on a real model. It shows that they run: two users cannot tell them apart."""

from smollm2 import small

from pytest_recprompt import Study
from pytest_recprompt.prompts import COMBINED, PAPER

study = Study(
    "all-prompts",
    prompts=[*PAPER, *COMBINED],
    models=[small],
    datasets=["movielens.jsonl"],
    users=1,
)


@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 2
