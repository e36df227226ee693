"""Faults that must lose nothing."""

import errno
import itertools
import os
import shutil
import threading
import time

import pytest
from lab import rows
from loopback import completion, failure
from msgspec.structs import replace
from project import matches
from simulated import right, wrong

from pytest_recprompt import Model
from pytest_recprompt.cassettes import calls
from pytest_recprompt.errors import RecpromptWarning
from pytest_recprompt.prompts import baseline

KEY = "sk-test-0123456789abcdef"


def served(server, name="sim", **options):
    return Model(name, id="openai/x", api_base=server.url, api_key=KEY, **options)


def stored(lab):
    return sum(len(calls.read_calls(path).calls) for path in lab.path.glob("cassettes/**/*.jsonl"))


def test_retry_after_holds_the_model_back(lab, server):
    times = []

    def respond(request):
        times.append(time.monotonic())
        return completion() if times[1:] else failure(429, "Slow down", retry_after="1.5")

    server.respond = respond
    lab.record(lab.study(users=1, models=[served(server, concurrency=1)]))
    assert times[1] - times[0] >= 1.5


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (failure(401, f"Incorrect API key provided: {KEY}"), "Set the provider's API key"),
        (failure(429, "You exceeded your quota", "insufficient_quota"), "quota or credit"),
        (failure(404, "The model has been deprecated", "model_not_found"), "has been retired"),
    ],
    ids=["bad key", "no quota", "retired"],
)
def test_a_hopeless_model_stops_with_one_message_and_others_go_on(lab, server, reply, advice):
    server.respond = lambda request: reply
    models = [served(server, "bad", concurrency=2), lab.model()]
    error = lab.error(lab.study(baseline, right, wrong, models=models), record="new_episodes")
    assert "3 of 6 cells failed" in error
    assert lab.calls() == 60
    assert len(server.requests) <= 2
    assert error.count(advice) == 1
    assert KEY not in error


def test_errors_on_a_third_of_the_calls_change_no_result(lab, server):
    study = lab.study(users=5, models=[served(server)])
    clean = [replace(row, latency=0) for row in rows(lab.record(study))]
    shutil.rmtree(lab.path / "cassettes")
    good = [completion()] * 2
    replies = itertools.cycle([failure(429, "Slow down"), *good, failure(500, "Oops"), *good])
    server.respond = lambda request: next(replies)
    assert [replace(row, latency=0) for row in rows(lab.record(study))] == clean
    assert stored(lab) == 20


def test_a_server_that_hangs_is_given_up_and_asked_again(lab, server, capsys):
    released = threading.Event()
    server.respond = lambda request: (server.requests[1:] or released.wait(60), completion())[1]
    model = served(server, timeout=1, concurrency=1, price=(1, 2))
    result = lab.record(lab.study(baseline, users=1, models=[model]))
    released.set()
    matches(capsys.readouterr().err, "That includes estimates for * that gave no token counts.")
    assert [row.attempts for row in rows(result)] == [1, 1]


def test_a_full_disk_stops_the_buying_and_keeps_the_reply_in_hand(lab, monkeypatch):
    fsync, failures = os.fsync, [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))]

    def fills_up(descriptor):
        if len(lab.requests) == 6 and failures:
            raise failures.pop()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fills_up)
    study = lab.study(models=[lab.model(concurrency=1)])
    error = lab.error(study, record="new_episodes")
    matches(error, "*2 of 2 cells failed.", "*.jsonl: cannot store more replies: No space left*")
    assert lab.calls() == stored(lab) == 6
    lab.record(study)
    assert lab.calls() == 34


def test_both_sides_of_a_merge_conflict_replay_and_recording_tidies_them(lab):
    recorded = rows(lab.record(study := lab.study(baseline)))
    whole = lab.cassette().read_text()
    header, *lines = whole.splitlines()
    sides = ["<<<<<<< HEAD", header, *lines[:12], "=======", header, *lines[8:], ">>>>>>> other"]
    lab.cassette().write_text("\n".join(sides) + "\n", newline="\r\n")
    with pytest.warns(RecpromptWarning, match="cassettes/s/.* has merge-conflict markers"):
        assert rows(lab.run(study)) == recorded
    lab.record(study)
    assert (lab.cassette().read_text(), lab.calls()) == (whole, 20)
