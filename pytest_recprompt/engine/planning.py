"""Sources that call nothing, and follow a prompt past its missing calls with made-up replies."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_recprompt.cassettes.calls import Call, MissingCallError, cost_of
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.engine.forecast import FILLER, Forecast, Totals
from pytest_recprompt.engine.previews import is_looping, made_up
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.ranges import Error, range_of
from pytest_recprompt.engine.recorded import Recorded
from pytest_recprompt.engine.solver import Solver
from pytest_recprompt.engine.sources import Request, Source, Store, Tokens
from pytest_recprompt.llm.batches.support import BATCH_SHARE, batch_provider
from pytest_recprompt.llm.completion import check_logprobs
from pytest_recprompt.llm.model import NoLogprobsError
from pytest_recprompt.scores.results import total_cost


@dataclass
class CellPlan:
    """What recording a cell would take."""

    name: str
    account: str
    calls: int = 0
    retries: int = 0
    """Those of the calls that are expected to follow an unreadable answer."""
    pending: int = 0
    """Those that a pending batch holds."""
    reused: int = 0
    input_tokens: float = 0
    output_tokens: float = 0
    cost: float | None = None
    cost_errors: list[Error] = field(default_factory=list)
    batch_cost: float | None = None
    """The ordinary cost, if it cannot be batched."""
    can_batch: bool = False
    is_guessed: bool = False
    """It has calls to buy, and none of its own users to learn from."""
    cut_short: int = 0
    """Problems that cannot be followed to their end without a real reply."""
    notice: str | None = None
    error: BaseException | None = None
    forecast: Forecast = field(default_factory=Forecast)

    def finish(self, solver: Solver) -> None:
        """Put tokens and a price on the calls that were counted."""
        if not self.forecast.calls:
            self.cost = self.batch_cost = 0.0
            return
        price, attempts = solver.budget_price(), 1
        if isinstance(solver, PromptSolver):
            attempts, self.can_batch = solver.prompt.attempts, bool(batch_provider(solver.model))

        def cost(totals: Totals) -> float | None:
            return cost_of(totals.billed_input * totals.cache, totals.billed_output, price)

        expected, extremes = self.forecast.totals(attempts)
        self.calls, self.retries = round(expected.calls), round(expected.retries)
        self.input_tokens, self.output_tokens = expected.input, expected.output
        self.cost = self.batch_cost = cost(expected)
        self.is_guessed, self.notice = self.forecast.is_guessed, solver.notice()
        if self.cost is None:
            return
        self.cost_errors = [
            (cause, self.cost - (cost(low) or 0), (cost(high) or 0) - self.cost)
            for cause, low, high in extremes
        ]
        if self.can_batch:  # a batch cannot count on the cache
            self.batch_cost = BATCH_SHARE * (cost(expected._replace(cache=1)) or 0)


def cost_range(plans: Sequence[CellPlan]) -> tuple[float, float] | None:
    """Return the range of these cells' cost, or None if a price is unknown."""
    if (cost := total_cost(plan.cost for plan in plans)) is None:
        return None
    return range_of(cost, (error for plan in plans for error in plan.cost_errors))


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
        self._made_up: list[Request | None] = []
        self._is_looping = self._has_logprobs = False
        plan.forecast = Forecast(path)

    def supply(self, request: Request, store: Store) -> None:
        if found := self._reuse and self._recorded.find(request):
            self._plan.reused += 1
            return store(found)
        if request.options and not self._has_logprobs:
            check_logprobs(request.model, request.settings)
            self._has_logprobs = True
        if is_looping(request, len(self._made_up)):
            self._is_looping = True
            raise MissingCallError
        if request.key in self._planned:
            self._made_up.append(None)
        else:
            self._made_up.append(request)
            estimator = self._plan.forecast.estimator = self._recorded.estimator(request.model)
            self._planned[request.key] = estimator.reply_size(request, self._path)
        # Made of its key, so that the turns after two different calls differ too.
        return store(made_up(request, request.key[:8].ljust(self._planned[request.key], FILLER)))

    def admit(self, tokens: Tokens) -> Callable[[Call | None], None]:
        """Count only the first: there is no making up an unknown service's response."""
        with self._counting:
            self._plan.forecast.add_unseen(tokens)
        raise MissingCallError

    def end_problem(self, error: Exception | None) -> bool:
        # Any other error may be a made-up reply's.
        if not self._made_up or isinstance(error, NoLogprobsError):
            super().end_problem(error)
        with self._counting:
            forecast, seen = self._plan.forecast, self._made_up[: 1 if self._is_looping else None]
            requests = [request for request in seen if request]
            self._plan.reused += len(seen) - len(requests)
            self._plan.pending += sum(map(self._recorded.is_pending, requests))
            if not (error and requests and forecast.add_like_recorded(requests[0])):
                forecast.add_problem(requests)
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
        if is_looping(request, self._calls):
            raise MissingCallError
        self._calls += 1
        turn = sum(message["role"] == "assistant" for message in request.messages)
        store(made_up(request, next(iter(self._replies[turn:]), "(a new reply)")))
