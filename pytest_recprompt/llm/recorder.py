"""Getting a call: from the cassette if it is there, else from the model."""

import dataclasses
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from pytest_recprompt.llm.calls import Call
from pytest_recprompt.llm.cassette import CallCassette
from pytest_recprompt.llm.key import model_digest, request_digest
from pytest_recprompt.llm.model import Model, ModelError, Price, Reply
from pytest_recprompt.llm.secrets import redact
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import printable

_importing = threading.Lock()


class MissingCallError(Exception):
    """The cassette lacks a call, and this run may not, or no longer, buy it."""


class Recorder:
    """One cell's way to its model. Safe to use from many threads."""

    def __init__(self, model: Model, cassette: CallCassette) -> None:
        self.model = model
        self.cassette = cassette
        self.stop = threading.Event()
        """Once set, calls in flight are still stored, and no new one starts."""
        self._digest = self._model_digest({})
        self._slots = threading.Semaphore(model.concurrency)
        self._buying: dict[str, threading.Lock] = {}

    def digest(self, messages: Sequence[Message], settings: Mapping[str, Any]) -> bytes:
        return request_digest(self._model_digest(settings) if settings else self._digest, messages)

    def get(
        self,
        key: str,
        messages: Sequence[Message],
        settings: Mapping[str, Any],
        is_last: Callable[[Call], bool] | None = None,
    ) -> Call:
        if key not in self.cassette:
            if self.cassette.write_protected:
                raise MissingCallError
            # Users who need the same call, such as one item's summary, wait for a single purchase.
            with self._buying.setdefault(key, threading.Lock()):
                if key not in self.cassette:
                    self._buy(key, messages, settings, is_last)
        return self.cassette.play_response(key)

    def _model_digest(self, settings: Mapping[str, Any]) -> bytes:
        model = self.model
        return model_digest(model.name, model.id, model.revision, {**model._settings, **settings})

    def _buy(
        self,
        key: str,
        messages: Sequence[Message],
        settings: Mapping[str, Any],
        is_last: Callable[[Call], bool] | None,
    ) -> None:
        with self._slots:
            if self.stop.is_set():
                raise MissingCallError
            try:
                reply, price, latency = self._call(messages, {**self.model._settings, **settings})
            except BaseException:
                self.stop.set()
                raise
        fields = dataclasses.asdict(reply)
        text = fields.pop("text")
        price = self.model.price or price
        call = Call(key=key, reply=text, latency=round(latency, 3), price=price, **fields)
        try:
            if is_last and is_last(call):
                call = msgspec.structs.replace(call, last=True)
        finally:  # a parser that raises must not lose a paid reply
            self.cassette.record(call)

    def _call(
        self, messages: Sequence[Message], settings: Mapping[str, Any]
    ) -> tuple[Reply, Price | None, float]:
        if (function := self.model._call) is None:
            with _importing:
                from pytest_recprompt.llm import provider
            return provider.complete(self.model, messages, settings, self.stop)
        started = time.perf_counter()
        try:
            reply = function([dict(message) for message in messages])
        except Exception as error:
            said = printable(redact(f"{type(error).__name__}: {error}", settings)[:600])
            raise ModelError(f"Model {self.model.name!r} failed: {said}") from None
        if not isinstance(reply, str | Reply):
            raise ModelError(
                f"Model {self.model.name!r}: call= must return a string or a Reply, "
                f"not {type(reply).__name__}."
            )
        latency = time.perf_counter() - started
        return Reply(reply) if isinstance(reply, str) else reply, None, latency
