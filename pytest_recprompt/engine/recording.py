"""Recording: a missing call is copied from another cell, or else bought within the budget."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from pytest_recprompt.cassettes.cache import YOURS, Purchases
from pytest_recprompt.cassettes.calls import Call, MissingCallError, cost_of
from pytest_recprompt.cassettes.cassette import DiskError, WritableCassette
from pytest_recprompt.cassettes.http.usage import reply_text
from pytest_recprompt.cassettes.rewrites import RewriteJournal, adding_to, rewriting
from pytest_recprompt.engine.datasets import Problems
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.planning.estimator import text_tokens
from pytest_recprompt.engine.planning.recorded import Recorded
from pytest_recprompt.engine.prompt_cache import cache_marks
from pytest_recprompt.engine.solver import Solver
from pytest_recprompt.engine.sources import Request, Source, StoppedError, Store, Tokens
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.completion import completer
from pytest_recprompt.llm.faults import RefusedDefaultsError
from pytest_recprompt.llm.limiter import EVERY_MODEL, WAIT, Charge, Limiter
from pytest_recprompt.llm.logprobs import of_options
from pytest_recprompt.llm.model import (
    Completion,
    FatalError,
    Model,
    ModelError,
    NoLogprobsError,
    OutageError,
)

INTERRUPTED = "the run was stopped"

# A model that has never answered is more likely misaddressed than busy.
_RETRIES, _RETRIES_BEFORE_ANY_ANSWER = 10, 4


class Expected:
    """The calls that the run is estimated to buy, and what its user should know first."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.notices: list[str] = []
        self.has_begun = False
        self._lock = threading.Lock()

    def begin(self) -> bool:
        """Return whether the caller is the first, and so the one to make the estimate."""
        with self._lock:
            is_first, self.has_begun = not self.has_begun, True
            return is_first

    def set(self, calls: dict[str, int], notices: list[str]) -> None:
        self.calls, self.notices = Counter(calls), notices


class Coordinator(NamedTuple):
    """What all the cells of a recording run share, in whichever process they run.

    Under xdist the objects live on the controller, and a worker has proxies of them.
    """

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

    def interrupt(self) -> None:
        """Let no more calls start, as after Ctrl-C."""
        self.limiter.stop(EVERY_MODEL, INTERRUPTED)

    def calls_left(self) -> int:
        limiter = self.limiter
        with limiter.changed:
            bought = Counter({name: traffic.bought for name, traffic in limiter.traffic.items()})
            left = self.expected.calls - bought
            return sum(calls for name, calls in left.items() if name not in limiter.stops)


def record(
    job: Job,
    problems: Problems,
    path: Path,
    coordinator: Coordinator,
    recorded: Recorded,
    *,
    is_rewrite: bool,
) -> CellPass:
    """Rank a cell's problems, and store the calls that the cassette at `path` lacks."""
    opened = (
        rewriting(path, coordinator.journal, keep_rest=bool(problems.left_out))
        if is_rewrite
        else adding_to(path)
    )
    with opened as cassette:
        source = RecordSource(cassette, job.solver, coordinator, recorded, reuse=not is_rewrite)
        if (done := CellPass(job, problems.tasks, source)).missing:
            raise StoppedError("an error stopped this cell, and its own code hid that")
        cassette.header = done.header()
    return done


class RecordSource(Source):
    """Supplies a missing call by buying it. With `reuse`, it first looks in all other cells."""

    is_live = True
    cassette: WritableCassette

    def __init__(
        self,
        cassette: WritableCassette,
        solver: Solver,
        coordinator: Coordinator,
        recorded: Recorded,
        *,
        reuse: bool,
    ) -> None:
        super().__init__(cassette)
        self._solver, self._recorded, self._reuse = solver, recorded, reuse
        self._limiter, self._purchases = coordinator.limiter, coordinator.purchases
        self._account, self._worker = solver.account, coordinator.worker

    def supply(self, request: Request, store: Store) -> None:
        with self._stopping_on_error():
            if not self._reuse:
                self._buy(request, store)
            elif found := self._recorded.find(request) or self._claim(request.key):
                store(found)
                self._purchases.count_reuse()
            else:
                self._buy_for_all(request, store)

    def admit(self, tokens: Tokens) -> Callable[[Call | None], None]:
        with self._stopping_on_error():
            permit = self._acquire(tokens, concurrency=None)
        return lambda call: self._limiter.release(permit, *charge_for(self._solver, call, tokens))

    def end_problem(self, error: Exception | None) -> bool:
        with self._stopping_on_error():
            return super().end_problem(error)

    def interrupt(self) -> None:
        self._limiter.stop(EVERY_MODEL, INTERRUPTED)

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.stop.set()
            if isinstance(error, DiskError):
                self._limiter.stop(EVERY_MODEL, "replies cannot be stored")
            raise

    def _claim(self, key: str) -> Call | None:
        """Return the call if another cell has bought it. If one is buying it, this waits."""
        while not self.stop.is_set():
            answer = self._purchases.claim(self._worker, key)
            if answer == YOURS:
                return None
            if isinstance(answer, dict):
                return msgspec.convert(answer, Call)
        raise MissingCallError

    def _buy_for_all(self, request: Request, store: Store) -> None:
        """Buy a claimed call, unless another run has, and pass it on to those who wait for it."""
        bought: dict[str, Any] | None = None

        def share_and_store(call: Call) -> None:
            nonlocal bought
            bought = msgspec.to_builtins(call)
            store(call)

        try:
            with self._recorded.calls(request.model.name).claim(request.key) as from_another_run:
                if from_another_run:
                    share_and_store(from_another_run)
                    self._purchases.count_reuse()
                else:
                    self._buy(request, share_and_store)
        finally:
            self._purchases.release(request.key, bought)

    def _buy(self, request: Request, store: Store) -> None:
        """Buy a call, trying again after each outage for as long as its model allows."""
        import tenacity  # replay needs none

        self._refuse_if_pending(request)
        answers_at_failures: list[int] = []
        backoff = tenacity.wait_random_exponential(multiplier=0.5, max=30, min=0.25)

        def gives_up(state: tenacity.RetryCallState) -> bool:
            if state.outcome and isinstance(state.outcome.exception(), RefusedDefaultsError):
                return False
            answers_at_failures.append(answers := self._limiter.answers(self._account))
            retries = request.model.max_retries
            if retries is None:
                retries = _RETRIES if answers else _RETRIES_BEFORE_ANY_ANSWER
            return len(answers_at_failures) > retries

        def wait(state: tenacity.RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            # The limiter holds the whole model back for as long as the provider asks.
            asked = isinstance(error, OutageError) and error.retry_after is not None
            return 0 if asked else backoff(state)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OutageError),
            stop=gives_up,
            wait=wait,
            sleep=tenacity.sleep_using_event(self.stop),
            reraise=True,
        )
        try:
            with cache_marks(request) as marked:
                retrying(self._attempt, marked, store)
        except OutageError as error:
            # If other calls got through meanwhile, the fault is this one's and not the model's.
            if len(answers_at_failures) > 1 and len(set(answers_at_failures)) == 1:
                raise self._stopping_the_model(request.model, error) from None
            raise

    def _refuse_if_pending(self, request: Request) -> None:
        folder = self._recorded.batches(request.model.name)
        for batch in folder.pending():
            if request.key in batch.calls:
                raise RecpromptError(
                    "A pending batch holds calls of this cell, so they are not bought again. "
                    "Collect it with --recprompt-batch or batch=True. To give it up, delete "
                    f"{folder.path(batch)}."
                )

    def _attempt(self, request: Request, store: Store) -> None:
        """Make one request under a permit, store its reply, and charge whatever it cost."""
        model = request.model
        # Before the permit: held for the seconds that litellm takes to load, it stalls the others.
        complete = completer(model)
        estimate = self._recorded.estimator(model, self.cassette.path).tokens(request)
        permit = self._acquire(estimate, model.concurrency, model.requests_per_minute)
        charge = Charge()
        try:
            completion = complete(model, request.messages, request.settings)
            call = to_call(request.key, completion)
            charge = charge_for(self._solver, call, estimate)
            call = stored_form(call, completion, model, request.options)
            with self._stopping_on_error():
                store(call)
        except FatalError as error:
            raise self._stopping_the_model(model, error) from None
        except OutageError as error:
            if error.billed:
                charge = Charge(usd=error.tokens and budget_cost(self._solver, error.tokens))
            self._limiter.pause(self._account, error.retry_after or 0.0)
            raise
        except BaseException:
            self.stop.set()  # before the permit goes to the next problem
            raise
        finally:
            self._limiter.release(permit, *charge)

    def _acquire(self, tokens: Tokens, concurrency: int | None, pace: float | None = None) -> int:
        """Wait for the limiter's permit, or raise if the cell or the run stops first."""
        self.cassette.reserve_space()
        usd, interval = budget_cost(self._solver, tokens), 60 / pace if pace else 0.0
        while not self.stop.is_set():
            answer = self._limiter.acquire(self._worker, self._account, concurrency, interval, usd)
            if isinstance(answer, int) and not self.stop.is_set():
                return answer
            if isinstance(answer, int):
                self._limiter.release(answer, *Charge())
            elif answer != WAIT:
                raise StoppedError(answer)
        raise MissingCallError

    def _stopping_the_model(self, model: Model, error: ModelError) -> ModelError:
        """Stop the model's calls, and return the error to raise. Only one cell tells the cause."""
        reason = f"the model {model.name!r} was stopped by the error in another cell"
        if not self._limiter.stop(self._account, reason):
            return StoppedError(reason)
        if isinstance(error, NoLogprobsError):  # by its class, nobody is advised to try again
            return error
        return ModelError(f"{error}\nThis run makes no more calls to this model.")


def to_call(key: str, completion: Completion) -> Call:
    """Return a reply as a call at the price that was billed, which is what a budget counts."""
    fields: dict[str, Any] = vars(completion.reply) | {"logprobs": None}
    text, latency = fields.pop("text"), completion.latency and round(completion.latency, 3)
    return Call(key=key, reply=text, latency=latency, price=completion.billed_price, **fields)


def stored_form(call: Call, completion: Completion, model: Model, options: Sequence[str]) -> Call:
    """Return the call with the declared price, and with the logprobs of a `chat.choose`."""
    if options:
        # One token was asked for, so the reply was not cut off.
        reason = "stop" if call.finish_reason == "length" else call.finish_reason
        call = replace(
            call, logprobs=of_options(model, completion.reply, options), finish_reason=reason
        )
    return replace(call, price=model.price or completion.price)


def budget_cost(solver: Solver, tokens: Tokens) -> float | None:
    """Return what a budget counts for a call that is only known by its tokens."""
    return cost_of(*tokens, solver.budget_price(tokens[0]))


def charge_for(solver: Solver, call: Call | None, estimate: Tokens) -> Charge:
    """Return what a call takes from the budget: the higher of its declared and listed cost."""
    if call is None:
        return Charge()
    if solver.price == (0, 0):  # it is declared free, whatever its host usually asks
        return Charge(True)
    costs = [cost for cost in map(call.cost, (solver.price, None)) if cost is not None]
    if costs:
        return Charge(True, max(costs))
    # The estimate stands where it is higher, as reasoning is billed and not shown.
    text = reply_text(call.reply) if call.http else call.reply
    output = call.output_tokens or max(text_tokens(text), estimate[1])
    usd = budget_cost(solver, (call.input_tokens or estimate[0], output))
    return Charge(True, usd, is_estimate=True)
