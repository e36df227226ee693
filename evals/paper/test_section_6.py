"""Section 6: the four prompts to try first on a new model or dataset.

Copy this file, name your own models and datasets, and run it with --recprompt-record=new_episodes.
Its report says which prompt to use and what that costs, and warns of incomplete rankings.
"""

from pytest_recprompt import Study
from pytest_recprompt.models import gpt_4_1_mini
from pytest_recprompt.prompts import baseline, react, rephrase, step_back

study = Study(
    "four-prompts",
    prompts=[baseline, rephrase, step_back, react],
    models=[gpt_4_1_mini],  # or any litellm id
    datasets=["../datasets/movielens.jsonl"],  # `recprompt prepare` makes one from your log
)


@study.parametrize
def test_ranking(cell):
    assert cell.run().failure_rate < 0.1
