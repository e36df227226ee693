"""Recording in rounds of batches. A round buys the calls that depend on no missing reply."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path
from time import sleep

from pytest_recprompt.cassettes.batches import BatchFolder, pending_files
from pytest_recprompt.cassettes.calls import MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.cassettes.rewrites import adding_to
from pytest_recprompt.engine.batching.queue import BatchQueue, Order, Say, address
from pytest_recprompt.engine.datasets import Datasets
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.loop import CellPass, replay
from pytest_recprompt.engine.planning.recorded import Recorded
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.sources import NotRecordedError, Request, Source, StoppedError, Store
from pytest_recprompt.llm.batches import NoBatchesError, batch_provider
from pytest_recprompt.llm.completion import check_logprobs
from pytest_recprompt.llm.limiter import EVERY_MODEL, OVER_BUDGET, Limiter
from pytest_recprompt.text import listed

_FIRST_WAIT, _LONGEST_WAIT, _GROWTH = 0.25, 60, 1.5  # seconds between polls


@dataclass
class BatchRecording:
    """Buys the calls that some cells lack, under the limiter's budget, and waits for them all."""

    cassettes: Path
    datasets: Datasets
    limiter: Limiter
    say: Say
    errors: dict[Job, BaseException] = field(default_factory=dict)
    """The error of each cell that could not be recorded in full."""
    left: dict[Job, str] = field(default_factory=dict)
    """Why each cell that needs an ordinary recording cannot go in a batch."""

    def buy(self, jobs: Iterable[Job]) -> None:
        by_model: dict[str, dict[Job, PromptSolver]] = defaultdict(dict)
        for job in jobs:
            if isinstance(solver := job.solver, PromptSolver) and batch_provider(solver.model):
                by_model[solver.model.name][job] = solver
            elif solver.makes_calls:
                self._leave(job)
        with ExitStack() as locks:
            buyers = []
            for name in sorted(by_model):  # in one order, so that no two runs deadlock
                folder = BatchFolder(self.cassettes, name)
                waiting = f"{name}: waiting for another run that buys its batches."
                with _saying_if_slow(self.say, waiting):
                    locks.enter_context(folder.lock())
                buyers += self._buyers(by_model[name], folder)
            _run(buyers, self.say)
        for buyer in buyers:
            buyer.give_up()
        for reason in dict.fromkeys(self.left.values()):
            cells = [job.id for job in self.left if self.left[job] == reason]
            self.say(f"left for an ordinary recording, as {reason}: {listed(cells, 5)}.")
        for path in pending_files(self.cassettes):
            self.say(f"{path} is still pending. A batch run with a cell of its model collects it.")

    def _buyers(self, jobs: dict[Job, PromptSolver], folder: BatchFolder) -> list["_Buyer"]:
        """Return a buyer for each address of one model, with the batches that are pending there."""
        buyers: dict[str, _Buyer] = {}
        for job, solver in jobs.items():
            if (place := address(solver.model)) not in buyers:
                queue = BatchQueue(solver, folder, self.limiter, self.say)
                buyers[place] = _Buyer(self, queue, folder)
            buyers[place].lacking[job] = []
        for batch in folder.pending():
            able = (buyer for buyer in buyers.values() if buyer.queue.provider == batch.provider)
            if buyer := buyers.get(batch.address) or next(able, None):
                buyer.queue.take_up(batch)
        return list(buyers.values())

    def _leave(self, job: Job) -> None:
        if not isinstance(job.solver, PromptSolver):  # it is not run to see whether it lacks a call
            self.left[job] = "a ranker makes its own requests"
            return
        try:
            replay(job, self.datasets.problems(job).tasks, job.cassette(self.cassettes))
        except NotRecordedError:
            self.left[job] = (
                "the model is a function"
                if job.solver.model.call
                else "the provider's batches are not supported"
            )
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.errors[job] = error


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
        if found := self._recorded.calls(request.model).get(request.key):
            return store(found)
        if request.options and not self._has_logprobs:
            check_logprobs(request.model, request.settings)
            self._has_logprobs = True
        self.wanted[request.key] = request
        raise MissingCallError


class _Buyer:
    """Takes the cells of one model through their rounds."""

    def __init__(self, recording: BatchRecording, queue: BatchQueue, folder: BatchFolder) -> None:
        self._recording, self.queue, self._folder = recording, queue, folder
        self.lacking: dict[Job, list[str]] = {}
        """The cells that still lack calls, with the keys of those calls."""
        self._has_begun = False
        self._gathered_at: object = None

    def advance(self, buyers: list["_Buyer"]) -> bool:
        """Begin a round if the last one is over. Return whether it tried to submit anything."""
        limiter, queue = self._recording.limiter, self.queue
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

    def give_up(self) -> None:
        """Note why each cell that still lacks calls could not get them."""
        limiter, queue = self._recording.limiter, self.queue
        for job, keys in self.lacking.items():
            error = next((queue.failed[key] for key in keys if key in queue.failed), None)
            error = error or queue.error
            if isinstance(error, NoBatchesError):
                self._recording.left[job] = str(error)
                continue
            if not error and EVERY_MODEL not in limiter.stops:
                limiter.over_budget = limiter.stop(EVERY_MODEL, OVER_BUDGET)
            self._recording.errors[job] = error or StoppedError(limiter.stops[EVERY_MODEL])

    def _orders(self, skipped: set[str]) -> list[list[Order]]:
        """Return the requests to buy, grouped by cell."""
        wanted, cassettes = self._gather(), self._recording.cassettes
        # The cassettes are read anew, so that the estimates learn from the last round.
        recorded = Recorded(cassettes, self._recording.datasets)
        recorded.learn_from(self.lacking)
        orders = defaultdict(list)
        choices, most_choices = Counter[Job](), self.queue.most_choices()
        for key, (job, request) in wanted.items():
            choices[job] += bool(request.options)
            if key not in skipped and not (request.options and choices[job] > most_choices):
                estimator = recorded.estimator(request.model, job.cassette(cassettes))
                orders[job].append(Order.of(request, job.solver, estimator))
        return list(orders.values())

    def _gather(self) -> dict[str, tuple[Job, Request]]:
        """Store the replies that have come, and return the requests that follow from them."""
        recording = self._recording
        recorded = Recorded(recording.cassettes, recording.datasets)
        wanted: dict[str, tuple[Job, Request]] = {}
        stored: set[str] = set()
        for job in list(self.lacking):
            del self.lacking[job]
            try:
                tasks = recording.datasets.problems(job).tasks
                with adding_to(job.cassette(recording.cassettes)) as cassette:
                    done = CellPass(job, tasks, source := _BatchSource(cassette, recorded))
                    if not done.missing:
                        cassette.header = done.header()
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # users' code may exit, or skip its test
                recording.errors[job] = error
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


@contextmanager
def _saying_if_slow(say: Say, message: str) -> Iterator[None]:
    (timer := threading.Timer(1, say, [message])).start()
    try:
        yield
    finally:
        timer.cancel()
