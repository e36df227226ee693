"""What all the cells of a recording run share, in whichever process they run."""

import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple, Self

from pytest_recprompt.cassettes.cache import Purchases
from pytest_recprompt.cassettes.rewrites import RewriteJournal
from pytest_recprompt.llm.limiter import Limiter

INTERRUPTED = "the run was stopped"


class Expected:
    """The calls that the run is estimated to buy, and what its user should know first."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.notices: list[str] = []
        self.has_begun = False
        self._lock = threading.Lock()

    def begin(self) -> bool:
        """Returns whether the caller is the first, and so the one to make the estimate."""
        with self._lock:
            is_first, self.has_begun = not self.has_begun, True
            return is_first

    def set(self, calls: dict[str, int], notices: list[str]) -> None:
        self.calls, self.notices = Counter(calls), notices


class Coordinator(NamedTuple):
    """The objects live on the controller. A worker has proxies, which pass plain data."""

    limiter: Limiter
    purchases: Purchases
    journal: RewriteJournal
    expected: Expected
    worker: str = "controller"

    @classmethod
    def start(cls, cassettes: Path, budget: float | None) -> Self:
        return cls(Limiter(budget), Purchases(), RewriteJournal(cassettes), Expected())

    def abandon(self, worker: str) -> None:
        """Give up a worker's calls in flight."""
        self.limiter.abandon(worker)
        self.purchases.abandon(worker)

    def calls_left(self) -> int:
        limiter = self.limiter
        with limiter.changed:
            bought = Counter({name: traffic.bought for name, traffic in limiter.traffic.items()})
            left = self.expected.calls - bought
            return sum(calls for name, calls in left.items() if name not in limiter.stops)
