"""A cell's side of the dispatcher: waiting for its turn, and saying what a request cost."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pytest_recprompt.cassettes.cassette import CallCassette, DiskError
from pytest_recprompt.engine.recorder import MissingCallError
from pytest_recprompt.llm.dispatcher import EVERY_MODEL, WAIT, Dispatcher
from pytest_recprompt.llm.model import ModelError


class StoppedError(ModelError):
    """Buying has stopped, for a reason that is told in full elsewhere."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Not recorded: {reason}.")


@dataclass
class Charge:
    answered: int = 0
    usd: float | None = 0.0


@dataclass
class Tickets:
    dispatcher: Dispatcher
    worker: str
    cassette: CallCassette
    lane: str
    concurrency: int = 1
    requests_per_minute: float | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    """Once set, the cell's calls in flight are still stored, and no new one starts."""

    @contextmanager
    def one(self, estimate: float | None) -> Iterator[Charge]:
        """Send one request, and store its reply, inside this."""
        ticket, charge = None, Charge()
        try:
            self.cassette.hold_room()
            ticket = self._wait(estimate)
            if self.stop.is_set():
                raise MissingCallError
            yield charge
        except DiskError:
            self.dispatcher.stop(EVERY_MODEL, "replies cannot be stored")
            raise
        finally:
            if ticket:
                self.dispatcher.settle(ticket, charge.answered, charge.usd)

    def _wait(self, estimate: float | None) -> int | None:
        interval = 60 / self.requests_per_minute if self.requests_per_minute else 0.0
        while not self.stop.is_set():
            answer = self.dispatcher.admit(
                self.worker, self.lane, self.concurrency, interval, estimate
            )
            if isinstance(answer, int):
                return answer
            if answer != WAIT:
                raise StoppedError(answer)
        return None
