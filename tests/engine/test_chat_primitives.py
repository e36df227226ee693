"""`chat.rank`, `chat.choose` and `chat.map`, on simulated models."""

import itertools
import math
import threading
import time
from contextlib import suppress

import pytest
from lab import rows
from loopback import completion
from project import read_lines

from pytest_recprompt import Model, RecpromptError, Reply, parse_ids, parse_numbers, prompt
from pytest_recprompt.llm import completion as completing
from pytest_recprompt.prompts import baseline


def run(lab, conduct, call, problems=1, **options):
    """The study and its first row, which recording and replay must agree on."""
    made = conduct if hasattr(conduct, "name") else prompt(conduct).named("p")
    study = lab.study(made, problems=problems, models=[lab.model(call=call, **options)])
    recorded = rows(lab.record(study))
    assert rows(lab.run(study)) == recorded
    return study, recorded[0]


def saying(text="Yes", **logprobs):
    return lambda messages: Reply(text, 100, 1, finish_reason="length", logprobs=logprobs)


@prompt
def shortlist(chat):
    items = chat.problem.candidates
    tops = chat.map(lambda fork, half: fork.rank(half)[:2], [items[:5], items[5:]])
    return chat.rank([item for item in items if item["id"] in tops[0] + tops[1]])


@prompt
def asks(chat):
    chat.choose("Well?", ["Yes", "No"])
    return ["c0"]


def test_rank_is_the_closing_request(lab):
    study = lab.study(baseline, prompt(lambda chat: chat.rank()).named("own"), problems=3)
    result = lab.record(study)
    assert lab.calls() == 3
    own, theirs = ([(r.calls, r.ranking) for r in rows(result, p)] for p in ("own", "baseline"))
    assert own == theirs


def test_a_shortlist_is_planned_as_it_is_recorded(lab):
    plan = lab.plan(lab.study(shortlist, problems=1))
    _, row = run(lab, shortlist, lambda messages: Reply("[4, 3, 2, 1]", 1000, 10))
    assert plan.calls == lab.calls() == 3
    assert (row.ranking[:4], row.ranked, row.input_tokens) == ([9, 8, 4, 3], 4, 3000)
    assert row.cost == pytest.approx(3 * 1020e-6)


def test_rank_keeps_added_text_and_leaves_the_chat_alone(lab):
    def conduct(chat):
        chat.opening += " First."
        chat.closing += " Last."
        assert chat.rank([]) == []
        chat.rank(chat.problem.candidates[:3])

    run(lab, conduct, lambda messages: "[1]")
    part, whole = (messages[-1]["content"] for messages in lab.requests)
    assert all(text in part for text in ("rank 3 candidate", "sort 3", "First.", "Last."))
    assert ("Other D" in part, "Other D" in whole, len(lab.requests[1])) == (False, True, 2)


def test_rank_retries_and_counts_what_it_drops(lab):
    @prompt(parse=lambda reply, problem: reply.split(), attempts=2)
    def twice(chat):
        return chat.rank(chat.problem.candidates[:2]) + chat.rank(chat.problem.candidates[2:4])

    replies = iter(["", "", "", "c9 c3"])
    _, row = run(lab, twice, lambda messages: next(replies))
    assert (row.ranking[0], row.ranked, row.attempts) == (4, 1, 2)
    assert (row.unreadable, row.unknown_ids) == (3, 1)


def own_opening(chat):
    chat.opening = "Mine."
    chat.rank(chat.problem.candidates[:2])


@pytest.mark.parametrize(
    ("conduct", "message"),
    [
        (own_opening, "an opening of your own"),
        (lambda chat: chat.rank(["c1"]), "whole items"),
        (lambda chat: chat.choose("?", ["Yes", " yes"]), "two or more options"),
        (lambda chat: chat.choose("?", "AB"), "two or more options"),
        (lambda chat: chat.choose("?", [1, 2]), "two or more options"),
        (lambda chat: chat.map(lambda fork, text: chat.ask(text), "ab"), "use the fork"),
    ],
)
def test_misuse_is_refused_before_any_call(lab, conduct, message):
    assert message in lab.error(lab.study(prompt(conduct).named("p")), record="new_episodes")
    assert lab.calls() == 0


def test_choose_adds_up_spellings_and_stores_only_its_options(lab):
    chances, seen = {"Yes": 0.2, " yes": 0.1, "▁NO": 0.1, "The": 0.6}, []

    def conduct(chat):
        seen.append(chat.choose("Well?", ["Yes", "No", "Maybe"]))
        return ["c0"]

    _, row = run(lab, conduct, saying(**{k: math.log(v) for k, v in chances.items()}))
    assert seen[-1] == pytest.approx({"Yes": 0.75, "No": 0.25, "Maybe": 0})
    assert (row.cut_off, row.unreadable, row.finish_reason) == (0, 0, "stop")
    [_, call] = read_lines(lab.cassette("p"))
    assert call["logprobs"] == [["no", -2.302585], ["yes", -1.203973]]
    other = prompt(lambda chat: chat.choose("Well?", ["The", "No"])).named("p")
    assert "stale" in lab.error(lab.study(other, problems=1))


@pytest.mark.parametrize("call", [saying(The=-0.1), saying(Yes=-9999.0, No=-math.inf)])
def test_no_option_is_a_counted_failure(lab, call):
    _, row = run(lab, asks, call)
    assert (row.ranked, row.unreadable, row.input_tokens) == (0, 1, 100)


@pytest.mark.parametrize("logprobs", [{"Yes": 0.9}, {"Yes": math.nan}, {1: -1.0}, [("Yes", -1)]])
def test_a_reply_takes_only_logprobs(logprobs):
    with pytest.raises(RecpromptError, match="logarithms"):
        Reply("Yes", logprobs=logprobs)


def test_a_function_with_no_logprobs_is_stopped_at_its_first_reply(lab):
    study = lab.study(asks, models=[lab.model(concurrency=1)])
    assert "Reply(text, logprobs=" in lab.error(study, record="new_episodes")
    assert (lab.calls(), lab.cassette("asks").exists()) == (1, False)


@pytest.mark.parametrize("id", ["anthropic/claude-haiku-4-5", "openai/o3"])
def test_a_provider_with_no_logprobs_is_refused_before_any_call(lab, server, id):
    @prompt
    def thinks_first(chat):
        with suppress(Exception):
            chat.ask("Think.")
            asks(chat)

    model = Model("m", id=id, api_base=server.url, api_key="unused", drop_params=True)
    study = lab.study(baseline, thinks_first, problems=2, models=[lab.model(), model])
    assert "'m' gives no logprobs" in lab.error(study, record="new_episodes")
    assert (server.requests, lab.calls()) == ([], 0)
    with pytest.raises(RecpromptError, match="gives no logprobs"):
        lab.plan(study)


def test_logprobs_come_through_litellm(lab, server):
    top = [{"token": token, "logprob": -1.5, "bytes": None} for token in ("No", "No", "A", " yes")]
    reply = completion("No", finish_reason="length")
    reply[1]["choices"][0]["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
    server.script = [reply]
    model = Model("sim", id="openai/sim", api_base=server.url, api_key="unused", max_tokens=99)
    lab.record(lab.study(asks, problems=1, models=[model]))
    [sent] = server.requests
    assert (sent["max_tokens"], sent["logprobs"], sent["top_logprobs"]) == (1, True, 20)
    [_, call] = read_lines(lab.cassette("asks"))
    assert dict(call["logprobs"]) == pytest.approx({"no": math.log(2) - 1.5, "yes": -1.5}, abs=1e-6)
    assert "no logprobs" in lab.error(lab.study(asks, models=[model]), record="new_episodes")


def test_identical_requests_keep_their_samples_whichever_branch_is_first(lab):
    numbers, done, seen = itertools.count(1), [threading.Event() for _ in range(4)], []
    done[3].set()

    def last_first(fork, place):
        if threading.current_thread().name == "recprompt":
            assert done[place + 1].wait(10)
        reply = fork.ask("Same.")
        if reply.isdigit():
            done[place].set()
        return reply

    def conduct(chat):
        seen.append([*chat.map(last_first, range(3)), *chat.map(lambda f, _: f.ask("Same."), "a")])
        return [f"c{reply}" for reply in seen[-1]]

    _, row = run(lab, conduct, lambda messages: str(next(numbers)))
    assert (seen[-1], row.ranking[:4]) == (["3", "2", "1", "4"], [4, 3, 2, 5])


def test_latency_is_the_longest_branch(lab, monkeypatch):
    def timed(model, messages, settings):
        return completing.Completion(
            Reply("[1]"), latency=float(messages[-1]["content"].split()[-1])
        )

    def conduct(chat):
        chat.ask("1")
        chat.map(lambda fork, own: (fork.ask("2"), fork.map(type(fork).ask, own)), ["34", "5", ""])
        return ["c0"]

    monkeypatch.setattr(completing, "_complete_by_function", timed)
    assert run(lab, conduct, str)[1].latency == 1 + 2 + 5


def test_nested_maps_stay_within_the_concurrency(lab):
    flying, most, threads, before = set(), [], [], threading.active_count()

    def call(messages):
        flying.add(threading.get_ident())
        time.sleep(0.001)
        most.append(len(flying))
        threads.append(threading.active_count() - before)
        flying.remove(threading.get_ident())
        return "[1]"

    def conduct(chat):
        chat.map(lambda fork, _: fork.map(type(fork).ask, "abc"), range(350))

    run(lab, conduct, call, concurrency=4)
    assert lab.calls() == 1051
    assert 1 < max(most) <= 4
    assert max(threads) < 10


def test_a_refusal_in_one_branch_fails_the_problem_and_all_are_paid(lab):
    def call(messages):
        is_refused = messages[-1]["content"].endswith("b")
        return Reply("", 10, 1, finish_reason="content_filter" if is_refused else "stop")

    _, row = run(lab, lambda chat: chat.map(type(chat).ask, "abcd"), call)
    assert (row.ranked, row.finish_reason, row.input_tokens) == (0, "content_filter", 40)


def test_an_except_hides_no_gap_and_no_outage(lab):
    def quiet(fork, text):
        with suppress(Exception):
            fork.ask(text)

    def call(messages):
        if messages[-1]["content"].endswith("7"):
            raise OSError("down")
        return ""

    hides = prompt(lambda chat: chat.map(quiet, map(str, range(40))) and ["c0"]).named("p")
    study = lab.study(hides, problems=1, models=[lab.model(call=call)])
    assert "Nothing is recorded" in lab.error(study)
    assert "OSError: down" in lab.error(study, record="new_episodes")


def test_readings_in_branches_are_counted(lab):
    def read(fork, parse):
        return parse(fork.ask(parse.__name__), fork.problem)

    def call(messages):
        return "[1, 77]" if messages[-1]["content"].endswith("numbers") else "Sorry."

    _, row = run(lab, lambda chat: chat.map(read, [parse_numbers, parse_ids, parse_ids])[0], call)
    assert (row.unreadable, row.unknown_ids) == (2, 1)
