"""What the providers' batch APIs share. Requests and results are treated as in ordinary calls."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

# isort: off
from pytest_recprompt.llm import provider  # first: it imports litellm so that it fetches nothing
from litellm.litellm_core_utils.exception_mapping_utils import exception_type
from litellm.litellm_core_utils.litellm_logging import Logging
from litellm.llms.base_llm.chat.transformation import BaseLLMException

# isort: on
from pytest_recprompt.llm.batches import BatchApiError, NoBatchesError
from pytest_recprompt.llm.faults import Failure, completion_or_error
from pytest_recprompt.llm.model import Completion, Model, ModelError, OutageError
from pytest_recprompt.prompts.chat import Message

_BROKE_OFF = {"APIConnectionError", "TransportError", "JSONDecodeError"}


class BatchStatus(NamedTuple):
    text: str
    """The status in the provider's words."""
    has_ended: bool
    is_cancelled: bool
    """It has been cancelled, or is being cancelled."""
    error: BatchApiError | None = None
    """Why the batch failed as a whole."""


class BatchResult(NamedTuple):
    custom_id: str
    status: int
    body: Any


class _Captured(BaseException):
    """Carries a request out of litellm before it is sent. An Exception would be swallowed."""


class _Capturing(Logging):
    """litellm tells it of each request, whichever API that is for, just before sending it."""

    def pre_call(self, *args: Any, **kwargs: Any) -> None:
        super().pre_call(*args, **kwargs)  # the checks of an ordinary call
        raise _Captured(self.model_call_details.get("additional_args") or {})


class BatchApi(ABC):
    """One model's batches. Nothing is repeated here, as creating a batch is not idempotent."""

    most_requests: int
    most_bytes: int
    finds_for_certain: bool
    """Whether `find` returns only our batch. If not, only a batch's results show whose it is."""

    def __init__(self, model: Model, provider: str) -> None:
        self.model, self.provider = model, provider

    @abstractmethod
    def prepare(self, lines: Sequence[bytes]) -> str:
        """Take the unpaid steps, such as an upload. Return a marker for `create` and `find`."""

    @abstractmethod
    def create(self, lines: Sequence[bytes], marker: str) -> str:
        """Return the new batch's id."""

    @abstractmethod
    def find(self, marker: str, size: int) -> list[str]:
        """Return the ids of the batches that a `create` whose answer was lost may have made."""

    @abstractmethod
    def status(self, id: str) -> BatchStatus: ...

    @abstractmethod
    def results(self, id: str) -> Iterator[BatchResult]:
        """Yield the results of an ended batch, in any order. Some requests may have none."""

    @abstractmethod
    def clean_up(self, marker: str) -> None:
        """Delete what `prepare` left at the provider."""

    @abstractmethod
    def _entry(self, custom_id: str, request: Mapping[str, Any]) -> dict[str, Any]:
        """Return a batch's entry for a request that `_unsent` gave."""

    @abstractmethod
    def _response(self, body: Any) -> Any:
        """Return litellm's response for a result's body."""

    def line(
        self, custom_id: str, messages: Sequence[Message], settings: Mapping[str, Any]
    ) -> bytes:
        """Return a request's JSON, with the body that an ordinary call would send."""
        return json.dumps(self._entry(custom_id, self._unsent(messages, settings))).encode()

    def completion(
        self, result: BatchResult, model: Model, defaults: Collection[str]
    ) -> Completion:
        """Return or raise what an ordinary call would, for a request that held these defaults."""
        text = json.dumps(result.body, ensure_ascii=False)
        if result.status != 200 or (isinstance(result.body, dict) and result.body.get("error")):
            outcome = provider.reply_if_rejected(model, self._failure(result.status, text))
        else:
            outcome = self._read(result.body, text, model)
        return completion_or_error(outcome, model, model.settings, defaults)

    def _read(self, body: Any, text: str, model: Model) -> Completion:
        try:
            response = self._response(body)
            response.service_tier = None
            return provider.read_response(model, response, text)
        except OutageError:
            raise
        except Exception:  # of any kind, it must not keep the batch's other replies from us
            raise OutageError(
                f"Model {model.name!r} failed: a batch's result could not be read.", billed=True
            ) from None

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Turn the errors of the provider's client into BatchApiError."""
        try:
            yield
        except ModelError:
            raise
        except Exception as error:
            broke_off = any(kind.__name__ in _BROKE_OFF for kind in type(error).__mro__)
            raise BatchApiError(Failure.of(error, broke_off, "", None), self.model) from None

    def _failure(self, status: int, text: str) -> Failure:
        kind = ""
        try:  # litellm knows more wordings of an overflow or a refusal
            exception_type(self.model.id, BaseLLMException(status, text), self.provider, {}, {})
        except Exception as error:
            kind = type(error).__name__
        return Failure(text, text, 500 if status == 200 else status, {}, kind)

    def _unsent(self, messages: Sequence[Message], settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `complete_input_dict`, `api_base` and `headers` of a call that is not made."""
        logging = _Capturing("", [], False, "completion", datetime.now(), "", "")
        try:
            provider.complete(self.model, messages, {**settings, "litellm_logging_obj": logging})
        except _Captured as captured:
            request: dict[str, Any] = captured.args[0]
            if "messages" in request.get("complete_input_dict", ()):
                return request
        raise NoBatchesError("litellm does not call it by chat completions")
