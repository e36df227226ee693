"""Holding a ranker's requests to the run's budget."""

from contextlib import ExitStack

from pytest_recprompt.cassettes.calls import Call, cost_of
from pytest_recprompt.cassettes.http.request import HttpRequest
from pytest_recprompt.engine.estimates import BYTES_PER_TOKEN, TURN_TOKENS
from pytest_recprompt.engine.tickets import Charge, Tickets
from pytest_recprompt.llm.model import Price


def estimated_tokens(request: HttpRequest) -> tuple[float, float]:
    """Input and output."""
    if not request.body:
        return 0, 0
    limits = (request.fields.get(f"max_{kind}tokens") for kind in ("", "completion_", "output_"))
    output = min([TURN_TOKENS, *(limit for limit in limits if isinstance(limit, int))])
    return len(request.body) / BYTES_PER_TOKEN, output


class Meter:
    """One ticket covers all the requests in flight: waiting for a second could block async code."""

    def __init__(self, tickets: Tickets, price: Price | None) -> None:
        self._tickets, self._price = tickets, price
        self._held = ExitStack()
        self._charge = Charge()

    def admit(self, in_flight: list[HttpRequest]) -> None:
        """Raises if the newest of them may not be sent."""
        tokens = [estimated_tokens(request) for request in in_flight]
        estimate = cost_of(
            sum(one for one, _ in tokens), sum(one for _, one in tokens), self._price
        )
        self.settle()
        self._charge = self._held.enter_context(self._tickets.one(estimate))

    def count(self, call: Call) -> None:
        charge, cost = self._charge, call.cost(self._price)
        charge.answered += 1
        charge.usd = None if cost is None or charge.usd is None else charge.usd + cost

    def settle(self) -> None:
        self._held.close()
