"""What users have stored must stay valid. A change that fails here throws their recordings away."""

import hashlib

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab import rows
from project import problem

from pytest_recprompt.files import path_name
from pytest_recprompt.llm.key import call_key, model_digest, request_digest
from pytest_recprompt.prompts import baseline

MESSAGES = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "é"}]
CASSETTE = (
    '{"format":1}\n'
    '{"key":"8e875b96f9e5f9c8ae83c4115fce1516","reply":"[4,2]","input_tokens":100,"output_tokens":10,'
    '"cached_tokens":5,"finish_reason":"stop","latency":0.5,"price":[1.0,2.0],"last":true}\n'
)


def key(name="m", id="openai/m", revision=None, messages=MESSAGES, sample=1, attempt=1, **settings):
    model = model_digest(name, id, revision, {"temperature": 0.1, **settings})
    return call_key(request_digest(model, messages), sample, attempt)


def test_the_key_is_the_documented_digest():
    model = hashlib.sha256(b'["m","openai/m",null,{"max_tokens":9,"temperature":0.1}]').digest()
    request = hashlib.sha256(model + "system 8\nBe briefuser 2\né".encode()).digest()
    assert key(max_tokens=9, attempt=2) == hashlib.sha256(request + b"1 2").hexdigest()[:32]


def schema(*names):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}}


def test_all_that_can_change_a_reply_changes_the_key():
    keys = [
        key(),
        key(name="n"),
        key(id="openai/n"),
        key(revision="2"),
        key(sample=2),
        key(attempt=2),
        key(messages=MESSAGES[:1]),
        key(messages=[{"role": "system", "content": "Be briefuser 2\né"}]),
        key(temperature=0),
        key(temperature=None),
        *(key(**{name: 5}) for name in ("max_tokens", "max_completion_tokens", "seed", "top_k")),
        key(pad_token_id=0),
        key(thinking={"type": "enabled", "budget_tokens": 8000}),
        key(extra_body={"repeat_penalty": 1.1}),
        key(response_format=schema("reason", "key")),
        key(response_format=schema("key", "reason")),
        key(response_format=pydantic.create_model("Answer", ranking=list[int])),
        key(response_format=pydantic.create_model("Answer", ranking=list[str])),
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    "name",
    """api_key api_base base_url api_version organization headers extra_headers default_headers
    timeout request_timeout max_retries aws_access_key_id aws_secret_access_key aws_session_token
    aws_region_name aws_bedrock_runtime_endpoint azure_ad_token client_secret vertex_credentials
    vertex_project extra_query token input_cost_per_token ssl_verify metadata user
    client""".split(),  # noqa: SIM905
)
def test_how_a_model_is_reached_does_not_change_the_key(name):
    assert key(**{name: object()}) == key()


def test_spelling_does_not_change_the_key():
    assert key(temperature=1, top_p=None, stop=("a",)) == key(stop=["a"], temperature=1.0)
    assert key(extra_body={"a": 1, "b": 2, "api_key": "x"}) == key(extra_body={"b": 2, "a": 1})


def test_a_cassette_of_format_1_replays(lab):
    lab.cassette().parent.mkdir(parents=True)
    lab.cassette().write_text(CASSETTE)
    [row] = rows(lab.run(lab.study(baseline, problems=[problem(1)], models=["sim"])))
    assert (row.ranking, row.cost) == ([4, 2, 1, 3, 5, 10, 7, 6, 9, 8], 0.00012)


def test_plain_names_are_their_own_paths_and_others_are_pinned():
    assert path_name("gpt-4.1-mini") == "gpt-4.1-mini"
    assert path_name("bedrock/x-v1:0") == "bedrock-x-v1-0~97930a12"


NAMES = st.text() | st.sampled_from(
    ["a", "A", "a.", "a ", ".", "..", "con", "nul.txt", "a/b", "x" * 300]
)


@given(NAMES, NAMES)
def test_path_names_are_safe_and_distinct_everywhere(one, other):
    name = path_name(one)
    assert name.isascii()
    assert not set(name) & set('<>:"/\\|?* ')
    assert (name.strip("."), len(name) <= 80) == (name, True)
    assert name.split(".")[0].lower() not in ("con", "nul")
    assert (name.lower() == path_name(other).lower()) == (one == other)
