"""The four prompts that the paper suggests trying first (its section 6), on real ratings."""

import pytest
from smollm2 import large, small

from pytest_recprompt import Study
from pytest_recprompt.prompts import baseline, react, rephrase, step_back
from pytest_recprompt.rankers import popularity, random_order

study = Study(
    "movielens",
    prompts=[baseline, rephrase, step_back, react, popularity, random_order],
    models=[small, large],
    datasets=["movielens.jsonl"],
)


@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 40


# The paper found these three better than the Baseline. On these models, the recordings do not.
not_shown = pytest.mark.xfail(strict=True, reason="these tiny models score chance")

test_rephrase_beats_baseline = not_shown(study.expect(rephrase).beats(baseline))
test_step_back_beats_baseline = not_shown(study.expect(step_back).beats(baseline))
test_react_beats_baseline = not_shown(study.expect(react).beats(baseline))

# Does the LLM beat no LLM at all?
test_rephrase_beats_random_order = not_shown(study.expect(rephrase).beats(random_order))
test_rephrase_loses_to_popularity = study.expect(rephrase).loses_to(popularity)
test_popularity_beats_random_order = study.expect(popularity).beats(random_order)
