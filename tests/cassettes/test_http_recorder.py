"""Recording several problems at once, through the real clients."""

import asyncio
import http.client
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import ThreadPool

import pytest
from http_clients import (
    BLOCKING,
    CLIENTS,
    Cell,
    Service,
    by_aiohttp,
    by_requests,
    by_urllib,
    results,
)

from pytest_recprompt import RecpromptError
from pytest_recprompt.cassettes.calls import MissingCallError

PROBLEMS = list("abcd")


@pytest.fixture
def service():
    with Service() as running:
        yield running


def hold_until(service, count):
    """No reply comes until so many requests are in flight."""
    barrier = threading.Barrier(count, timeout=10)
    service.respond = lambda request: (barrier.wait(), service.numbered(request))[1]


def slow_down(service):
    service.respond = lambda request: (time.sleep(0.1), service.numbered(request))[1]


def asked(made):
    return sorted(request.fields["messages"][0]["content"] for request, _ in made.exchanges)


@pytest.mark.parametrize("client", CLIENTS)
def test_problems_run_at_once_and_replay_one_by_one(service, client):
    hold_until(service, 4)
    cell, rank = Cell(), partial(client, service.url)
    recorded = cell.record(rank, PROBLEMS, concurrency=4)
    assert [asked(made) for made in recorded] == [[problem] for problem in PROBLEMS]
    assert all(made.bought and not made.unanswered and not made.fault for made in recorded)
    assert sorted(cell.calls) == sorted(call.key for call in cell.settled)
    replayed = cell.replay(rank, PROBLEMS)
    assert results(replayed) == results(recorded)
    now, before = (
        [[(sent.line, sent.body, call) for sent, call in made.exchanges] for made in run]
        for run in (replayed, recorded)
    )
    assert now == before
    assert len(service.requests) == 4


@pytest.mark.parametrize("client", CLIENTS)
def test_an_identical_request_of_several_problems_is_bought_once(service, client):
    slow_down(service)
    cell = Cell()
    recorded = cell.record(partial(client, service.url), ["same"] * 4, concurrency=4)
    assert results(recorded) == ["same #1"] * 4
    assert (len(service.requests), cell.admitted, len(cell.settled)) == (1, 1, 1)
    assert not any(made.unanswered for made in recorded)


@pytest.mark.parametrize("client", [by_requests, by_aiohttp])
def test_a_problem_sends_for_itself_when_the_request_it_waited_for_fails(service, client):
    service.respond = lambda request: (
        (time.sleep(0.1), (None, None, None))[1]
        if request.number == 1
        else service.numbered(request)
    )
    cell = Cell()
    recorded = cell.record(partial(client, service.url), ["same"] * 2, concurrency=2)
    assert sorted(len(made.unanswered) for made in recorded) == [0, 1]
    assert "same #2" in results(recorded)
    assert [call.input_tokens for call in cell.settled] == [None, 1000]


def test_a_blocking_client_on_the_event_loop_pays_again_but_all_see_one_reply(service):
    slow_down(service)

    async def rank(problem):
        if problem == "async":
            return await by_aiohttp(service.url + "/v1", "same")
        while not service.requests:
            await asyncio.sleep(0.005)
        return by_requests(service.url + "/v1", "same")

    cell = Cell()
    assert results(cell.record(rank, ["async", "blocking"], concurrency=2)) == ["same #2"] * 2
    assert (len(cell.calls), len([call for call in cell.settled if call])) == (1, 2)


def in_own_threads(send, texts):
    threads = [threading.Thread(target=send, args=(text,)) for text in texts]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def in_own_thread_pool(send, texts):
    with ThreadPool(2) as pool:
        pool.map(send, texts, chunksize=1)


def in_own_tasks(send, texts):
    async def gathered():
        await asyncio.gather(*(asyncio.to_thread(send, text) for text in texts))

    asyncio.run(gathered())


@pytest.mark.parametrize("spread", [in_own_threads, in_own_thread_pool, in_own_tasks, "shared"])
def test_a_request_from_a_worker_is_its_problems(service, spread):
    hold_until(service, 8)
    with ThreadPoolExecutor(8) as shared:

        def rank(problem):
            send, texts = partial(by_requests, service.url), [problem + "1", problem + "2"]
            return list(shared.map(send, texts)) if spread == "shared" else spread(send, texts)

        recorded = Cell().record(rank, PROBLEMS, concurrency=4)
    assert [asked(made) for made in recorded] == [[p + "1", p + "2"] for p in PROBLEMS]
    assert not any(made.fault for made in recorded)


@pytest.mark.parametrize("client", BLOCKING[:2])
def test_no_request_slips_past_from_many_threads(service, client):
    cell, rank, problems = Cell(), partial(client, service.url), list(map(str, range(96)))
    recorded = cell.record(rank, problems, concurrency=16)
    assert results(cell.replay(rank, problems, concurrency=16)) == results(recorded)
    assert len(cell.calls) == len(service.requests) == 96


def test_urllib_can_make_an_https_connection(service):
    [made] = Cell().record(partial(by_urllib, service.url.replace("http", "https")))
    assert "SSL" in str(made.result)  # it got as far as the handshake


class QueueWorker:
    """A thread that makes every problem's requests."""

    def __init__(self, url):
        self.url, self.jobs, self.lock = url, queue.Queue(), threading.Lock()
        self.thread = threading.Thread(target=self.serve, daemon=True)

    def serve(self):
        for text, future in iter(self.jobs.get, None):
            try:
                future.set_result(by_requests(self.url, text))
            except Exception as error:
                future.set_exception(error)

    def rank(self, problem):
        with self.lock:
            if not self.thread.ident:
                self.thread.start()
        self.jobs.put((problem, future := Future()))
        return future.result()


@pytest.mark.parametrize("started", ["before", "by the first problem"])
@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_worker_that_serves_every_problem_needs_them_one_at_a_time(service, started, concurrency):
    worker, together = QueueWorker(service.url), threading.Barrier(concurrency)
    if started == "before":
        worker.thread.start()
    recorded = Cell().record(lambda p: (together.wait(), worker.rank(p)), "ab", concurrency)
    worker.jobs.put(None)
    if concurrency == 1:
        assert [(asked(made), made.fault) for made in recorded] == [(["a"], None), (["b"], None)]
    else:
        assert any("Use concurrency=1" in str(made.fault) for made in recorded)


def test_a_task_that_serves_every_problem_is_refused(service):
    jobs, workers = asyncio.Queue(), []

    async def serve():
        while True:
            text, future = await jobs.get()
            try:
                future.set_result(await asyncio.create_task(by_aiohttp(service.url, text)))
            except Exception as error:
                future.set_exception(error)

    async def rank(problem):
        if not workers:
            workers.append(asyncio.create_task(serve()))
        jobs.put_nowait((problem, future := asyncio.Future()))
        return await future

    assert "Use concurrency=1" in str(Cell().record(rank, "ab", concurrency=2)[0].fault)


@pytest.mark.parametrize("refusal", [MissingCallError(), RecpromptError("over budget")])
def test_a_refusal_cannot_be_swallowed(service, refusal):
    def rank(problem):
        try:
            return by_requests(service.url, problem)
        except BaseException:
            return "fallback"

    [made] = Cell().record(rank, refusal=refusal)
    assert (made.fault, len(made.missing), service.requests) == (refusal, 1, [])


def test_threads_that_outlive_a_miss_send_nothing_and_stay_with_their_problem(service):
    def later(text):
        time.sleep(0.05)
        return by_requests(service.url, text)

    with ThreadPoolExecutor(4) as shared:

        def rank(problem):
            shared.submit(later, problem)
            return by_requests(service.url, problem)

        replayed = Cell().replay(rank, "ab", concurrency=2)
    assert ([len(made.missing) for made in replayed], service.requests) == ([2, 2], [])


def test_a_reply_in_flight_is_kept_when_the_ranker_raises(service):
    slow_down(service)

    async def rank(problem):
        async def fail():
            raise KeyError

        await asyncio.gather(by_aiohttp(service.url, problem), fail())

    cell = Cell()
    recorded = cell.record(rank, "ab", concurrency=2)
    assert [(asked(made), made.unanswered) for made in recorded] == [(["a"], {}), (["b"], {})]


def test_a_ranking_that_did_not_wait_for_its_reply_is_unanswered(service):
    slow_down(service)
    with ThreadPoolExecutor(1) as shared:

        def rank(problem):
            shared.submit(by_requests, service.url, problem)
            while not service.requests:
                time.sleep(0.005)

        cell = Cell()
        [made] = cell.record(rank)
    assert (list(made.unanswered.values()), len(cell.calls)) == (["POST / got no response"], 1)


def test_the_patches_are_gone_afterwards(service):
    def patchable():
        return threading.Thread.start, ThreadPoolExecutor.submit, http.client.HTTPConnection

    before, cell = patchable(), Cell()
    cell.record(partial(by_urllib, service.url))
    assert patchable() == before
    assert (by_urllib(service.url, "a"), len(cell.calls)) == ("a #2", 1)


def test_importing_the_recorder_does_not_import_vcrpy():
    code = "import sys, pytest_recprompt.cassettes.http.recorder; sys.exit('vcr' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
