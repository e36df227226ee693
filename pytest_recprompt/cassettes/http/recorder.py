"""Recording and replaying a ranker's HTTP requests, for one problem or several at once."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext
from typing import NamedTuple, Protocol

from pytest_recprompt.cassettes.calls import Call, MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.cassettes.http import attribution
from pytest_recprompt.cassettes.http.attribution import Halt, RunningProblem
from pytest_recprompt.cassettes.http.request import HttpRequest, estimated_tokens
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
from pytest_recprompt.llm.key import call_key
from pytest_recprompt.llm.secrets import redact, stand_in_keys

_QUIET = 0.2  # seconds with no halted request, after which stray threads are taken to have ended


class Sender(Protocol):
    """The engine's permission to send. It is thread-safe."""

    def admit(self, tokens: tuple[float, float]) -> Callable[[Call | None], None]:
        """Allow a request of about these input and output tokens, or raise.

        What it returns is called once: with the call, or with None when nothing was billed.
        """


class _Asked(NamedTuple):
    """A request, with the digest that it is stored under and all that it may be found under."""

    request: HttpRequest
    digest: bytes
    digests: list[bytes]


class HttpRecorder:
    """Answers one cell's requests from its store, and sends and stores those that it lacks.

    With `live` the run is recording, so a stored call that was redacted is sent again for its real
    credential.
    """

    def __init__(
        self, name: str, revision: str | None, store: Cassette, sender: Sender, *, live: bool
    ) -> None:
        self.name, self.revision = name, revision
        self.store, self.sender, self.live = store, sender, live
        self.lock = threading.RLock()
        self.in_flight: list[_SentRequest] = []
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
        self._prefix = prefix
        """The start of its samples' names, which sets the calls of each repeat apart."""
        self.recorder = recorder
        self.exchanges: list[tuple[HttpRequest, Call]] = []
        self.missing: list[HttpRequest] = []
        self.unanswered: dict[bytes, str] = {}
        """The reason why a request's last try got no answer, by the request's digest."""
        self.bought = False
        self._samples: Counter[bytes] = Counter()

    def ask(self, request: HttpRequest, is_async: bool) -> "Response | _SentRequest":
        """Return the stored response, or else the request, admitted for sending."""
        recorder = self.recorder
        digest = request.digest(recorder.name, recorder.revision)
        digests = request.digests(recorder.name, recorder.revision, live=recorder.live)
        asked = _Asked(request, digest, digests)
        with recorder.lock, self.halting():
            call = self.stored(digests)
            if call and not (recorder.live and grants_a_credential(call)):
                self.answered(asked, call)
                return to_response(call)
            if self.fault:
                self.missing.append(request)
                raise MissingCallError
            self.unanswered[digest] = f"{request.line} got no response"
            # A blocking client on an event loop cannot wait: the other request may need the loop.
            if not call and (is_async or not attribution.on_an_event_loop()):
                for other in recorder.in_flight:
                    if other.asked.digest == digest and other.problem is not self:
                        raise AskAgain(other.closed)
            sent = _SentRequest(self, asked, is_async)
            recorder.in_flight.append(sent)
        with self.halting():
            try:
                sent.admit()
            except BaseException as refusal:
                sent.close()
                with recorder.lock:
                    if call and isinstance(refusal, MissingCallError):  # play the masked response
                        self.answered(asked, call)
                        return to_response(call)
                self.unanswered.pop(digest, None)
                self.missing.append(request)
                raise
        return sent

    def next_key(self, digest: bytes) -> str:
        return call_key(digest, f"{self._prefix}{self._samples[digest] + 1}", 1)

    def stored(self, digests: list[bytes]) -> Call | None:
        """Return the stored answer to this problem's next request with one of these digests."""
        for digest in digests:
            while call := self.recorder.store.get(self.next_key(digest)):
                if not is_a_stored_outage(call):
                    return corrected(call)
                self._samples[digest] += 1
        return None

    def answered(self, asked: _Asked, call: Call) -> None:
        self._samples.update(asked.digests)
        self.unanswered.pop(asked.digest, None)
        self.exchanges.append((asked.request, call))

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


class _SentRequest:
    """A request on its way to the real service."""

    def __init__(self, problem: ProblemRequests, asked: _Asked, is_async: bool) -> None:
        self.problem, self.asked, self.is_async = problem, asked, is_async
        self.closed: Future[None] = Future()
        self._settle: Callable[[Call | None], None] = lambda call: None
        self._billed: Call | None = None

    def admit(self) -> None:
        self._settle = self.problem.recorder.sender.admit(estimated_tokens(self.asked.request))
        self._started = time.perf_counter()

    def receive(self, response: Response) -> None:
        latency = time.perf_counter() - self._started
        try:
            with self.problem.recorder.lock, self.problem.halting():
                self._store(response, latency)
        finally:
            self.close()

    def _store(self, response: Response, latency: float) -> None:
        problem, (request, digest, digests) = self.problem, self.asked
        stored, status = problem.stored(digests), response["status"]["code"]
        call = to_call(problem.next_key(digest), request, response, latency)
        fault = outage(request.method, status, response["body"]["string"].decode(errors="replace"))
        self._billed = call if fault is None or status < 300 else None
        if fault is not None:
            said = redact(masked_for_display("", fault), request.credentials)
            problem.unanswered[digest] = f"{request.line} got status {status}: {said[:300]}"
            return
        if not stored:
            problem.recorder.store.add(call)
            problem.bought = True
        elif not grants_a_credential(stored):
            raise AskAgain(self.closed)  # another problem's reply came first, and is what replays
        problem.answered(self.asked, stored or call)

    def close(self) -> None:
        """Tell the sender what was billed, once, and wake the problems that wait for this reply."""
        recorder = self.problem.recorder
        with recorder.lock:
            if self not in recorder.in_flight:
                return
            recorder.in_flight.remove(self)
        try:
            with self.problem.halting():
                self._settle(self._billed)
        finally:
            self.closed.set_result(None)


class _UnrecordedRequest:
    """A request from outside any ranker. It goes to the real service, and nothing is stored."""

    def receive(self, response: Response) -> None:
        pass

    def close(self) -> None:
        pass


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

    def _ask(
        self, request: HttpRequest, is_async: bool
    ) -> Response | _SentRequest | _UnrecordedRequest:
        try:
            problem = attribution.current_problem()
        except (Halt, RecpromptError):
            self.strays += 1
            raise
        if problem is None:
            return _UnrecordedRequest()
        assert isinstance(problem, ProblemRequests)
        return problem.ask(request, is_async)


_patches = _Patches()
