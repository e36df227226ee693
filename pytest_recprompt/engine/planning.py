"""Sources that call nothing, and follow a prompt past its missing calls with made-up replies."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from pytest_recprompt.cassettes.calls import Call, MissingCallError, cost_of
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.engine.recorded import Recorded
from pytest_recprompt.engine.solver import Solver
from pytest_recprompt.engine.sources import MADE_UP, Request, Source, Store, Tokens
from pytest_recprompt.llm.completion import check_logprobs
from pytest_recprompt.llm.model import NoLogprobsError

# A prompt that goes past one of these on a problem is taken to ask until it likes the reply.
_MOST_CALLS, _MOST_SAMPLES, _MOST_MESSAGES = 5000, 100, 200


@dataclass
class CellPlan:
    """What recording a cell would take."""

    name: str
    account: str
    calls: int = 0
    reused: int = 0
    input_tokens: float = 0
    output_tokens: float = 0
    cost: float | None = None
    cut_short: int = 0
    """Problems that cannot be followed to their end without a real reply."""
    notice: str | None = None
    error: BaseException | None = None

    def add(self, tokens: Tokens) -> None:
        self.calls += 1
        self.input_tokens += tokens[0]
        self.output_tokens += tokens[1]

    def finish(self, solver: Solver) -> None:
        """Put a price on the calls that were counted."""
        price = solver.budget_price() if self.calls else None
        self.cost = cost_of(self.input_tokens, self.output_tokens, price)
        self.notice = solver.notice() if self.calls else None


class PlanSource(Source):
    """Counts the calls that a cell lacks.

    `planned` has the reply size of each call that earlier cells will buy. A rewrite reuses nothing,
    and has None.
    """

    def __init__(
        self,
        cassette: Cassette,
        path: Path,
        plan: CellPlan,
        recorded: Recorded,
        planned: dict[str, int] | None,
    ) -> None:
        super().__init__(cassette)
        self._path, self._plan, self._recorded = path, plan, recorded
        self._reuse, self._planned = planned is not None, {} if planned is None else planned
        self._counting = threading.Lock()
        self._made_up: list[Tokens | None] = []
        self._is_looping = self._has_logprobs = False

    def supply(self, request: Request, store: Store) -> None:
        if found := self._reuse and self._recorded.find(request):
            self._plan.reused += 1
            return store(found)
        if request.options and not self._has_logprobs:
            check_logprobs(request.model, request.settings)
            self._has_logprobs = True
        if _is_looping(request, len(self._made_up)):
            self._is_looping = True
            raise MissingCallError
        if request.key in self._planned:
            self._made_up.append(None)
        else:
            estimator = self._recorded.estimator(request.model)
            self._made_up.append(estimator.tokens(request, self._path))
            self._planned[request.key] = estimator.reply_size(request, self._path)
        # Made of its key, so that the turns after two different calls differ too.
        return store(_made_up(request, request.key[:8].ljust(self._planned[request.key], "x")))

    def admit(self, tokens: Tokens) -> Callable[[Call | None], None]:
        """Count only the first: there is no making up an unknown service's response."""
        with self._counting:
            self._plan.add(tokens)
        raise MissingCallError

    def end_problem(self, error: Exception | None) -> bool:
        # Any other error may be a made-up reply's.
        if not self._made_up or isinstance(error, NoLogprobsError):
            super().end_problem(error)
        with self._counting:
            for tokens in self._made_up[: 1 if self._is_looping else None]:
                if tokens:
                    self._plan.add(tokens)
                else:
                    self._plan.reused += 1
            self._plan.cut_short += bool(error)
            self._made_up, self._is_looping = [], False
        return False


class HeaderSource(Source):
    """Replies as the header's conversation did at that turn, so that a diff shows only the edit."""

    def __init__(self, cassette: Cassette) -> None:
        super().__init__(cassette)
        messages = cassette.header.requests[-1] if cassette.header.requests else []
        self._replies = [one["content"] for one in messages if one["role"] == "assistant"]
        self._calls = 0

    def supply(self, request: Request, store: Store) -> None:
        if _is_looping(request, self._calls):
            raise MissingCallError
        self._calls += 1
        turn = sum(message["role"] == "assistant" for message in request.messages)
        store(_made_up(request, next(iter(self._replies[turn:]), "(a new reply)")))


def _is_looping(request: Request, calls: int) -> bool:
    is_long = len(request.messages) > _MOST_MESSAGES
    return is_long or request.sample > _MOST_SAMPLES or calls >= _MOST_CALLS


def _made_up(request: Request, text: str) -> Call:
    return Call(
        key=request.key,
        reply=text,
        input_tokens=None,
        output_tokens=None,
        finish_reason=MADE_UP,
        latency=0,
        price=None,
        last=request.is_ranking,
        logprobs=tuple((one, -Random(request.key + one).random()) for one in request.options),
    )
