"""A model's usual token counts and retries, as far as its recordings show them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pytest_recprompt.cassettes.calls import Call, CassetteFile
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.engine.previews import Calls, recorded_calls
from pytest_recprompt.engine.ranges import Mean, ratio
from pytest_recprompt.engine.solver import Solver, Task
from pytest_recprompt.engine.sources import Request, Tokens
from pytest_recprompt.llm.key import call_key, model_digest, request_digest
from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL, Model
from pytest_recprompt.llm.prices import cache_premium, longest_reply, reasons
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import to_bytes

# For a model with no recording.
_BYTES_PER_TOKEN = 3.5
_RANKING_TOKENS, _TURN_TOKENS, _REASONING_TOKENS = 40, 400, 1500

_BYTES_AROUND_A_MESSAGE = 18

# A batch's reserve allows for so many times the usual input and reply, and for one long reply.
_INPUT_MARGIN, _REPLY_MARGIN, _LONG_REPLY_TOKENS = 1.25, 2, 8192

Cell = tuple[Solver, Callable[[], Iterable[Task]]]
"""What solves a cell, and what loads its problems."""


class Kind(NamedTuple):
    """What decides the length of a request's reply."""

    name: str
    """"ranking" or "turn"."""
    limit: float
    reasons: bool

    @property
    def has_limit(self) -> bool:
        return self.limit < float("inf")

    @classmethod
    def of(cls, request: Request) -> "Kind":
        settings = request.settings
        limit = settings.get("max_completion_tokens") or settings.get("max_tokens")
        return cls(
            "ranking" if request.is_ranking else "turn",
            float(limit) if isinstance(limit, int) else float("inf"),
            reasons(request.model, settings),
        )


class Turn(NamedTuple):
    """The requests of one kind at one place in a conversation."""

    kind: Kind
    messages: int

    @classmethod
    def of(cls, request: Request) -> "Turn":
        return cls(Kind.of(request), len(request.messages))


_Figure = str | Kind | Turn
_Part = tuple[_Figure, float, float]
"""A figure's name, with an amount and a count that go into its mean."""
_Figures = dict[_Figure, Mean]


class Estimator:
    """Each figure comes from the cell's own users, or else from the model's nearest cassettes.

    A cassette does not say which request a call answered. So a cell is replayed to learn from
    it, and a cassette that cannot be replayed gives rougher figures, and none for retries.
    """

    def __init__(
        self, model: Model, files: Mapping[Path, CassetteFile], cells: Mapping[Path, Cell]
    ) -> None:
        self.model, self._files, self._cells = model, files, cells
        self._learning = threading.RLock()
        self._own, self._borrowed = cache(self._replay), cache(self._pool)

    def tokens(self, request: Request, cassette: Path) -> Tokens:
        read = size_of(request.messages) * self.tokens_per_byte(cassette).value
        return read, self.reply_tokens(Kind.of(request), cassette).value

    def reserved_tokens(self, request: Request, cassette: Path) -> Tokens:
        """Return the tokens to reserve for a call in a batch, which cannot be stopped.

        Until the cell has replies to this turn, they are the most that the call can take. Then
        they fall towards a multiple of the usual ones, as more users show what is usual.
        """
        turn, size = Turn.of(request), size_of(request.messages)
        tokenizer = self.own("tokenizer", cassette)
        read = size * tokenizer.value * _INPUT_MARGIN if tokenizer else size
        limit = turn.kind.limit if turn.kind.has_limit else longest_reply(self.model)
        if not (usual := self.own(turn, cassette)):
            return read, limit
        written = _REPLY_MARGIN * usual.value + min(limit, _LONG_REPLY_TOKENS) / usual.users
        return read, min(written, max(limit, usual.value))  # a server may not keep to the limit

    def reply_size(self, request: Request, cassette: Path) -> int:
        """The reply's bytes, as they weigh on the turns that follow. Reasoning is not sent back."""
        shown = self.reply_tokens(Kind.of(request), cassette).value
        shown -= self._usual("reasoning", cassette, 0).value
        return max(1, round(shown / self.tokens_per_byte(cassette).value))

    def tokens_per_byte(self, cassette: Path) -> Mean:
        return self._usual("tokenizer", cassette, 1 / _BYTES_PER_TOKEN)

    def reply_tokens(self, kind: Kind, cassette: Path) -> Mean:
        if own := self.own(kind, cassette):
            return own
        assumed = _RANKING_TOKENS if kind.name == "ranking" else _TURN_TOKENS
        assumed += _REASONING_TOKENS if kind.reasons else 0
        return Mean(min(self._usual(kind.name, cassette, assumed).value, kind.limit))

    def retries(self, cassette: Path) -> Mean:
        """The further attempts that a ranking takes."""
        return self._usual("retries", cassette, 0)

    def own(self, figure: _Figure, cassette: Path) -> Mean | None:
        with self._learning:
            return self._own(cassette).get(figure)

    def _usual(self, figure: str, cassette: Path, assumed: float) -> Mean:
        if own := self.own(figure, cassette):
            return own
        with self._learning:
            means = self._borrowed()
        for group in _groups(cassette):
            # Tokens depend on the text, which the dataset decides more than the prompt does.
            if (figure, group) in means and (figure, group[0]) != ("tokenizer", "prompt"):
                return Mean(means[figure, group])
        return Mean(assumed)

    def _pool(self) -> dict[tuple[_Figure, tuple[str, ...]], float]:
        """Each figure's mean over the cassettes of each group."""
        values = defaultdict(list)
        for path, file in self._files.items():
            figures = self._own(path) or _figures([_parts_of_file(self.model, file)])
            for figure, mean in figures.items():
                for group in _groups(path):
                    values[figure, group].append(mean.value)
        return {name: sum(own) / len(own) for name, own in values.items()}

    def _replay(self, path: Path) -> _Figures:
        if path not in self._files or path not in self._cells:
            return {}
        solver, tasks = self._cells[path]
        users: dict[str, list[_Part]] = defaultdict(list)
        try:
            for task, calls, is_whole in recorded_calls(solver, tasks(), Cassette(path)):
                parts = users[task.case.problem.user]
                parts += _parts_of_calls(self.model, calls)
                parts += _parts_of_problem(calls) if is_whole else ()
        except KeyboardInterrupt:
            raise
        except BaseException:  # whatever it raises is for its own cell to report
            return {}
        return _figures(users.values())


def text_tokens(text: str) -> float:
    """The tokens of a text that no server has counted."""
    return len(to_bytes(text)) / _BYTES_PER_TOKEN


def size_of(messages: Sequence[Message]) -> int:
    texts = (to_bytes(message["content"]) for message in messages)
    return sum(len(text) + _BYTES_AROUND_A_MESSAGE for text in texts)


def _figures(users: Iterable[Iterable[_Part]]) -> _Figures:
    sums: dict[_Figure, dict[int, tuple[float, float]]] = defaultdict(dict)
    for user, parts in enumerate(users):
        for figure, amount, count in parts:
            before = sums[figure].get(user, (0, 0))
            sums[figure][user] = before[0] + amount, before[1] + count
    return {figure: ratio(list(parts.values())) for figure, parts in sums.items()}


def _parts_of_problem(calls: Calls) -> Iterator[_Part]:
    # The attempts at one ranking send the very same list of messages.
    if attempts := [id(request.messages) for request, _ in calls if request.is_ranking]:
        yield "retries", len(attempts) - len(set(attempts)), len(set(attempts))
    if calls:
        yield "problem calls", len(calls), 1
        sizes = [size_of(request.messages) for request, _ in calls]
        yield "problem input", sum(sizes), sizes[0]
        yield "problem output", sum(_output_tokens(call) for _, call in calls), 1


def _parts_of_calls(model: Model, calls: Calls) -> Iterator[_Part]:
    for request, call in calls:
        turn, written = Turn.of(request), _output_tokens(call)
        yield turn.kind, written, 1
        if call.finish_reason not in (CONTEXT_OVERFLOW, REFUSAL):  # these show no usual length
            yield turn, written, 1
        yield from _parts_of_reply(call, turn.kind.name)
        if read := call.input_tokens:
            yield "tokenizer", read, size_of(request.messages)
            premium = cache_premium(model, call.cached_tokens, call.cache_write_tokens)
            yield "cache", read + premium, read


def _parts_of_file(model: Model, file: CassetteFile) -> Iterator[_Part]:
    # A cassette keeps a few requests in full, so their bytes and tokens are both known.
    digest = model_digest(model.name, model.id, model.revision, model.settings)
    sizes = {
        call_key(request_digest(digest, messages), 1, 1): size_of(messages)
        for messages in file.header.requests
    }
    for call in file.calls:
        yield from _parts_of_reply(call, "ranking" if call.last else "turn")
        if call.key in sizes and call.input_tokens:
            yield "tokenizer", call.input_tokens, sizes[call.key]


def _parts_of_reply(call: Call, name: str) -> Iterator[_Part]:
    if call.logprobs is None and (tokens := _output_tokens(call)):
        yield name, tokens, 1
        if name == "turn" and call.output_tokens:
            yield "reasoning", call.reasoning_tokens, 1


def _output_tokens(call: Call) -> float:
    return call.output_tokens or text_tokens(call.reply)


def _groups(path: Path) -> list[tuple[str, ...]]:
    """The groups of cassettes that this one belongs to, the smallest first."""
    study, dataset = path.parts[-4:-2]
    prompt = path.stem
    return [("cell", study, dataset, prompt), ("prompt", prompt), ("dataset", dataset), ("all",)]
