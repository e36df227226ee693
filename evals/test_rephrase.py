"""The paper's comparison on real users: does Rephrase rank films better than the Baseline?"""

import pytest

from pytest_recprompt import Model, Study
from pytest_recprompt.prompts import baseline, rephrase
from pytest_recprompt.rankers import popularity

pytestmark = pytest.mark.skip(reason="its recording is not finished")

granite = Model(
    "granite-3.3-2b",
    id="openai/granite-3.3-2b-instruct-Q4_K_S",
    api_base="http://127.0.0.1:8083/v1",
    api_key="unused",
    max_tokens=1024,
    concurrency=20,
    timeout=7200,  # twenty long replies at once take many minutes on a CPU
    price=(0.07, 0.14),  # a stand-in: what the paper charges its own local model, phi-4
)

# The second model is granite-3.1-1b-a400m, which is quick, if on 20 other users it fails to rank
# under a fifth and does not mostly copy the instruction's example. Otherwise it is OLMo-2-1B.
study = Study(
    "rephrase",
    prompts=[baseline, rephrase, popularity],
    models=[granite],
    datasets=["datasets/movielens.jsonl"],
)


@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 120


# These claims were stated before the study was recorded.
test_rephrase_beats_baseline = study.expect(rephrase).beats(baseline)
test_rephrase_beats_baseline_on_granite = study.expect(rephrase, model=granite).beats(baseline)
test_rephrase_loses_to_popularity = study.expect(rephrase, model=granite).loses_to(popularity)
