"""What the built-in parsers made of each reply, so that a prompt's own use of them is counted."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Reading(NamedTuple):
    reply: str
    found: int
    """How many candidates the reply ranks."""
    unknown: int = 0
    """How many ids in it are no candidate's."""


_readings: ContextVar[list[Reading] | None] = ContextVar("readings", default=None)


def note_reading(reading: Reading) -> None:
    if (readings := _readings.get()) is not None:
        readings.append(reading)


@contextmanager
def collect_readings() -> Iterator[list[Reading]]:
    """Yields the list to which every built-in parser adds, until the block ends."""
    token = _readings.set(readings := list[Reading]())
    try:
        yield readings
    finally:
        _readings.reset(token)
