"""A batch run can die at any moment: nothing is lost, and nothing is bought twice."""

import itertools
import multiprocessing
import os
import signal
import threading

import pytest
from batch_fixtures import api, both_protocols, leave_pending, left_files  # noqa: F401
from batch_server import KEY, BatchServer
from lab import Lab, rows
from loopback import failure
from project import matches
from simulated import right, wrong

from pytest_recprompt.engine.batching import queue, rounds
from pytest_recprompt.prompts import baseline, rephrase

# ruff: noqa: F811

# A forked child has litellm loaded already, which saves seconds for each kill.
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def study_on(lab, api, *prompts):
    return lab.study(*prompts or [baseline], problems=2, models=[api.model()])


def start(function):
    (child := multiprocessing.get_context("fork").Process(target=function)).start()
    return child


def lose_the_answer_once(api, *, is_created):
    def around(step, serve):
        if step != "create":
            return serve()
        api.around = lambda step, serve: serve()
        if is_created:
            serve()
        return None

    api.around = around


@forks
@both_protocols
@pytest.mark.parametrize("moment", ["before a request", "after a request", "while writing"])
def test_a_kill_at_each_step(lab, api, moment):
    study, api.polls = study_on(lab, api, rephrase), 0
    expected, steps = rows(lab.run(study, batch=True)), set()
    for number in itertools.count():
        own, counter, pid = (
            Lab(lab.path / str(number)),
            itertools.count(),
            multiprocessing.Value("i"),
        )
        api.billed.clear()

        def around(step, serve, number=number, counter=counter, pid=pid):
            if moment == "while writing" or next(counter) != number:
                return serve()
            steps.add(step)
            if moment == "after a request":
                serve()
            os.kill(pid.value, signal.SIGKILL)
            return None

        def run(own=own, number=number, counter=counter, pid=pid):
            pid.value = os.getpid()
            if moment == "while writing":
                os.fsync = lambda _: next(counter) == number and os.kill(pid.value, signal.SIGKILL)
            own.run(study, batch=True)

        api.around = around
        (child := start(run)).join()
        api.around = lambda step, serve: serve()
        assert rows(own.run(study, batch=True)) == expected
        assert (len(api.billed), left_files(own)) == (4, [])
        if not child.exitcode:
            break
        assert child.exitcode == -signal.SIGKILL
    assert number >= 10
    assert moment == "while writing" or steps >= {"create", "poll", "download"}


@both_protocols
@pytest.mark.parametrize("is_created", [True, False])
def test_a_lost_batch_is_told_from_others_of_its_size(lab, api, is_created, capsys):
    def add_others():
        for _ in range(3):
            api.add_batch({f"other-{n}": {"messages": [{"content": "Hi"}]} for n in range(2)})

    api.page, api.polls, study = 2, 3, study_on(lab, api)
    add_others()
    lose_the_answer_once(api, is_created=is_created)
    leave_pending(lab, study)
    add_others()
    lab.run(study, batch=True)
    assert api.sizes == [2] * 7
    said = capsys.readouterr().err
    assert ("was never created" in said) != is_created
    assert ("only its results can show" in said) == (api.provider == "anthropic")


@both_protocols
def test_a_lost_batch_that_is_listed_late_is_waited_for(lab, api, monkeypatch):
    monkeypatch.setattr(queue, "_SECONDS_TO_APPEAR", 60)
    lose_the_answer_once(api, is_created=True)
    leave_pending(lab, study := study_on(lab, api))
    lists, empty = itertools.count(), (200, {"data": [], "has_more": False})
    api.around = lambda step, serve: empty if step == "list" and next(lists) < 3 else serve()
    lab.run(study, batch=True)
    assert api.sizes == [2]


@both_protocols
@pytest.mark.parametrize("is_lost", [True, False])
def test_another_account_does_not_buy_a_pending_batch_again(lab, api, is_lost):
    lab.run(study_on(lab, api, right), batch=True)
    if is_lost:
        lose_the_answer_once(api, is_created=True)
    leave_pending(lab, study_on(lab, api))
    with BatchServer(api.provider) as other:
        error = lab.error(study_on(lab, other), batch=True)
    matches(error, "*could not be collected, and is not bought again*delete*.json.")
    lab.run(study_on(lab, api), batch=True)
    assert (other.sizes, api.sizes) == ([], [2, 2])


@both_protocols
@pytest.mark.parametrize("failing", ["create", "poll", "download"])
def test_an_outage_is_waited_out_but_not_for_ever(lab, api, failing):
    down, times = failure(500, "Down."), itertools.count()
    api.around = lambda step, serve: down if step == failing and next(times) < 2 else serve()
    lab.run(study_on(lab, api, right), batch=True)
    api.around = lambda step, serve: down if step == failing else serve()
    study = study_on(lab, api)
    assert "Down." in lab.error(study, batch=True)
    api.around = lambda step, serve: serve()
    lab.run(study, batch=True)
    assert api.sizes == [2, 2]


def test_a_batch_is_collected_though_the_prompt_has_changed(lab, api, capsys):
    leave_pending(lab, study_on(lab, api, right))
    lab.run(lab.study(baseline, models=[api.model("another")], problems=1), batch=True)
    assert "is still pending" in capsys.readouterr().err
    lab.run(study_on(lab, api, wrong), batch=True)
    assert left_files(lab) == [".partial"]
    assert lab.plan(study_on(lab, api, right)).calls == 0
    lab.record(study_on(lab, api, right))
    assert (api.sizes, api.requests) == ([2, 1, 2], [])


@pytest.mark.parametrize("mode", ["new_episodes", "rewrite"])
def test_an_ordinary_recording_does_not_buy_what_is_pending(lab, api, mode):
    leave_pending(lab, study := study_on(lab, api))
    [path] = lab.path.glob("cassettes/.batches/pending/sim/*.json")
    assert not any(text in path.read_text() for text in (KEY, "127.0.0.1", "Seen"))
    matches(lab.error(study, record=mode), f"*A pending batch holds*delete {path}.")
    assert api.requests == []
    path.unlink()
    lab.record(study, record=mode)
    assert len(api.requests) == 2


@forks
def test_two_runs_at_once_take_turns(lab, api, capsys):
    lab.run(study_on(lab, api, right), batch=True)
    study, is_polling, api.polls = study_on(lab, api, rephrase), threading.Event(), 10**9
    api.around = lambda step, serve: (step == "poll" and is_polling.set()) or serve()
    child = start(lambda: lab.run(study, batch=True))
    assert is_polling.wait(60)
    threading.Timer(1.5, setattr, (api, "polls", 0)).start()
    lab.run(study, batch=True)
    child.join()
    assert (child.exitcode, api.sizes) == (0, [2, 2, 2])
    assert "waiting for another run" in capsys.readouterr().err


def test_polls_start_quickly_and_back_off(lab, api, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(rounds, "sleep", (waits := []).append)
    api.polls = 20
    lab.run(study_on(lab, api), batch=True)
    assert (waits[0], waits[-1]) == (0.25, 60)
    assert waits == sorted(waits)
