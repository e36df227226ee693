"""Supplying a missing call: from another recording if there is one, else from the model."""

import dataclasses
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import tenacity

from pytest_recprompt.cassettes.calls import Call, cost_of
from pytest_recprompt.cassettes.library import Shelf
from pytest_recprompt.engine.estimates import Estimator
from pytest_recprompt.engine.recorder import MissingCallError, Request
from pytest_recprompt.engine.tickets import StoppedError, Tickets
from pytest_recprompt.llm.dispatcher import YOURS
from pytest_recprompt.llm.model import FatalError, Model, ModelError, OutageError, Price, Reply
from pytest_recprompt.llm.prices import budget_price
from pytest_recprompt.llm.secrets import redact
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import printable

# A model that has never answered is more likely misaddressed than busy.
_RETRIES, _RETRIES_BEFORE_ANY_ANSWER = 10, 4
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.5, max=30, min=0.25)

_importing = threading.Lock()

Store = Callable[[Call], None]
Complete = Callable[
    [Model, Sequence[Message], Mapping[str, Any]], tuple[Reply, Price | None, float]
]


class Buyer:
    def __init__(self, model: Model, tickets: Tickets, shelf: Shelf, *, reuse: bool) -> None:
        self._model, self._tickets, self._shelf, self._reuse = model, tickets, shelf, reuse
        self._dispatcher = tickets.dispatcher
        self._estimator = Estimator(model, shelf)

    def supply(self, request: Request, store: Store) -> None:
        try:
            if self._reuse:
                self._reuse_or_buy(request, store)
            else:
                self._buy(request, store)
        except BaseException:
            self._tickets.stop.set()
            raise

    def _reuse_or_buy(self, request: Request, store: Store) -> None:
        if found := self._shelf.find(request.key) or self._claim(request.key):
            store(found)
            return self._dispatcher.count_reuse()
        bought: dict[str, Any] | None = None

        def share_and_store(call: Call) -> None:
            nonlocal bought
            bought = msgspec.to_builtins(call)
            store(call)

        try:
            return self._buy(request, share_and_store)
        finally:
            self._dispatcher.release(request.key, bought)

    def _claim(self, key: str) -> Call | None:
        """Another worker may be buying this very call."""
        while not self._tickets.stop.is_set():
            answer = self._dispatcher.claim(self._tickets.worker, key)
            if answer == YOURS:
                return None
            if isinstance(answer, dict):
                return msgspec.convert(answer, Call)
        raise MissingCallError

    def _buy(self, request: Request, store: Store) -> None:
        lane, stop = self._tickets.lane, self._tickets.stop
        answers_at_failures: list[int] = []

        def gives_up(state: tenacity.RetryCallState) -> bool:
            answers_at_failures.append(answers := self._dispatcher.answers(lane))
            retries = self._model.max_retries
            if retries is None:
                retries = _RETRIES if answers else _RETRIES_BEFORE_ANY_ANSWER
            return state.attempt_number > retries

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OutageError),
            stop=gives_up,
            wait=_wait,
            sleep=tenacity.sleep_using_event(stop),
            reraise=True,
        )
        try:
            retrying(self._attempt, request, store)
        except OutageError as error:
            # If other calls got through meanwhile, the fault is this one's and not the model's.
            if len(answers_at_failures) > 1 and len(set(answers_at_failures)) == 1:
                raise self._stopping_the_model(error) from None
            raise

    def _attempt(self, request: Request, store: Store) -> None:
        model = self._model
        price = budget_price(model)
        # Before the ticket: held for the seconds that litellm takes to load, it stalls the others.
        complete = _complete_by_litellm() if model.call is None else _complete_by_function
        with self._tickets.one(cost_of(*self._estimator.tokens(request), price)) as charge:
            try:
                reply, listed, latency = complete(model, request.messages, request.settings)
            except FatalError as error:
                raise self._stopping_the_model(error) from None
            except OutageError as error:
                charge.usd = None if error.billed else 0.0
                self._dispatcher.pause(self._tickets.lane, error.retry_after or 0.0)
                raise
            except BaseException:
                self._tickets.stop.set()  # before the ticket goes to the next user
                raise
            fields = dataclasses.asdict(reply)
            text = fields.pop("text")
            call = Call(
                key=request.key, reply=text, latency=round(latency, 3), price=listed, **fields
            )
            costs = [cost for cost in (call.cost(model.price), call.cost(None)) if cost is not None]
            charge.answered, charge.usd = 1, max(costs, default=None)
            store(msgspec.structs.replace(call, price=model.price or listed))

    def _stopping_the_model(self, error: ModelError) -> ModelError:
        reason = f"the model {self._model.name!r} was stopped by the error in another test"
        if self._dispatcher.stop(self._tickets.lane, reason):
            return ModelError(f"{error}\nThis run makes no more calls to this model.")
        return StoppedError(reason)


def _complete_by_litellm() -> Complete:
    with _importing:
        from pytest_recprompt.llm import provider
    return provider.complete


def _complete_by_function(
    model: Model, messages: Sequence[Message], settings: Mapping[str, Any]
) -> tuple[Reply, Price | None, float]:
    assert model.call is not None
    started = time.perf_counter()
    try:
        reply = model.call([dict(message) for message in messages])
    except Exception as error:
        said = printable(redact(f"{type(error).__name__}: {error}", settings)[:600])
        raise ModelError(f"Model {model.name!r} failed: {said}") from None
    if not isinstance(reply, str | Reply):
        raise ModelError(
            f"Model {model.name!r}: call= must return a string or a Reply, "
            f"not {type(reply).__name__}."
        )
    latency = time.perf_counter() - started
    return Reply(reply) if isinstance(reply, str) else reply, None, latency


def _wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    # The dispatcher holds the whole model back for as long as the provider asks.
    asked = isinstance(error, OutageError) and error.retry_after is not None
    return 0 if asked else _BACKOFF(state)
