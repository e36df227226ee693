"""Estimating a cell's tokens and retries from recordings, with the bounds of each estimate."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

from pytest_recprompt.cassettes.calls import Call, CassetteFile
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.engine.planning.previews import Calls, recorded_calls
from pytest_recprompt.engine.solver import Solver, Task
from pytest_recprompt.engine.sources import Request, Tokens
from pytest_recprompt.llm.key import call_key, model_digest, request_digest
from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL, Model
from pytest_recprompt.llm.prices import cache_premium, reasons
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import to_bytes

CONFIDENCE = 0.9
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)

# For a model with no recording.
_BYTES_PER_TOKEN, _REASONING_TOKENS = 3.5, 1500
_REPLY_TOKENS = {"ranking": 40, "turn": 400}

_BYTES_AROUND_A_MESSAGE = 18


class Mean(NamedTuple):
    """An average, such as the tokens of a reply, with the evidence for it."""

    value: float
    users: int = 0
    """How many of the cell's users it rests on. A mean with none weighs as much as one user."""
    scatter: float = 0
    """The sum of their squared deviations, each as a share of the mean."""

    @classmethod
    def of(cls, users: Sequence[Sequence[float]]) -> "Mean":
        """Return a sum of amounts over a sum of counts, from each user's amount and count."""
        total, counted = map(sum, zip(*users, strict=True))
        squares = sum((amount - total / counted * count) ** 2 for amount, count in users)
        return cls(total / counted, len(users), squares / (total / len(users)) ** 2 if total else 0)

    def bounds(self, spread: float, coming: int) -> tuple[float, float]:
        """Return log-normal bounds for the mean of `coming` more users.

        A few users may agree by luck, so one deviation of `spread` is added to theirs, and the
        variance is that of Student's t.
        """
        deviation = math.sqrt((spread**2 + self.scatter) / max(self.users - 2, 1))
        factor = math.exp(_Z * deviation / math.sqrt(self._sample_size(coming)))
        return self.value / factor, self.value * factor

    def count_bounds(self, most: int, coming: int) -> tuple[float, float]:
        """Return Wilson's bounds for a count from 0 to `most`, as if each user had none or all."""
        share, slack = min(self.value / (most or 1), 1), _Z**2 / self._sample_size(coming)
        middle, half = share + slack / 2, math.sqrt(slack * share * (1 - share) + slack**2 / 4)
        return most * (middle - half) / (1 + slack), most * (middle + half) / (1 + slack)

    def _sample_size(self, coming: int) -> float:
        """Return the size whose error is that of the recorded and the coming users together."""
        return 1 / (1 / max(self.users, 1) + 1 / coming)


class Turn(NamedTuple):
    """What decides the length of a request's reply."""

    name: str
    """This is "ranking" for a request for the ranking, and "turn" for any other."""
    messages: int
    limit: float
    """The request's `max_tokens`, or infinity."""
    reasons: bool

    @classmethod
    def of(cls, request: Request) -> "Turn":
        settings = request.settings
        limit = settings.get("max_completion_tokens") or settings.get("max_tokens")
        return cls(
            "ranking" if request.is_ranking else "turn",
            len(request.messages),
            float(limit) if isinstance(limit, int) else math.inf,
            reasons(request.model, settings),
        )


Figure = str | Turn
"""The name of an average. A Turn names the output tokens of its replies, and the texts are:

- "ranking", "turn": the output tokens of any reply of that kind
- "reasoning": how many of a turn's output tokens are reasoning
- "tokens per byte": of a request
- "retries": the further attempts that a ranking takes
- "cache": what input costs with the provider's cache, as a share of its cost without
- "problem calls", "problem output": the calls and output tokens of a whole problem
- "problem input": the size of all a problem's requests, as a multiple of its first
"""

_Observation = tuple[Figure, float, float]
"""A figure, with an amount and a count that go into its mean."""


class Estimator:
    """Estimates one cell's calls.

    A figure comes from the cell's own recorded users. Without any, it is borrowed from the model's
    other cassettes, and without those it is assumed.
    """

    def __init__(
        self, measured: Mapping[Figure, Mean], borrow: Callable[[str], float | None]
    ) -> None:
        self.measured, self._borrow = measured, cache(borrow)
        self.tokens_per_byte = self.mean("tokens per byte", 1 / _BYTES_PER_TOKEN)

    def tokens(self, request: Request) -> Tokens:
        read = size_of(request.messages) * self.tokens_per_byte.value
        return read, self.reply_tokens(Turn.of(request)).value

    def reply_tokens(self, turn: Turn) -> Mean:
        if turn in self.measured:
            return self.measured[turn]
        assumed = _REPLY_TOKENS[turn.name] + (_REASONING_TOKENS if turn.reasons else 0)
        return Mean(min(self.mean(turn.name, assumed).value, turn.limit))

    def reply_size(self, turn: Turn) -> int:
        """Return the bytes that a reply adds to later requests. Reasoning is not sent back."""
        shown = self.reply_tokens(turn).value - self.mean("reasoning", 0).value
        return max(1, round(shown / self.tokens_per_byte.value))

    def mean(self, figure: str, assumed: float) -> Mean:
        """Return a figure as it was measured, or else as it is borrowed, or else as assumed."""
        if figure in self.measured:
            return self.measured[figure]
        return Mean(assumed if (borrowed := self._borrow(figure)) is None else borrowed)


def measure_cell(
    solver: Solver, tasks: Iterable[Task], cassette: Cassette, most_users: int
) -> dict[Figure, Mean]:
    """Return a cell's figures. It is replayed, since a call does not say what it answered."""
    users: dict[str, list[_Observation]] = defaultdict(list)
    unseen = {call.key for call in cassette.calls}
    for task, calls, is_whole in recorded_calls(solver, tasks, cassette):
        if calls:
            users[task.case.problem.user] += _observe_problem(calls, is_whole)
        unseen.difference_update(call.key for _, call in calls)
        if not unseen or len(users) >= most_users:
            break
    return _means(users.values())


def measure_file(model: Model, file: CassetteFile) -> dict[Figure, Mean]:
    """Return the rougher figures of a cassette that cannot be replayed. Retries do not show."""
    # The header keeps a few requests in full, so their bytes and tokens are both known.
    digest = model_digest(model.name, model.id, model.revision, model.settings)
    sizes = {
        call_key(request_digest(digest, messages), 1, 1): size_of(messages)
        for messages in file.header.requests
    }
    observed: list[_Observation] = []
    for call in file.calls:
        observed += _observe_call(call, "ranking" if call.last else "turn", sizes.get(call.key))
    return _means([observed])


def text_tokens(text: str) -> float:
    """Return the tokens of a text that no server has counted."""
    return len(to_bytes(text)) / _BYTES_PER_TOKEN


def size_of(messages: Sequence[Message]) -> int:
    """Return a request's bytes, with an allowance for the tokens around each message."""
    return sum(len(to_bytes(message["content"])) + _BYTES_AROUND_A_MESSAGE for message in messages)


def _means(users: Iterable[Iterable[_Observation]]) -> dict[Figure, Mean]:
    sums: dict[Figure, dict[int, tuple[float, float]]] = defaultdict(dict)
    for user, observed in enumerate(users):
        for figure, amount, count in observed:
            before = sums[figure].get(user, (0, 0))
            sums[figure][user] = before[0] + amount, before[1] + count
    return {figure: Mean.of(list(by_user.values())) for figure, by_user in sums.items()}


def _observe_problem(calls: Calls, is_whole: bool) -> Iterator[_Observation]:
    sizes = [size_of(request.messages) for request, _ in calls]
    for (request, call), size in zip(calls, sizes, strict=True):
        turn = Turn.of(request)
        yield from _observe_call(call, turn.name, size)
        if call.finish_reason not in (CONTEXT_OVERFLOW, REFUSAL):  # these show no usual length
            yield turn, _output_tokens(call), 1
        if read := call.input_tokens:
            premium = cache_premium(request.model, call.cached_tokens, call.cache_write_tokens)
            yield "cache", read + premium, read
    if is_whole:
        # The attempts at one ranking send the very same list of messages.
        if attempts := [id(request.messages) for request, _ in calls if request.is_ranking]:
            yield "retries", len(attempts) - len(set(attempts)), len(set(attempts))
        yield "problem calls", len(calls), 1
        yield "problem input", sum(sizes), sizes[0]
        yield "problem output", sum(_output_tokens(call) for _, call in calls), 1


def _observe_call(call: Call, name: str, size: int | None) -> Iterator[_Observation]:
    if size and call.input_tokens:
        yield "tokens per byte", call.input_tokens, size
    if call.logprobs is None and (tokens := _output_tokens(call)):
        yield name, tokens, 1
        if name == "turn" and call.output_tokens:
            yield "reasoning", call.reasoning_tokens, 1


def _output_tokens(call: Call) -> float:
    return call.output_tokens or text_tokens(call.reply)
