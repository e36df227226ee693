"""Recording in batches: round after round, every call that the cells lack and can ask for yet."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, zip_longest
from time import sleep
from typing import NamedTuple

from pytest_recprompt.cassettes.batches import BatchFolder, pending_files
from pytest_recprompt.cassettes.calls import MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.cassettes.rewrites import adding_to
from pytest_recprompt.engine.batch_queue import BatchQueue, Order, Say, address
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.recorded import Recorded
from pytest_recprompt.engine.recording import StoppedError
from pytest_recprompt.engine.runner import NotRecordedError, Runner
from pytest_recprompt.engine.sources import Request, Source, Store
from pytest_recprompt.llm.batches.support import NoBatchesError, batch_provider
from pytest_recprompt.llm.completion import check_logprobs
from pytest_recprompt.llm.limiter import EVERY_MODEL, OVER_BUDGET, Limiter
from pytest_recprompt.text import listed

_FIRST_WAIT, _LONGEST_WAIT, _GROWTH = 0.25, 60, 1.5  # seconds between polls


class Batched(NamedTuple):
    """The cells that are not whole."""

    errors: dict[Job, BaseException]
    left: dict[Job, str]
    """Those that are left for an ordinary recording, with the reasons."""


def buy_in_batches(runner: Runner, jobs: Iterable[Job], say: Say) -> Batched:
    """Buy the calls that these cells lack, under the runner's budget, and wait for them all."""
    assert runner.coordinator
    limiter, batched = runner.coordinator.limiter, Batched({}, {})
    by_model: dict[str, dict[Job, PromptSolver]] = defaultdict(dict)
    for job in jobs:
        if isinstance(solver := job.solver, PromptSolver) and batch_provider(solver.model):
            by_model[solver.model.name][job] = solver
        elif solver.makes_calls:
            _leave(runner, job, batched)
    with ExitStack() as locks:
        buyers = []
        for name, own in sorted(by_model.items()):  # in one order, so that no two runs deadlock
            folder = BatchFolder(runner.cassettes, name)
            with _saying_if_slow(say, f"{name}: waiting for another run that buys its batches."):
                locks.enter_context(folder.lock())
            buyers += _buyers(runner, own, folder, limiter, say, batched)
        _run(buyers, say)
    for buyer in buyers:
        buyer.give_up(limiter)
    for reason in dict.fromkeys(batched.left.values()):
        cells = [job.id for job, one in batched.left.items() if one == reason]
        say(f"left for an ordinary recording, as {reason}: {listed(cells, 5)}.")
    for path in pending_files(runner.cassettes):
        say(f"{path} is still pending. A batch run with a cell of its model collects it.")
    return batched


def _run(buyers: list["_Buyer"], say: Say) -> None:
    wait, has_said = _FIRST_WAIT, False
    while True:
        for buyer in buyers:
            buyer.queue.poll()
        before = {batch.name for buyer in buyers for batch in buyer.queue.batches}
        has_more = [buyer.advance(buyers) for buyer in buyers]
        after = {batch.name for buyer in buyers for batch in buyer.queue.batches}
        if not after and not any(has_more):
            return
        if after and not has_said:
            has_said = True
            say("a batch can take a day. If you stop this run, the same command picks it up.")
        wait = _FIRST_WAIT if after - before else min(wait * _GROWTH, _LONGEST_WAIT)
        sleep(wait)


class _BatchSource(Source):
    """Copies the calls that other cells or ended batches have, and notes the others."""

    def __init__(self, cassette: Cassette, recorded: Recorded) -> None:
        super().__init__(cassette)
        self._recorded = recorded
        self.wanted: dict[str, Request] = {}
        self._has_logprobs = False

    def supply(self, request: Request, store: Store) -> None:
        if found := self._recorded.find(request):
            return store(found)
        if request.options and not self._has_logprobs:
            check_logprobs(request.model, request.settings)
            self._has_logprobs = True
        self.wanted[request.key] = request
        raise MissingCallError


class _Buyer:
    """Takes the cells of one model through their rounds."""

    def __init__(
        self, runner: Runner, queue: BatchQueue, folder: BatchFolder, batched: Batched
    ) -> None:
        self._runner, self.queue, self._folder, self._batched = runner, queue, folder, batched
        self.lacking: dict[Job, list[str]] = {}
        """The cells that are not whole yet, with the keys that they wait for."""
        self._has_begun = False
        self._gathered_at: object = None

    def advance(self, buyers: list["_Buyer"]) -> bool:
        """Begin a round if the last one is over. Returns whether it tried to submit anything."""
        assert self._runner.coordinator
        limiter, queue = self._runner.coordinator.limiter, self.queue
        # Only the end of some batch can bring a reply, or leave more of the budget.
        state = set(limiter.batches), limiter.left()
        if (queue.batches and self._has_begun) or state == self._gathered_at:
            return False
        self._has_begun, self._gathered_at = True, state
        held = {key for buyer in buyers for batch in buyer.queue.batches for key in batch.calls}
        wanted = self._orders(held | queue.failed.keys())
        if queue.error or EVERY_MODEL in limiter.stops:
            return False
        if orders := _affordable(wanted, limiter):
            self._gathered_at = None
            if len(orders) < (total := sum(map(len, wanted))):
                queue.say(
                    f"ordering {len(orders):,} of {total:,} calls first, so that long replies "
                    "cannot overrun the budget."
                )
            queue.submit(orders)
        return bool(orders)

    def give_up(self, limiter: Limiter) -> None:
        """Give each cell that is not whole its reason."""
        queue = self.queue
        for job, keys in self.lacking.items():
            error = next((queue.failed[key] for key in keys if key in queue.failed), None)
            error = error or queue.error
            if isinstance(error, NoBatchesError):
                self._batched.left[job] = str(error)
                continue
            if not error and EVERY_MODEL not in limiter.stops:
                limiter.over_budget = limiter.stop(EVERY_MODEL, OVER_BUDGET)
            self._batched.errors[job] = error or StoppedError(limiter.stops[EVERY_MODEL])

    def _orders(self, skipped: set[str]) -> list[list[Order]]:
        """Return the requests to buy, grouped by cell."""
        wanted, cassettes = self._gather(), self._runner.cassettes
        recorded = Recorded(cassettes)  # anew, so that the estimates learn from the last round
        recorded.cells |= self._runner.to_learn_from(self.lacking)
        orders = defaultdict(list)
        choices, most_choices = Counter[Job](), self.queue.most_choices()
        for key, (job, request) in wanted.items():
            choices[job] += bool(request.options)
            if key not in skipped and not (request.options and choices[job] > most_choices):
                estimator = recorded.estimator(request.model)
                orders[job].append(Order.of(request, estimator, job.cassette(cassettes)))
        return list(orders.values())

    def _gather(self) -> dict[str, tuple[Job, Request]]:
        """Store the replies that have come, and return the requests that follow from them."""
        runner, recorded = self._runner, Recorded(self._runner.cassettes)
        wanted: dict[str, tuple[Job, Request]] = {}
        stored: set[str] = set()
        for job in list(self.lacking):
            del self.lacking[job]
            try:
                tasks = runner.datasets.problems(job).tasks
                with adding_to(job.cassette(runner.cassettes)) as cassette:
                    done = CellPass(job, tasks, source := _BatchSource(cassette, recorded))
                    if not done.missing:
                        cassette.header = done.header()
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # users' code may exit, or skip its test
                self._batched.errors[job] = error
                continue
            stored.update(call.key for call in cassette.calls)
            if done.missing:
                self.lacking[job] = list(source.wanted)
                for key, request in source.wanted.items():
                    wanted.setdefault(key, (job, request))
        self._folder.drop_replies(stored)
        return wanted


def _affordable(cells: list[list[Order]], limiter: Limiter) -> list[Order]:
    """Return the orders whose reserves the budget covers, or else one order that may go alone."""
    # The cells take turns, so that each learns what its calls cost.
    in_turn = list(filter(None, chain.from_iterable(zip_longest(*cells))))
    left, covered = max(limiter.left(), 0), []
    for order in in_turn:
        if round(order.cost.reserved - left, 12) <= 0:
            covered.append(order)
            left -= order.cost.reserved
    if covered or limiter.batches:
        return covered
    dearest = max((traffic.dearest for traffic in limiter.traffic.values()), default=0.0)
    for order in in_turn:
        if order.may_go_alone and round(max(order.cost.expected, dearest) - left, 12) <= 0:
            return [order]
    return []


def _buyers(
    runner: Runner,
    jobs: dict[Job, PromptSolver],
    folder: BatchFolder,
    limiter: Limiter,
    say: Say,
    batched: Batched,
) -> list[_Buyer]:
    """One for each address that a model's name stands for, with the batches that it left."""
    buyers: dict[str, _Buyer] = {}
    for job, solver in jobs.items():
        if (place := address(solver.model)) not in buyers:
            buyers[place] = _Buyer(
                runner, BatchQueue(solver, folder, limiter, say), folder, batched
            )
        buyers[place].lacking[job] = []
    for batch in folder.pending():
        able = (one for one in buyers.values() if one.queue.provider == batch.provider)
        if buyer := buyers.get(batch.address) or next(able, None):
            buyer.queue.take_up(batch)
    return list(buyers.values())


def _leave(runner: Runner, job: Job, batched: Batched) -> None:
    if not isinstance(job.solver, PromptSolver):  # it is not run to see whether it lacks a call
        batched.left[job] = "a ranker makes its own requests"
        return
    try:
        runner.run(job, "none")
    except NotRecordedError:
        is_function = job.solver.model.call
        batched.left[job] = (
            "the model is a function" if is_function else "the provider's batches are not supported"
        )
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        batched.errors[job] = error


@contextmanager
def _saying_if_slow(say: Say, message: str) -> Iterator[None]:
    (timer := threading.Timer(1, say, [message])).start()
    try:
        yield
    finally:
        timer.cancel()
