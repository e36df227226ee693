"""The rate limiter and the budget, which every paid call of a run must pass.

There is one, on the controller. Workers reach it by messages, so it takes and returns plain data,
and no method waits for long: the caller asks again.
"""

import itertools
import math
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

WAIT = "wait"
EVERY_MODEL = ""
OVER_BUDGET = "the budget does not cover the next call"

_LONGEST_WAIT = 0.2  # seconds


@dataclass
class Traffic:
    """The calls to one model, or of one ranker."""

    in_flight: int = 0
    not_before: float = 0.0
    bought: int = 0
    broken: int = 0
    """Requests that brought no reply, and may be billed all the same."""
    spent: float = 0.0
    dearest: float = 0.0
    estimated: int = 0
    """Calls that count at an estimate: they broke off, or came with no token counts."""
    unpriced: int = 0


class Charge(NamedTuple):
    """What became of a request."""

    answered: bool = False
    usd: float | None = 0.0
    """The cost, or None if it is unknown. What was reserved is then taken as spent."""
    is_estimate: bool = False


class BatchCost(NamedTuple):
    """The USD of calls in a batch."""

    expected: float
    reserved: float
    """What the budget sets aside for them, in case their replies are long."""


class _Permit(NamedTuple):
    worker: str
    model: str
    reserved: float
    is_priced: bool
    can_wait: bool


class Limiter:
    """Lets calls start within each model's limits and the run's budget, and adds up their cost."""

    def __init__(self, budget: float | None) -> None:
        self.budget = budget
        self.traffic: dict[str, Traffic] = defaultdict(Traffic)
        self.stops: dict[str, str] = {}
        """Why a model, or EVERY_MODEL, gets no more calls."""
        self.batches: dict[str, BatchCost] = {}
        """The pending batches, by their names."""
        self.had_batches = self.over_budget = False
        self.first_call = math.inf
        self.changed = threading.Condition()
        self._permits: dict[int, _Permit] = {}
        self._numbers = itertools.count(1)
        self._gone: set[str] = set()
        self._set_aside = 0.0

    @property
    def in_flight(self) -> int:
        return len(self._permits)

    def left(self) -> float:
        """Return the budget less what is spent, set aside, or reserved for batches."""
        with self.changed:
            spent = sum(traffic.spent for traffic in self.traffic.values())
            budget = math.inf if self.budget is None else self.budget - self._set_aside
            return budget - spent - sum(batch.reserved for batch in self.batches.values())

    def set_aside(self, usd: float) -> None:
        """Keep this much of the budget for later, and lift a stop that the last amount caused."""
        with self.changed:
            self._set_aside = usd
            if self.stops.get(EVERY_MODEL) == OVER_BUDGET:
                del self.stops[EVERY_MODEL]
                self.over_budget = False

    def acquire(
        self, worker: str, model: str, concurrency: int | None, interval: float, usd: float | None
    ) -> int | str:
        """Return a permit for a request that may cost `usd`, or WAIT, or why there is none.

        A ranker passes no `concurrency`. Its requests never wait for one another, since waiting
        could block the event loop that they run on.
        """
        deadline = time.monotonic() + _LONGEST_WAIT
        with self.changed:
            traffic = self.traffic[model]
            while (now := time.monotonic()) < deadline and worker not in self._gone:
                if reason := self.stops.get(model) or self.stops.get(EVERY_MODEL):
                    return reason
                reserved = max(usd or 0.0, traffic.dearest)
                permit = _Permit(worker, model, reserved, usd is not None, bool(concurrency))
                # Under a budget a model's first call goes alone, to show what one really costs.
                room = concurrency if traffic.bought or self.budget is None else 1
                has_room = not concurrency or traffic.in_flight < (room or 1)
                if has_room and now >= traffic.not_before and self._affords(permit):
                    traffic.in_flight += 1
                    traffic.not_before = now + interval
                    self.first_call = min(self.first_call, now)
                    self._permits[number := next(self._numbers)] = permit
                    return number
                if EVERY_MODEL not in self.stops:
                    wake = traffic.not_before if now < traffic.not_before else deadline
                    self.changed.wait(min(wake, deadline) - now)
            return WAIT

    def _affords(self, permit: _Permit) -> bool:
        if self.budget is None or not permit.reserved:
            return True
        held = [other for other in self._permits.values() if other.reserved]
        if round(sum(other.reserved for other in (*held, permit)) - self.left(), 12) <= 0:
            return True
        # Calls in flight may yet cost less than is reserved for them.
        if not any(permit.can_wait or other.can_wait for other in held):
            self.over_budget = True
            self.stop(EVERY_MODEL, OVER_BUDGET)
        return False

    def release(self, number: int, answered: bool, usd: float | None, is_estimate: bool) -> None:
        """Give a permit back, and charge its request. The arguments are a `Charge`'s fields."""
        with self.changed:
            if not (permit := self._permits.pop(number, None)):
                return  # it was abandoned
            self.traffic[permit.model].in_flight -= 1
            if usd is None and permit.is_priced:
                usd, is_estimate = permit.reserved, True
            self.charge(permit.model, answered, usd, is_estimate)

    def charge(self, model: str, answered: bool, usd: float | None, is_estimate: bool) -> None:
        with self.changed:
            self.first_call = min(self.first_call, time.monotonic())
            traffic = self.traffic[model]
            traffic.bought += answered
            traffic.broken += not answered and usd != 0
            if usd is None:
                traffic.unpriced += 1
            else:
                traffic.spent += usd
                traffic.dearest = max(traffic.dearest, usd)
                traffic.estimated += is_estimate
            self.changed.notify_all()

    def abandon(self, worker: str) -> None:
        """Give up a worker's calls in flight, which may have been billed."""
        with self.changed:
            self._gone.add(worker)
            for number in [n for n, permit in self._permits.items() if permit.worker == worker]:
                self.release(number, *Charge(usd=None))

    def pause(self, model: str, seconds: float) -> None:
        with self.changed:
            traffic = self.traffic[model]
            traffic.not_before = max(traffic.not_before, time.monotonic() + seconds)

    def stop(self, model: str, reason: str) -> bool:
        """Stop a model's calls. Return whether the caller is the first, and so tells the user."""
        with self.changed:
            first = model not in self.stops
            self.stops.setdefault(model, reason)
            self.changed.notify_all()
            return first

    def answers(self, model: str) -> int:
        with self.changed:
            return self.traffic[model].bought
