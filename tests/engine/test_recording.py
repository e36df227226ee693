"""Recording and replay, with simulated models."""

import hashlib
import itertools
import json
import threading

import pytest
from lab import rows
from project import matches, problem, read_lines
from simulated import reply_to

from pytest_recprompt import Reply, parse_numbers, prompt
from pytest_recprompt.prompts import baseline, rephrase, self_consistency, summarize_item


def scripted(lab, *replies, prompt=baseline):
    """One user, whose positive is candidate 2, and a model that gives these replies in turn."""
    replies = iter(replies)
    model = lab.model(call=lambda messages: Reply(next(replies), 100, 10))
    return lab.study(prompt, problems=[problem(1)], models=[model])


def asking(text="Think.", **settings):
    @prompt
    def mine(chat):
        chat.ask(text, **settings)

    return mine


def down_at(lab, number):
    """A study of one cell, whose model is down for that call."""
    numbers = itertools.count(1)

    def call(messages):
        if next(numbers) == number:
            raise ConnectionError("down")
        return reply_to(messages)

    return lab.study(baseline, models=[lab.model(call=call, concurrency=1)])


@pytest.mark.parametrize(("tokens", "spent"), [(100, [0, 400, 0, 800]), (None, [0, None, 0, None])])
def test_a_row_has_the_input_tokens_of_its_retries(lab, tokens, spent):
    @prompt
    def halves(chat):
        items = chat.problem.candidates
        return chat.map(lambda fork, half: fork.rank(half), [items[:5], items[5:]])[0]

    def fussy(messages):
        return Reply("Sorry." if "'Seen 1'" in str(messages) else "[1, 2]", tokens, 1)

    result = lab.record(lab.study(rephrase, halves, problems=2, models=[lab.model(call=fussy)]))
    assert [row.retry_tokens for row in rows(result, "rephrase") + rows(result, "halves")] == spent


def test_a_row(lab):
    lab.report(lab.record(lab.study(rephrase)))
    row = read_lines(lab.path / "reports/s/results.jsonl")[1]
    assert row.pop("latency") >= 0
    assert row == {
        "problem": "a379997664ad",
        "calls": "feabb5037c88",
        "dataset": "d",
        "user": "u001",
        "user_type": "heavy",
        "model": "sim",
        "prompt": "rephrase",
        "rank": 2,
        "ndcg": pytest.approx(0.6309297535714575),
        "hit": 1,
        "ranking": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
        "positive": 2,
        "ranked": 10,
        "attempts": 1,
        "finish_reason": "stop",
        "input_tokens": 2000,
        "output_tokens": 20,
        "cost": 0.00204,
        "id": "u001",
        "repeat": 1,
        "segments": {},
        "grades": [[2, 1]],
        "scores": {"ndcg": pytest.approx(0.6309297535714575), "hit": 1},
        "unreadable": 0,
        "cut_off": 0,
        "unknown_ids": 0,
        "retry_tokens": 0,
        "shown_at": None,
        "answer_entries": 10,
        "unranked": 0,
        "unranked_relevant": [],
        "logged": None,
        "format": 2,
    }


@pytest.mark.parametrize(
    ("turn", "options", "shown"),
    [
        ({"text": "Think twice."}, {}, ["- Think.", "+ Think twice."]),
        (
            {"max_tokens": 9, "stop": "x"},
            {},
            ["A turn's max_tokens changed from None to 9.", "A turn's stop changed."],
        ),
        ({}, {"temperature": 0.2}, ["The model's temperature changed from 0.1 to 0.2."]),
        ({}, {"id": "other"}, ["The model's id changed from 'sim' to 'other'."]),
        ({}, {"revision": 2}, ["The model's revision changed from None to '2'."]),
    ],
    ids=["prompt", "turn's setting", "temperature", "id", "revision"],
)
def test_a_change_makes_the_recording_stale_and_is_shown(lab, turn, options, shown):
    lab.record(lab.study(asking()))
    error = lab.error(lab.study(asking(**turn), models=[lab.model(**options)]))
    matches(error, "*cassettes/s/d/sim/mine.jsonl is stale*20 of 20 users*", *shown, "To record*")
    assert ("conversation" in error) == ("- Think." in shown)


def test_transport_and_price_do_not_make_it_stale_and_a_declared_price_wins(lab):
    lab.record(lab.study(baseline))
    moved = {"api_key": "k", "api_base": "http://127.0.0.1:1", "timeout": 3, "concurrency": 2}
    for options, cost in [({"price": None, **moved}, 0.0204), ({"price": (10, 0)}, 0.2)]:
        result = lab.run(lab.study(baseline, models=[lab.model(**options)]))
        assert lab.report(result)["cells"][0]["cost"] == cost


@pytest.mark.parametrize("options", [{"price": None}, {"call": lambda said: "[1]"}])
def test_an_unknown_cost_is_never_zero(lab, options):
    result = lab.record(lab.study(baseline, models=[lab.model(**options)]))
    matches(result, "baseline * unknown *")
    assert {row.cost for row in rows(result)} == {lab.report(result)["cells"][0]["cost"]} == {None}


def test_more_users_buy_only_the_new_calls(lab):
    lab.record(lab.study(baseline, users=3))
    assert lab.calls() == 6
    more = lab.study(baseline, users=5)
    matches(lab.error(more), "*lacks calls for 4 of 10 users, the first being 'u006'.")
    lab.record(more)
    assert lab.calls() == 4


def test_an_unreadable_answer_is_asked_for_again_and_only_the_last_turn(lab):
    study = scripted(lab, "thoughts", "", "no", "[2]", prompt=rephrase)
    for run in (lab.record, lab.run):
        [row] = rows(run(study))
        assert (row.rank, row.ranked, row.attempts, row.input_tokens) == (1, 1, 3, 400)
    assert lab.calls() == 4


def test_five_unreadable_answers_are_a_counted_failure(lab):
    result = lab.record(scripted(lab, *["[]"] * 9))
    matches(result, "baseline * 100.0%")
    [row] = rows(result)
    assert (row.ranked, row.attempts, lab.calls()) == (0, 5, 5)


def test_another_parser_replays_the_attempts_that_were_recorded(lab):
    def with_parser(parse):
        return scripted(lab, "two", "[1]", prompt=prompt(parse=parse)(baseline).named("p"))

    lab.record(with_parser(parse_numbers))
    assert lab.calls() == 2
    result = lab.run(with_parser(lambda reply, problem: ["c1"] if reply == "two" else []))
    assert [(row.rank, row.attempts) for row in rows(result)] == [(1, 2)]
    result = lab.record(with_parser(lambda reply, problem: []))
    assert [(row.ranked, row.attempts) for row in rows(result)] == [(0, 2)]
    assert lab.calls() == 0


def test_attempts_cut_short_by_an_outage_are_not_a_failure_to_rank(lab):
    study = scripted(lab, "no", "no")
    lab.error(study, record="new_episodes")
    lab.error(study)
    assert [(row.rank, row.attempts) for row in rows(lab.record(scripted(lab, "[2]")))] == [(1, 3)]


def test_a_parser_that_raises_loses_no_reply(lab):
    study = scripted(lab, "[2]", prompt=prompt(parse=lambda *_: 1 / 0)(baseline))
    assert "ZeroDivisionError" in lab.error(study, record="new_episodes")
    assert [row.rank for row in rows(lab.run(scripted(lab, prompt=prompt(baseline))))] == [1]


@pytest.mark.parametrize("mode", ["none", "new_episodes"])
def test_a_prompt_cannot_swallow_a_missing_call_or_an_outage(lab, mode):
    @prompt
    def mine(chat):
        try:
            chat.ask("Think.")
        except Exception:
            return ["c1"]

    assert "1 of 1 cell failed" in lab.error(scripted(lab, prompt=mine), record=mode)


def test_self_consistency_draws_separate_samples_and_replays_them_in_order(lab):
    study = scripted(lab, "one", "two", "[2]", prompt=self_consistency(rephrase))
    assert rows(lab.record(study)) == rows(lab.run(study))
    header = read_lines(lab.cassette("self_consistency_rephrase"))[0]
    assert header["requests"][-1][2]["content"].endswith("{1: 'one', 2: 'two'}")


def test_each_distinct_item_is_summarised_once_and_paid_for_apart(lab):
    def call(said):
        return Reply(hashlib.md5(str(said).encode()).hexdigest() + ": [1]", 1000, 10)

    model = lab.model(call=call)
    result = lab.record(lab.study(summarize_item, models=[model]))
    items = 20 + 10 + 1  # a history item each, ten others and the liked one
    assert lab.calls() == items + 20
    [cell] = lab.report(result)["cells"]
    assert (cell["cost"], cell["shared_cost"]) == pytest.approx((20 * 0.00102, items * 0.00102))
    matches(result, "USD/1k leaves out 0.0316 USD that summarize_item spends on calls*")


def test_calls_are_in_flight_together_up_to_the_cap(lab):
    together, room = threading.Barrier(4, timeout=30), threading.Semaphore(4)

    def call(messages):
        assert room.acquire(blocking=False), "over the cap"
        together.wait()
        room.release()
        return "[1]"

    lab.record(lab.study(models=[lab.model(call=call, concurrency=4)]))
    assert lab.calls() == 40


def test_an_outage_and_a_torn_line_lose_nothing_that_was_bought(lab):
    study = down_at(lab, 8)
    lab.error(study, record="new_episodes")
    assert lab.calls() == 7
    with lab.cassette().open("a") as file:
        file.write('{"key": "torn')
    lab.record(study)
    assert lab.calls() == 13
    keys = [line["key"] for line in read_lines(lab.cassette())[1:]]
    assert keys == sorted(set(keys))


def test_rewrite_keeps_the_old_recording_until_the_new_one_is_whole(lab):
    lab.record(study := down_at(lab, 20 + 8))
    old = lab.cassette().read_bytes()
    assert lab.calls() == 20
    lab.error(study, record="rewrite")
    assert lab.cassette().read_bytes() == old
    lab.run(study, record="rewrite")
    assert lab.calls() == 20
    assert list(lab.cassette().parent.iterdir()) == [lab.cassette()]


def test_new_episodes_uses_what_an_unfinished_rewrite_bought(lab):
    lab.error(study := down_at(lab, 8), record="rewrite")
    lab.record(study)
    assert lab.calls() == 20
    assert list(lab.cassette().parent.iterdir()) == [lab.cassette()]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"key": 5}', ":3: not a recorded call*"),
        (json.dumps({"format": 2}), ":3: format 2 is newer*"),
    ],
)
def test_a_damaged_cassette_is_refused_and_left_alone(lab, line, message):
    lab.record(study := lab.study(baseline))
    lines = lab.cassette().read_text().splitlines()
    lab.cassette().write_text(damaged := "\n".join([*lines[:2], line, *lines[2:]]))
    matches(lab.error(study, record="new_episodes"), "*cassettes/s/d/sim/baseline.jsonl" + message)
    assert lab.cassette().read_text() == damaged


def test_windows_line_ends_replay(lab):
    recorded = rows(lab.record(study := lab.study(baseline)))
    lab.cassette().write_bytes(lab.cassette().read_bytes().replace(b"\n", b"\r\n"))
    assert rows(lab.run(study)) == recorded
