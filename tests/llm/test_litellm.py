"""Whole runs through the real litellm, against a simulated provider on loopback."""

import socket
import threading

import pytest
from loopback import USAGE, completion, failure
from project import read_lines

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def study(project, server):
    def write(options="", id="openai/sim", users=1, path="/v1", **arguments):
        project.dataset("d", users)
        model = (
            f"Model('sim', id={id!r}, api_base={server.url + path!r}, api_key={KEY!r}, {options})"
        )
        project.study(**{"prompts": "[baseline]", "models": f"[{model}]", **arguments})

    return write


def test_what_is_sent_and_what_is_stored(project, server, study):
    details = {
        "prompt_tokens_details": {"cached_tokens": 400},
        "completion_tokens_details": {"reasoning_tokens": 6},
    }
    server.respond = lambda request: completion(usage=USAGE | details, finish_reason="length")
    study(
        "max_tokens=64, price=(1, 2), extra_headers={'x-team': 'hidden-team'}",
        before="""
        @prompt
        def mine(chat):
            chat.ask("Think.", response_format={"type": "json_object"})
        """,
        prompts="[mine]",
    )
    project.record().assert_outcomes(passed=1)
    first, last = server.requests
    assert first.pop("messages") == last["messages"][:2]
    assert first == {
        "model": "sim",
        "temperature": 0.1,
        "max_tokens": 64,
        "response_format": {"type": "json_object"},
    }
    assert "response_format" not in last
    header, *calls = read_lines(project.cassette("mine"))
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
    stored = b"".join(path.read_bytes() for path in project.path.glob("[cr]*/**/*.json*"))
    assert not any(secret.encode() in stored for secret in (KEY, server.url, "hidden-team"))


def test_recorded_under_xdist_it_replays_with_no_key_server_or_litellm(project, server, study):
    study(users=12, prompts="[baseline, rephrase]")
    project.record("-n2").assert_outcomes(passed=2)
    recorded = project.rows()
    assert len(server.requests) == 36
    project.study(
        "def test_no_litellm(): assert 'litellm' not in __import__('sys').modules",
        prompts="[baseline, rephrase]",
        models="[Model('sim', id='openai/sim')]",
    )
    project.pytester.runpytest_subprocess().assert_outcomes(passed=3)
    assert project.rows() == recorded
    assert len(server.requests) == 36


def test_many_calls_are_in_flight(project, server, study):
    together = threading.Barrier(8, timeout=30)
    server.respond = lambda request: (together.wait(), completion())[1]
    study("max_retries=0", users=16)
    project.record().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [(USAGE, (1000 * 0.4 + 10 * 1.6) / 1e6), (None, None), ({"prompt_tokens": 1000}, None)],
    ids=["listed", "no usage", "half a usage"],
)
def test_a_rows_cost_comes_from_litellms_price_list(project, server, study, usage, cost):
    server.respond = lambda request: completion(usage=usage)
    study(id="gpt-4.1-mini")
    project.record()
    [row] = project.rows()
    assert row["cost"] == pytest.approx(cost)
    assert row["input_tokens"] == (usage and 1000)


def test_a_plain_id_of_a_reasoning_model_records_and_replays(project, server, study):
    study(id="gpt-6-luna")
    for run in (project.record, project.run):
        run().assert_outcomes(passed=1)
    [request] = server.requests
    assert "temperature" not in request


def test_outages_are_retried_and_are_no_attempts(project, server, study):
    server.script = [
        failure(429, "Slow down", retry_after="0"),
        failure(500, "Oops", retry_after="0"),
        completion("[1", finish_reason="error"),
        completion("[1", finish_reason="abort"),
    ]
    study()
    project.record().assert_outcomes(passed=1)
    assert [(row["attempts"], row["ranked"]) for row in project.rows()] == [(1, 3)]
    assert (len(server.requests), len(read_lines(project.cassette()))) == (5, 2)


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
    project, server, study, reply, requests
):
    server.respond = lambda request: reply
    study("concurrency=1", users=5)
    result = project.record("--showlocals")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["Model 'sim' failed: *", "  pytest *--recprompt-record=new_episodes"]
    )
    assert len(server.requests) == requests
    assert project.rows() == []
    assert not project.cassette().exists()
    assert KEY not in result.stdout.str() + (project.path / "junit.xml").read_text()


def test_a_refused_connection_fails_the_cell(project, server):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/v1"
        project.study(models=f"[Model('openai/x', api_base={url!r}, api_key='k', max_retries=0)]")
        result = project.record()
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["Check that the model can be reached."])


@pytest.mark.parametrize("prompt", ["baseline", "rephrase"])
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (failure(400, "This model's maximum context length is 8192 tokens"), "context_overflow"),
        (completion("[1", finish_reason="content_filter"), "content_filter"),
    ],
)
def test_an_overflow_or_a_refusal_is_a_recorded_failure_at_once(
    project, server, study, reply, reason, prompt
):
    server.respond = lambda request: reply
    study(prompts=f"[{prompt}]")
    for run in (project.record, project.run):
        run().assert_outcomes(passed=1)
        [row] = project.rows()
        assert (row["ranked"], row["attempts"], row["finish_reason"]) == (0, 1, reason)
    assert len(server.requests) == 1


def test_an_empty_answer_is_asked_for_again(project, server, study):
    server.script = [completion(None), completion("")]
    study()
    project.record()
    assert [row["attempts"] for row in project.rows()] == [3]


def test_no_call_counts_as_in_flight_while_litellm_loads(project, server, study):
    study()
    project.pytester.makeconftest(
        """
        import sys

        def pytest_sessionstart(session):
            def watch(event, arguments):
                if event == "import" and arguments[0] == "litellm":
                    recording = session.config.pluginmanager.get_plugin("recprompt-recording")
                    print("in flight:", recording.coordinator.limiter.in_flight)

            sys.addaudithook(watch)
        """
    )
    result = project.pytester.runpytest_subprocess("--recprompt-record=new_episodes", "-s")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*in flight: 0"])
