"""Limits that hold across workers, and faults that must lose nothing."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest
from loopback import completion, failure

from pytest_recprompt.cassettes import calls

KEY = "sk-test-0123456789abcdef"
PYTEST = [sys.executable, "-m", "pytest", "--recprompt-record=new_episodes", "-q"]


@pytest.fixture
def study(project, server):
    def write(options="", **arguments):
        model = f"Model('sim', id='openai/x', api_base={server.url!r}, api_key={KEY!r}, {options})"
        project.study(**{"models": f"[{model}]", **arguments})

    return write


def stored(project):
    return sum(
        len(calls.read_calls(path).calls) for path in project.path.glob("cassettes/**/*.jsonl")
    )


def test_concurrency_holds_across_workers(project, server, study):
    together, room = threading.Barrier(3, timeout=60), threading.Semaphore(3)
    over = []

    def respond(request):
        over.append(not room.acquire(blocking=False))
        if len(server.requests) <= 3:
            together.wait()
        time.sleep(0.2)
        room.release()
        return completion()

    server.respond = respond
    study("concurrency=3")
    project.record("-n2").assert_outcomes(passed=2)
    assert over == [False] * 40


def test_the_pace_holds_across_workers(project):
    project.study(
        before="""
        import time
        def call(messages):
            with open("times", "a") as file:
                print(time.time(), file=file)
            return "[1]"
        """,
        models="[model(call=call, requests_per_minute=600)]",
    )
    project.record("-n2").assert_outcomes(passed=2)
    times = [float(line) for line in (project.path / "times").read_text().split()]
    assert max(times) - min(times) > 3.4  # 39 gaps of 0.1 s, less any delay of the first call


def test_retry_after_holds_the_model_back(project, server, study):
    times = []
    server.respond = lambda request: (
        times.append(time.monotonic()),
        completion() if times[1:] else failure(429, "Slow down", retry_after="1.5"),
    )[1]
    study("concurrency=1", users=1)
    project.record().assert_outcomes(passed=2)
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
def test_a_hopeless_model_stops_with_one_message_and_others_go_on(
    project, server, workers, reply, advice
):
    server.respond = lambda request: reply
    bad = f"Model('bad', id='openai/x', api_base={server.url!r}, api_key={KEY!r}, concurrency=2)"
    project.study(prompts="[baseline, right, wrong]", models=f"[{bad}, model()]")
    result = project.record(workers, "-rN")
    result.assert_outcomes(passed=3, failed=3)
    assert len(server.requests) <= 2
    assert result.stdout.str().count(advice) == 1
    assert KEY not in result.stdout.str()


def test_errors_on_a_third_of_the_calls_change_no_result(project, server, study, workers):
    study(users=5)
    project.record()
    clean = [row | {"latency": 0} for row in project.rows()]
    shutil.rmtree(project.path / "cassettes")
    good = [completion()] * 2
    replies = itertools.cycle([failure(429, "Slow down"), *good, failure(500, "Oops"), *good])
    server.respond = lambda request: next(replies)
    project.record(workers).assert_outcomes(passed=2)
    assert [row | {"latency": 0} for row in project.rows()] == clean
    assert stored(project) == 20


def test_a_server_that_hangs_is_given_up_and_asked_again(project, server, study):
    released = threading.Event()
    server.respond = lambda request: (server.requests[1:] or released.wait(60), completion())[1]
    study("timeout=1, concurrency=1, price=(1, 2)", users=1, prompts="[baseline]")
    result = project.record()
    released.set()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["That has estimates for * that gave no token counts."])
    assert [row["attempts"] for row in project.rows()] == [1, 1]


@pytest.mark.parametrize("victim", ["os.getpid()", "0"], ids=["a worker", "everything"])
def test_sigkill_under_xdist_loses_only_the_calls_in_flight(project, victim):
    project.study(
        before=f"""
        import signal
        from simulated import CALLS
        def call(messages):
            reply = answer(messages)
            if len(CALLS.read_text().split()) >= 25 and os.path.exists("armed"):
                os.rename("armed", "fired")
                os.kill({victim}, signal.SIGKILL)
            return reply
        """,
        prompts="[baseline, right, wrong]",
        models="[model(call=call, concurrency=2)]",
    )
    (project.path / "armed").touch()
    # In a session of its own, so that the signal to its group reaches nothing else.
    killed = subprocess.run([*PYTEST, "-n2"], capture_output=True, start_new_session=True)
    assert killed.returncode in (1, -signal.SIGKILL)
    kept = stored(project)
    assert 0 <= project.calls() - kept <= 2
    project.record("-n2").assert_outcomes(passed=3)
    assert project.calls() == 60 - kept
    resumed = [row | {"latency": 0} for row in project.rows()]
    project.run("--recprompt-record=rewrite")
    assert [row | {"latency": 0} for row in project.rows()] == resumed


def test_two_runs_of_one_cell_at_once_buy_it_once(project):
    project.study(
        before="""
        import glob, time
        open(f"ready{os.getpid()}", "w").close()
        def call(messages):
            while len(glob.glob("ready*")) < 2:
                time.sleep(0.05)
            time.sleep(0.1)
            return answer(messages)
        """,
        prompts="[baseline]",
        models="[model(call=call, concurrency=1)]",
    )
    runs = [subprocess.Popen(PYTEST, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert project.calls() == stored(project) == 20


def test_a_full_disk_stops_the_buying_and_keeps_the_reply_in_hand(project, monkeypatch):
    syncs, fsync = itertools.count(), os.fsync

    def fills_up(descriptor):
        if next(syncs) == 6:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fills_up)
    project.study(models="[model(concurrency=1)]")
    result = project.record()
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*baseline.jsonl: cannot store more replies: No space left*"])
    assert project.calls() == stored(project) == 6
    project.record().assert_outcomes(passed=2)
    assert project.calls() == 34


def test_both_sides_of_a_merge_conflict_replay_and_recording_tidies_them(project):
    project.study(prompts="[baseline]")
    project.record()
    whole, rows = project.cassette().read_text(), project.rows()
    header, *lines = whole.splitlines()
    sides = ["<<<<<<< HEAD", header, *lines[:12], "=======", header, *lines[8:], ">>>>>>> other"]
    project.cassette().write_text("\n".join(sides) + "\n", newline="\r\n")
    project.run().stdout.fnmatch_lines(["warning: cassettes/s/* has merge-conflict markers*"])
    assert project.rows() == rows
    project.record()
    assert (project.cassette().read_text(), project.calls()) == (whole, 20)
