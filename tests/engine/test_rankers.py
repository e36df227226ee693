"""Users' own code, through the real openai SDK and requests, against a simulated service."""

import gzip
import json
import re

import pytest
from loopback import completion, failure
from project import problem, read_lines

from pytest_recprompt import RecpromptError, ranker
from pytest_recprompt.cassettes.http.usage import read_usage

KEY = "sk-live-0123456789abcdefghij"
COMMON = """
import asyncio, json, time, openai, requests
from concurrent.futures import ThreadPoolExecutor
from pytest_recprompt.rankers import *
URL = os.environ["SERVICE"]
def request(problem, ask="Pick one"):
    text = f"{ask} for {problem.user}: " + json.dumps(problem.candidates)
    return {"model": "m", "messages": [{"role": "user", "content": text}]}
def post(body):
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    response = requests.post(URL + "/chat/completions", json=body, headers=headers)
    response.raise_for_status()
    return response.json()["choices"][0]["message"]["content"]
"""
RANKERS = {
    "openai": """
client = openai.OpenAI(base_url=URL)
@ranker(price=(1, 2))
def mine(problem):
    return [client.chat.completions.create(**request(problem)).choices[0].message.content]
""",
    "async openai": """
client = openai.AsyncOpenAI(base_url=URL)
@ranker(price=(1, 2))
async def mine(problem):
    response = await client.chat.completions.create(**request(problem))
    return [response.choices[0].message.content]
""",
    "aiohttp": """
import aiohttp
@ranker(price=(1, 2))
async def mine(problem):
    async with aiohttp.ClientSession() as session:
        response = await session.post(URL + "/chat/completions", json=request(problem))
        return [(await response.json())["choices"][0]["message"]["content"]]
""",
    "urllib": """
from urllib.request import Request, urlopen
@ranker(price=(1, 2))
def mine(problem):
    with urlopen(Request(URL, json.dumps(request(problem)).encode())) as response:
        return [json.load(response)["choices"][0]["message"]["content"]]
""",
    "requests": """
@ranker(price=(1, 2))
def mine(problem):
    return [post(request(problem))]
""",
}


def liked(request):
    text = request["messages"][-1]["content"]
    return completion(re.search(r'"id": "(c\d)", "title": "Liked"', text)[1])


@pytest.fixture
def service(server, monkeypatch):
    server.respond = liked
    monkeypatch.setenv("SERVICE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return server


@pytest.fixture
def study(project, service):
    def write(source, gates="", prompts="[mine]", models="[]", **arguments):
        project.study(gates, before=COMMON + source, prompts=prompts, models=models, **arguments)

    return write


def cassette(project):
    return project.cassette("mine", "+rankers")


def stored(project):
    files = [*project.path.glob("cassettes/**/*.*"), *project.path.glob("reports/**/*.*")]
    return b"".join(file.read_bytes() for file in files).decode(errors="replace")


@pytest.mark.parametrize("kind", RANKERS)
def test_a_ranker_is_recorded_and_replays_with_no_key(project, study, service, kind, monkeypatch):
    project.dataset("e", [problem(number) for number in range(20, 25)])
    study(RANKERS[kind], datasets="['d.jsonl', 'e.jsonl']")
    result = project.record()
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["Spent in this run: 0.0255 USD on 25 calls."])
    recorded = project.rows()
    assert {(r["model"], r["rank"], r["input_tokens"], r["cost"]) for r in recorded} == {
        (None, 1, 1000, 0.00102)
    }
    monkeypatch.delenv("OPENAI_API_KEY")
    project.run("-n2" if kind == "openai" else "-n0").assert_outcomes(passed=2)
    assert (project.rows(), len(service.requests)) == (recorded, 25)
    assert KEY not in stored(project)


@pytest.mark.parametrize("kind", RANKERS)
def test_a_changed_request_is_a_miss_with_a_diff(project, study, service, kind):
    study(RANKERS[kind])
    project.record()
    study(RANKERS[kind].replace("request(problem)", "request(problem, 'Choose')"))
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*lacks calls for 20 of 20*", "- Pick one for*", "+ Choose for*"])
    project.run("--recprompt-plan").stdout.fnmatch_lines(["mine (a ranker) * 20 *"])
    assert len(service.requests) == 20


def test_the_key_of_a_request_is_pinned(project, study):
    study(RANKERS["requests"], users="1")
    project.record()
    assert [line["key"] for line in read_lines(cassette(project))[1:]] == [
        "d9a608baa8462689491d7193fe7d3869",
        "e101fe490a410d976009a6d09d256afc",
    ]


@pytest.mark.parametrize(
    "call",
    [
        "list(ThreadPoolExecutor(8).map(post, [request(problem)] * 8))",
        "asyncio.run(gathered(problem))",
    ],
    ids=["threads", "tasks"],
)
def test_identical_requests_at_once_are_each_recorded(project, study, service, call):
    study(f"""
async def gathered(problem):
    async with openai.AsyncOpenAI(base_url=URL) as client:
        asked = [client.chat.completions.create(**request(problem)) for _ in range(8)]
        return [one.choices[0].message.content for one in await asyncio.gather(*asked)]
@ranker(price=(1, 2))
def mine(problem):
    return {call}
""")
    project.record("--recprompt-budget=1").assert_outcomes(passed=1)
    project.run().assert_outcomes(passed=1)
    assert len(service.requests) == 160
    assert {row["input_tokens"] for row in project.rows()} == {8000}


@pytest.mark.parametrize("pool", ["shared", "ThreadPoolExecutor(2)"])
def test_threads_that_outlive_a_missing_recording_send_nothing(project, study, service, pool):
    study(
        f"""
shared = ThreadPoolExecutor(2)
def later(problem):
    time.sleep(0.05)
    return post(request(problem, "Also"))
@ranker(price=(1, 2))
def mine(problem):
    pool = {pool}
    first, second = pool.submit(post, request(problem)), pool.submit(later, problem)
    del pool
    return [first.result(), second.result()]
""",
        users="1",
    )
    project.pytester.makeconftest("import time\ndef pytest_unconfigure(): time.sleep(0.3)")
    project.run().assert_outcomes(failed=1)
    assert service.requests == []


def test_an_outage_that_the_sdk_retries_is_not_stored(project, study, service):
    study(RANKERS["openai"])
    service.script = [failure(429, "slow down", retry_after_ms="1"), failure(500, "oops")]
    project.record().assert_outcomes(passed=1)
    assert {line["http"]["status"] for line in read_lines(cassette(project))[1:]} == {200}


def test_a_fallback_does_not_turn_an_outage_or_a_miss_into_a_ranking(project, study, service):
    study("""
@ranker
def mine(problem):
    try:
        return [post(request(problem))]
    except BaseException:
        return ["c0"]
""")
    project.run().stdout.fnmatch_lines(["*Nothing is recorded*"])
    service.script = [completion("c0"), failure(401, f"Bad key {KEY}")]
    result = project.record()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*user 'u001': POST /chat/completions got status 401*"])
    assert KEY not in result.stdout.str()
    project.record().assert_outcomes(passed=1)
    assert len(service.requests) == 21


def test_an_overflow_is_an_answer(project, study, service):
    study("""
@ranker
def mine(problem):
    try:
        return [post(request(problem))]
    except requests.HTTPError:
        return []
""")
    service.script = [failure(400, "Too long", "context_length_exceeded")]
    project.record().assert_outcomes(passed=1)
    project.run().assert_outcomes(passed=1)
    assert [row["ranked"] for row in project.rows()] == [0] + [1] * 19


def test_secrets_are_kept_out_wherever_they_travel(project, study, service, monkeypatch):
    study("""
@ranker
def mine(problem):
    key = os.environ["OPENAI_API_KEY"]
    grant = requests.post(URL + "/token", json={"client_secret": key, "scope": "rank"}).json()
    body = request(problem) | {"api_key": key, "access_token": grant["access_token"]}
    response = requests.post(URL + "/rank", params={"key": key}, json=body).json()
    return [response["choices"][0]["message"]["content"]]
""")

    def respond(request):
        if "scope" in request:
            return 200, {"access_token": "granted-token"}, {"set_cookie": "session=biscuit"}
        assert request["access_token"] == "granted-token"
        status, body, _ = liked(request)
        return status, gzip.compress(json.dumps(body | {"echo": KEY}).encode()), ZIPPED

    service.respond = respond
    project.record().assert_outcomes(passed=1)
    monkeypatch.delenv("OPENAI_API_KEY")
    project.run().assert_outcomes(passed=1)
    assert {(row["rank"], row["input_tokens"]) for row in project.rows()} == {(1, 1000)}
    assert not re.search(f"{KEY}|granted-token|biscuit", stored(project))


ZIPPED = {"content_encoding": "gzip"}


def test_a_request_that_never_repeats_is_refused_after_one_user(project, study, service):
    study("@ranker\ndef mine(problem): return [post(request(problem) | {'at': time.time_ns()})]")
    project.record().stdout.fnmatch_lines(
        ["*sends other requests each time*", "- at: *", "+ at: *"]
    )
    assert len(service.requests) == 1


def test_a_budget_stops_a_ranker_and_needs_its_price(project, study, service):
    study(RANKERS["openai"])
    project.record("--recprompt-budget=0.005").assert_outcomes(failed=1)
    assert len(service.requests) == 4
    study(RANKERS["openai"].replace("(price=(1, 2))", ""))
    project.record("--recprompt-budget=1").stderr.fnmatch_lines(["*cannot hold for 'mine'*"])


def test_the_price_comes_from_the_model_that_a_response_names(project, study, service):
    study(RANKERS["requests"].replace("(price=(1, 2))", ""), users="1")
    _, body, _ = completion("c0")
    service.script = [(200, body | {"model": "gpt-4.1-mini-2025-04-14"}, {}), (200, body, {})]
    project.record()
    assert [row["cost"] for row in project.rows()] == [pytest.approx(0.000416), None]


def test_a_service_that_reports_no_tokens_has_an_unknown_cost(project, study, service):
    study("@ranker(price=(1, 2))\ndef mine(p): return requests.post(URL, json=[p.user]).json()")
    service.respond = lambda request: (200, ["c0"], {})
    project.record().assert_outcomes(passed=1)
    assert {row["cost"] for row in project.rows()} == {None}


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
    ("body", "message"),
    [
        ("return [1, 2]", "It returned 1, which is not a candidate's id. Return ids such as 'c0'*"),
        ("return problem.candidates", "It returned {'id': 'c0'*not a candidate's id*"),
        ("pass", "It returned a NoneType. Return a list of candidate ids*"),
        ("return [problem.positive]", "AttributeError: *'positive'"),
    ],
)
def test_a_mistake_in_a_ranker_is_named(project, body, message):
    project.study(before=f"@ranker\ndef mine(problem): {body}", prompts="[mine]", models="[]")
    project.run().stdout.fnmatch_lines([f"Ranker 'mine' failed on user 'u000': {message}"])


@pytest.mark.parametrize("arguments", [{"price": 3}, {"price": (1, -1)}, {"revision": 2}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(RecpromptError, match=next(iter(arguments))):
        ranker(**arguments)(len)


def with_popularity(number):
    row = problem(number)
    for item in row["candidates"]:
        item["popularity"] = 9 if item["title"] == "Liked" else 1
    return row


def test_rankers_meet_every_model_in_gates(project, workers):
    project.dataset("d", map(with_popularity, range(40)))
    project.study(
        """
        test_popular = study.expect(popularity).beats(baseline)
        test_on_one = study.expect(popularity, model="b").beats(baseline)
        test_llm = study.expect(right).beats(random_order)
        test_no_llm = study.expect(right).beats(popularity)
        test_both = study.expect(random_order).loses_to(popularity)
        """,
        before="from pytest_recprompt.rankers import *",
        prompts="[baseline, right, popularity, random_order]",
        models="[model('a'), model('b')]",
    )
    project.record(workers).assert_outcomes(passed=10, failed=1)
    assert project.verdicts()["test_no_llm"] != "pass"
    assert {(row["rank"], row["cost"]) for row in project.rows("popularity")} == {(1, 0)}
    assert not (project.path / "cassettes/s/d/+rankers").exists()
    project.run("-k", "test_ranking and random_order").assert_outcomes(passed=3)


def test_ties_in_popularity_do_not_follow_the_candidates_order(project):
    rows = [problem(10 * number) for number in range(200)]  # every positive comes first
    for item in (item for row in rows for item in row["candidates"]):
        item["popularity"] = 1
    project.dataset("d", rows)
    imports = "from pytest_recprompt.rankers import *"
    project.study(before=imports, prompts="[popularity]", models="[]")
    project.run().assert_outcomes(passed=1)
    assert {row["rank"] for row in project.rows()} == set(range(1, 11))
    project.dataset("d", 5)
    project.run().stdout.fnmatch_lines(['*has no number under "popularity"*'])
