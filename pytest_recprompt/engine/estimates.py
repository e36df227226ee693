"""Estimating a call's tokens, from the model's earlier recordings where there are any."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_recprompt.cassettes.calls import CassetteFile
from pytest_recprompt.engine.sources import Request, Tokens
from pytest_recprompt.llm.key import call_key, model_digest, request_digest
from pytest_recprompt.llm.model import Model
from pytest_recprompt.llm.prices import reasons_by_default
from pytest_recprompt.prompts.chat import Message

# For a model with no recording.
_BYTES_PER_TOKEN = 3.5
_RANKING_TOKENS, _TURN_TOKENS, _REASONING_TOKENS = 40, 400, 1500

_BYTES_AROUND_A_MESSAGE = 18


class Estimator:
    """One model's usual token counts. Each cassette's are those of its nearest neighbours."""

    def __init__(self, model: Model, files: Mapping[Path, CassetteFile]) -> None:
        # A numerator and a denominator for each figure, in each group of cassettes.
        self._ratios: dict[tuple[str, object], list[float]] = defaultdict(lambda: [0, 0])
        digest = model_digest(model.name, model.id, model.revision, model.settings)
        for path, file in files.items():
            # A cassette keeps a few requests in full, so their bytes and tokens are both known.
            sizes = {
                call_key(request_digest(digest, messages), 1, 1): _size(messages)
                for messages in file.header.requests
            }
            whole = [call for call in file.calls if call.key in sizes and call.input_tokens]
            self._add("bytes", path, [(sizes[one.key], one.input_tokens or 0) for one in whole])
            texts = [call for call in file.calls if call.logprobs is None]
            for figure, is_last in ("turn", False), ("ranking", True):
                calls = [call for call in texts if call.last == is_last]
                counts = [call.output_tokens or text_tokens(call.reply) for call in calls]
                self._add(figure, path, [(count, 1) for count in counts if count])
            turns = [call for call in texts if call.output_tokens and not call.last]
            self._add("reasoning", path, [(call.reasoning_tokens, 1) for call in turns])

    def tokens(self, request: Request, cassette: Path) -> Tokens:
        settings = request.settings
        output = self._usual("ranking" if request.is_ranking else "turn", cassette)
        if output is None:
            output = _RANKING_TOKENS if request.is_ranking else _TURN_TOKENS
            output += _REASONING_TOKENS if _reasons(request) else 0
        limit = settings.get("max_completion_tokens") or settings.get("max_tokens")
        limited = min(output, limit) if isinstance(limit, int) else output
        return _size(request.messages) / self._bytes_per_token(cassette), limited

    def reply_size(self, request: Request, cassette: Path) -> int:
        """The reply's bytes, as they weigh on the turns that follow. Reasoning is not sent back."""
        shown = self.tokens(request, cassette)[1] - (self._usual("reasoning", cassette) or 0)
        return max(1, round(shown * self._bytes_per_token(cassette)))

    def _bytes_per_token(self, cassette: Path) -> float:
        # They depend on the text, which the dataset decides more than the prompt does.
        return self._usual("bytes", cassette, skip="prompt") or _BYTES_PER_TOKEN

    def _add(self, figure: str, path: Path, parts: Sequence[tuple[float, float]]) -> None:
        sums = sum(part[0] for part in parts), sum(part[1] for part in parts)
        for group in _groups(path):
            ratio = self._ratios[figure, group]
            ratio[:] = ratio[0] + sums[0], ratio[1] + sums[1]

    def _usual(self, figure: str, cassette: Path, skip: str = "") -> float | None:
        for group in _groups(cassette):
            total, count = self._ratios.get((figure, group), (0, 0))
            if count and group[0] != skip:
                return total / count
        return None


def text_tokens(text: str) -> float:
    """The tokens of a text that no server has counted."""
    return len(text.encode("utf-8", "surrogatepass")) / _BYTES_PER_TOKEN


def _groups(path: Path) -> list[tuple[str, ...]]:
    """The groups of cassettes that this one belongs to, the smallest first."""
    study, dataset = path.parts[-4:-2]
    prompt = path.stem
    return [("cell", study, dataset, prompt), ("prompt", prompt), ("dataset", dataset), ("all",)]


def _reasons(request: Request) -> bool:
    settings = request.settings
    # A model that is sent no temperature is most likely one that reasons.
    thinks = settings.get("thinking") or settings.get("reasoning_effort")
    return bool(thinks) or settings.get("temperature") is None or reasons_by_default(request.model)


def _size(messages: Sequence[Message]) -> int:
    texts = (message["content"].encode("utf-8", "surrogatepass") for message in messages)
    return sum(len(text) + _BYTES_AROUND_A_MESSAGE for text in texts)
