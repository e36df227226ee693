"""Running a prompt without calling its model: on recorded replies, and on made-up ones."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import Context
from random import Random

from pytest_recprompt.cassettes.calls import Call, MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.engine.solver import Solver, Task
from pytest_recprompt.engine.sources import MADE_UP, Request, Source, Store

Calls = list[tuple[Request, Call]]

# A prompt that goes past one of these on a problem is taken to ask until it likes the reply.
_MOST_CALLS, _MOST_SAMPLES, _MOST_MESSAGES = 5000, 100, 200


class _Preview(Source):
    """Notes every request, and answers it from `recorded`, or else with the text of `make_up`.

    Its own cassette starts empty, so that the real one gets no made-up call.
    """

    def __init__(self, recorded: Cassette, make_up: Callable[[Request], str] | None = None) -> None:
        super().__init__(Cassette())
        self._recorded, self._make_up = recorded, make_up
        self.calls: Calls = []
        self.is_cut_off = False

    def supply(self, request: Request, store: Store) -> None:
        if not (call := self._recorded.get(request.key)):
            if not self._make_up or is_looping(request, len(self.calls)):
                self.is_cut_off = True
                raise MissingCallError
            call = made_up(request, self._make_up(request))
        self.calls.append((request, call))
        store(call)


def header_source(cassette: Cassette) -> Source:
    """Return a source that replies as the header's conversation did, so a diff shows only edits."""
    messages = cassette.header.requests[-1] if cassette.header.requests else []
    replies = [turn["content"] for turn in messages if turn["role"] == "assistant"]

    def reply(request: Request) -> str:
        turn = sum(message["role"] == "assistant" for message in request.messages)
        return replies[turn] if turn < len(replies) else "(a new reply)"

    return _Preview(cassette, reply)


def recorded_calls(
    solver: Solver, tasks: Iterable[Task], cassette: Cassette
) -> Iterator[tuple[Task, Calls, bool]]:
    """Yield each problem with its recorded requests and replies, and whether that is all."""
    with solver.running(source := _Preview(cassette)) as solve:
        for task in tasks:
            source.calls = []
            # In a context of its own, or its calls would count in a running `chat.map` branch.
            outcome = Context().run(solve, task)
            yield task, source.calls, not outcome.error


def coming_requests(solver: Solver, task: Task, cassette: Cassette) -> list[Request]:
    """Return a problem's missing requests. Of a loop, only the first is sure to come."""
    with solver.running(source := _Preview(cassette, lambda request: request.key)) as solve:
        Context().run(solve, task)
    missing = [request for request, call in source.calls if call.finish_reason == MADE_UP]
    return missing[: 1 if source.is_cut_off else None]


def is_looping(request: Request, calls: int) -> bool:
    """Return whether a prompt seems to ask without end, after so many `calls` on one problem."""
    is_long = len(request.messages) > _MOST_MESSAGES
    return is_long or request.sample > _MOST_SAMPLES or calls >= _MOST_CALLS


def made_up(request: Request, text: str) -> Call:
    """Return a call that stands in for the reply to a request. It is never stored."""
    return Call(
        key=request.key,
        reply=text,
        input_tokens=None,
        output_tokens=None,
        finish_reason=MADE_UP,
        latency=0,
        price=None,
        last=request.is_ranking,
        logprobs=tuple((name, -Random(request.key + name).random()) for name in request.options),
    )
