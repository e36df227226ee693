"""What a ranker's cassette stores: answers and their cost, and no outage or secret."""

import json
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import aiohttp
import boto3
import earlier_rankers
import msgspec
import pytest
import requests
from http_clients import CLIENTS, Cell, Service, by_aiohttp, by_requests, chat, results
from loopback import USAGE, completion, failure

from pytest_recprompt.cassettes.calls import Call, MissingCallError
from pytest_recprompt.cassettes.http.response import outage
from pytest_recprompt.cassettes.http.usage import reply_text

SECRET = "s3cr3tS3CR3Ts3cr3tS3CR3T"
FUNCTION_KEY = (SECRET * 3)[:54] + "=="


@pytest.fixture
def service():
    with Service() as running:
        yield running


def stream(*events, end="data: [DONE]\n\n"):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + end


def chunk(text="", **choice):
    return {"choices": [{"delta": {"content": text}, **choice}]}


def text_of(body):
    return body if isinstance(body, str) else json.dumps(body)


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "overloaded", "code": 502}},
        {"error": "model is loading"},
        {"errors": [{"message": "timeout"}], "data": None},
        {"choices": [], "usage": USAGE},
        {"choices": None},
        completion("[1,", finish_reason="error")[1],
        completion(None, usage=None, finish_reason=None)[1],
        {"choices": [{"finish_reason": "stop", "native_finish_reason": "NETWORK_ERROR"}]},
        {"object": "response", "status": "failed", "output": []},
        stream(chunk("[1"), {"error": {"message": "overloaded"}}),
        stream(chunk("[1"), chunk(finish_reason="error")),
        stream(chunk("[1"), end=""),
        stream({"choices": []}),
        stream({"type": "message_start"}, {"type": "error", "error": {"type": "overloaded"}}),
        stream({"type": "message_start"}, {"delta": {"text": "[1"}}, end=""),
        '{"message": {"content": "[1"}}\n{"error": "the runner stopped"}\n',
        '{"choices": [{"mess',
        ": PROCESSING\n\n: PROCESSING\n\n",
    ],
)
def test_an_outage_may_come_with_status_200(body):
    assert outage("POST", 200, text_of(body))


@pytest.mark.parametrize(
    "body",
    [
        "",
        "c1,c2",
        ["c1"],
        {"error": None, "items": []},
        {"error": {"code": 0, "message": "ok"}, "items": []},
        {"error": "none", "items": ["c1"]},
        {"choices": ["c1", "c2"]},
        {"error": {"code": "context_length_exceeded"}},
        completion("")[1],
        completion(None, finish_reason="length")[1],
        completion(None, finish_reason=None, tool_calls=[{"id": "1"}])[1],
        stream({"choices": []}, chunk("[1]", finish_reason="stop"), {"choices": []}, end=""),
        stream({"type": "message_start"}, {"type": "message_stop"}, end=""),
    ],
)
def test_an_answer_is_no_outage(body):
    assert outage("POST", 200, text_of(body)) is None


def test_an_outage_with_status_200_is_billed_and_not_stored(service):
    service.script = [completion("[1,", finish_reason="error"), failure(500, "oops")]
    cell = Cell()
    first, second = cell.record(partial(by_requests, service.url), "ab")
    assert "status 200: the reply broke off" in str(first.unanswered.values())
    assert second.unanswered
    assert (cell.calls, cell.settled[0].input_tokens, cell.settled[1]) == ({}, 1000, None)


@pytest.mark.parametrize(
    ("client", "status"),
    [(client, 307) for client in CLIENTS if client.__name__ != "by_urllib"] + [(by_aiohttp, 308)],
)
def test_a_redirected_post_replays_each_problems_own_reply(service, client, status):
    service.respond = lambda request: (
        service.numbered(request) if request.path == "/new" else (status, b"", {"location": "/new"})
    )
    cell, rank = Cell(), partial(client, service.url + "/old")
    assert results(cell.record(rank, "ab")) == results(cell.replay(rank, "ab")) == ["a #2", "b #4"]


def test_aiohttp_follows_a_redirect_as_it_does_unpatched(service):
    async def rank(problem):
        async with aiohttp.ClientSession(headers={"authorization": SECRET}) as session:
            response = await session.post(service.url, json=chat(problem))
            return await response.json(), [step.status for step in response.history]

    with Service() as other:
        service.script = [(303, b"", {"location": other.url + "/result"})]
        other.script, cell = [(200, ["c1"], {})], Cell()
        assert results(cell.record(rank)) == results(cell.replay(rank)) == [(["c1"], [303])]
    [request] = other.requests
    assert (request.method, request.body, request.headers["authorization"]) == ("GET", b"", None)


def kept(cell, made):
    """All that goes into a cassette or a report."""
    return str([cell.calls, made.unanswered, [request.shown() for request, _ in made.exchanges]])


@pytest.mark.parametrize(
    "arguments",
    [
        lambda key, now: {"params": {"code": FUNCTION_KEY if key == SECRET else key}},
        lambda key, now: {"params": {"X-Amz-Signature": key, "X-Amz-Date": now}},
        lambda key, now: {"params": {"X-Amz-Credential": key, "X-Amz-Security-Token": key}},
        lambda key, now: {"params": {"X-Goog-Signature": key, "X-Goog-Date": now}},
        lambda key, now: {"params": {"sv": "2025", "sig": key, "se": now}},
        lambda key, now: {"params": {"signature": key, "timestamp": now}},
        lambda key, now: {"data": {"subject_token": key, "WebIdentityToken": key}},
        lambda key, now: {"data": {"grant_type": "authorization_code", "code": key}},
        lambda key, now: {"json": {"source": {"auth": {"api_key": key}}}},
        lambda key, now: {"json": chat(f"See https://x/a?X-Amz-Date={now}&X-Amz-Signature={key}")},
        lambda key, now: {"data": f"<a><SessionToken>{key}</SessionToken></a>"},
        lambda key, now: {"files": {"api_key": (None, key)}},
    ],
)
def test_a_requests_secret_is_not_kept_and_may_differ_on_replay(service, arguments):
    def rank(key, now, problem):
        return requests.post(service.url, **arguments(key, now)).json()

    service.script, cell, now = [(200, ["c1"], {})], Cell(), int(time.time())
    [made] = cell.record(partial(rank, SECRET, now))
    assert SECRET not in kept(cell, made)
    assert results(cell.replay(partial(rank, "made-up", now + 5))) == [["c1"]]


@pytest.mark.parametrize(
    "query",
    [
        lambda value: {"code": value},
        lambda value: {"code": f"0f8fad5b-d9cb-469f-a165-70867728950{value}", "state": "CA"},
        lambda value: {"signature": SECRET, "timestamp": f"160000000{value}"},
        lambda value: {"expires": value},
    ],
)
def test_a_look_up_value_tells_requests_apart(service, query):
    service.respond = lambda request: (200, request.number, {})
    cell = Cell()

    def rank(problem):
        return requests.get(service.url, params=query(problem)).json()

    assert results(cell.record(rank, "12")) == results(cell.replay(rank, "12")) == [1, 2]
    assert isinstance(cell.replay(rank, "3")[0].fault, MissingCallError)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ({"Credentials": {"SecretKey": SECRET, "SessionToken": SECRET}}, {}),
        ({"SecretAccessKey": SECRET, "Token": SECRET + "2", "Expiration": "2030"}, {}),
        ({"SecretString": json.dumps({"openai": SECRET})}, {}),
        (f"access_token={SECRET}&scope=rank", {}),
        (f'{{"url": "https:\\/\\/x\\/a?b=1\\u0026X-Amz-Signature={SECRET}"}}', {}),
        (f"<Url>https://x/a?sv=1&amp;sig={SECRET}</Url>", {}),
        ("", {"location": f"https://x/a?X-Amz-Signature={SECRET}"}),
        ("", {"location": f"https://x/a?code={SECRET}#access_token={SECRET}"}),
        ("", {"link": f"<https://me:{SECRET}@x/a?api_key={SECRET}>; rel=next"}),
    ],
)
def test_a_responses_secret_is_not_kept(service, body, headers):
    service.script, cell = [(200, text_of(body).encode(), headers)], Cell()
    [made] = cell.record(lambda problem: requests.get(service.url).text)
    assert made.result == text_of(body)
    assert SECRET not in kept(cell, made)
    assert [call.http.redacted for call in cell.calls.values()] == [True]


def test_aws_credentials_are_masked_and_still_read_on_replay(service):
    fields = "".join(f"<{n}>{SECRET}</{n}>" for n in ("SecretAccessKey", "SessionToken"))
    xml = f"<R><AssumeRoleResult><Credentials>{fields}</Credentials></AssumeRoleResult></R>"
    service.script, cell = [(200, xml.encode(), {"content-type": "text/xml"})], Cell()
    keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up"}
    sts = boto3.client("sts", "us-east-1", endpoint_url=service.url, **keys)

    def rank(problem):
        role = sts.assume_role(RoleArn="arn:aws:iam::1:role/ranker", RoleSessionName="eval")
        return role["Credentials"]["SecretAccessKey"]

    assert results(cell.record(rank) + cell.replay(rank)) == [SECRET, "[secret]"]
    assert SECRET not in str(cell.calls)


def test_a_token_granted_to_each_user_still_tells_their_requests_apart(service):
    def respond(request):
        if request.method == "POST":
            return 200, {"token": f"{SECRET}{request.number}", "expires_in": 60}, {}
        assert SECRET in request.path
        return 200, request.number, {}

    def rank(user):
        token = requests.post(service.url, json={"user": user}).json()["token"]
        return requests.get(f"{service.url}?{urlencode({'token': token})}").json()

    service.respond, cell = respond, Cell()
    unsent = partial(cell.record, refusal=MissingCallError())
    for run in (cell.record, cell.replay, unsent, cell.record):
        assert results(run(rank, "ab")) == [2, 4]
    assert SECRET not in str(cell.calls)


def test_a_models_reply_is_kept_whole_and_bought_once(service):
    body = {"content": [{"signature": SECRET}], "stop_reason": "end_turn"}
    service.script, cell = [(200, body, {})], Cell()
    for _ in range(2):
        assert results(cell.record(lambda problem: requests.post(service.url).json())) == [body]


ANTHROPIC = {"input_tokens": 100, "output_tokens": 10, "cache_creation_input_tokens": 400}


@pytest.mark.parametrize(
    ("model", "usage", "microdollars"),
    [
        ("gpt-4.1", USAGE | {"prompt_tokens_details": {"cached_tokens": 800}}, 400 + 400 + 80),
        ("gpt-4.1", USAGE | {"total_tokens": 1110}, 2000 + 880),
        (
            "gpt-4.1",
            {"input_tokens": 10, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 8}},
            4 + 4 + 8,
        ),
        ("claude-haiku-4-5", ANTHROPIC, 100 + 500 + 50),
        ("claude-haiku-4-5", ANTHROPIC | {"cache_read_input_tokens": 500}, 100 + 500 + 50 + 50),
        (
            "claude-haiku-4-5",
            ANTHROPIC | {"cache_creation": {"ephemeral_1h_input_tokens": 400}},
            100 + 800 + 50,
        ),
    ],
)
def test_cached_and_reasoning_tokens_are_priced(service, model, usage, microdollars):
    service.script, cell = [(200, completion(usage=usage)[1] | {"model": model}, {})], Cell()
    for run in (cell.record, cell.replay):
        [(_, call)] = run(partial(by_requests, service.url))[0].exchanges
        assert call.cost(None) == pytest.approx(microdollars / 1e6)
        assert call.cost((1, 1)) == pytest.approx((call.input_tokens + call.output_tokens) / 1e6)


def test_a_streamed_reply_without_usage_has_unknown_tokens_and_a_text(service):
    body = stream(chunk("[1, "), chunk("2]", finish_reason="stop"))
    service.script, cell = [(200, body.encode(), {})], Cell()
    cell.record(lambda problem: requests.post(service.url))
    [call] = cell.settled
    assert (call.input_tokens, call.output_tokens, reply_text(call.reply)) == (None, None, "[1, 2]")


def replayed_from_earlier(rank, service):
    path = Path(__file__).parent / "earlier_cassettes" / f"{rank.__name__}.jsonl"
    calls = [msgspec.json.decode(line, type=Call) for line in path.read_bytes().splitlines()[1:]]
    [made] = Cell(calls).replay(lambda problem: rank(service.url))
    return made


def test_an_earlier_cassette_whose_keys_cover_secrets_replays(service):
    assert replayed_from_earlier(earlier_rankers.secrets, service).result == ["c1"]


def test_an_earlier_cassettes_outage_is_passed_over(service):
    made = replayed_from_earlier(earlier_rankers.retried, service)
    assert (made.result, len(made.exchanges)) == ("c1", 1)


def test_an_earlier_cassettes_cost_is_corrected(service):
    [(_, call)] = replayed_from_earlier(earlier_rankers.cost, service).exchanges
    assert (call.cached_tokens, call.reasoning_tokens) == (800, 100)
    assert call.cost(None) == pytest.approx((400 + 400 + 880) / 1e6)
