"""A reply is read and priced in a batch as in an ordinary call. The providers are simulated."""

import json

import pytest
from batch_fixtures import api, both_protocols, ctrl_c_while_waiting  # noqa: F401
from lab import Lab, rows, spent
from loopback import anthropic_message, completion
from msgspec.structs import replace
from project import read_lines
from simulated_hosts import FUNCTION, HOSTS, RANKING, TOOL, limit_of, strict, usual, yes_or_no

from pytest_recprompt import parse_ids, prompt
from pytest_recprompt.prompts import baseline, pointwise

# ruff: noqa: F811

on_anthropic = pytest.mark.parametrize("api", ["anthropic"], indirect=True)
on_azure = pytest.mark.parametrize("api", ["azure"], indirect=True)


def study_on(lab, api, asked=baseline, **options):
    return lab.study(asked, problems=1, models=[api.model(**options)])


def both_ways(lab, study):
    """Return the study's one row, which a batch and an ordinary recording must agree on."""
    [batched] = rows(lab.run(study, batch=True))
    [ordinary] = rows(Lab(lab.path / "ordinary").record(study))
    assert batched == replace(ordinary, latency=None)
    return batched


@on_anthropic
def test_the_cache_changes_the_bill_and_not_the_cost(lab, api, capsys):
    def answer(body):
        read = 9000 if "cache_control" in json.dumps(body) else 0
        usage = {"input_tokens": 10_000 - read, "cache_read_input_tokens": read}
        return anthropic_message(usage=usage | {"output_tokens": 10})

    @prompt
    def long(chat):
        chat.opening += " Much more." * 2000
        chat.ask("Think.")

    api.answer = answer
    assert both_ways(lab, study_on(lab, api, long, price=None)).cost == pytest.approx(0.0201)
    assert "Spent in this run: 0.00390 USD" in capsys.readouterr().err


def test_a_cheaper_service_tier_changes_the_bill_and_not_the_cost(lab, api, capsys):
    status, reply, headers = completion()
    api.answer = lambda body: (status, reply | {"service_tier": "flex"}, headers)
    study = study_on(lab, api, id="o4-mini", price=None, service_tier="flex")
    assert rows(lab.record(study))[0].cost == pytest.approx(0.001144)
    assert spent(capsys) == pytest.approx(0.001144 / 2)


@on_anthropic
def test_a_reply_that_broke_its_schema_is_not_ranked(lab, api):
    api.answer = lambda body: anthropic_message("[2, 1, 3]", "schema_enforcement_failed")
    row = both_ways(lab, study_on(lab, api, prompt(attempts=2)(lambda chat: None).named("twice")))
    assert (row.ranked, row.attempts, row.finish_reason) == (0, 2, "schema_enforcement_failed")
    assert row.output_tokens == 20


@both_protocols
def test_a_tool_calls_arguments_are_the_reply(lab, api):
    if api.provider == "anthropic":
        use = {"type": "tool_use", "id": "1", "name": "rank", "input": RANKING}
        reply = anthropic_message(stop_reason="tool_use", content=[use])
    else:
        call = {"id": "1", "type": "function", "function": FUNCTION}
        reply = completion(None, finish_reason="tool_calls", tool_calls=[call])
    api.answer = lambda body: reply
    mine = prompt(parse=parse_ids)(lambda chat: None).named("mine")
    row = both_ways(lab, study_on(lab, api, mine, tools=[TOOL]))
    assert (row.ranking[:2], row.attempts) == ([4, 2], 1)


@on_azure
def test_azures_batches_go_to_their_deployment_under_the_same_keys(lab, api):
    both_ways(lab, study_on(lab, api, azure_batch_deployment="for-batches"))
    assert [body["model"] for body in api.billed] == ["for-batches", "deployment"]
    assert "azure_batch" not in json.dumps(api.billed)
    assert lab.plan(study_on(lab, api)).calls == 0


@on_azure
def test_an_azure_deployment_is_priced_as_its_base_model(lab, api):
    row = both_ways(lab, study_on(lab, api, price=None, base_model="gpt-4.1-mini"))
    assert row.cost == pytest.approx((1000 * 0.4 + 10 * 1.6) / 1e6)
    assert read_lines(lab.cassette())[1]["price"] == [0.4, 1.6]


@pytest.mark.parametrize("host", HOSTS)
def test_each_hosts_logprobs_give_the_right_ranking(lab, api, host):
    api.answer = lambda body: HOSTS[host](*yes_or_no(body))
    assert rows(lab.run(study_on(lab, api, pointwise), batch=True))[0].rank == 1


@pytest.mark.parametrize(
    ("api", "options"),
    [("openai", {"id": "gpt-6-luna"}), ("azure", {"base_model": "gpt-5.4"})],
    indirect=["api"],
)
def test_a_current_openai_model_is_sent_no_count_that_it_refuses(lab, api, options):
    api.answer = strict()
    assert rows(lab.run(study_on(lab, api, pointwise, **options), batch=True))[0].rank == 1
    assert api.sizes == [1, 9]


def test_another_hosts_limits_are_learned_though_every_run_is_stopped(lab, api):
    api.answer, api.polls, study = strict(), 0, study_on(lab, api, pointwise)
    for _ in range(4):
        with ctrl_c_while_waiting(), pytest.raises(KeyboardInterrupt):
            lab.run(study, batch=True)
    assert rows(lab.run(study, batch=True))[0].rank == 1
    first = [next(iter(batch.requests.values())) for batch in api.batches]
    assert [(body["top_logprobs"], limit_of(body)) for body in first] == [
        (20, 1), (5, 1), (5, 16), (5, 16)
    ]  # fmt: skip
    assert api.sizes == [1, 1, 1, 9]


def test_a_reply_with_no_room_for_a_token_is_charged_and_asked_again(lab, api, capsys):
    no_room = completion("", finish_reason="length")
    api.answer = lambda body: no_room if limit_of(body) == 1 else usual(body)
    assert rows(lab.run(study_on(lab, api, pointwise, max_retries=0), batch=True))[0].rank == 1
    assert spent(capsys) == pytest.approx(11 * 0.00051)
