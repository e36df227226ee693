"""A ranker as a solver: its own code on each problem, with its HTTP requests recorded."""

import inspect
import re
import threading
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Call, Header, MissingCallError
from pytest_recprompt.cassettes.changes import changes
from pytest_recprompt.cassettes.http.recorder import HttpRecorder
from pytest_recprompt.cassettes.http.usage import reply_text
from pytest_recprompt.engine.event_loop import loop_in_background, wait_for
from pytest_recprompt.engine.ranker import BuiltInRanker, Ranker
from pytest_recprompt.engine.solver import Outcome, Solve, Task, replay_merged
from pytest_recprompt.engine.sources import Source
from pytest_recprompt.engine.transcripts import Exchange
from pytest_recprompt.engine.user_errors import explained, problem_name
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import ModelError, Price
from pytest_recprompt.parsing.answers import Readings
from pytest_recprompt.prompts.phrases import problem_in

_SIGN_IN = re.compile(r'token"\s*:|token=[^&]*&token_type|SecretAccessKey', re.IGNORECASE)


class RankerSolver:
    def __init__(self, ranker: Ranker) -> None:
        self._ranker = ranker
        self.account = f"{ranker.name} (a ranker)"
        self.price, self.concurrency = ranker.price, ranker.concurrency
        self.fallback = ranker.fallback
        self.is_pure = isinstance(ranker, BuiltInRanker)
        self.makes_calls = not self.is_pure

    @contextmanager
    def running(self, source: Source) -> Iterator[Solve]:
        run = _RankerRun(self._ranker, source)
        with ExitStack() as stack:
            if self.makes_calls:
                stack.enter_context(run.http.patched())
            if self.concurrency > 1:
                stack.enter_context(loop_in_background())
            yield run.solve

    def budget_price(self) -> Price | None:
        return self.price

    def notice(self) -> None:
        return None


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
        super().__init__(task.case)
        self.task = task
        # `as_given` stands for the dataset's order, however a repeat is shuffled.
        rank = (
            partial(ranker.rank_case, task.case)
            if isinstance(ranker, BuiltInRanker)
            else partial(ranker, problem_in(task.phrases).copy())
        )
        self._ranker, self._who = ranker, f"Ranker {ranker.name!r}"
        raised: BaseException | None = None
        with Readings() as readings:
            try:
                with http.problem(task.samples) as self.requests:
                    ids: Any = rank()
                    ids = wait_for(self._awaited(ids)) if inspect.isawaitable(ids) else ids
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

    def explain(self, error: BaseException) -> RecpromptError:
        return explained(self._who, self.case.problem, error, {})

    async def _awaited(self, ranking: Awaitable[Any]) -> Any:
        try:
            return await ranking
        except BaseException:
            await self.requests.finish_tasks()
            raise

    def _outage(self) -> ModelError | None:
        for outage in self.requests.unanswered.values():
            problem = problem_name(self.case.problem)
            return ModelError(f"{self._who} could not be recorded for {problem}: {outage}")
        return None


def _priced(calls: list[Call]) -> list[Call]:
    """A service that is posted to may run a model, unless it stands beside one that says so."""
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
