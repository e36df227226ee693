"""The paper's comparison on real users: does Rephrase rank films better than the Baseline?"""

import pytest

from pytest_recprompt import Model, Study
from pytest_recprompt.prompts import baseline, rephrase
from pytest_recprompt.rankers import popularity


def served_locally(name: str, id: str, revision: str, port: int) -> Model:
    return Model(
        name,
        id=f"openai/{id}",
        revision=revision,
        api_base=f"http://127.0.0.1:{port}/v1",
        api_key="unused",
        max_tokens=1024,
        concurrency=20,
        timeout=7200,  # twenty long replies at once take many minutes on a CPU
        price=(0.07, 0.14),  # a stand-in: what the paper charges its own local model, phi-4
    )


granite = served_locally("granite-3.3-2b", "granite-3.3-2b-instruct-Q4_K_S", "707f574", 8083)
small = served_locally("granite-3.1-1b", "granite-3.1-1b-a400m-instruct-Q4_K_S", "0da7a48", 8084)

study = Study(
    "rephrase",
    prompts=[baseline, rephrase, popularity],
    models=[granite, small],
    datasets=["datasets/movielens.jsonl"],
)


@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 120


# These claims were stated before anything was recorded. The marks say which did not hold.
not_shown = pytest.mark.xfail(reason="120 users do not show it", strict=True)
on_granite = study.expect(rephrase, model=granite)

test_rephrase_beats_baseline = not_shown(study.expect(rephrase).beats(baseline))
test_rephrase_beats_baseline_on_granite = not_shown(on_granite.beats(baseline))
test_rephrase_loses_to_popularity = on_granite.loses_to(popularity)
