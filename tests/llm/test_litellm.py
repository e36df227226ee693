"""Whole runs through the real litellm, against a simulated provider on loopback."""

import socket
import threading

import pytest
from lab import rows
from loopback import USAGE, completion, failure
from project import matches, read_lines

from pytest_recprompt import Model, prompt
from pytest_recprompt.prompts import baseline, rephrase

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def study(lab, server):
    def make(prompt=baseline, id="openai/sim", users=1, **options):
        model = Model("sim", id=id, api_base=server.url + "/v1", api_key=KEY, **options)
        return lab.study(prompt, problems=users, models=[model])

    return make


def test_what_is_sent_and_what_is_stored(lab, server, study):
    details = {
        "prompt_tokens_details": {"cached_tokens": 400},
        "completion_tokens_details": {"reasoning_tokens": 6},
    }
    server.respond = lambda request: completion(usage=USAGE | details, finish_reason="length")

    @prompt
    def mine(chat):
        chat.ask("Think.", response_format={"type": "json_object"})

    headers = {"x-team": "hidden-team"}
    lab.report(lab.record(study(mine, max_tokens=64, price=(1, 2), extra_headers=headers)))
    first, last = server.requests
    assert first.pop("messages") == last["messages"][:2]
    assert first == {
        "model": "sim",
        "temperature": 0.1,
        "max_tokens": 64,
        "response_format": {"type": "json_object"},
    }
    assert "response_format" not in last
    header, *calls = read_lines(lab.cassette("mine"))
    assert header["requests"] == [last["messages"]]
    [call] = [call for call in calls if call.pop("last", False)]
    assert call.pop("latency") > 0
    assert len(call.pop("key")) == 32
    assert call == {
        "reply": "[2, 1, 3]",
        "input_tokens": 1000,
        "output_tokens": 10,
        "cached_tokens": 400,
        "reasoning_tokens": 6,
        "finish_reason": "length",
        "price": [1, 2],
    }
    stored = b"".join(path.read_bytes() for path in lab.path.glob("[cr]*/**/*.json*"))
    assert not any(secret.encode() in stored for secret in (KEY, server.url, "hidden-team"))


def test_many_calls_are_in_flight(lab, server, study):
    together = threading.Barrier(8, timeout=30)
    server.respond = lambda request: (together.wait(), completion())[1]
    assert len(rows(lab.record(study(max_retries=0, users=16)))) == 16


@pytest.mark.parametrize(
    ("usage", "cost"),
    [(USAGE, (1000 * 0.4 + 10 * 1.6) / 1e6), (None, None), ({"prompt_tokens": 1000}, None)],
    ids=["listed", "no usage", "half a usage"],
)
def test_a_rows_cost_comes_from_litellms_price_list(lab, server, study, usage, cost):
    server.respond = lambda request: completion(usage=usage)
    [row] = rows(lab.record(study(id="gpt-4.1-mini")))
    assert row.cost == pytest.approx(cost)
    assert row.input_tokens == (usage and 1000)


def test_a_plain_id_of_a_reasoning_model_records_and_replays(lab, server, study):
    plain = study(id="gpt-6-luna")
    assert rows(lab.record(plain)) == rows(lab.run(plain))
    [request] = server.requests
    assert "temperature" not in request


def test_outages_are_retried_and_are_no_attempts(lab, server, study):
    server.script = [
        failure(429, "Slow down", retry_after="0"),
        failure(500, "Oops", retry_after="0"),
        completion("[1", finish_reason="error"),
        completion("[1", finish_reason="abort"),
    ]
    result = lab.record(study())
    assert [(row.attempts, row.ranked) for row in rows(result)] == [(1, 3)]
    assert (len(server.requests), len(read_lines(lab.cassette()))) == (5, 2)


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (failure(503, "Down", retry_after="0"), 5),
        (failure(401, f"Incorrect API key provided: {KEY}"), 1),
        (failure(400, "Unknown parameter"), 1),
    ],
    ids=["outage", "bad key", "bad request"],
)
def test_a_providers_error_fails_the_cell_and_is_never_a_ranking(
    lab, server, study, reply, requests
):
    server.respond = lambda request: reply
    error = lab.error(study(concurrency=1, users=5), record="new_episodes")
    matches(error, "*: Model 'sim' failed: *", '*To go on, use study.run(record="new_episodes")*')
    assert len(server.requests) == requests
    assert not lab.cassette().exists()
    assert KEY not in error


def test_a_refused_connection_fails_the_cell(lab, server):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/v1"
        model = Model("openai/x", api_base=url, api_key="k", max_retries=0)
        error = lab.error(lab.study(models=[model]), record="new_episodes")
    matches(error, "*2 of 2 cells failed.", "Check that the model can be reached.")


@pytest.mark.parametrize("asked", [baseline, rephrase], ids=["baseline", "rephrase"])
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (failure(400, "This model's maximum context length is 8192 tokens"), "context_overflow"),
        (completion("[1", finish_reason="content_filter"), "content_filter"),
    ],
)
def test_an_overflow_or_a_refusal_is_a_recorded_failure_at_once(
    lab, server, study, reply, reason, asked
):
    server.respond = lambda request: reply
    for run in (lab.record, lab.run):
        [row] = rows(run(study(asked)))
        assert (row.ranked, row.attempts, row.finish_reason) == (0, 1, reason)
    assert len(server.requests) == 1


def test_an_empty_answer_is_asked_for_again(lab, server, study):
    server.script = [completion(None), completion("")]
    result = lab.record(study())
    assert [row.attempts for row in rows(result)] == [3]
