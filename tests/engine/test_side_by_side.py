"""Models record at once, each at its own limit, and a ranker works on several problems."""

import asyncio
import functools
import json
import sqlite3
import threading
from collections import Counter
from urllib.request import Request, urlopen

import pytest
from lab import rows
from loopback import Server, completion
from project import read_lines
from simulated import right, same, wrong

from pytest_recprompt import RecpromptWarning, ranker
from pytest_recprompt.prompts import baseline


def test_every_model_is_at_its_own_limit_at_once_even_with_small_cells(lab):
    together = threading.Barrier(2 + 6, timeout=60)

    def model(name, limit):
        room, waited = threading.Semaphore(limit), iter(range(limit))

        def call(messages):
            assert room.acquire(blocking=False), "over the limit"
            if next(waited, None) is not None:
                together.wait()
            room.release()
            return "[1]"

        return lab.model(name, call=call, concurrency=limit)

    models = [model("narrow", 2), model("wide", 6)]
    result = lab.record(lab.study(baseline, right, wrong, same, problems=2, models=models))
    assert (len(result.cells), lab.calls()) == (8, 16)


def test_a_failed_cell_is_raised_once_the_others_are_done(lab):
    study = lab.study(models=[lab.model("down", call=lambda said: 1 / 0), lab.model("up")])
    error = lab.error(study, record="new_episodes")
    assert error.startswith("Study 's': 2 of 4 cells failed.\n'baseline-down-d', 'right-down-d': ")
    assert len(lab.run(study, only=lambda cell: cell.model.name == "up").cells) == 2


@pytest.mark.parametrize("is_async", [False, True])
def test_a_ranker_works_on_as_many_problems_as_it_is_given(lab, is_async):
    threads, tasks = threading.Barrier(4, timeout=60), asyncio.Barrier(4)

    def plain(problem):
        threads.wait()
        return ["c1"]

    async def awaited(problem):
        await asyncio.wait_for(tasks.wait(), 60)
        return ["c1"]

    study = lab.study(ranker(awaited if is_async else plain, concurrency=4))
    assert [row.user for row in rows(lab.run(study))] == [f"u{n:03}" for n in range(20)]


def test_a_rankers_recording_does_not_depend_on_its_concurrency(lab):
    def recorded(concurrency):
        @ranker(price=(1, 2), concurrency=concurrency)
        def mine(problem):
            for body in ("the same for all", problem.user, problem.user):
                urlopen(Request(server.url, json.dumps({"ask": body}).encode())).close()
            return ["c1"]

        result = lab.run(lab.study(mine), record="rewrite", budget=1)
        calls = [line | {"latency": 0, "rewrite": 0} for line in read_lines(path)]
        assert rows(lab.run(lab.study(mine))) == rows(result)
        return calls, [(row.calls, row.cost) for row in rows(result)]

    path = lab.cassette("mine", "+rankers")
    with Server() as server:
        server.respond = lambda request: completion(request["ask"])
        assert recorded(1) == recorded(8)
        assert len(server.requests) == 2 * 41


@pytest.mark.parametrize("mode", ["none", "new_episodes"])
def test_a_ranker_runs_once_for_each_problem_and_in_its_callers_thread(lab, mode):
    database, runs = sqlite3.connect(":memory:"), Counter()

    def mine(problem):
        runs[problem.user] += 1
        return [database.execute("select 'c9'").fetchone()[0]]

    lab.record(lab.study(right))
    old, new = ranker(mine).named("old"), ranker(mine).named("new")
    lab.run(lab.study(right, new, old, baseline=old), record=mode).report(lab.path / "out")
    database.close()
    assert set(runs.values()) == {2}


def test_inside_a_running_event_loop(lab):
    @ranker
    async def awaited(problem):
        await asyncio.sleep(0)
        return ["c1"]

    @ranker
    def with_a_loop_of_its_own(problem):
        return asyncio.run(awaited(problem))

    async def notebook():
        return lab.record(lab.study(baseline, awaited, with_a_loop_of_its_own, problems=3))

    assert [cell.users for cell in asyncio.run(notebook()).cells] == [3, 3, 3]


@pytest.mark.parametrize(
    ("body", "cost"),
    [
        ({"access_token": "granted-token"}, 0),
        ({"url": "/a?X-Amz-Signature=0123456789abcdef"}, None),
    ],
)
def test_signing_in_is_free_but_a_service_that_signs_a_link_may_not_be(lab, body, cost):
    @ranker
    def mine(problem):
        urlopen(Request(server.url, b"{}")).close()
        return ["c1"]

    with Server() as server:
        server.respond = lambda request: (200, body, {})
        assert [row.cost for row in rows(lab.record(lab.study(mine, problems=1)))] == [cost]


def test_a_ranker_that_answers_from_its_own_cache_is_warned_of(lab):
    @functools.cache
    def ask(user):
        urlopen(Request(server.url, json.dumps([user]).encode())).close()

    study = lab.study(ranker(lambda problem: ask(problem.user) or ["c1"]), problems=2)
    with Server() as server:
        lab.record(study)
    with pytest.warns(RecpromptWarning, match="used none of the calls"):
        lab.run(study)
