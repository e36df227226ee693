"""What recording a cell would buy: its missing calls are counted, and given tokens and a price.

A prompt is followed past a missing call with a made-up reply of the expected length.
"""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_recprompt.cassettes.calls import Call, MissingCallError, cost_of
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.planning.estimator import Estimator, Figure, Mean, Turn, size_of
from pytest_recprompt.engine.planning.previews import is_looping, made_up
from pytest_recprompt.engine.planning.recorded import Recorded
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.solver import Solver
from pytest_recprompt.engine.sources import Request, Source, Store, Tokens
from pytest_recprompt.llm.batches import BATCH_SHARE, batch_provider
from pytest_recprompt.llm.cache_marks import expected_use
from pytest_recprompt.llm.completion import check_logprobs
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
        plan = CellPlan(f"{job.settings.study}: {job.id}", job.solver.account)
        try:
            tasks = recorded.datasets.problems(job).tasks
            source = _PlanSource(plan, job, mode, recorded, planned)
            if job.solver.makes_calls:
                CellPass(job, tasks, source)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # users' code may exit, or skip its test
            yield CellPlan(plan.name, plan.account, error=error)
            continue
        if source.missing.calls:
            source.missing.price(plan, source.path)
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


class _PlanSource(Source):
    """Makes up the replies that a cell lacks, and counts their requests problem by problem."""

    def __init__(
        self, plan: CellPlan, job: Job, mode: Mode, recorded: Recorded, planned: dict[str, int]
    ) -> None:
        super().__init__(recorded.cassette(job, mode))
        self.path, self.missing = job.cassette(recorded.cassettes), _MissingCalls(job.solver)
        self._plan, self._recorded, self._reuses = plan, recorded, mode != "rewrite"
        self._planned = planned if self._reuses else {}
        """The size of the reply to each call that this cell or an earlier one will buy."""
        self._counting = threading.Lock()
        self._made_up: list[tuple[Request, Turn] | None] = []
        """The problem's missing calls so far, with None for each that another cell will buy."""
        self._is_looping = self._has_logprobs = False

    def supply(self, request: Request, store: Store) -> None:
        model, key = request.model, request.key
        if found := self._reuses and self._recorded.calls(model).get(key):
            self._plan.reused += 1
            return store(found)
        if request.options and not self._has_logprobs:
            check_logprobs(model, request.settings)
            self._has_logprobs = True
        if is_looping(request, len(self._made_up)):
            self._is_looping = True
            raise MissingCallError
        if key in self._planned:
            self._made_up.append(None)
        else:
            self._made_up.append((request, turn := Turn.of(request)))
            estimator = self.missing.estimator or self._recorded.estimator(model, self.path)
            self.missing.estimator, self._planned[key] = estimator, estimator.reply_size(turn)
        # It starts with its key, so that the turns after two different calls differ too.
        return store(made_up(request, key[:8].ljust(self._planned[key], "~")))

    def admit(self, tokens: Tokens) -> Callable[[Call | None], None]:
        """Count a ranker's first missing request. A service's response cannot be made up."""
        with self._counting:
            self.missing.add_ranker_request(tokens)
        raise MissingCallError

    def end_problem(self, error: Exception | None) -> bool:
        if not self._made_up or isinstance(error, NoLogprobsError):
            super().end_problem(error)  # any other error may be due to a made-up reply
        if self._made_up:
            sure = self._made_up[:1] if self._is_looping else self._made_up
            requests = list(filter(None, sure))
            self._plan.reused += len(sure) - len(requests)
            self._plan.pending += sum(self._recorded.is_pending(request) for request, _ in requests)
            if not (error and requests and self.missing.add_usual_problem(requests[0][0])):
                self.missing.add_problem(requests)
                self._plan.cut_short += bool(error)
            self._made_up, self._is_looping = [], False
        return False


class _Totals(NamedTuple):
    calls: float
    retries: float
    input_tokens: float
    output_tokens: float
    cost: float | None


class _MissingCalls:
    """The number and the bytes of a cell's missing requests, by their turn and their price.

    A problem that cannot be followed has no turn. It counts as its first request, and is taken to
    go on like the recorded problems.
    """

    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        self.estimator: Estimator | None = None
        self.calls = self._problems = 0
        self._counts = Counter[tuple[Turn | None, Price | None]]()
        self._bytes = Counter[tuple[Turn | None, Price | None]]()
        self._cache_premium = 0.0  # bytes
        self._ranker_tokens: Tokens = 0, 0

    def add_problem(self, requests: Sequence[tuple[Request, Turn]]) -> None:
        self._problems += bool(requests)
        for request, turn in requests:
            self._add(request, turn)
        if len(requests) > 1 and (tokens := shortest_cached(model := requests[0][0].model)):
            assert self.estimator
            sent = [(request.messages, request.settings) for request, _ in requests]
            use = expected_use(sent, tokens / self.estimator.tokens_per_byte.value)
            self._cache_premium += cache_premium(model, *use)

    def add_usual_problem(self, first: Request) -> bool:
        """Count a problem like the recorded ones. Return False if none has been recorded."""
        if not (self.estimator and "problem calls" in self.estimator.measured):
            return False
        self._problems += 1
        self._add(first, None)
        return True

    def add_ranker_request(self, tokens: Tokens) -> None:
        self.calls += 1
        self._ranker_tokens = self._ranker_tokens[0] + tokens[0], self._ranker_tokens[1] + tokens[1]

    def _add(self, request: Request, turn: Turn | None) -> None:
        assert self.estimator
        size = size_of(request.messages)
        price = self._solver.budget_price(size * self.estimator.tokens_per_byte.value)
        self.calls += 1
        self._counts[turn, price] += 1
        self._bytes[turn, price] += size

    def price(self, plan: CellPlan, path: Path) -> None:
        """Put the expected totals in the plan, with the cost at each figure's two bounds."""
        figures = list(self._figures())
        usual = {figure: mean.value for figure, mean, _ in figures}
        calls, retries, plan.input_tokens, plan.output_tokens, cost = self._totals(usual, usual)
        plan.calls, plan.retries = round(calls), round(retries)
        plan.cost = plan.batch_cost = cost
        plan.is_guessed = not any(mean.users for _, mean, _ in figures)
        plan.notice, solver = self._solver.notice(), self._solver
        plan.can_batch = isinstance(solver, PromptSolver) and bool(batch_provider(solver.model))
        if cost is None:
            return

        def cost_with(figure: Figure, value: float) -> float:
            return self._totals(usual | {figure: value}, usual).cost or 0

        for figure, mean, (low, high) in figures:
            # What was assumed or borrowed is taken to be wrong in all cells alike.
            name = figure.name if isinstance(figure, Turn) else figure.split()[0]
            errors = cost - cost_with(figure, low), cost_with(figure, high) - cost
            plan.cost_errors.append(((name, mean.users and path), *errors))
        if plan.can_batch:  # a batch cannot count on the cache
            plan.batch_cost = BATCH_SHARE * cost_with("cache", 1)

    def _figures(self) -> Iterator[tuple[Figure, Mean, tuple[float, float]]]:
        """Yield each figure that the cost depends on, with its mean and its bounds."""
        estimator, solver, coming = self.estimator, self._solver, self._problems or self.calls

        def bounded(
            figure: Figure, mean: Mean, spread: float, least: float = 0, most: float = math.inf
        ) -> tuple[Figure, Mean, tuple[float, float]]:
            low, value, high = (
                min(max(bound, least), most)
                for bound in sorted([mean.value, *mean.bounds(spread, coming)])
            )
            return figure, mean._replace(value=value), (low, high)

        if not (estimator and isinstance(solver, PromptSolver)):
            yield bounded("input", Mean(self._ranker_tokens[0]), _RATE_SPREAD)
            yield bounded("output", Mean(self._ranker_tokens[1]), _LENGTH_SPREAD)
            return
        yield bounded("tokens per byte", estimator.tokens_per_byte, _RATE_SPREAD)
        retries, most = estimator.retries(), solver.prompt.attempts - 1
        retries = retries._replace(value=min(retries.value, most))
        yield "retries", retries, retries.count_bounds(most, coming)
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

    def _totals(self, figures: Mapping[Figure, float], usual: Mapping[Figure, float]) -> _Totals:
        if not self.estimator:
            tokens = figures["input"], figures["output"]
            return _Totals(self.calls, 0, *tokens, cost_of(*tokens, self._solver.budget_price()))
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
        return _Totals(calls, retries, read, written, total_cost(costs))
