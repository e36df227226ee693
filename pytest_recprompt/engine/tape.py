"""What vcrpy's stubs take for their cassette while a ranker runs.

vcrpy's own matches without the body, saves only on exit, and stores secrets and outages.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from vcr import patch
from vcr.filters import decode_response

from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.cassettes.cassette import CallCassette
from pytest_recprompt.cassettes.http.request import HttpRequest
from pytest_recprompt.cassettes.http.response import (
    Response,
    is_an_answer,
    to_call,
    to_response,
)
from pytest_recprompt.engine.meter import Meter
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.engine.recorder import MissingCallError
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.key import call_key
from pytest_recprompt.llm.secrets import redact

_QUIET = 0.2  # seconds


class Halt(BaseException):
    """Not an Exception, which an SDK would retry and a ranker might swallow."""


class Tape:
    custom_patches = ()
    write_protected = False  # a miss raises before the stubs ask
    _path = "recprompt"

    def __init__(self, ranker: Ranker, cassette: CallCassette) -> None:
        self._ranker, self._cassette = ranker, cassette
        self._lock = threading.RLock()
        self._halted = False
        self.begin_problem(None)

    def begin_problem(self, meter: Meter | None) -> None:
        """Without a meter, nothing is sent."""
        self.exchanges: list[tuple[HttpRequest, Call]] = []
        self.missing: list[HttpRequest] = []
        self.unanswered: dict[bytes, str] = {}
        self.fault: Exception | None = None
        self.bought = False
        self._meter = meter
        self._samples: Counter[bytes] = Counter()
        # By vcrpy's request, which its stubs may ask about twice.
        self._playing: dict[object, Call] = {}
        self._in_flight: dict[object, tuple[HttpRequest, float]] = {}

    @contextmanager
    def plugged_in(self) -> Iterator[None]:
        with ExitStack() as stack:
            for patcher in (*patch.CassettePatcherBuilder(self).build(), *_safe_for_threads()):
                stack.enter_context(patcher)
            stack.callback(self._wait_for_quiet)
            yield

    def _wait_for_quiet(self) -> None:
        """After a halt a thread pool may still hold requests, which would go out unrecorded."""
        asked = -1
        while self._halted and asked != (asked := len(self.missing) + len(self.exchanges)):
            time.sleep(_QUIET)

    def filter_request(self, request: Any) -> Any:
        return request

    def can_play_response_for(self, asked: Any) -> bool:
        with self._lock, self._halting():
            if asked in self._playing or asked in self._in_flight:
                return asked in self._playing
            request = HttpRequest.of(asked)
            digest, key = self._next_key(request)
            if key in self._cassette:
                call = self._cassette.play_response(key)
                if not (self._meter and call.http and call.http.redacted):
                    self._playing[asked] = call
                    self._note(digest, request, call)
                    return True
            if not self._meter or self.fault:
                self.missing.append(request)
                raise MissingCallError
            self._meter.admit([*(one for one, _ in self._in_flight.values()), request])
            self._in_flight[asked] = request, time.perf_counter()
            self.unanswered[digest] = f"{request.line} got no response"
            return False

    def play_response(self, asked: Any) -> Response:
        return to_response(self._playing[asked])

    def find_requests_with_most_matches(self, asked: Any) -> list[tuple[Any, None, None]]:
        """aiohttp's stub follows a redirect with this."""
        return [(asked, None, None)]

    def append(self, asked: Any, response: Response) -> None:
        with self._lock, self._halting():
            now = time.perf_counter()
            # aiohttp's stub adds the steps of a redirect without having asked about them.
            request, started = self._in_flight.pop(asked, (HttpRequest.of(asked), now))
            digest, key = self._next_key(request)
            response["body"].setdefault("string", b"")
            response = decode_response(response)
            if not is_an_answer(request, response):
                said = redact(
                    response["body"]["string"].decode(errors="replace"), request.credentials
                )
                status = response["status"]["code"]
                self.unanswered[digest] = f"{request.line} got status {status}: {said[:300]}"
                return
            call = to_call(key, request, response, now - started)
            if self._meter:
                self._meter.count(call)
            if key not in self._cassette:
                self._cassette.record(call)
                self.bought = True
            self.unanswered.pop(digest, None)
            self._note(digest, request, self._cassette.play_response(key))

    def _next_key(self, request: HttpRequest) -> tuple[bytes, str]:
        digest = request.digest(self._ranker.name, self._ranker._revision)
        return digest, call_key(digest, self._samples[digest] + 1, 1)

    def _note(self, digest: bytes, request: HttpRequest, call: Call) -> None:
        self._samples[digest] += 1
        self.exchanges.append((request, call))

    @contextmanager
    def _halting(self) -> Iterator[None]:
        try:
            yield
        except (MissingCallError, RecpromptError) as fault:
            self.fault, self._halted = self.fault or fault, True
            raise Halt from None


def _safe_for_threads() -> Iterator[Any]:
    """vcrpy lifts all its patches whenever it connects, and other threads' requests slip through.

    Only the standard library's client, and httplib2 on top of it, need theirs lifted.
    """
    every_patcher, force_reset, lock = patch.reset_patchers, patch.force_reset, threading.RLock()

    def needed_patchers() -> Iterator[Any]:
        return (p for p in every_patcher() if p.getter().__name__ in ("http.client", "httplib2"))

    @contextmanager
    def one_at_a_time() -> Iterator[None]:
        with lock, force_reset():
            yield

    yield mock.patch.multiple(patch, reset_patchers=needed_patchers, force_reset=one_at_a_time)
