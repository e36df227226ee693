"""What a run has spent, in words."""

from collections.abc import Iterable, Iterator

from pytest_recprompt.llm.dispatcher import Dispatcher, Lane
from pytest_recprompt.text import count, usd


def bill_lines(dispatcher: Dispatcher) -> Iterator[str]:
    lanes = {name: lane for name, lane in sorted(dispatcher.lanes.items()) if lane.is_used}
    yield f"Spent in this run: {spending(lanes.values())}." if lanes else "This run spent nothing."
    if len(lanes) > 1:
        yield from (f"  {name}: {spending([lane])}" for name, lane in lanes.items())
    if guessed := sum(lane.guessed for lane in lanes.values()):
        yield f"That has estimates for {count(guessed, 'call')} that gave no token counts."
    if dispatcher.reused:
        yield f"Reused for free: {count(dispatcher.reused, 'call')} of other cells."
    yield "The tables show recorded cost, whenever it was paid."
    if dispatcher.over_budget:
        left = dispatcher.calls_left
        yield (
            f"The budget of {dispatcher.budget:g} USD stopped the recording"
            + (f", about {count(left, 'call')} short." if left else ".")
            + " Every reply is kept."
        )
        yield "To go on, run the same command again: a budget covers one run."


def spending(lanes: Iterable[Lane]) -> str:
    spent, bought, unpriced = (
        sum(column)
        for column in zip(*((x.spent, x.bought, x.unpriced) for x in lanes), strict=True)
    )
    if unpriced and not spent:
        return f"an unknown amount on {count(bought, 'call')}"
    rest = f", leaving out {unpriced:,} of unknown cost" if unpriced else ""
    return f"{usd(spent)} USD on {count(bought, 'call')}{rest}"
