"""A user's ranker as a solver: its own code on each problem, with its HTTP requests recorded."""

import asyncio
import atexit
import inspect
import math
import re
import threading
from collections.abc import Awaitable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Call, Header, MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.cassettes.changes import changes
from pytest_recprompt.cassettes.http.attribution import on_an_event_loop
from pytest_recprompt.cassettes.http.recorder import HttpRecorder
from pytest_recprompt.cassettes.http.usage import reply_text
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.engine.solver import (
    Exchange,
    Outcome,
    Solve,
    Solver,
    Task,
    problem_name,
    replay_merged,
)
from pytest_recprompt.engine.sources import Source
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import ModelError
from pytest_recprompt.parsing.answers import Readings
from pytest_recprompt.prompts.phrases import problem_in

_Value = TypeVar("_Value")

_LOOP_PATIENCE = 60  # seconds
_SIGN_IN = re.compile(r'token"\s*:|token=[^&]*&token_type|SecretAccessKey', re.IGNORECASE)


class RankerSolver(Solver):
    """A user's code may be slow or have side effects, so it runs once for each problem."""

    most_wrong_ids = math.inf

    def __init__(self, ranker: Ranker) -> None:
        self._ranker = ranker
        self.account = f"{ranker.name} (a ranker)"
        self.price, self.concurrency = ranker.price, ranker.concurrency
        self.fallback = ranker.fallback

    @contextmanager
    def running(self, source: Source) -> Iterator[Solve]:
        run = _RankerRun(self._ranker, source)
        with run.http.patched(), _loop_in_background() if self.concurrency > 1 else nullcontext():
            yield run.solve

    def threads(self, source: Source) -> int:
        # Users' code stays in their thread where it can: a database connection may insist.
        return self.concurrency if self.concurrency > 1 or on_an_event_loop() else 0

    def remembering(self) -> Solver:
        return _RememberingSolver(self._ranker)

    def unused_calls(self, cassette: Cassette, left_out: Iterable[Task]) -> list[str]:
        return cassette.superseded()  # it may have spared other calls through a cache of its own

    def unplayed_warning(self, path: Path) -> str:
        return (
            f"the ranker used none of the calls in {path}, so its cost and latency are 0. If it "
            "answered from a cache of its own, clear that. If it no longer makes calls, delete "
            "the file."
        )


class _RememberingSolver(RankerSolver):
    """Keeps one cell's outcomes, and runs the ranker again only on a problem that failed."""

    def __init__(self, ranker: Ranker) -> None:
        super().__init__(ranker)
        self._outcomes: dict[tuple[str, int], Outcome] = {}

    @contextmanager
    def running(self, source: Source) -> Iterator[Solve]:
        def solve_once(task: Task) -> Outcome:
            if not (outcome := self._outcomes.get(task.name)) or outcome.error:
                outcome = self._outcomes[task.name] = solve(task)
            return outcome

        with super().running(source) as solve:
            yield solve_once

    def remembering(self) -> Solver:
        return self

    def recall(self, task: Task, source: Source) -> Outcome:
        return self._outcomes.get(task.name) or super().recall(task, source)


class _RankerRun:
    """One cell's problems. While recording, they run one at a time until one is seen to replay."""

    def __init__(self, ranker: Ranker, source: Source) -> None:
        self._ranker, self._source = ranker, source
        self.http = self._recorder(source)
        self._one_at_a_time = threading.Lock()
        self._is_cautious, self._is_checked = source.is_live, False

    def solve(self, task: Task) -> Outcome:
        def replay(side: Source) -> Outcome:
            return _RankerOutcome(self._ranker, self._recorder(side), task)

        if merged := replay_merged(self._source.cassette, replay):
            return merged
        with self._one_at_a_time:
            if self._is_cautious:
                outcome = self._solve(task)
                # One that makes no request may never make any, and is not held up.
                self._is_cautious = bool(outcome.calls) and not self._is_checked
                return outcome
        return self._solve(task)

    def _solve(self, task: Task) -> Outcome:
        outcome = _RankerOutcome(self._ranker, self.http, task)
        if outcome.requests.bought and not outcome.error and not self._is_checked:
            self._is_checked = True
            outcome.error = self._replay_fault(outcome)
        if outcome.error and self._source.is_live:
            self._source.stop.set()  # before the next problem's turn
        return outcome

    def _recorder(self, source: Source) -> HttpRecorder:
        name, revision = self._ranker.name, self._ranker.revision
        return HttpRecorder(name, revision, source.cassette, source, live=source.is_live)

    def _replay_fault(self, first: "_RankerOutcome") -> RecpromptError | None:
        """Find out after one problem, and not after paying for all, that nothing would replay."""
        replay = self._recorder(Source(self._source.cassette))
        again = _RankerOutcome(self._ranker, replay, first.task)
        if not isinstance(again.error, MissingCallError):
            return None
        lines = [
            f"Ranker {self._ranker.name!r} sends other requests each time it is given the "
            "same problem, so no recording could be replayed. Take any time, random number or "
            "request id out of the URL and the body; headers may vary.",
            *changes(first.header(), again.header()),
        ]
        return RecpromptError("\n".join(lines))


class _RankerOutcome(Outcome):
    def __init__(self, ranker: Ranker, http: HttpRecorder, task: Task) -> None:
        super().__init__(task.case, f"Ranker {ranker.name!r}")
        self.task, self._ranker = task, ranker
        shown = problem_in(task.phrases).copy()
        raised: BaseException | None = None
        with Readings() as readings:
            try:
                with http.problem(task.samples) as self.requests:
                    ids: Any = ranker(shown)
                    ids = _wait_for(self._awaited(ids)) if inspect.isawaitable(ids) else ids
                    self.ranked = self.numbers_of(ids, "It")
            except BaseException as error:
                if not isinstance(error, Exception) and not self.requests.fault:
                    raise
                raised = error
        self.calls = _priced([call for _, call in self.requests.exchanges])
        self.count_own_readings(readings, [])
        self.finish_reason = "length" if self.cut_off else "stop"
        # The ranker's own `except` must not turn an outage or a gap into a ranking.
        self.error = self.requests.fault or self._outage()
        if raised and not self.error:
            self.error = self.explain(raised)

    def exchanges(self) -> list[Exchange]:
        return [(sent.shown(), reply_text(call.reply)) for sent, call in self.requests.exchanges]

    def header(self) -> Header:
        requests = [*(request for request, _ in self.requests.exchanges), *self.requests.missing]
        return Header(
            model={"name": self._ranker.name, "revision": self._ranker.revision},
            user=self.case.problem.id,
            requests=sorted((request.shown() for request in requests), key=str),
        )

    async def _awaited(self, ranking: Awaitable[Any]) -> Any:
        try:
            return await ranking
        except BaseException:
            await self.requests.finish_tasks()
            raise

    def _outage(self) -> ModelError | None:
        for outage in self.requests.unanswered.values():
            problem = problem_name(self.case.problem)
            return ModelError(f"{self.who} could not be recorded for {problem}: {outage}")
        return None


def _priced(calls: list[Call]) -> list[Call]:
    """Mark the tokens of POST requests as unknown, since such a service may run a model.

    If any call reports its tokens, that one is taken to be the model, and the others are free.
    """
    if any(call.input_tokens for call in calls):
        return calls
    return [
        replace(call, input_tokens=None, output_tokens=None)
        if (http := call.http)
        and http.method == "POST"
        and http.status < 300
        and not (http.redacted and _SIGN_IN.search(call.reply))
        else call
        for call in calls
    ]


def _wait_for(coroutine: Coroutine[Any, Any, _Value]) -> _Value:
    """Run the coroutine on the rankers' loop, in the caller's context."""
    runner = _shared_loop()
    if (loop := runner.get_loop()).is_running():
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    return runner.run(coroutine, context=copy_context())


@contextmanager
def _loop_in_background() -> Iterator[None]:
    """Let several threads `_wait_for` at once."""
    loop, started = _shared_loop().get_loop(), threading.Event()
    loop.call_soon(started.set)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    started.wait()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(_LOOP_PATIENCE)


@cache
def _shared_loop() -> asyncio.Runner:
    """Return the one loop of all async rankers: a client's connections belong to their loop."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.close)
    return runner
