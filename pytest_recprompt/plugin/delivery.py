"""What a cell's test sends to the controller, as an attribute of its report."""

import json

import msgspec

from pytest_recprompt.scores.results import CellResult, Conversation, Result


class Delivery(msgspec.Struct):
    rows: list[Result]
    shared_cost: float | None
    conversations: list[Conversation] = []
    notes: list[str] = []
    pruned: int = 0
    shown: str | None = None
    """For --recprompt-show."""

    def result(self) -> CellResult:
        return CellResult(list(self.rows), self.shared_cost)


def write_delivery(delivery: Delivery) -> str:
    # ASCII only: xdist loses a whole report that holds a lone surrogate.
    return json.dumps(msgspec.to_builtins(delivery))


def read_delivery(text: str) -> Delivery:
    return msgspec.convert(json.loads(text), Delivery)
