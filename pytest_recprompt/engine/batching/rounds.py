"""Recording in rounds of batches. A round buys the calls that depend on no missing reply."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, zip_longest
from pathlib import Path
from time import sleep

from pytest_recprompt.cassettes.batches import BatchFolder, PendingBatch, pending_files
from pytest_recprompt.cassettes.calls import MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.cassettes.rewrites import adding_to
from pytest_recprompt.engine.batching.queue import BatchQueue, Order, Say, address
from pytest_recprompt.engine.datasets import Datasets
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.planning.recorded import Recorded
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.sources import Request, Source, StoppedError, Store
from pytest_recprompt.llm.batches import NoBatchesError, batch_provider
from pytest_recprompt.llm.limiter import EVERY_MODEL, OVER_BUDGET, Limiter
from pytest_recprompt.text import listed

_FIRST_WAIT, _LONGEST_WAIT, _GROWTH = 0.25, 60, 1.5  # seconds between polls


class BatchRecording:
    """Buys the calls that some cells lack, under the limiter's budget, and waits for them all."""

    def __init__(self, cassettes: Path, datasets: Datasets, limiter: Limiter, say: Say) -> None:
        self._cassettes, self._datasets = cassettes, datasets
        self._limiter, self._say = limiter, say
        self.errors: dict[Job, BaseException] = {}
        """The error of each cell that could not be recorded in full."""
        self.left: dict[Job, str] = {}
        """Why each cell that needs an ordinary recording cannot go in a batch."""
        self._lacking: dict[BatchQueue, dict[Job, list[str]]] = defaultdict(dict)
        """Each queue's cells that still lack calls, with the keys of those calls."""
        self._last_round: dict[BatchQueue, object] = {}
        """The batches and the budget at each queue's last round, or None if it ordered any."""

    def buy(self, jobs: Iterable[Job]) -> None:
        by_model: dict[str, dict[Job, PromptSolver]] = defaultdict(dict)
        for job in jobs:
            if isinstance(solver := job.solver, PromptSolver) and batch_provider(solver.model):
                by_model[solver.model.name][job] = solver
            elif solver.makes_calls:
                self._leave(job)
        with ExitStack() as locks:
            for name in sorted(by_model):  # in one order, so that no two runs deadlock
                folder = BatchFolder(self._cassettes, name)
                waiting = f"{name}: waiting for another run that buys its batches."
                (if_slow := threading.Timer(1, self._say, [waiting])).start()
                try:
                    locks.enter_context(folder.lock())
                finally:
                    if_slow.cancel()
                self._add_queues(by_model[name], folder)
            self._run_rounds()
        for queue in self._lacking:
            self._give_up(queue)
        for reason in dict.fromkeys(self.left.values()):
            cells = [job.id for job in self.left if self.left[job] == reason]
            self._say(f"left for an ordinary recording, as {reason}: {listed(cells, 5)}.")
        for path in pending_files(self._cassettes):
            self._say(f"{path} is still pending. A batch run with a cell of its model collects it.")

    def _leave(self, job: Job) -> None:
        """Note why a cell cannot go in a batch, unless it is known to lack nothing."""
        if not isinstance(job.solver, PromptSolver):  # it is not run to see whether it lacks a call
            self.left[job] = "a ranker makes its own requests"
            return
        with self._keeping_the_error(job):
            tasks, cassette = self._datasets.problems(job).tasks, job.cassette(self._cassettes)
            if CellPass(job, tasks, Source(Cassette(cassette))).missing:
                self.left[job] = (
                    "the model is a function"
                    if job.solver.model.call
                    else "the provider's batches are not supported"
                )

    def _add_queues(self, jobs: dict[Job, PromptSolver], folder: BatchFolder) -> None:
        """Add a queue for each address of one model, with the batches that are pending there."""
        queues: dict[str, BatchQueue] = {}
        for job, solver in jobs.items():
            if (place := address(solver.model)) not in queues:
                queues[place] = BatchQueue(solver, folder, self._limiter, self._say)
            self._lacking[queues[place]][job] = []
        for batch in folder.pending():
            able = (queue for queue in queues.values() if queue.provider == batch.provider)
            if queue := queues.get(batch.address) or next(able, None):
                queue.take_up(batch)

    def _pending(self) -> dict[str, PendingBatch]:
        return {batch.name: batch for queue in self._lacking for batch in queue.batches}

    def _run_rounds(self) -> None:
        wait, has_said = _FIRST_WAIT, False
        while True:
            for queue in self._lacking:
                queue.poll()
            before = self._pending()
            has_ordered = [self._advance(queue) for queue in self._lacking]
            if not (after := self._pending()) and not any(has_ordered):
                return
            if after and not has_said:
                has_said = True
                self._say(
                    "a batch can take a day. If you stop this run, the same command picks it up."
                )
            wait = _FIRST_WAIT if after.keys() - before else min(wait * _GROWTH, _LONGEST_WAIT)
            sleep(wait)

    def _advance(self, queue: BatchQueue) -> bool:
        """Begin a round if the last one is over. Return whether it tried to submit anything."""
        # Only the end of some batch can bring a reply, or leave more of the budget.
        state = set(self._limiter.batches), self._limiter.left()
        if queue in self._last_round and (queue.batches or state == self._last_round[queue]):
            return False
        self._last_round[queue] = state
        wanted = self._orders(queue)
        if queue.error or EVERY_MODEL in self._limiter.stops:
            return False
        if orders := _affordable(wanted, self._limiter):
            self._last_round[queue] = None
            if len(orders) < (total := sum(map(len, wanted))):
                queue.say(
                    f"ordering {len(orders):,} of {total:,} calls first, so that long replies "
                    "cannot overrun the budget."
                )
            queue.submit(orders)
        return bool(orders)

    def _orders(self, queue: BatchQueue) -> list[list[Order]]:
        """Return the requests to buy, grouped by cell."""
        wanted = self._gather(queue)
        skipped = set(queue.failed).union(*(batch.calls for batch in self._pending().values()))
        # The cassettes are read anew, so that the estimates learn from the last round.
        recorded = Recorded(self._cassettes, self._datasets)
        recorded.learn_from(self._lacking[queue])
        orders = defaultdict(list)
        choices, most_choices = Counter[Job](), queue.most_choices()
        for key, (job, request) in wanted.items():
            choices[job] += bool(request.options)
            if key not in skipped and not (request.options and choices[job] > most_choices):
                estimator = recorded.estimator(request.model, job.cassette(self._cassettes))
                orders[job].append(Order.of(request, job.solver, estimator))
        return list(orders.values())

    def _gather(self, queue: BatchQueue) -> dict[str, tuple[Job, Request]]:
        """Store the replies that have come, and return the requests that follow from them."""
        lacking, recorded = self._lacking[queue], Recorded(self._cassettes, self._datasets)
        wanted: dict[str, tuple[Job, Request]] = {}
        stored: set[str] = set()
        for job in list(lacking):
            del lacking[job]
            with self._keeping_the_error(job):
                tasks = self._datasets.problems(job).tasks
                with adding_to(job.cassette(self._cassettes)) as cassette:
                    done = CellPass(job, tasks, source := _BatchSource(cassette, recorded))
                    if not done.missing:
                        cassette.header = done.header()
                stored.update(call.key for call in cassette.calls)
                if done.missing:
                    lacking[job] = list(source.wanted)
                    for key, request in source.wanted.items():
                        wanted.setdefault(key, (job, request))
        queue.folder.drop_replies(stored)
        return wanted

    def _give_up(self, queue: BatchQueue) -> None:
        """Note why each cell that still lacks calls could not get them."""
        limiter = self._limiter
        for job, keys in self._lacking[queue].items():
            error = next((queue.failed[key] for key in keys if key in queue.failed), queue.error)
            if isinstance(error, NoBatchesError):
                self.left[job] = str(error)
                continue
            if not error and EVERY_MODEL not in limiter.stops:
                limiter.over_budget = limiter.stop(EVERY_MODEL, OVER_BUDGET)
            self.errors[job] = error or StoppedError(limiter.stops[EVERY_MODEL])

    @contextmanager
    def _keeping_the_error(self, job: Job) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # users' code may exit, or skip its test
            self.errors[job] = error


class _BatchSource(Source):
    """Copies the calls that other cells or ended batches have, and notes the others."""

    def __init__(self, cassette: Cassette, recorded: Recorded) -> None:
        super().__init__(cassette)
        self._recorded = recorded
        self.wanted: dict[str, Request] = {}

    def supply(self, request: Request, store: Store) -> None:
        if found := self._recorded.find(request):
            return store(found)
        self._recorded.check_logprobs(request)
        self.wanted[request.key] = request
        raise MissingCallError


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
