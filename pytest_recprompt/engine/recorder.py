"""Getting a call: from the cassette if it is there, else from a supplier."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.cassettes.calls import MissingCallError as MissingCallError
from pytest_recprompt.cassettes.cassette import CallCassette
from pytest_recprompt.llm.key import model_digest, request_digest
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.chat import Message


class Request(NamedTuple):
    key: str
    messages: Sequence[Message]
    settings: Mapping[str, Any]
    """The model's and the turn's."""
    is_ranking: bool


class Supplier(Protocol):
    def supply(self, request: Request, store: Callable[[Call], None]) -> None:
        """Hand the call to `store`, or raise."""


class Recorder:
    """One cell's way to its model. Safe to use from many threads."""

    def __init__(
        self, model: Model, cassette: CallCassette, supplier: Supplier | None = None
    ) -> None:
        self.model = model
        self.cassette = cassette
        self._supplier = supplier
        self._digest = self._model_digest({})
        self._supplying: dict[str, threading.Lock] = {}

    def digest(self, messages: Sequence[Message], settings: Mapping[str, Any]) -> bytes:
        return request_digest(self._model_digest(settings) if settings else self._digest, messages)

    def get(
        self,
        key: str,
        messages: Sequence[Message],
        settings: Mapping[str, Any],
        is_last: Callable[[Call], bool] | None = None,
    ) -> Call:
        if key in self.cassette:
            return self.cassette.play_response(key)
        if not self._supplier:
            raise MissingCallError

        def store(call: Call) -> None:
            try:
                if is_last and not call.last and is_last(call):
                    call = msgspec.structs.replace(call, last=True)
            finally:  # a parser that raises must not lose a paid reply
                self.cassette.record(call)

        # Users who need the same call, such as one item's summary, wait for a single purchase.
        with self._supplying.setdefault(key, threading.Lock()):
            if key not in self.cassette:
                settings = {**self.model.settings, **settings}
                self._supplier.supply(Request(key, messages, settings, bool(is_last)), store)
        return self.cassette.play_response(key)

    def _model_digest(self, settings: Mapping[str, Any]) -> bytes:
        model = self.model
        return model_digest(model.name, model.id, model.revision, {**model.settings, **settings})
