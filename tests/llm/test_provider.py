"""One call through the real litellm to a simulated provider on loopback."""

import os
import socket
import threading
from collections import defaultdict
from email.utils import formatdate
from time import time

import pytest
from loopback import HANG_UP, USAGE, anthropic_message, completion, converse, failure

from pytest_recprompt import Model, Reply
from pytest_recprompt.llm.key import model_digest
from pytest_recprompt.llm.model import FatalError, ModelError, OutageError
from pytest_recprompt.llm.secrets import environment_defaults

KEY = "sk-test-0123456789abcdef"
OPENAI, AZURE, ANTHROPIC, GEMINI = "openai/sim", "azure/sim", "anthropic/sim", "gemini/sim"
BEDROCK, OPENROUTER = "bedrock/amazon.nova-lite-v1:0", "openrouter/lab/sim"
EVERY_FORMAT = [OPENAI, AZURE, OPENROUTER, ANTHROPIC, BEDROCK, GEMINI]


@pytest.fixture
def ask(server, monkeypatch):
    """Call a model whose server gives these responses, and return (reply, billed price)."""
    from pytest_recprompt.llm import provider

    monkeypatch.setattr(provider, "_refused_defaults", defaultdict(set))

    def call(id, *responses, text="Rank.", turn=None, **options):
        server.script = list(responses)
        region = {"aws_region_name": "us-east-1"} if id.startswith("bedrock") else {}
        model = Model("sim", id=id, **{"api_base": server.url, "api_key": KEY} | region | options)
        messages = [{"role": "user", "content": text}]
        answer = provider.complete(model, messages, model.settings | (turn or {}))
        return answer.reply, answer.billed_price

    return call


@pytest.fixture
def error(ask):
    """Like `ask`, and return the error, which must be of exactly this class."""

    def call(kind, *arguments, **options):
        with pytest.raises(ModelError) as caught:
            ask(*arguments, **options)
        assert type(caught.value) is kind, caught.value
        assert str(caught.value).startswith("Model 'sim' ")
        assert KEY not in str(caught.value)
        return caught.value

    return call


# Replies and their prices


@pytest.mark.parametrize(
    ("id", "usage", "tokens", "price"),
    [
        ("gpt-4.1-mini", USAGE, (1000, 10), (0.4, 1.6)),
        (
            "gpt-4.1-mini",
            USAGE | {"prompt_tokens_details": {"cached_tokens": 600}},
            (1000, 10),
            (0.4 * 0.4 + 0.6 * 0.1, 1.6),
        ),
        ("gpt-4.1-mini", None, (None, None), None),
        (OPENAI, {"prompt_tokens": 1000}, (1000, None), None),
        (OPENAI, USAGE, (1000, 10), None),
        (OPENAI, USAGE | {"total_tokens": 3010}, (1000, 2010), None),
    ],
    ids=["listed", "cached", "no usage", "half a usage", "not listed", "reasoning in the total"],
)
def test_tokens_and_price(ask, id, usage, tokens, price):
    reply, listed = ask(id, completion(usage=usage))
    assert (reply.input_tokens, reply.output_tokens) == tokens
    assert listed == pytest.approx(price)


def test_anthropics_format(ask):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 10}
    reply, _ = ask(ANTHROPIC, anthropic_message("[1, 2]", "max_tokens", usage=usage))
    assert reply == Reply("[1, 2]", 1000, 10, cached_tokens=900, finish_reason="length")


def test_half_an_emoji_is_kept_and_can_be_sent_back(ask, server):
    reply, _ = ask(OPENAI, completion("cut \ud83d"))
    assert reply.text == "cut \ud83d"
    ask(OPENAI, text=reply.text)
    assert server.requests[1]["messages"][0]["content"] == "cut \ufffd"


@pytest.mark.parametrize(
    ("id", "response", "text"),
    [
        (OPENAI, completion(None), ""),
        (OPENAI, completion("", usage=None), ""),
        (OPENAI, completion(None, finish_reason="length"), ""),
        (OPENAI, completion("[1]", None, None), "[1]"),
        (OPENAI, completion('{"finish_reason": "error"}'), '{"finish_reason": "error"}'),
        (ANTHROPIC, anthropic_message(content=[]), ""),
        (BEDROCK, converse(""), ""),
    ],
)
def test_an_empty_or_odd_answer_that_the_model_finished_is_a_reply(ask, id, response, text):
    assert ask(id, response)[0].text == text


def test_a_users_own_logger_still_sees_the_call(ask):
    events = []
    ask(OPENAI, logger_fn=lambda details: events.append(details["log_event_type"]))
    assert events[:2] == ["pre_api_call", "post_api_call"]


# Replies that break off


def with_an_error(response, code=502, message="Upstream went away"):
    response[1]["choices"][0]["error"] = {"code": code, "message": message}
    return response


@pytest.mark.parametrize(
    ("id", "response", "tokens"),
    [
        (OPENAI, completion("[1", finish_reason="error"), (1000, 10)),
        (OPENAI, completion("[1", None, "abort"), None),
        (OPENAI, completion(None, None, None), None),
        (OPENAI, completion(None, finish_reason=None), (1000, 10)),
        (OPENAI, (200, {"choices": [], "usage": USAGE}, {}), (1000, 10)),
        (AZURE, completion("[1", finish_reason="error"), (1000, 10)),
        (AZURE, completion(None, None, None), None),
        (OPENROUTER, completion("[1", finish_reason="error"), (1000, 10)),
        (OPENROUTER, completion("", None, None), None),
        (OPENROUTER, with_an_error(completion("[1")), (1000, 10)),
        (OPENROUTER, with_an_error(completion("[1", finish_reason="error"), 429), (1000, 10)),
        (OPENAI, with_an_error(completion("[1")), (1000, 10)),
        (OPENAI, (200, {"error": {"message": "Gone"}, "usage": USAGE}, {}), (1000, 10)),
        (
            "deepseek/sim",
            completion("[1", finish_reason="insufficient_system_resource"),
            (1000, 10),
        ),
        ("zai/sim", completion("[1", finish_reason="network_error"), (1000, 10)),
        ("hosted_vllm/sim", completion("[1", finish_reason="abort"), (1000, 10)),
        ("mistral/sim", completion("[1", finish_reason="error"), (1000, 10)),
        ("groq/sim", completion("[1", finish_reason="error"), (1000, 10)),
        (ANTHROPIC, anthropic_message(stop_reason=None, content=[]), (1000, 10)),
        (BEDROCK, converse("[1", "malformed_model_output"), (1000, 10)),
    ],
)
def test_a_reply_that_broke_off_is_an_outage_with_its_tokens(error, id, response, tokens):
    outage = error(OutageError, id, response)
    assert (outage.billed, outage.tokens) == (True, tokens)


@pytest.mark.parametrize("id", EVERY_FORMAT)
@pytest.mark.parametrize(
    "response",
    [
        (200, b'{"choices": [', {"content_length": "999"}),
        (200, b'{"choices": [', {}),
        (200, {"error": {"message": "Upstream went away"}}, {}),
        HANG_UP,
        failure(504, "Gateway timeout"),
    ],
    ids=["cut body", "half the JSON", "error in a 200", "hang-up", "gateway timeout"],
)
def test_a_call_that_the_provider_may_have_run_is_billed(error, server, id, response):
    outage = error(OutageError, id, response)
    assert (outage.billed, outage.tokens, len(server.requests)) == (True, None, 1)


@pytest.mark.parametrize("id", [OPENAI, ANTHROPIC, BEDROCK])
def test_a_timeout_is_billed(error, server, id):
    done = threading.Event()
    server.respond = lambda request: (done.wait(30), HANG_UP)[1]
    try:
        assert error(OutageError, id, timeout=0.1).billed
    finally:
        done.set()


@pytest.mark.parametrize("id", EVERY_FORMAT)
def test_a_refused_connection_is_not_billed(error, id):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        outage = error(OutageError, id, api_base=f"http://127.0.0.1:{ours.getsockname()[1]}")
    assert not outage.billed
    assert str(outage).endswith("Check that the model can be reached.")


def test_an_error_inside_a_200_is_read_by_its_code(ask, error):
    def inside(code, message):
        return 200, {"error": {"code": code, "message": message}}, {}

    for id in (OPENAI, OPENROUTER):
        assert "Upstream went away" in str(
            error(OutageError, id, inside(502, "Upstream went away"))
        )
        assert not error(OutageError, id, inside(429, "Busy")).billed
        error(FatalError, id, inside(402, "Add credits"))
        reply, _ = ask(id, inside(400, "Your input exceeds the context window"))
        assert reply.finish_reason == "context_overflow"


def test_an_earlier_error_that_is_being_handled_is_not_taken_for_this_one(error):
    class HTTPStatusError(Exception):
        pass

    try:
        raise HTTPStatusError
    except HTTPStatusError:
        assert error(OutageError, OPENAI, HANG_UP).billed


# litellm's own retries


@pytest.mark.parametrize(
    "id",
    [
        *EVERY_FORMAT,
        *(f"{host}/sim" for host in ("deepinfra", "sambanova", "nvidia_nim", "zai", "bigmodel")),
        *(f"{host}/sim" for host in ("cerebras", "nebius", "moonshot", "perplexity", "scaleway")),
        *(f"{host}/sim" for host in ("groq", "deepseek", "together_ai", "mistral", "hosted_vllm")),
    ],
)
def test_one_call_is_one_request(error, server, id):
    server.respond = lambda request: failure(503, "Down", retry_after_ms="1")
    assert not error(OutageError, id).billed
    [request] = server.requests
    assert "max_retries" not in str(request)
    assert "allowed_openai_params" not in str(request)


def test_a_users_own_allowed_params_are_kept(error, server):
    server.respond = lambda request: failure(503, "Down", retry_after_ms="1")
    allowed = ["logprobs"]
    error(OutageError, "deepinfra/sim", logprobs=True, allowed_openai_params=allowed)
    [request] = server.requests
    assert (request["logprobs"], allowed) == (True, ["logprobs"])


# Overflows and refusals


@pytest.mark.parametrize("id", EVERY_FORMAT)
@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("The prompt exceeds maximum input length", "context_overflow"),
        ("Your input exceeds the context window of this model.", "context_overflow"),
        ("Input Tokens Exceeded: there are too many.", "context_overflow"),
        ("This model's maximum context length is 8192 tokens", "context_overflow"),
        ("Input is too long for requested model.", "context_overflow"),
        ("The prompt triggered Microsoft's content management policy.", "content_filter"),
        ("The generated text has been blocked by our content filters.", "content_filter"),
    ],
)
def test_an_overflow_or_a_refusal_is_a_reply(ask, server, id, message, reason):
    assert ask(id, failure(400, message)) == (Reply("", 0, 0, finish_reason=reason), None)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("id", "response", "reason"),
    [
        (OPENAI, failure(400, "Not allowed", "content_policy_violation"), "content_filter"),
        (OPENAI, completion(None, refusal="I cannot help with item 1."), "content_filter"),
        (OPENAI, completion("[1", finish_reason="content_filter"), "content_filter"),
        (OPENAI, failure(500, "It exceeds the available context size"), "context_overflow"),
        (OPENAI, failure(413, "Too much", "context_length_exceeded"), "context_overflow"),
        (OPENROUTER, failure(403, 'Your input was flagged for "violence"'), "content_filter"),
        (ANTHROPIC, anthropic_message(stop_reason="refusal", content=[]), "content_filter"),
        (BEDROCK, converse("Sorry.", "guardrail_intervened"), "content_filter"),
    ],
)
def test_overflows_and_refusals_under_other_statuses(ask, id, response, reason):
    assert ask(id, response)[0].finish_reason == reason


def test_a_refusal_in_mid_reply_keeps_its_tokens(ask):
    response = with_an_error(completion("[1"), 403, "The output was blocked by a content filter")
    assert ask(OPENROUTER, response)[0] == Reply("", 1000, 10, finish_reason="content_filter")


# Which errors are retried


@pytest.mark.parametrize(
    ("id", "response"),
    [
        (AZURE, failure(500, "The model produced invalid content. Consider modifying it.")),
        (BEDROCK, failure(429, "Too many tokens, please wait before trying again.")),
        (BEDROCK, failure(429, "You sent too many tokens, please wait before trying again.")),
        (BEDROCK, failure(400, "Too many input tokens, please wait before trying again.")),
        (BEDROCK, failure(424, "An unexpected error. Try your request again.")),
        (ANTHROPIC, failure(529, "Overloaded")),
        (ANTHROPIC, failure(409, "Conflict")),
        (OPENAI, failure(409, "Conflict")),
        (OPENAI, failure(400, "Not now", x_should_retry="true")),
        (OPENAI, failure(429, "Rate limit reached for this API key: Limit 9, Used 8, Requested 2")),
        (
            OPENAI,
            failure(503, "The content filter is down, so this was rejected by content policy"),
        ),
    ],
)
def test_an_outage_that_is_not_billed(error, server, id, response):
    assert not error(OutageError, id, response).billed
    assert len(server.requests) == 1


TOO_LARGE = "Request too large for sim on tokens per min (TPM): Limit 6000, Requested 9000."


@pytest.mark.parametrize(
    ("id", "response", "kind", "advice"),
    [
        (OPENAI, failure(429, TOO_LARGE, "rate_limit_exceeded"), ModelError, "cannot help"),
        ("groq/sim", failure(413, TOO_LARGE, retry_after="30"), ModelError, "cannot help"),
        (ANTHROPIC, failure(413, "Too many bytes"), ModelError, "cannot help"),
        (ANTHROPIC, failure(500, "No", x_should_retry="false"), ModelError, "not be repeated"),
        (OPENAI, failure(400, "Unknown parameter"), ModelError, "settings"),
        (OPENAI, failure(401, f"Incorrect API key provided: {KEY}"), FatalError, "API key"),
        (OPENROUTER, failure(403, "Forbidden"), FatalError, "API key"),
        (OPENAI, failure(429, "Over your quota", "insufficient_quota"), FatalError, "used up"),
        (ANTHROPIC, failure(400, "Your credit balance is too low"), FatalError, "used up"),
        (OPENAI, failure(404, "The model does not exist"), FatalError, "retired"),
        (OPENAI, failure(429, "Later", retry_after="7200"), FatalError, "120 minutes"),
    ],
)
def test_an_error_that_no_retry_can_cure(error, server, id, response, kind, advice):
    assert advice in str(error(kind, id, response)).splitlines()[-1]
    assert len(server.requests) == 1


def test_a_setting_that_litellm_refuses_is_no_outage(error, server):
    error(ModelError, ANTHROPIC, logprobs=True)
    assert server.requests == []


def geminis_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "36.5s"}]
    body = {
        "code": 429,
        "message": "Over quota",
        "status": "RESOURCE_EXHAUSTED",
        "details": details,
    }
    return 429, {"error": body}, {}


def test_the_wait_that_a_provider_asks_for(error):
    def wait(id, response):
        return error(OutageError, id, response).retry_after

    for id in EVERY_FORMAT:
        assert wait(id, failure(429, "Slow down", retry_after="7")) == 7
    assert wait(OPENAI, failure(429, "Slow down", retry_after_ms="250", retry_after="1")) == 0.25
    assert 200 < wait(OPENAI, failure(503, "Down", retry_after=formatdate(time() + 300))) <= 300
    assert wait(OPENAI, failure(429, "Slow down")) is None
    assert wait(GEMINI, geminis_quota("GenerateRequestsPerMinutePerProject")) == 36.5


def test_geminis_daily_quota_stops_the_model(error):
    assert "today" in str(error(FatalError, GEMINI, geminis_quota("GenerateRequestsPerDay")))


# The default temperature

NO_TEMPERATURE = failure(400, "Unsupported value: 'temperature' does not support 0.1 here.")
REASONERS = [
    ("gpt-6-luna", completion()),
    ("azure/o3", completion()),
    ("moonshot/kimi-k2.5", completion()),
    ("claude-haiku-5-5", anthropic_message()),
    ("bedrock/converse/us.anthropic.claude-opus-4-7", converse()),
]


@pytest.mark.parametrize(("id", "response"), REASONERS)
def test_a_model_that_refuses_the_default_temperature_is_sent_none(ask, server, id, response):
    assert ask(id, response)[0].text == "[2, 1, 3]"
    [request] = server.requests
    assert "temperature" not in str(request)


@pytest.mark.parametrize("id", [id for id, _ in REASONERS])
@pytest.mark.parametrize(
    "given", [{"temperature": 0.1}, {"temperature": 0}, {"turn": {"temperature": 0.1}}]
)
def test_a_temperature_that_the_user_gave_is_never_dropped(error, server, id, given):
    assert "temperature=None" in str(error(ModelError, id, **given))
    assert server.requests == []


def test_only_a_models_own_drop_params_drops_its_temperature(ask, error, server, monkeypatch):
    ask("gpt-6-luna", temperature=0.5, drop_params=True)
    monkeypatch.setattr("litellm.drop_params", True)
    error(ModelError, "gpt-6-luna", temperature=0.5)
    assert ["temperature" in request for request in server.requests] == [False]


@pytest.mark.parametrize(
    ("id", "response"),
    [(OPENAI, completion()), (ANTHROPIC, anthropic_message()), (BEDROCK, converse())],
)
def test_a_temperature_that_the_model_takes_is_sent(ask, server, id, response):
    ask(id, response)
    ask(id, response, temperature=0)
    sent = [request.get("inferenceConfig", request)["temperature"] for request in server.requests]
    assert sent == [0.1, 0]


def test_a_servers_refusal_of_the_default_is_remembered_for_those_settings(ask, server):
    ask(AZURE, NO_TEMPERATURE)
    ask(AZURE)
    ask(AZURE, max_tokens=9)
    assert [request.get("temperature") for request in server.requests] == [0.1, None, None, 0.1]


def test_a_servers_refusal_of_a_given_temperature_is_an_error(error, server):
    assert "temperature=None" in str(error(ModelError, AZURE, NO_TEMPERATURE, temperature=0.1))
    assert len(server.requests) == 1


def test_the_default_temperature_has_the_key_of_the_plain_number():
    plain, given = Model("m"), Model("m", temperature=0.1)
    assert model_digest("m", "m", None, plain.settings) == model_digest(
        "m", "m", None, given.settings
    )
    assert type(plain.replace(name="n").settings["temperature"]) is not float


# litellm's fetches


def test_the_switches_are_set_for_a_while_and_a_users_own_are_kept(monkeypatch):
    from pytest_recprompt.llm import provider

    environment = {"LITELLM_MODE": "DEV"}
    monkeypatch.setattr(os, "environ", environment)
    with environment_defaults(provider.SWITCHES):
        assert environment == provider.SWITCHES | {"LITELLM_MODE": "DEV"}
    assert environment == {"LITELLM_MODE": "DEV"}


def test_no_call_reads_the_switches_so_they_can_be_unset_after_the_import(ask, monkeypatch):
    from pytest_recprompt.llm import provider

    read, getenv = set(), os.getenv
    monkeypatch.setattr(
        os, "getenv", lambda name, *rest, **more: read.add(name) or getenv(name, *rest, **more)
    )
    ask("claude-haiku-4-5", anthropic_message(), extra_headers={"anthropic-beta": "some-beta"})
    ask("bedrock/converse/us.anthropic.claude-opus-4-7", converse())
    ask("deepinfra/meta-llama/Llama-3-8B", completion(usage=None))
    ask("gpt-6-luna")
    assert read
    assert read.isdisjoint({*provider.SWITCHES, "LITELLM_OFFLINE_MODE"})
