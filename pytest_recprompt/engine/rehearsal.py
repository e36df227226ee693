"""Suppliers that call nothing, so that a prompt can be followed past a missing call."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_recprompt.cassettes.calls import Call, Header
from pytest_recprompt.cassettes.library import Shelf
from pytest_recprompt.engine.estimates import Estimator
from pytest_recprompt.engine.recorder import MissingCallError, Request
from pytest_recprompt.llm.model import Model

_MOST_STAND_INS = 1000


@dataclass
class Tally:
    """What recording would take."""

    calls: int = 0
    reused: int = 0
    input_tokens: float = 0
    output_tokens: float = 0
    cut_short: int = 0
    """Problems whose prompt could not go on without a real reply."""


class _Rehearsal:
    def __init__(self) -> None:
        self.begin_problem()

    def begin_problem(self) -> None:
        self.stand_ins = 0
        self.reached_ranking = False

    def _stand_in(self, request: Request, text: str) -> Call:
        self.stand_ins += 1
        if self.stand_ins > _MOST_STAND_INS:  # a prompt may ask until it likes the reply
            raise MissingCallError
        self.reached_ranking = request.is_ranking
        return Call(
            key=request.key,
            reply=text,
            input_tokens=None,
            output_tokens=None,
            finish_reason="stop",
            latency=0,
            price=None,
            last=request.is_ranking,
        )


class Counting(_Rehearsal):
    """Counts the calls that a cell lacks. `planned` has those that earlier cells will buy."""

    def __init__(self, model: Model, shelf: Shelf, planned: dict[str, int] | None) -> None:
        super().__init__()
        self.tally = Tally()
        self._shelf, self._estimator = shelf, Estimator(model, shelf)
        self._reuse, self._planned = planned is not None, {} if planned is None else planned

    def supply(self, request: Request, store: Callable[[Call], None]) -> None:
        found = self._shelf.find(request.key) if self._reuse else None
        if found or request.key in self._planned:
            self.tally.reused += 1
        else:
            input_tokens, output_tokens = self._estimator.tokens(request)
            self.tally.calls += 1
            self.tally.input_tokens += input_tokens
            self.tally.output_tokens += output_tokens
            self._planned[request.key] = self._estimator.reply_size(request)
        # Made of its key, so that the turns after two different calls differ too.
        store(
            found or self._stand_in(request, request.key[:8].ljust(self._planned[request.key], "x"))
        )


class Recalling(_Rehearsal):
    """Replies as the recorded conversation did at that turn, so that a diff shows only the edit."""

    def __init__(self, recorded: Header) -> None:
        super().__init__()
        self._recorded = recorded.requests[-1] if recorded.requests else []

    def supply(self, request: Request, store: Callable[[Call], None]) -> None:
        turn = sum(message["role"] == "assistant" for message in request.messages)
        replies = [one["content"] for one in self._recorded if one["role"] == "assistant"]
        store(self._stand_in(request, replies[turn] if turn < len(replies) else "(a new reply)"))
