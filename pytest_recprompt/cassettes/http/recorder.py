"""Recording and replaying a ranker's HTTP requests, for one problem or several at once."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext

from pytest_recprompt.cassettes.calls import Call, MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.cassettes.http import attribution
from pytest_recprompt.cassettes.http.attribution import Halt, RunningProblem
from pytest_recprompt.cassettes.http.request import HttpRequest
from pytest_recprompt.cassettes.http.response import (
    AskAgain,
    Response,
    corrected,
    grants_a_credential,
    is_a_stored_outage,
    outage,
    to_call,
    to_response,
)
from pytest_recprompt.cassettes.http.secrets import masked_for_display
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.faults import TIMED_OUT, was_never_sent
from pytest_recprompt.llm.key import call_key
from pytest_recprompt.llm.secrets import redact, stand_in_keys

_QUIET = 0.2  # seconds with no halted request, after which stray threads are taken to have ended

Admit = Callable[[tuple[float, float]], Callable[[Call | None], None]]
"""Allows a request of about these input and output tokens, or raises. It is thread-safe.

What it returns is called once: with the call, or with None when nothing was billed.
"""

_LOST_REPLY = Call(
    key="",
    reply="",
    input_tokens=None,
    output_tokens=None,
    finish_reason="error",
    latency=None,
    price=None,
)
"""Stands for a reply that never came and may be billed all the same, so counts at its estimate."""


class HttpRecorder:
    """Answers one cell's requests from its store, and sends and stores those that it lacks.

    With `live` the run is recording, so a stored call that was redacted is sent again for its real
    credential.
    """

    def __init__(
        self, name: str, revision: str | None, store: Cassette, admit: Admit, *, live: bool
    ) -> None:
        self.name, self.revision = name, revision
        self.store, self.admit, self.live = store, admit, live
        self.lock = threading.RLock()
        self.in_flight: list[_Exchange] = []
        self.halts = 0

    @contextmanager
    def patched(self) -> Iterator[None]:
        """Catch the HTTP clients' requests, around all of a cell's problems."""
        with _patches.held(), nullcontext() if self.live else stand_in_keys():
            strays = _patches.strays
            try:
                yield
            finally:
                # After a halt, threads that no problem started may still hold requests.
                seen = strays
                while seen != (seen := self.halts + _patches.strays):
                    time.sleep(_QUIET)
                for sent in list(self.in_flight):
                    sent.close()

    @contextmanager
    def problem(self, prefix: str = "") -> Iterator["ProblemRequests"]:
        """Gather one problem's requests, in the thread or the task that runs it.

        Read the result after the block, whose end waits for the threads that the ranker left.
        """
        requests = ProblemRequests(self, prefix)
        with attribution.running(requests):
            yield requests
            # A ranking that did not wait for a reply would be another one on replay.
            abandoned = dict(requests.unanswered)
        requests.unanswered.update(abandoned)


class ProblemRequests(RunningProblem):
    """The requests of one problem, and what came of them."""

    def __init__(self, recorder: HttpRecorder, prefix: str = "") -> None:
        super().__init__(recorder.name)
        self.recorder, self._prefix = recorder, prefix
        self.exchanges: list[tuple[HttpRequest, Call]] = []
        self.missing: list[HttpRequest] = []
        self.unanswered: dict[bytes, str] = {}
        """The reason why a request's last try got no answer, by the request's digest."""
        self.bought = False
        self.samples: Counter[bytes] = Counter()
        """How many answers it has had to the request with each digest."""

    def next_key(self, digest: bytes) -> str:
        """Return the key of its next such request. The prefix sets each repeat's calls apart."""
        return call_key(digest, f"{self._prefix}{self.samples[digest] + 1}", 1)

    def is_waiting_for_a_reply(self) -> bool:
        sent = list(self.recorder.in_flight)
        return any(request.problem is self and not request.is_async for request in sent)

    @contextmanager
    def halting(self) -> Iterator[None]:
        """Keep a miss or a refusal as the problem's fault, and stop the ranker."""
        try:
            yield
        except (MissingCallError, RecpromptError) as fault:
            self.fault = self.fault or fault
            self.recorder.halts += 1
            raise Halt from None


class _Exchange:
    """One request of a problem: answered from the store, or else sent to the real service."""

    def __init__(self, problem: ProblemRequests, request: HttpRequest, is_async: bool) -> None:
        self.problem, self.request, self.is_async = problem, request, is_async
        recorder = self._recorder = problem.recorder
        self.digest = request.digest(recorder.name, recorder.revision)
        self._digests = request.digests(recorder.name, recorder.revision, live=recorder.live)
        self.closed: Future[None] = Future()
        self._settle: Callable[[Call | None], None] = lambda call: None
        self._billed: Call | None = _LOST_REPLY

    def begin(self) -> "Response | _Exchange":
        """Return the stored response, or else this exchange, admitted for sending."""
        problem, recorder = self.problem, self._recorder
        with recorder.lock, problem.halting():
            call = self._stored()
            if call and not (recorder.live and grants_a_credential(call)):
                return to_response(self._answer(call))
            if problem.fault:
                problem.missing.append(self.request)
                raise MissingCallError
            problem.unanswered[self.digest] = f"{self.request.line} got no response"
            # A blocking client on an event loop cannot wait: the other request may need the loop.
            if not call and (self.is_async or not attribution.on_an_event_loop()):
                for other in recorder.in_flight:
                    if other.digest == self.digest and other.problem is not problem:
                        raise AskAgain(other.closed)
            recorder.in_flight.append(self)
        with problem.halting():
            try:
                self._settle = recorder.admit(self.request.estimated_tokens())
            except BaseException as refusal:
                self.close()
                with recorder.lock:
                    if call and isinstance(refusal, MissingCallError):  # play the masked response
                        return to_response(self._answer(call))
                problem.unanswered.pop(self.digest, None)
                problem.missing.append(self.request)
                raise
        self._started = time.perf_counter()
        return self

    def receive(self, response: Response) -> None:
        latency = time.perf_counter() - self._started
        try:
            with self._recorder.lock, self.problem.halting():
                self._store(response, latency)
        finally:
            self.close()

    def close(self, error: BaseException | None = None) -> None:
        """Settle what was billed, once, and wake the problems that wait for this reply."""
        with self._recorder.lock:
            if self not in self._recorder.in_flight:
                return
            self._recorder.in_flight.remove(self)
        try:
            with self.problem.halting():
                self._settle(None if was_never_sent(error) else self._billed)
        finally:
            self.closed.set_result(None)

    def _stored(self) -> Call | None:
        """Return the stored answer to the problem's next such request."""
        for digest in self._digests:
            while call := self._recorder.store.get(self.problem.next_key(digest)):
                if not is_a_stored_outage(call):
                    return corrected(call)
                self.problem.samples[digest] += 1
        return None

    def _store(self, response: Response, latency: float) -> None:
        problem, request = self.problem, self.request
        stored, status = self._stored(), response["status"]["code"]
        call = to_call(problem.next_key(self.digest), request, response, latency)
        fault = outage(request.method, status, response["body"]["string"].decode(errors="replace"))
        if status not in TIMED_OUT:
            self._billed = call if fault is None or status < 300 else None
        if fault is not None:
            said = redact(masked_for_display("", fault), request.credentials)
            problem.unanswered[self.digest] = f"{request.line} got status {status}: {said[:300]}"
            return
        if not stored:
            self._recorder.store.add(call)
            problem.bought = True
        elif not grants_a_credential(stored):
            raise AskAgain(self.closed)  # another problem's reply came first, and is what replays
        self._answer(stored or call)

    def _answer(self, call: Call) -> Call:
        self.problem.samples.update(self._digests)
        self.problem.unanswered.pop(self.digest, None)
        self.problem.exchanges.append((self.request, call))
        return call


class _Patches:
    """The process's one set of patches, which stays while any recorder holds it."""

    def __init__(self) -> None:
        self._lock, self._stack, self._holders = threading.Lock(), ExitStack(), 0
        self.strays = 0
        """How many requests were stopped because no running problem could be found for them."""

    @contextmanager
    def held(self) -> Iterator[None]:
        from pytest_recprompt.cassettes.http.clients import intercepted  # vcrpy is slow to import

        with self._lock:
            if not self._holders:
                self._stack.enter_context(intercepted(self._ask))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._stack.close()

    def _ask(self, request: HttpRequest, is_async: bool) -> Response | _Exchange | None:
        try:
            problem = attribution.current_problem()
        except (Halt, RecpromptError):
            self.strays += 1
            raise
        if problem is None:
            return None
        assert isinstance(problem, ProblemRequests)
        return _Exchange(problem, request, is_async).begin()


_patches = _Patches()
