"""A budget holds whatever a server says, or fails to say, about a call's tokens."""

import re

import pytest
from lab import spent
from simulated import reply_to

from pytest_recprompt import Model, Reply, prompt
from pytest_recprompt.llm import completion
from pytest_recprompt.llm.model import Completion, OutageError
from pytest_recprompt.prompts import baseline


def test_long_replies_with_no_token_counts_are_charged_by_their_length(lab, capsys):
    reply = "[1] " + "x" * 13_996  # 4,000 tokens at 3.5 bytes each: 0.04 USD
    model = lab.model(call=lambda said: reply, price=(0, 10))
    error = lab.error(lab.study(baseline, models=[model]), record="new_episodes", budget=0.2)
    assert "the budget does not cover the next call" in error
    assert (lab.calls(), spent(capsys)) == (5, 0.2)


@pytest.mark.parametrize(
    ("outage", "calls"),
    [
        (OutageError("Broke off.", 0, billed=True, tokens=(0, 4000)), 2),
        (OutageError("Cut body.", 0, billed=True), 3),
        (OutageError("Refused.", 0), 10),
    ],
    ids=["with usage", "at its estimate", "not billed"],
)
def test_a_reply_that_breaks_off_counts_against_the_budget(lab, monkeypatch, capsys, outage, calls):
    def break_off(*request):
        lab.requests.append(request)
        raise outage

    monkeypatch.setattr(completion, "_complete_by_function", break_off)
    # Its estimate is 0.03 USD a call, for the 40 tokens of a ranking.
    price = (0, 10) if outage.tokens else (0, 750)
    model = lab.model(price=price, concurrency=1, max_retries=9)
    lab.error(lab.study(baseline, models=[model]), record="new_episodes", budget=0.1)
    assert lab.calls() == calls
    said = f"USD on {calls} calls that broke off." if outage.billed else "This run spent nothing."
    assert said in capsys.readouterr().err


def test_models_that_record_side_by_side_share_one_budget(lab, capsys):
    study = lab.study(models=[lab.model(name) for name in "abc"])
    assert "6 cells" in lab.error(study, record="new_episodes", budget=0.03)
    assert (lab.calls(), spent(capsys)) == (29, 0.0296)
    lab.record(study, budget=1)
    assert lab.calls() == 120 - 29


@prompt
def until_it_likes_the_reply(chat):
    while not chat.ask("Say a list.").startswith("["):
        pass


@prompt
def until_a_sample_pleases(chat):
    while not chat.fork().ask("Say a list.").startswith("["):
        pass


@pytest.mark.parametrize("looping", [until_it_likes_the_reply, until_a_sample_pleases])
def test_the_plan_counts_one_call_of_a_loop_and_says_so(lab, looping):
    plan = lab.plan(lab.study(looping, problems=3))
    assert plan.calls == 3
    assert "For 3 problems, later calls depend on a reply that is not recorded yet" in str(plan)


def test_the_plan_counts_all_of_many_calls_that_do_not_wait_on_a_reply(lab):
    @prompt
    def many(chat):
        for number in range(1200):
            chat.fork().ask(f"Is {number} good?")

    assert lab.plan(lab.study(many, problems=1)).calls == 1201


def test_the_plan_learns_reply_lengths_from_replies_with_no_token_counts(lab):
    model = lab.model(call=lambda said: reply_to(said).text.ljust(3500))
    lab.record(lab.study(baseline, models=[model], users=1))
    assert lab.plan(lab.study(baseline, models=[model])).output_tokens == 18 * 1000


def test_a_retired_model_is_named_before_it_is_paid(lab, monkeypatch, capsys):
    def complete(*request):
        lab.requests.append(capsys.readouterr().err)
        return Completion(Reply("[1]", 1, 1))

    monkeypatch.setattr("pytest_recprompt.engine.recording.completer", lambda model: complete)
    study = lab.study(baseline, models=[Model("o3-mini", id="o3-mini-2025-01-31")], problems=1)
    assert re.search("warning: .*o3-mini", str(lab.plan(study)))
    lab.record(study)
    assert re.search("warning: .*o3-mini", lab.requests[0])
    lab.record(study)
    assert "warning" not in capsys.readouterr().err
