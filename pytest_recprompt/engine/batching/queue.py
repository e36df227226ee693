"""One model's batches at its provider: submitting them, finding them again and collecting them."""

import hashlib
import math
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pytest_recprompt.cassettes.batches import BatchFolder, PendingBatch, PendingCall
from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.engine.planning.estimator import Estimator, Turn, size_of
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.recording import budget_cost, charge_for, stored_form, to_call
from pytest_recprompt.engine.solver import Solver
from pytest_recprompt.engine.sources import Request, Tokens
from pytest_recprompt.llm.batches import (
    BATCH_SHARE,
    BatchApiError,
    NoBatchesError,
    batch_provider,
)
from pytest_recprompt.llm.faults import RefusedDefaultsError, defaults_in, with_fallbacks
from pytest_recprompt.llm.key import model_digest
from pytest_recprompt.llm.limiter import BatchCost, Limiter
from pytest_recprompt.llm.model import FatalError, Model, ModelError, NoLogprobsError, OutageError
from pytest_recprompt.llm.prices import longest_reply
from pytest_recprompt.text import count, to_bytes, usd

if TYPE_CHECKING:
    from pytest_recprompt.llm.batches.api import BatchApi, BatchResult

Say = Callable[[str], None]

_RETRIES, _FAILED_BATCHES, _FAILED_POLLS = 3, 5, 30
# A batch whose answer was lost may be listed late, and the larger the later.
_SECONDS_TO_APPEAR, _MORE_A_REQUEST = 30, 0.01
# A reserve allows for so many times the usual input and reply, and for one long reply.
_INPUT_MARGIN, _REPLY_MARGIN, _LONG_REPLY_TOKENS = 1.25, 2, 8192


class Order(NamedTuple):
    """A request for a batch, with its expected tokens and its cost."""

    request: Request
    tokens: Tokens
    cost: BatchCost
    may_go_alone: bool
    """Whether a budget that covers only its expected cost may buy it, as a batch of one call."""

    @classmethod
    def of(cls, request: Request, solver: Solver, estimator: Estimator) -> "Order":
        """Price a request. A batch cannot be stopped, so the reserve allows for a long reply.

        Until the cell has replies to this turn, that is the longest possible. Then it falls
        towards a multiple of the usual length, as more users show what is usual.
        """
        expected, turn = estimator.tokens(request), Turn.of(request)
        is_measured = estimator.tokens_per_byte.users
        read = expected[0] * _INPUT_MARGIN if is_measured else size_of(request.messages)
        has_limit = math.isfinite(turn.limit)
        written = turn.limit if has_limit else longest_reply(request.model)
        if usual := estimator.measured.get(turn):
            ample = _REPLY_MARGIN * usual.value + min(written, _LONG_REPLY_TOKENS) / usual.users
            written = min(ample, max(written, usual.value))  # a server may not keep to the limit
        costs = (
            BATCH_SHARE * (budget_cost(solver, tokens) or 0)
            for tokens in (expected, (read, written))
        )
        # With no max_tokens, a small budget would never cover the longest reply, and buy nothing.
        return cls(request, expected, BatchCost(*costs), bool(usual) or not has_limit)


def address(model: Model) -> str:
    """Return a digest of where a model is served, without a URL's credentials and query."""
    url = str(model.settings.get("api_base") or model.settings.get("base_url") or "")
    place = f"{model.id} {url.rpartition('@')[2].partition('?')[0]}"
    return hashlib.sha256(to_bytes(place)).hexdigest()[:12]


def _variant(request: Request) -> str:
    """Return a digest of a request's model and settings, to note the defaults that they refuse."""
    model = request.model
    return model_digest(address(model), model.id, model.revision, request.settings).hex()[:12]


class BatchQueue:
    """The batches of one model at one address."""

    def __init__(
        self, solver: PromptSolver, folder: BatchFolder, limiter: Limiter, say: Say
    ) -> None:
        self.solver, self.folder, self._limiter = solver, folder, limiter
        self.provider = batch_provider(solver.model) or ""
        self.say: Say = lambda text: say(f"{solver.account}: {text}")
        self.batches: list[PendingBatch] = []
        self.failed: dict[str, ModelError] = {}
        """The calls that this run does not ask for again."""
        self.error: ModelError | None = None
        """The error after which no more batches are submitted."""
        self._room = math.inf  # requests that the account's queue is thought to take
        self._logprobs_trial = 1
        self._tries: Counter[str] = Counter()
        self._failed_batches = 0
        self._failed_polls: Counter[str] = Counter()
        self._lost_since: dict[str, float] = {}
        self._ruled_out: set[tuple[str, str]] = set()  # a lost batch's name, and another's id
        self._seen_running: set[str] = set()
        self._last_said: dict[str, str] = {}

    def most_choices(self) -> float:
        """Return how many calls of `chat.choose` a cell may order.

        A server that leaves logprobs out charges all the same, so a small batch tries it first.
        """
        is_proven = self.folder.knows(f"{address(self.solver.model)}.logprobs")
        return math.inf if is_proven else self._logprobs_trial

    def take_up(self, batch: PendingBatch) -> None:
        """Start to poll a pending batch, and reserve its cost."""
        self.batches.append(batch)
        self._limiter.batches[batch.name] = BatchCost(batch.usd, max(batch.usd, batch.reserved))
        self._limiter.had_batches = True

    def submit(self, orders: Sequence[Order]) -> None:
        """Submit as many orders as the provider's queue takes. The rest wait for the next round."""
        waiting = deque(orders[: int(min(self._room, len(orders)))])
        try:
            while waiting:
                batch, lines = self._next_batch(waiting)
                self._create(batch, lines)
        except BatchApiError as error:
            self._note_failure(error, len(lines))
        except ModelError as error:
            self.error = error

    def poll(self) -> None:
        """Ask once about each pending batch, and collect those that have ended."""
        for batch in list(self.batches):
            try:
                with self._api.calling():
                    self._poll(batch)
                self._failed_polls[batch.name] = 0
            except ModelError as error:
                self._failed_polls[batch.name] += 1
                is_outage = isinstance(error, BatchApiError) and error.is_outage
                if is_outage and self._failed_polls[batch.name] < _FAILED_POLLS:
                    self._tell(batch, "gets no answer from the provider. Trying again.")
                else:
                    self._leave_pending(batch, error)

    @cached_property
    def _api(self) -> "BatchApi":
        if self.provider == "anthropic":  # these modules take seconds to import
            from pytest_recprompt.llm.batches.anthropic_api import AnthropicApi

            return AnthropicApi(self.solver.model, self.provider)
        from pytest_recprompt.llm.batches.openai_api import OpenAiApi

        return OpenAiApi(self.solver.model, self.provider)

    def _next_batch(self, waiting: deque[Order]) -> tuple[PendingBatch, list[bytes]]:
        """Take as many orders as one batch holds. Return its record and its requests."""
        api, model, lines, size = self._api, self.solver.model, list[bytes](), 0
        batch = PendingBatch(
            name=uuid.uuid4().hex[:16],
            provider=self.provider,
            model_id=model.id,
            address=address(model),
            marker="",
            usd=0.0,
            calls={},
        )
        while waiting and len(lines) < api.most_requests:
            request, tokens, cost, _ = waiting[0]
            variant, defaults = _variant(request), defaults_in(request.settings)
            refused = {name for name in defaults if self.folder.knows(f"{variant}.no-{name}")}
            settings = with_fallbacks(request.settings, refused)
            line = api.line(f"{request.key}-{batch.name}", request.messages, settings)
            if lines and size + len(line) > api.most_bytes:
                break
            waiting.popleft()
            lines.append(line)
            size += len(line) + 1
            batch.calls[request.key] = PendingCall(
                tokens, tuple(request.options), variant, tuple(sorted(defaults - refused))
            )
            batch.usd += cost.expected
            batch.reserved += cost.reserved
        return batch, lines

    def _create(self, batch: PendingBatch, lines: list[bytes]) -> None:
        try:
            with self._api.calling():
                batch.marker = self._api.prepare(lines)
        except BatchApiError as error:
            if error.status in (404, 405, 501):
                raise NoBatchesError(
                    f"its server has no batch API (status {error.status})"
                ) from None
            raise
        self.folder.save(batch)
        self.take_up(batch)
        self._seen_running.add(batch.name)
        try:
            with self._api.calling():
                batch.id = self._api.create(lines, batch.marker)
        except BatchApiError as error:
            if error.was_refused:  # after any other error the batch may exist
                self._end(batch, [])
            raise
        self.folder.save(batch)
        cost = f", for about {usd(batch.usd)} USD" if batch.usd else ""
        self._tell(batch, f"was submitted{cost}.")

    def _note_failure(self, error: BatchApiError, size: int) -> None:
        if error.is_too_large and size > 1:
            self._room = size // 2
            self.say(f"the provider has no room for {count(size, 'call')}. Trying half as many.")
            return
        self._failed_batches += 1
        if not (error.is_outage or error.is_too_large) or self._failed_batches >= _FAILED_BATCHES:
            self.error = error

    def _poll(self, batch: PendingBatch) -> None:
        if not (batch.id or self._find(batch)):
            return
        assert batch.id
        status = self._api.status(batch.id)
        if not status.is_cancelled:
            self._seen_running.add(batch.name)
        if not status.has_ended:
            self._tell(batch, f"is {status.text}.")
            return
        results = {result.custom_id: result for result in self._api.results(batch.id)}
        if status.error and not results:
            self._end(batch, [])
            self._note_failure(status.error, len(batch.calls))
            return
        self._collect(batch, results)
        # A batch that is cancelled during this run stops it. A later run buys its calls again.
        if status.is_cancelled and batch.name in self._seen_running:
            self.error = ModelError(f"Model {self.solver.model.name!r}: {batch.id} was cancelled.")

    def _find(self, batch: PendingBatch) -> bool:
        """Look for a batch whose id never reached us. Return whether it now has one."""
        now, size = time.monotonic(), len(batch.calls)
        waited = now - self._lost_since.setdefault(batch.name, now)
        running = None
        for id in self._api.find(batch.marker, size):
            if (batch.name, id) in self._ruled_out:
                continue
            if not self._api.finds_for_certain and not self._api.status(id).has_ended:
                running = id
            elif self._api.finds_for_certain or any(
                result.custom_id.endswith(batch.name) for result in self._api.results(id)
            ):
                batch.id = id
                self.folder.save(batch)
                return True
            else:
                self._ruled_out.add((batch.name, id))
        if running:
            self._tell(batch, f"may be {running}, which only its results can show. Waiting for it.")
        elif waited < _SECONDS_TO_APPEAR + _MORE_A_REQUEST * size:
            self._tell(batch, "is not in the provider's list. Waiting in case it appears.")
        else:
            self._tell(batch, "was never created.")
            self._end(batch, [])
        return False

    def _collect(self, batch: PendingBatch, results: "dict[str, BatchResult]") -> None:
        """Charge and store an ended batch's replies, and note which calls to order again."""
        model, calls = self.solver.model.replace(id=batch.model_id), []
        retries = _RETRIES if model.max_retries is None else model.max_retries
        has_logprobs = False
        for key, asked in batch.calls.items():
            try:
                if not (result := results.get(f"{key}-{batch.name}")):
                    raise OutageError(f"Model {model.name!r} failed: {batch.id} has no result.")
                completion = self._api.completion(result, model, asked.defaults)
                call = to_call(key, completion)
                self._charge(*charge_for(self.solver, call, asked.tokens))
                calls.append(stored_form(call, completion, model, asked.options))
                has_logprobs |= bool(asked.options and completion.reply.logprobs)
            except OutageError as error:
                if error.billed:
                    cost = budget_cost(self.solver, error.tokens or asked.tokens)
                    self._charge(False, cost, is_estimate=not error.tokens)
                if isinstance(error, RefusedDefaultsError):
                    for name in error.names:
                        self.folder.note(f"{asked.variant}.no-{name}")
                    continue
                self._tries[key] += 1
                if self._tries[key] > retries:
                    self.failed[key] = error
            except ModelError as error:
                self.failed[key] = error
                if isinstance(error, FatalError):
                    self.error = error
        if any(isinstance(self.failed.get(key), NoLogprobsError) for key in batch.calls):
            self.folder.note(f"{batch.address}.logprobs", holds=False)
        elif has_logprobs:
            self.folder.note(f"{batch.address}.logprobs")
        elif any(batch.calls[call.key].options for call in calls):  # all were refused, so try more
            self._logprobs_trial *= 4
        self._end(batch, calls)
        if calls:  # others may have left the queue since
            self._failed_batches, self._room = 0, self._room * 1.25
        lacking = len(batch.calls) - len(calls)
        self._tell(batch, f"has ended, with no reply to {lacking:,}." if lacking else "has ended.")

    def _charge(self, answered: bool, cost: float | None, is_estimate: bool) -> None:
        self._limiter.charge(
            self.solver.account, answered, cost and cost * BATCH_SHARE, is_estimate
        )

    def _end(self, batch: PendingBatch, calls: list[Call]) -> None:
        self.folder.end(batch, calls)
        self.batches.remove(batch)
        del self._limiter.batches[batch.name]
        try:
            with self._api.calling():
                self._api.clean_up(batch.marker)
        except ModelError as error:
            self.say(f"the upload {batch.marker} could not be deleted. {_first_line(error)}")

    def _leave_pending(self, batch: PendingBatch, cause: ModelError) -> None:
        self.batches.remove(batch)
        said = _first_line(cause)
        error = ModelError(
            f"{said}\nThe {_name(batch)} could not be collected, and is not bought again. It needs "
            "the account and the address that submitted it. To give it up, delete "
            f"{self.folder.path(batch)}."
        )
        self.failed |= dict.fromkeys(batch.calls, error)
        self._tell(batch, f"could not be collected. {said}")

    def _tell(self, batch: PendingBatch, news: str) -> None:
        if self._last_said.get(batch.name) != news:
            self._last_said[batch.name] = news
            self.say(f"the {_name(batch)} {news}")


def _first_line(error: ModelError) -> str:
    return str(error).partition("\n")[0]


def _name(batch: PendingBatch) -> str:
    return f"batch {batch.id or 'with no known id'} ({count(len(batch.calls), 'call')})"
