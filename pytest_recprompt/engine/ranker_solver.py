"""A user's ranker as a solver: its own code on each problem, with its HTTP requests recorded."""

import asyncio
import atexit
import inspect
import math
import re
import threading
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import Any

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

_Outcomes = dict[tuple[str, int], Outcome]
"""One cell's outcomes so far, by the names of their tasks."""

_LOOP_PATIENCE = 60  # seconds
_SIGN_IN = re.compile(r'token"\s*:|token=[^&]*&token_type|SecretAccessKey', re.IGNORECASE)

# Two runs in one process take turns, or the first to end would stop the loop under the other.
_running_the_loop = threading.Lock()


class RankerSolver(Solver):
    """A user's code may be slow or have side effects, so it runs once for each problem."""

    most_wrong_ids = math.inf

    def __init__(self, ranker: Ranker, outcomes: _Outcomes | None = None) -> None:
        self._ranker, self._outcomes = ranker, outcomes
        self.account = f"{ranker.name} (a ranker)"
        self.price, self.concurrency = ranker.price, ranker.concurrency
        self.fallback = ranker.fallback

    @contextmanager
    def running(self, source: Source) -> Iterator[Solve]:
        run = _RankerRun(self._ranker, source, {} if self._outcomes is None else self._outcomes)
        with run.http.patched(), _loop_in_background() if self.concurrency > 1 else nullcontext():
            yield run.solve

    def threads(self, source: Source) -> int:
        # Users' code stays in their thread where it can: a database connection may insist.
        return self.concurrency if self.concurrency > 1 or on_an_event_loop() else 0

    def remembering(self) -> Solver:
        return RankerSolver(self._ranker, {}) if self._outcomes is None else self

    def recall(self, task: Task, source: Source) -> Outcome:
        return (self._outcomes or {}).get(task.name) or super().recall(task, source)

    def unused_calls(self, cassette: Cassette, left_out: Iterable[Task]) -> list[str]:
        return cassette.superseded()  # it may have spared other calls through a cache of its own

    def unplayed_warning(self, path: Path) -> str:
        return (
            f"the ranker used none of the calls in {path}, so its cost and latency are 0. If it "
            "answered from a cache of its own, clear that. If it no longer makes calls, delete "
            "the file."
        )


class _RankerRun:
    """One cell's problems. While recording, they run one at a time until one is seen to replay."""

    def __init__(self, ranker: Ranker, source: Source, outcomes: _Outcomes) -> None:
        self._ranker, self._source, self._outcomes = ranker, source, outcomes
        self.http = self._recorder(source)
        self._one_at_a_time = threading.Lock()
        self._is_cautious, self._is_checked = source.is_live, False

    def solve(self, task: Task) -> Outcome:
        """Return a problem's outcome. The ranker runs again only on a problem that failed."""
        if not (outcome := self._outcomes.get(task.name)) or outcome.error:
            outcome = self._outcomes[task.name] = self._solve_in_turn(task)
        return outcome

    def _solve_in_turn(self, task: Task) -> Outcome:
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
        return HttpRecorder(name, revision, source.cassette, source.admit, live=source.is_live)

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
    """What a ranker made of a problem. The ranker runs as this is constructed."""

    def __init__(self, ranker: Ranker, http: HttpRecorder, task: Task) -> None:
        super().__init__(task.case, f"Ranker {ranker.name!r}")
        self.task, self._ranker = task, ranker
        shown = problem_in(task.phrases).copy()
        raised: BaseException | None = None
        with Readings() as readings:
            try:
                with http.problem(task.samples) as self.requests:
                    ids: Any = ranker(shown)
                    ids = self._wait_for(ids) if inspect.isawaitable(ids) else ids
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

    def _wait_for(self, ranking: Awaitable[Any]) -> Any:
        """Await a ranking on the rankers' loop, in the caller's context."""
        if self._ranker.concurrency > 1:  # the loop runs in the background
            loop = _shared_loop().get_loop()
            return asyncio.run_coroutine_threadsafe(self._awaited(ranking), loop).result()
        with _running_the_loop:
            return _shared_loop().run(self._awaited(ranking), context=copy_context())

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


@contextmanager
def _loop_in_background() -> Iterator[None]:
    """Run the rankers' loop in a thread of its own, so that several problems can use it at once."""

    def run() -> None:
        while not ended.done():
            # A task's exit also stops the loop, which has yet to hand it to the task's problem.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_until_complete(ended)

    with _running_the_loop:
        loop = _shared_loop().get_loop()
        ended, thread = loop.create_future(), threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(ended.set_result, None)
            thread.join(_LOOP_PATIENCE)


@cache
def _shared_loop() -> asyncio.Runner:
    """Return the one loop of all async rankers: a client's connections belong to their loop."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.close)
    return runner
