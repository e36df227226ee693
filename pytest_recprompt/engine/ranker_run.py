"""A ranker's cell: its own code on one problem at a time, with its HTTP calls on tape."""

import asyncio
import atexit
import inspect
import threading
import time
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Call, Header
from pytest_recprompt.cassettes.cassette import CallCassette
from pytest_recprompt.cassettes.changes import changes
from pytest_recprompt.cassettes.http.usage import reply_text
from pytest_recprompt.data.problem import Case
from pytest_recprompt.engine.cell_run import Problems, every_row
from pytest_recprompt.engine.explaining import explained
from pytest_recprompt.engine.meter import Meter, estimated_tokens
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.engine.recorder import MissingCallError
from pytest_recprompt.engine.rehearsal import Tally
from pytest_recprompt.engine.score import candidate_numbers, score
from pytest_recprompt.engine.stand_in_keys import stand_in_keys
from pytest_recprompt.engine.tape import Tape
from pytest_recprompt.engine.tickets import Tickets
from pytest_recprompt.engine.transcripts import Exchange
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import ModelError
from pytest_recprompt.scores.results import CellResult, Result

_PATIENCE, _PATIENCE_WITH_THREADS = 60, 1  # seconds; a thread may be meant to stay


class RankerRun:
    def __init__(self, ranker: Ranker, tape: Tape) -> None:
        self._ranker, self.tape = ranker, tape

    def result(self, case: Case, k: int, meter: Meter | None = None) -> Result:
        """Only with a meter may a request be sent."""
        ranker, tape = self._ranker, self.tape
        who, user = f"Ranker {ranker.name!r}", case.problem.user
        tape.begin_problem(meter)
        ranked, error = [], None
        threads = set(threading.enumerate())
        try:
            ids: Any = ranker(case.problem.copy())
            if inspect.isawaitable(ids):
                ids = _event_loop().run(_finished(ids))
            ranked = candidate_numbers(case, ids, "It")
        except BaseException as caught:
            if not isinstance(caught, Exception) and not tape.fault:
                raise
            error = caught
            _wait_for(set(threading.enumerate()) - threads)
        finally:
            if meter:
                meter.settle()
        # A ranker's own fallback must not turn an outage or a missing recording into a ranking.
        if tape.fault:
            raise tape.fault
        for outage in tape.unanswered.values():
            raise ModelError(f"{who} could not be recorded for user {user!r}: {outage}")
        if error:
            raise explained(who, user, error, {})
        calls = _priced([call for _, call in tape.exchanges])
        cut_off = any(call.finish_reason == "length" for call in calls)
        return score(
            case,
            ranked,
            calls,
            k=k,
            prompt=ranker.name,
            model=None,
            price=ranker._price,
            finish_reason="length" if cut_off else "stop",
        )

    def exchanges(self) -> list[Exchange]:
        return [(request.shown(), reply_text(call.reply)) for request, call in self.tape.exchanges]

    def header(self, user: str) -> Header:
        requests = [*(request for request, _ in self.tape.exchanges), *self.tape.missing]
        return Header(
            model={"name": self._ranker.name, "revision": self._ranker._revision},
            user=user,
            requests=sorted((request.shown() for request in requests), key=str),
        )


@contextmanager
def running(ranker: Ranker, cassette: CallCassette) -> Iterator[RankerRun]:
    tape = Tape(ranker, cassette)
    with ExitStack() as stack:
        if ranker._uses_http:
            stack.enter_context(tape.plugged_in())
        if cassette.write_protected:
            stack.enter_context(stand_in_keys())
        yield RankerRun(ranker, tape)


def run_ranker(
    ranker: Ranker,
    cassette: CallCassette,
    problems: Problems,
    k: int,
    tickets: Tickets | None = None,
) -> CellResult:
    meter = Meter(tickets, ranker._price) if tickets else None
    results: list[Result | None] = []
    replays, described = False, False
    with running(ranker, cassette) as run:
        for case, _ in problems:
            try:
                results.append(run.result(case, k, meter))
            except MissingCallError:
                results.append(None)
            if meter and run.tape.exchanges and not described:
                cassette.header, described = run.header(case.problem.user), True
            if run.tape.bought and not replays:
                _check_replay(run, case)
                replays = True
    return CellResult(every_row(problems, results))


def count_missing_requests(ranker: Ranker, problems: Problems, cassette: CallCassette) -> Tally:
    """Only each problem's first: there is no standing in for an unknown service's response."""
    tally = Tally()
    with running(ranker, cassette) as run:
        for case, _ in problems if ranker._uses_http else ():
            with suppress(MissingCallError):
                run.result(case, k=1)
            for input_tokens, output_tokens in map(estimated_tokens, run.tape.missing):
                tally.calls += 1
                tally.input_tokens += input_tokens
                tally.output_tokens += output_tokens
            tally.cut_short += bool(run.tape.missing)
    return tally


def current_header(ranker: Ranker, problems: Problems, cassette: CallCassette) -> Header:
    """The header that recording would write, as far as the ranker gets without it."""
    for case, _ in problems:
        if case.problem.user == cassette.header.user:
            with running(ranker, cassette) as run, suppress(RecpromptError, MissingCallError):
                run.result(case, k=1)
            return run.header(case.problem.user)
    return cassette.header


def _check_replay(run: RankerRun, case: Case) -> None:
    """Find out after one user, and not after paying for all, that nothing would ever replay."""
    user = case.problem.user
    recorded = run.header(user)
    try:
        run.result(case, k=1)
    except MissingCallError:
        lines = [
            f"Ranker {recorded.model['name']!r} sends other requests each time it is given the "
            "same problem, so no recording could be replayed. Take any time, random number or "
            "request id out of the URL and the body; headers may vary.",
            *changes(recorded, run.header(user)),
        ]
        raise RecpromptError("\n".join(lines)) from None


def _priced(calls: list[Call]) -> list[Call]:
    """A service that is posted to may run a model, unless it stands beside one that says so."""
    if any(call.input_tokens for call in calls):
        return calls
    return [
        replace(call, input_tokens=None, output_tokens=None)
        if (http := call.http) and http.method == "POST" and http.status < 300 and not http.redacted
        else call
        for call in calls
    ]


def _wait_for(threads: Iterable[threading.Thread]) -> None:
    """When one of a ranker's threads raises, the others go on making this problem's requests."""
    deadline = time.monotonic() + _PATIENCE_WITH_THREADS
    for thread in threads:
        if not thread.daemon and thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))


@cache
def _event_loop() -> asyncio.Runner:
    """One for the process, as a client's open connections belong to the loop that made them."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.close)
    return runner


async def _finished(ranking: Awaitable[Iterable[Any]]) -> Iterable[Any]:
    before = asyncio.all_tasks()
    try:
        return await ranking
    except BaseException:
        # Requests that are still in flight are paid for, and belong to this problem.
        if left := asyncio.all_tasks() - before:
            await asyncio.wait(left, timeout=_PATIENCE)
            for task in left:
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)
        raise
