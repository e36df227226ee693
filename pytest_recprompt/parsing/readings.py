"""What the built-in parsers made of each reply, so that a prompt's own use of them is counted."""

from contextvars import ContextVar
from typing import NamedTuple, Self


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


class Readings(list[Reading]):
    """Every built-in parser adds to this list, from the start of its `with` block to the end."""

    def __enter__(self) -> Self:
        self._token = _readings.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _readings.reset(self._token)
