"""Users' own code, through the real openai SDK and requests, against a simulated service."""

import asyncio
import base64
import gzip
import json
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from urllib.request import Request, urlopen

import aiohttp
import openai
import pytest
import requests
from lab import dataset, rows, spent
from loopback import HANG_UP, completion, failure
from project import matches, problem, read_lines

from pytest_recprompt import RecpromptError, ranker
from pytest_recprompt.cassettes.http.usage import read_usage
from pytest_recprompt.rankers import popularity

KEY = "sk-live-0123456789abcdefghij"
ZIPPED = {"content_encoding": "gzip"}
CLIENTS = ["openai", "async openai", "aiohttp", "urllib", "requests"]


def request(problem, ask="Pick one"):
    text = f"{ask} for {problem.user}: " + json.dumps(problem.candidates)
    return {"model": "m", "messages": [{"role": "user", "content": text}]}


def content(response):
    return response["choices"][0]["message"]["content"]


def post(service, body):
    headers = {"authorization": "Bearer " + os.environ.get("OPENAI_API_KEY", "unset")}
    response = requests.post(service.url + "/chat/completions", json=body, headers=headers)
    response.raise_for_status()
    return content(response.json())


def asking(service, kind, ask="Pick one"):
    """A ranker's function that asks the service through this kind of client."""
    url = service.url
    if "openai" in kind:
        client = (openai.OpenAI if kind == "openai" else openai.AsyncOpenAI)(base_url=url)

    def by_openai(problem):
        return [client.chat.completions.create(**request(problem, ask)).choices[0].message.content]

    async def by_async_openai(problem):
        response = await client.chat.completions.create(**request(problem, ask))
        return [response.choices[0].message.content]

    async def by_aiohttp(problem):
        async with aiohttp.ClientSession() as session:
            response = await session.post(url + "/chat/completions", json=request(problem, ask))
            return [content(await response.json())]

    def by_urllib(problem):
        with urlopen(Request(url, json.dumps(request(problem, ask)).encode())) as response:
            return [content(json.load(response))]

    def by_requests(problem):
        return [post(service, request(problem, ask))]

    functions = [by_openai, by_async_openai, by_aiohttp, by_urllib, by_requests]
    return functions[CLIENTS.index(kind)]


def liked(request):
    text = request["messages"][-1]["content"]
    return completion(re.search(r'"id": "(c\d)", "title": "Liked"', text)[1])


@pytest.fixture
def service(server, monkeypatch):
    server.respond = liked
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return server


@pytest.fixture
def study(lab):
    def make(function, price=(1, 2), **arguments):
        function.__name__ = "mine"
        return lab.study(ranker(price=price)(function), models=[], **arguments)

    return make


def cassette(lab):
    return lab.cassette("mine", "+rankers")


def stored(lab):
    files = [*lab.path.glob("cassettes/**/*.*"), *lab.path.glob("reports/**/*.*")]
    return b"".join(file.read_bytes() for file in files).decode(errors="replace")


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_ranker_is_recorded_and_replays_with_no_key(
    lab, study, service, kind, monkeypatch, capsys
):
    datasets = [dataset(), dataset(map(problem, range(20, 25)), "e")]
    mine = study(asking(service, kind), datasets=datasets)
    result = lab.record(mine)
    assert "Spent in this run: 0.0255 USD on 25 calls." in capsys.readouterr().err
    assert {(r.model, r.rank, r.input_tokens, r.cost) for r in rows(result)} == {
        (None, 1, 1000, 0.00102)
    }
    monkeypatch.delenv("OPENAI_API_KEY")
    assert (rows(lab.run(mine)), len(service.requests)) == (rows(result), 25)
    lab.report(result)
    assert KEY not in stored(lab)


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_changed_request_is_a_miss_with_a_diff(lab, study, service, kind):
    lab.record(study(asking(service, kind)))
    changed = study(asking(service, kind, "Choose"))
    matches(lab.error(changed), "*lacks calls for 20 of 20*", "- Pick one for*", "+ Choose for*")
    matches(lab.plan(changed), "mine (a ranker) * 20 *")
    assert len(service.requests) == 20


def test_the_key_of_a_request_is_pinned(lab, study, service):
    lab.record(study(asking(service, "requests"), users=1))
    assert [line["key"] for line in read_lines(cassette(lab))[1:]] == [
        "d9a608baa8462689491d7193fe7d3869",
        "e101fe490a410d976009a6d09d256afc",
    ]


@pytest.mark.parametrize("way", ["threads", "tasks"])
def test_identical_requests_at_once_are_each_recorded(lab, study, service, way):
    async def gathered(problem):
        async with openai.AsyncOpenAI(base_url=service.url) as client:
            asked = [client.chat.completions.create(**request(problem)) for _ in range(8)]
            return [one.choices[0].message.content for one in await asyncio.gather(*asked)]

    def mine(problem):
        if way == "tasks":
            return asyncio.run(gathered(problem))
        return list(ThreadPoolExecutor(8).map(post, [service] * 8, [request(problem)] * 8))

    lab.record(study(mine), budget=1)
    assert {row.input_tokens for row in rows(lab.run(study(mine)))} == {8000}
    assert len(service.requests) == 160


@pytest.mark.parametrize("is_shared", [True, False])
def test_threads_that_outlive_a_missing_recording_send_nothing(lab, study, service, is_shared):
    shared, late = ThreadPoolExecutor(2), []

    def later(problem):
        time.sleep(0.05)
        return post(service, request(problem, "Also"))

    def mine(problem):
        pool = shared if is_shared else ThreadPoolExecutor(2)
        first, second = pool.submit(post, service, request(problem)), pool.submit(later, problem)
        del pool
        late.append(second)
        return [first.result(), second.result()]

    assert "Nothing is recorded" in lab.error(study(mine, users=1))
    assert not wait(late, timeout=30).not_done
    assert service.requests == []


def test_an_outage_that_the_sdk_retries_is_not_stored(lab, study, service):
    service.script = [failure(429, "slow down", retry_after_ms="1"), failure(500, "oops")]
    lab.record(study(asking(service, "openai")))
    assert {line["http"]["status"] for line in read_lines(cassette(lab))[1:]} == {200}


def test_a_fallback_does_not_turn_an_outage_or_a_miss_into_a_ranking(lab, study, service):
    def mine(problem):
        try:
            return [post(service, request(problem))]
        except BaseException:
            return ["c0"]

    assert "Nothing is recorded" in lab.error(study(mine, price=None))
    service.script = [completion("c0"), failure(401, f"Bad key {KEY}")]
    error = lab.error(study(mine, price=None), record="new_episodes")
    assert "user 'u001': POST /chat/completions got status 401" in error
    assert KEY not in error
    lab.record(study(mine, price=None))
    assert len(service.requests) == 21


def test_an_overflow_is_an_answer(lab, study, service):
    def mine(problem):
        try:
            return [post(service, request(problem))]
        except requests.HTTPError:
            return []

    service.script = [failure(400, "Too long", "context_length_exceeded")]
    lab.record(study(mine, price=None))
    assert [row.ranked for row in rows(lab.run(study(mine, price=None)))] == [0] + [1] * 19


def test_secrets_are_kept_out_wherever_they_travel(lab, study, service, monkeypatch):
    def mine(problem):
        url, key = service.url, os.environ.get("OPENAI_API_KEY", "unset")
        grant = requests.post(url + "/token", json={"client_secret": key, "scope": "rank"}).json()
        body = request(problem) | {"api_key": key, "access_token": grant["access_token"]}
        return [content(requests.post(url + "/rank", params={"key": key}, json=body).json())]

    def respond(request):
        if "scope" in request:
            return 200, {"access_token": "granted-token"}, {"set_cookie": "session=biscuit"}
        assert request["access_token"] == "granted-token"
        status, body, _ = liked(request)
        return status, gzip.compress(json.dumps(body | {"echo": KEY}).encode()), ZIPPED

    service.respond = respond
    lab.record(study(mine, price=None))
    monkeypatch.delenv("OPENAI_API_KEY")
    lab.report(result := lab.run(study(mine, price=None)))
    assert {(row.rank, row.input_tokens) for row in rows(result)} == {(1, 1000)}
    assert not re.search(f"{KEY}|granted-token|biscuit", stored(lab))


def test_a_request_that_never_repeats_is_refused_after_one_user(lab, study, service):
    mine = study(lambda problem: [post(service, request(problem) | {"at": time.time_ns()})])
    error = lab.error(mine, record="new_episodes")
    matches(error, "*sends other requests each time*", "- at: *", "+ at: *")
    assert len(service.requests) == 1


def test_a_budget_stops_a_ranker_and_needs_its_price(lab, study, service):
    mine = asking(service, "openai")
    lab.error(study(mine), record="new_episodes", budget=0.005)
    assert len(service.requests) == 4
    error = lab.error(study(mine, price=None), record="new_episodes", budget=1)
    assert "cannot hold for 'mine'" in error


def test_the_price_comes_from_the_model_that_a_response_names(lab, study, service):
    _, body, _ = completion("c0")
    service.script = [(200, body | {"model": "gpt-4.1-mini-2025-04-14"}, {}), (200, body, {})]
    result = lab.record(study(asking(service, "requests"), price=None, users=1))
    assert [row.cost for row in rows(result)] == [pytest.approx(0.000416), None]


def test_a_long_request_has_the_price_of_long_requests(lab, study, service):
    _, body, _ = completion("c0", {"prompt_tokens": 300_000, "completion_tokens": 1000})
    service.respond = lambda request: (200, body | {"model": "gpt-5.4"}, {})
    result = lab.record(study(asking(service, "requests"), price=None, problems=1))
    assert rows(result)[0].cost == pytest.approx(0.3 * 5 + 0.001 * 22.5)


@pytest.mark.parametrize("kind", CLIENTS)
@pytest.mark.parametrize("fault", ["hang-up", "gateway timeout", "server error", "no connection"])
def test_a_request_that_may_be_billed_with_no_reply_counts_as_spent(
    lab, study, service, capsys, monkeypatch, kind, fault
):
    monkeypatch.setattr("openai._base_client.BaseClient._calculate_retry_timeout", lambda *_: 0)
    replies = {"hang-up": HANG_UP, "gateway timeout": failure(504, "Late.")}
    service.respond = lambda request: replies.get(fault, failure(500, "Down."))
    if fault == "no connection":
        service.__exit__()
    lab.error(study(asking(service, kind), problems=1), record="new_episodes")
    assert (spent(capsys) > 0) == (fault in replies)


def test_a_key_is_kept_out_of_a_response_that_is_not_utf_8(lab, study, service):
    service.respond = lambda request: (200, f"Café {KEY}".encode("latin-1"), {})
    lab.record(study(lambda problem: requests.post(service.url, json=[]) and ["c0"], problems=1))
    assert base64.b64decode(read_lines(cassette(lab))[1]["reply"]) == b"Caf\xe9 [secret]"


def run_or_hang(*runs):
    """Return each function's result or error, or None if it hangs. They run at once."""
    outcomes = [None] * len(runs)

    def run(place):
        try:
            outcomes[place] = runs[place]()
        except BaseException as error:
            outcomes[place] = error

    threads = [threading.Thread(target=run, args=(n,), daemon=True) for n in range(len(runs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    return outcomes


def test_two_runs_of_async_rankers_at_once_both_end(lab):
    def run(name, seconds, concurrency):
        async def mine(problem):
            await asyncio.sleep(seconds)
            return ["c0"]

        study = lab.study(ranker(mine, concurrency=concurrency), name=name, models=[], problems=2)
        return len(rows(lab.run(study)))

    runs = [partial(run, "a", 0.1, 2), partial(run, "b", 0.3, 2), partial(run, "c", 0.3, 1)]
    assert run_or_hang(*runs) == [2, 2, 2]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_an_async_ranker_that_exits_ends_the_run(lab, concurrency):
    @ranker(concurrency=concurrency)
    async def mine(problem):
        raise SystemExit

    [error] = run_or_hang(lambda: lab.run(lab.study(mine, models=[], problems=1)))
    assert isinstance(error, SystemExit)


def test_a_service_that_reports_no_tokens_has_an_unknown_cost(lab, study, service):
    service.respond = lambda request: (200, ["c0"], {})
    mine = study(lambda problem: requests.post(service.url, json=[problem.user]).json())
    assert {row.cost for row in rows(lab.record(mine))} == {None}


def stream(*events):
    return (
        "".join(f"event: x\r\ndata: {json.dumps(one)}\r\n\r\n" for one in events) + "data: [DONE]"
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}, (7, 2, "stop")),
        ({"choices": [{"finish_reason": "length"}]}, (None, None, "length")),
        ({"data": [], "usage": {"prompt_tokens": 7, "total_tokens": 7}}, (7, 0, "stop")),
        (
            {
                "stop_reason": "max_tokens",
                "usage": {"input_tokens": 7, "cache_read_input_tokens": 90, "output_tokens": 2},
            },
            (97, 2, "length"),
        ),
        (
            stream(
                {"message": {"usage": {"input_tokens": 7, "output_tokens": 1}}},
                {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 15}},
            ),
            (7, 15, "stop"),
        ),
        (stream({"response": {"usage": {"input_tokens": 7, "output_tokens": 2}}}), (7, 2, "stop")),
        (stream({"choices": [{"delta": {}}], "usage": None}), (None, None, "stop")),
        ({"usageMetadata": {"promptTokenCount": 7}}, (None, None, "stop")),
        ({"matches": [], "usage": {"readUnits": 5}}, (0, 0, "stop")),
    ],
)
def test_tokens_are_read_from_each_shape(body, expected):
    usage = read_usage(body if isinstance(body, str) else json.dumps(body))
    assert (usage.input_tokens, usage.output_tokens, usage.finish_reason) == expected


@pytest.mark.parametrize(
    ("mine", "message"),
    [
        (
            lambda problem: [1, 2],
            "It returned 1, which is not a candidate's id. Return ids such as 'c0'*",
        ),
        (lambda problem: problem.candidates, "It returned {'id': 'c0'*not a candidate's id*"),
        (lambda problem: None, "It returned a NoneType. Return a list of candidate ids*"),
        (lambda problem: [problem.positive], "AttributeError: *'positive'"),
    ],
    ids=["numbers", "items", "nothing", "the answer"],
)
def test_a_mistake_in_a_ranker_is_named(lab, study, mine, message):
    matches(lab.error(study(mine)), f"*: Ranker 'mine' failed on user 'u000': {message}")


@pytest.mark.parametrize("arguments", [{"price": 3}, {"price": (1, -1)}, {"revision": 2}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(RecpromptError, match=next(iter(arguments))):
        ranker(**arguments)(len)


def test_ties_in_popularity_do_not_follow_the_candidates_order(lab):
    problems = [problem(10 * number) for number in range(200)]  # every positive comes first
    for item in (item for one in problems for item in one["candidates"]):
        item["popularity"] = 1
    result = lab.run(lab.study(popularity, problems=problems, models=[]))
    assert {row.rank for row in rows(result)} == set(range(1, 11))
    assert 'has no number under "popularity"' in lab.error(lab.study(popularity, models=[]))
