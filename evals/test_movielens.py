"""The four prompts that the paper suggests trying first (its section 6), on real ratings."""

import pytest
from smollm2 import large, small

from pytest_recprompt import Study
from pytest_recprompt.prompts import baseline, react, rephrase, step_back

study = Study(
    "movielens",
    prompts=[baseline, rephrase, step_back, react],
    models=[small, large],
    datasets=["datasets/movielens.jsonl"],
)


@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 40


# The paper found these three better than the Baseline. On these models, the recordings do not.
not_shown = pytest.mark.xfail(strict=True, reason="these tiny models score chance")

test_rephrase_beats_baseline = not_shown(study.expect(rephrase).beats(baseline))
test_step_back_beats_baseline = not_shown(study.expect(step_back).beats(baseline))
test_react_beats_baseline = not_shown(study.expect(react).beats(baseline))
