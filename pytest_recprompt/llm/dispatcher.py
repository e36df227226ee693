"""The one place where a run's calls are let through: budget, concurrency, pace and stops.

It lives on the controller. Workers reach it by messages, so it takes and returns plain data, and
no method waits for long: the caller asks again.
"""

import itertools
import math
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

WAIT, YOURS = "wait", "yours"
EVERY_MODEL = ""

_PATIENCE = 0.2


@dataclass
class Lane:
    """One model's traffic."""

    in_flight: int = 0
    not_before: float = 0.0
    bought: int = 0
    spent: float = 0.0
    dearest: float = 0.0
    guessed: int = 0
    """Calls that count at their estimate: they timed out, or came with no token counts."""
    unpriced: int = 0

    @property
    def is_used(self) -> bool:
        return bool(self.bought or self.guessed or self.unpriced)


class _Ticket(NamedTuple):
    worker: str
    model: str
    reserved: float | None


class Dispatcher:
    def __init__(self, budget: float | None) -> None:
        self.budget = budget
        self.lanes: dict[str, Lane] = defaultdict(Lane)
        self.stops: dict[str, str] = {}
        """Why a model, or EVERY_MODEL, gets no more calls."""
        self.over_budget = False
        self.reused = 0
        self.has_forecast = False
        self.first_call = math.inf
        self.changed = threading.Condition()
        self._tickets: dict[int, _Ticket] = {}
        self._numbers = itertools.count(1)
        self._claims: dict[str, str] = {}
        self._calls: dict[str, dict[str, Any]] = {}
        self._gone: set[str] = set()
        self._expected: Counter[str] = Counter()

    @property
    def spent(self) -> float:
        return sum(lane.spent for lane in self.lanes.values())

    @property
    def in_flight(self) -> int:
        return len(self._tickets)

    @property
    def calls_left(self) -> int:
        return sum(
            max(0, calls - self.lanes.get(model, Lane()).bought)
            for model, calls in self._expected.items()
            if model not in self.stops
        )

    def claim(self, worker: str, key: str) -> dict[str, Any] | str:
        """The call if this run has bought it, else whether this worker is the one to buy it."""
        with self.changed:
            if not self.changed.wait_for(lambda: key not in self._claims, _PATIENCE):
                return WAIT
            if key in self._calls:
                return self._calls[key]
            if worker not in self._gone:
                self._claims[key] = worker
            return YOURS

    def release(self, key: str, call: dict[str, Any] | None) -> None:
        with self.changed:
            del self._claims[key]
            if call:
                self._calls[key] = call
            self.changed.notify_all()

    def admit(
        self, worker: str, model: str, concurrency: int, interval: float, estimate: float | None
    ) -> int | str:
        """A ticket for one request, or WAIT, or why there will be none."""
        deadline = time.monotonic() + _PATIENCE
        with self.changed:
            lane = self.lanes[model]
            while (now := time.monotonic()) < deadline and worker not in self._gone:
                if reason := self.stops.get(model) or self.stops.get(EVERY_MODEL):
                    return reason
                reserved = None if estimate is None else max(estimate, lane.dearest)
                # Under a budget a model's first call goes alone, to show what one really costs.
                room = concurrency if lane.bought or self.budget is None else 1
                if lane.in_flight < room and now >= lane.not_before and self._affords(reserved):
                    lane.in_flight += 1
                    lane.not_before = now + interval
                    self.first_call = min(self.first_call, now)
                    self._tickets[ticket := next(self._numbers)] = _Ticket(worker, model, reserved)
                    return ticket
                wake = lane.not_before if now < lane.not_before else deadline
                self.changed.wait(min(wake, deadline) - now)
            return WAIT

    def _affords(self, reserved: float | None) -> bool:
        if self.budget is None or not reserved:
            return True
        held = sum(ticket.reserved or 0 for ticket in self._tickets.values())
        if round(self.spent + held + reserved, 12) <= self.budget:
            return True
        if not held:  # else the calls in flight may yet cost less than is held for them
            self.over_budget = True
            self.stop(EVERY_MODEL, "the budget does not cover the next call")
        return False

    def settle(self, ticket: int, answered: int, usd: float | None) -> None:
        """Close a ticket. A cost that is not known counts at its estimate."""
        with self.changed:
            _, model, reserved = self._tickets.pop(ticket)
            lane = self.lanes[model]
            lane.in_flight -= 1
            lane.bought += answered
            if usd is not None:
                lane.spent, lane.dearest = lane.spent + usd, max(lane.dearest, usd)
            elif reserved is not None:
                lane.spent, lane.guessed = lane.spent + reserved, lane.guessed + 1
            else:
                lane.unpriced += 1
            self.changed.notify_all()

    def abandon(self, worker: str) -> None:
        """A worker is gone, and its calls in flight may have been billed."""
        with self.changed:
            self._gone.add(worker)
            for ticket in [number for number, one in self._tickets.items() if one.worker == worker]:
                self.settle(ticket, False, None)
            for key in [key for key, owner in self._claims.items() if owner == worker]:
                self.release(key, None)

    def pause(self, model: str, seconds: float) -> None:
        with self.changed:
            lane = self.lanes[model]
            lane.not_before = max(lane.not_before, time.monotonic() + seconds)

    def stop(self, model: str, reason: str) -> bool:
        """Whether this is the first to stop the model, and so the one to tell the user."""
        with self.changed:
            first = model not in self.stops
            self.stops.setdefault(model, reason)
            self.changed.notify_all()
            return first

    def answers(self, model: str) -> int:
        with self.changed:
            return self.lanes[model].bought

    def count_reuse(self) -> None:
        with self.changed:
            self.reused += 1

    def wants_forecast(self) -> bool:
        with self.changed:
            wanted, self.has_forecast = not self.has_forecast, True
            return wanted

    def expect(self, calls: dict[str, int]) -> None:
        with self.changed:
            self._expected.update(calls)
