"""Guessing a call's tokens, from the model's earlier recordings where there are any."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean

from pytest_recprompt.cassettes.calls import Call, Recording
from pytest_recprompt.cassettes.library import Shelf
from pytest_recprompt.engine.recorder import Request
from pytest_recprompt.llm.key import call_key, model_digest, request_digest
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.chat import Message

# For a model with no recording.
BYTES_PER_TOKEN = 3.5
_RANKING_TOKENS, TURN_TOKENS, _REASONING_TOKENS = 40, 400, 1500

_BYTES_AROUND_A_MESSAGE = 18


class Estimator:
    def __init__(self, model: Model, shelf: Shelf) -> None:
        self._model, self._shelf = model, shelf

    def tokens(self, request: Request) -> tuple[float, float]:
        """Input and output."""
        settings = request.settings
        output = self._usual_output[request.is_ranking]
        if output is None:
            output = _RANKING_TOKENS if request.is_ranking else TURN_TOKENS
            thinks = settings.get("thinking") or settings.get("reasoning_effort")
            # A model that is sent no temperature is most likely one that reasons.
            output += _REASONING_TOKENS if thinks or settings.get("temperature") is None else 0
        limit = settings.get("max_completion_tokens") or settings.get("max_tokens")
        limited = min(output, limit) if isinstance(limit, int) else output
        return _size(request.messages) / self._bytes_per_token, limited

    def reply_size(self, request: Request) -> int:
        """In bytes, as it will weigh on the turns that follow. Reasoning is not sent back."""
        hidden = self._usual_reasoning
        return max(1, round((self.tokens(request)[1] - hidden) * self._bytes_per_token))

    @cached_property
    def _nearest_first(self) -> list[list[Recording]]:
        """This cell's recording, then the same prompt's, the same dataset's, and all."""
        own, recordings = self._shelf.own, self._shelf.recordings().items()
        return [
            [one for path, one in recordings if path.with_suffix(own.suffix) == own],
            [one for path, one in recordings if path.stem == own.stem],
            [one for path, one in recordings if path.parts[-3] == own.parts[-3]],
            [one for _, one in recordings],
        ]

    def _similar_calls(self, is_ranking: bool) -> list[Call]:
        for recordings in self._nearest_first:
            calls = (call for one in recordings for call in one.calls)
            if similar := [
                call for call in calls if call.last == is_ranking and call.output_tokens
            ]:
                return similar
        return []

    @cached_property
    def _usual_output(self) -> dict[bool, float | None]:
        similar = {kind: self._similar_calls(kind) for kind in (False, True)}
        return {
            kind: fmean(call.output_tokens or 0 for call in calls) if calls else None
            for kind, calls in similar.items()
        }

    @cached_property
    def _usual_reasoning(self) -> float:
        return fmean([call.reasoning_tokens for call in self._similar_calls(False)] or [0])

    @cached_property
    def _bytes_per_token(self) -> float:
        own, _, same_dataset, everything = self._nearest_first
        for recordings in (own, same_dataset, everything):
            if pairs := [pair for one in recordings for pair in self._measured(one)]:
                return sum(size for size, _ in pairs) / sum(tokens for _, tokens in pairs)
        return BYTES_PER_TOKEN

    def _measured(self, recording: Recording) -> Iterator[tuple[int, int]]:
        """The bytes and the tokens of the requests that a cassette keeps in full."""
        model = self._model
        digest = model_digest(model.name, model.id, model.revision, model.settings)
        sizes = {
            call_key(request_digest(digest, messages), 1, 1): _size(messages)
            for messages in recording.header.requests
        }
        for call in recording.calls:
            if call.key in sizes and call.input_tokens:
                yield sizes[call.key], call.input_tokens


def _size(messages: Sequence[Message]) -> int:
    texts = (message["content"].encode("utf-8", "surrogatepass") for message in messages)
    return sum(len(text) + _BYTES_AROUND_A_MESSAGE for text in texts)
