"""The benchmark's eval for pytest-recording: a test, and so a cassette, for each problem."""

import json
from pathlib import Path

import pytest
from openai import OpenAI
from ranking import CASES, ndcg

client = OpenAI()


@pytest.fixture(scope="module")
def vcr_cassette_dir():
    return "cache"


@pytest.fixture(scope="module")
def scores():
    yield (found := [])
    Path("logs/scores.json").write_text(json.dumps(found))


@pytest.mark.vcr
@pytest.mark.parametrize("case", CASES)
def test_ranking(case, scores):
    messages = [
        {"role": "system", "content": case["system"]},
        {"role": "user", "content": case["text"]},
    ]
    response = client.chat.completions.create(model="simulated", messages=messages)
    scores.append(ndcg(response.choices[0].message.content, case["positive"]))
    assert 0 <= scores[-1] <= 1
