"""`chat.choose` and tool calls, through the real litellm to simulated hosts on loopback."""

import json
import math
import re

import pytest
from lab import rows, spent
from loopback import anthropic_message, completion, converse
from project import read_lines
from simulated_hosts import (
    FUNCTION,
    HOSTS,
    NO_ROOM,
    RANKING,
    TOOL,
    answer,
    is_liked,
    limit_of,
    strict,
    usual,
    yes_or_no,
)

from pytest_recprompt import Model, Reply, parse_ids, prompt
from pytest_recprompt.prompts import pairwise, pointwise


def study_of(lab, server, strategy=pointwise, id="openai/sim", problems=3, **options):
    model = Model("sim", id=id, api_base=server.url, api_key="unused", **options)
    return lab.study(strategy, problems=problems, models=[model])


def ranks(lab, study):
    """Return the ranks of the positives, which recording and replay must agree on."""
    recorded = rows(lab.record(study))
    assert rows(lab.run(study)) == recorded
    return [row.rank for row in recorded]


@pytest.mark.parametrize("host", HOSTS)
def test_each_hosts_logprobs_give_the_right_ranking(lab, server, host):
    server.respond = lambda request: HOSTS[host](*yes_or_no(request))
    assert ranks(lab, study_of(lab, server, problems=2)) == [1, 1]


def test_the_sampled_token_counts_at_its_own_logprob_and_once(lab, server):
    server.script = [answer("Yes", -1.0, {"No": -2.0}), answer("Yes", -1, {"Yes": -1, "No": -2})]
    seen = []

    @prompt
    def twice(chat):
        seen.extend(chat.choose("Well?", ["Yes", "No"])["Yes"] for _ in range(2))
        return ["c0"]

    lab.record(study_of(lab, server, twice, problems=1))
    assert seen[-2:] == pytest.approx([1 / (1 + math.exp(-1))] * 2)


def test_a_recording_that_lacks_the_sampled_token_is_not_reversed(lab):
    def call(messages):
        said, other = yes_or_no({"messages": messages})
        return Reply(said, logprobs={other: -2.0, "A": None})

    assert ranks(lab, lab.study(pointwise, problems=3, models=[lab.model(call=call)])) == [1] * 3
    assert {len(call["logprobs"]) for call in read_lines(lab.cassette("pointwise"))[1:]} == {1}


def test_a_reply_whose_logprobs_are_all_null_fails_only_its_problem(lab, server):
    server.script, server.respond = [answer("Yes", None, {"Yes": None, "No": None})], usual
    result = lab.record(study_of(lab, server, problems=2, concurrency=1))
    assert [(row.ranked, row.unreadable) for row in rows(result)] == [(0, 1), (10, 0)]


def test_a_host_that_gives_no_alternatives_is_refused(lab, server):
    server.respond = lambda request: answer("Yes", -0.5, {})
    assert "gives no logprobs" in lab.error(study_of(lab, server), record="new_episodes")


@pytest.mark.parametrize("gap", [50, 900, -900])
@pytest.mark.parametrize("strategy", [pointwise, pairwise])
def test_probabilities_that_round_to_one_or_zero_do_not_tie(lab, strategy, gap):
    def call(messages):
        text = messages[-1]["content"]
        first, second = ("A", "B") if "A or B" in text else ("Yes", "No")
        lead = gap + 5 * ("Liked" in text.partition("\nB: ")[0])
        logprobs = {first: min(lead, 0), second: min(-lead, 0)}
        return Reply(max(logprobs, key=logprobs.get), logprobs=logprobs)

    assert ranks(lab, lab.study(strategy, problems=5, models=[lab.model(call=call)])) == [1] * 5


def test_answers_with_no_rival_among_the_likeliest_tokens_do_not_tie(lab):
    def call(messages):
        return Reply("Yes", logprobs={"Yes": -0.01 if is_liked({"messages": messages}) else -0.3})

    assert ranks(lab, lab.study(pointwise, problems=5, models=[lab.model(call=call)])) == [1] * 5


@pytest.mark.parametrize("id", ["gpt-6-luna", "gpt-5.4"])
def test_a_current_openai_model_works_by_its_plain_id(lab, server, id):
    server.respond, study = strict(), study_of(lab, server, id=id, problems=1)
    assert lab.plan(study).calls == 10
    assert (ranks(lab, study), len(server.requests)) == ([1], 10)
    assert {request.get("reasoning_effort", "none") for request in server.requests} == {"none"}
    assert not re.search("recprompt", json.dumps(server.requests))


def test_a_reply_with_no_room_for_a_token_is_charged_and_asked_again(lab, server, capsys):
    server.script, server.respond = [completion("", finish_reason="length")], usual
    options = {"price": (1, 2), "max_retries": 0, "concurrency": 1}
    assert ranks(lab, study_of(lab, server, id="openai/no-room", problems=1, **options)) == [1]
    assert spent(capsys) == round(11 * 0.00102, 4)


def test_a_reasoning_effort_that_the_user_gave_is_kept(lab, server):
    study = study_of(lab, server, id="gpt-6-luna", reasoning_effort="high")
    assert "gives no logprobs" in lab.error(study, record="new_episodes")
    assert server.requests == []


@pytest.mark.parametrize("too_few", [NO_ROOM, "Invalid 'max_output_tokens': expected >= 16."])
def test_another_hosts_limits_are_learned_from_its_refusals(lab, server, too_few):
    server.respond = strict(too_few)
    assert ranks(lab, study_of(lab, server, problems=1, concurrency=1)) == [1]
    sent = [(request["top_logprobs"], limit_of(request)) for request in server.requests]
    assert sent == [(20, 1), (5, 1), *[(5, 16)] * 10]


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
def test_a_models_own_counts_are_sent(lab, server, limit):
    server.respond = strict()
    assert ranks(lab, study_of(lab, server, problems=1, top_logprobs=3, **{limit: 4})) == [1]
    assert {(request["top_logprobs"], limit_of(request)) for request in server.requests} == {(3, 4)}
    assert ranks(lab, study_of(lab, server, problems=1)) == [1]
    assert len(server.requests) == 10  # the keys are those of the defaults


def test_a_count_that_the_user_gave_is_never_replaced(lab, server):
    server.respond = strict()
    study = study_of(lab, server, top_logprobs=10, concurrency=1)
    assert "must be at most 5" in lab.error(study, record="new_episodes")
    assert [request["top_logprobs"] for request in server.requests] == [10]


# Tool calls


def tool_replies():
    call = {"id": "1", "type": "function", "function": FUNCTION}
    yield "openai/sim", completion(None, finish_reason="tool_calls", tool_calls=[call])
    yield "openai/sim", completion("Not c9.", finish_reason="tool_calls", tool_calls=[call])
    yield "openai/sim", completion(None, finish_reason="function_call", function_call=FUNCTION)
    use = {"type": "tool_use", "id": "1", "name": "rank", "input": RANKING}
    content = [{"type": "text", "text": "I will rank them."}, use]
    yield "anthropic/claude-haiku-4-5", anthropic_message(stop_reason="tool_use", content=content)
    reply = converse(stop_reason="tool_use")
    use = {"toolUseId": "1", "name": "rank", "input": RANKING}
    reply[1]["output"]["message"]["content"] = [{"toolUse": use}]
    yield "bedrock/amazon.nova-lite-v1:0", reply


@pytest.mark.parametrize(("id", "reply"), list(tool_replies()))
def test_a_tool_calls_arguments_are_the_replys_text(lab, server, id, reply):
    server.respond = lambda request: reply
    region = {"aws_region_name": "us-east-1"} if id.startswith("bedrock") else {}
    mine = prompt(parse=parse_ids)(lambda chat: None).named("mine")
    [row] = rows(lab.record(study_of(lab, server, mine, id, 1, tools=[TOOL], **region)))
    assert (row.ranking[:2], row.ranked, row.attempts, len(server.requests)) == ([4, 2], 2, 1, 1)
    assert json.loads(read_lines(lab.cassette("mine"))[1]["reply"]) == RANKING
