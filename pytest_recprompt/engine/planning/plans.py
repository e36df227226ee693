"""What recording a cell would buy: its missing calls are counted, and given tokens and a price.

A prompt is followed past a missing call with a made-up reply of the expected length.
"""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytest_recprompt.cassettes.calls import Call, MissingCallError, cost_of
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.planning.estimator import Estimator, Figure, Mean, Turn, size_of
from pytest_recprompt.engine.planning.previews import is_looping, made_up
from pytest_recprompt.engine.planning.recorded import Recorded
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.sources import Request, Source, Store, Tokens
from pytest_recprompt.llm.batches import BATCH_SHARE, batch_provider
from pytest_recprompt.llm.cache_marks import expected_use
from pytest_recprompt.llm.model import NoLogprobsError, Price
from pytest_recprompt.llm.prices import cache_factors, cache_premium, listed_id, shortest_cached
from pytest_recprompt.scores.results import total_cost

# Assumed, as a share of the mean: how much a reply's length varies, and how much a rate does.
_LENGTH_SPREAD, _RATE_SPREAD = 1.0, 0.25

_Error = tuple[Hashable, float, float]
"""A cause, and how much lower and higher it could make a cost."""


@dataclass
class CellPlan:
    """What recording a cell would take."""

    name: str
    account: str
    calls: int = 0
    retries: int = 0
    """How many of the calls are expected to follow an unreadable answer."""
    pending: int = 0
    """How many of the calls a pending batch holds."""
    reused: int = 0
    input_tokens: float = 0
    output_tokens: float = 0
    cost: float | None = 0.0
    cost_errors: list[_Error] = field(default_factory=list)
    batch_cost: float | None = 0.0
    """For a cell that cannot be batched, this is the ordinary cost."""
    can_batch: bool = False
    is_guessed: bool = False
    """It has calls to buy, and no recorded user to learn from."""
    cut_short: int = 0
    """How many problems cannot be followed to their end without a real reply."""
    notice: str | None = None
    error: BaseException | None = None


def plan_cells(jobs: Mapping[Job, Mode], recorded: Recorded) -> Iterator[CellPlan]:
    """Yield what recording each cell would buy, after the cells before it. Nothing is called."""
    planned: dict[str, int] = {}
    recorded.learn_from(jobs)
    for job, mode in jobs.items():
        name, solver = f"{job.settings.study}: {job.id}", job.solver
        plan = CellPlan(name, solver.account)
        try:
            tasks = recorded.datasets.problems(job).tasks
            if isinstance(solver, PromptSolver):
                CellPass(job, tasks, source := _PromptPlan(plan, job, mode, recorded, planned))
                source.price()
            elif solver.makes_calls:
                CellPass(job, tasks, _RankerPlan(plan, recorded.cassette(job, mode)))
                _price_ranker(plan, solver.budget_price())
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # users' code may exit, or skip its test
            plan = CellPlan(name, solver.account, error=error)
        yield plan


def cost_range(plans: Sequence[CellPlan]) -> tuple[float, float] | None:
    """Return the range of these cells' cost, or None if a price is unknown."""
    if (cost := total_cost(plan.cost for plan in plans)) is None:
        return None
    return range_of(cost, (error for plan in plans for error in plan.cost_errors))


def range_of(total: float, errors: Iterable[_Error]) -> tuple[float, float]:
    """Return the bounds of a sum. Errors of one cause add up; different causes are independent."""
    lower, higher = defaultdict[Hashable, float](float), defaultdict[Hashable, float](float)
    for cause, down, up in errors:
        lower[cause] += down
        higher[cause] += up
    # Several causes multiply, so as shares they cannot take the sum below zero.
    shares = (math.log(max(1 - down / total, 1e-9)) for down in lower.values() if down)
    return total * math.exp(-math.hypot(*shares)), total + math.hypot(*higher.values())


class _RankerPlan(Source):
    """Counts each problem's first missing request, as a service's response cannot be made up."""

    def __init__(self, plan: CellPlan, cassette: Cassette) -> None:
        super().__init__(cassette)
        self._plan, self._counting = plan, threading.Lock()

    def admit(self, tokens: Tokens) -> Callable[[Call | None], None]:
        with self._counting:
            self._plan.calls += 1
            self._plan.input_tokens += tokens[0]
            self._plan.output_tokens += tokens[1]
        raise MissingCallError


def _price_ranker(plan: CellPlan, price: Price | None) -> None:
    read, written = plan.input_tokens, plan.output_tokens
    plan.cost = plan.batch_cost = cost_of(read, written, price)
    plan.is_guessed = plan.calls > 0
    for name, cost, spread in [
        ("input", cost_of(read, 0, price), _RATE_SPREAD),
        ("output", cost_of(0, written, price), _LENGTH_SPREAD),
    ]:
        if cost:
            low, high = Mean(cost).bounds(spread, plan.calls)
            plan.cost_errors.append((name, cost - low, high - cost))


class _PromptPlan(Source):
    """Makes up the replies that a cell lacks, and counts their requests by turn and by price.

    A problem that cannot be followed has no turn. It counts as its first request, and is taken to
    go on like the recorded problems.
    """

    def __init__(
        self, plan: CellPlan, job: Job, mode: Mode, recorded: Recorded, planned: dict[str, int]
    ) -> None:
        super().__init__(recorded.cassette(job, mode))
        assert isinstance(job.solver, PromptSolver)
        self._plan, self._solver, self._path = plan, job.solver, job.cassette(recorded.cassettes)
        self._recorded, self._reuses = recorded, mode != "rewrite"
        self._pending = recorded.batches(job.solver.model.name).pending()
        self._planned = planned if self._reuses else {}
        """The size of the reply to each call that this cell or an earlier one will buy."""
        self._made_up: list[tuple[Request, Turn] | None] = []
        """The problem's missing calls so far, with None for each that another cell will buy."""
        self._is_looping = False
        self._problems = 0
        self._counts = Counter[tuple[Turn | None, Price | None]]()
        self._bytes = Counter[tuple[Turn | None, Price | None]]()
        self._cache_premium = 0.0  # bytes

    @cached_property
    def _estimator(self) -> Estimator:
        return self._recorded.estimator(self._solver.model, self._path)

    def supply(self, request: Request, store: Store) -> None:
        if found := self._reuses and self._recorded.find(request):
            self._plan.reused += 1
            return store(found)
        self._recorded.check_logprobs(request)
        if is_looping(request, len(self._made_up)):
            self._is_looping = True
            raise MissingCallError
        if (key := request.key) in self._planned:
            self._made_up.append(None)
        else:
            self._made_up.append((request, turn := Turn.of(request)))
            self._planned[key] = self._estimator.reply_size(turn)
        # It starts with its key, so that the turns after two different calls differ too.
        return store(made_up(request, key[:8].ljust(self._planned[key], "~")))

    def end_problem(self, error: Exception | None) -> bool:
        if not self._made_up or isinstance(error, NoLogprobsError):
            super().end_problem(error)  # any other error may be due to a made-up reply
            return False
        sure = self._made_up[:1] if self._is_looping else self._made_up
        self._made_up, self._is_looping = [], False
        requests = list(filter(None, sure))
        self._plan.reused += len(sure) - len(requests)
        for batch in self._pending:
            self._plan.pending += sum(request.key in batch.calls for request, _ in requests)
        self._problems += bool(requests)
        if error and requests and "problem calls" in self._estimator.measured:
            self._count(requests[0][0], None)
            return False
        self._plan.cut_short += bool(error)
        for request, turn in requests:
            self._count(request, turn)
        if len(requests) > 1 and (tokens := shortest_cached(self._solver.model)):
            sent = [(request.messages, request.settings) for request, _ in requests]
            use = expected_use(sent, tokens / self._estimator.tokens_per_byte.value)
            self._cache_premium += cache_premium(self._solver.model, *use)
        return False

    def _count(self, request: Request, turn: Turn | None) -> None:
        size = size_of(request.messages)
        price = self._solver.budget_price(size * self._estimator.tokens_per_byte.value)
        self._counts[turn, price] += 1
        self._bytes[turn, price] += size

    def price(self) -> None:
        """Put the expected totals in the plan, with the cost at each figure's two bounds."""
        if not self._counts:
            return
        plan, figures = self._plan, list(self._figures())
        usual = {figure: mean.value for figure, mean, _ in figures}
        calls, retries, plan.input_tokens, plan.output_tokens, cost = self._totals(usual, usual)
        plan.calls, plan.retries = round(calls), round(retries)
        plan.cost = plan.batch_cost = cost
        plan.is_guessed = not any(mean.users for _, mean, _ in figures)
        plan.notice = self._solver.notice()
        plan.can_batch = bool(batch_provider(self._solver.model))
        if cost is None:
            return

        def cost_with(figure: Figure, value: float) -> float:
            return self._totals(usual | {figure: value}, usual)[-1] or 0

        for figure, mean, (low, high) in figures:
            # What was assumed or borrowed is taken to be wrong in all cells alike.
            name = figure.name if isinstance(figure, Turn) else figure.split()[0]
            errors = cost - cost_with(figure, low), cost_with(figure, high) - cost
            plan.cost_errors.append(((name, mean.users and self._path), *errors))
        if plan.can_batch:  # a batch cannot count on the cache
            plan.batch_cost = BATCH_SHARE * cost_with("cache", 1)

    def _figures(self) -> Iterator[tuple[Figure, Mean, tuple[float, float]]]:
        """Yield each figure that the cost depends on, with its mean and its bounds."""
        estimator, solver = self._estimator, self._solver

        def bounded(
            figure: Figure, mean: Mean, spread: float, least: float = 0, most: float = math.inf
        ) -> tuple[Figure, Mean, tuple[float, float]]:
            low, value, high = (
                min(max(bound, least), most)
                for bound in sorted([mean.value, *mean.bounds(spread, self._problems)])
            )
            return figure, mean._replace(value=value), (low, high)

        yield bounded("tokens per byte", estimator.tokens_per_byte, _RATE_SPREAD)
        retries, most = estimator.mean("retries", 0), solver.prompt.attempts - 1
        retries = retries._replace(value=min(retries.value, most))
        yield "retries", retries, retries.count_bounds(most, self._problems)
        for turn in dict.fromkeys(turn for turn, _ in self._counts):
            if turn:
                mean = estimator.reply_tokens(turn)
                # A server may not keep to the limit.
                yield bounded(turn, mean, _LENGTH_SPREAD, most=max(turn.limit, mean.value))
            else:
                for name in "problem calls", "problem input", "problem output":
                    yield bounded(name, estimator.measured[name], _LENGTH_SPREAD)
        if solver.model.price is None:  # a declared price applies to all tokens
            expected = Mean(1 + self._cache_premium / self._bytes.total())
            read_rate, write_rate, _ = cache_factors(listed_id(solver.model))
            mean = estimator.measured.get("cache", expected)
            yield bounded("cache", mean, _RATE_SPREAD, read_rate, write_rate)

    def _totals(
        self, figures: Mapping[Figure, float], usual: Mapping[Figure, float]
    ) -> tuple[float, float, float, float, float | None]:
        """Return the calls, retries, input and output tokens and cost that these figures imply."""
        rows, costs = [], []
        spoken = [turn for turn in figures if isinstance(turn, Turn) and turn.name == "turn"]
        for (turn, price), count in self._counts.items():
            read = self._bytes[turn, price] * figures["tokens per byte"]
            if turn:
                retries = count * figures["retries"] if turn.name == "ranking" else 0
                calls = count + retries
                # A reply that is longer than the made-up one makes the later requests longer.
                earlier = (other for other in spoken if other.messages < turn.messages)
                longer = sum(figures[other] - usual[other] for other in earlier)
                read, written = calls * max(read / count + longer, 0), calls * figures[turn]
            else:
                calls, retries = count * figures["problem calls"], 0
                read, written = read * figures["problem input"], count * figures["problem output"]
            rows.append((calls, retries, read, written))
            costs.append(cost_of(read * figures.get("cache", 1), written, price))
        calls, retries, read, written = map(sum, zip(*rows, strict=True))
        return calls, retries, read, written, total_cost(costs)
