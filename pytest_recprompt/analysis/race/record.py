"""What run.json keeps of a race. It imports nothing heavy."""

from typing import Annotated, Literal

import msgspec

Why = Literal["behind", "margin", "no_cheaper", "dearer"]
"""The option is behind its rival, and: prices are unknown; it is so by more than the margin; it
costs no less than the rival; or it costs more than another that is within the margin."""


class Stop(msgspec.Struct, frozen=True):
    """When and why an option stopped."""

    prompt: str
    model: str | None
    users: int
    why: Why
    rival: tuple[str, str | None]
    gap: float
    """How far it was behind the rival on those users, in the first metric."""

    @property
    def arm(self) -> tuple[str, str | None]:
        return self.prompt, self.model


class Race(msgspec.Struct, frozen=True, kw_only=True):
    looks: Annotated[list[int], msgspec.Meta(min_length=1)]
    """The users after each planned round. The last is all of them."""
    margin: float
    users: int = 0
    """After the last whole round."""
    finished: bool = False
    """False if the budget or the recordings ran out first."""
    priced: bool = True
    """False if a cost was unknown, so that only the most accurate option was sought."""
    still_in: list[tuple[str, str | None]]
    stops: list[Stop] = []
    rankings: int = 0
    """How many the whole grid has: one for each option, problem and repeat."""
    spared: int = 0
    """How many of those the race has found no need for."""
    saved: float | None = None
    """An estimate of what they would cost, in USD. None if a cost is unknown."""

    @property
    def options(self) -> int:
        """How many started."""
        return len(self.still_in) + len(self.stops)

    def cut_short(self, arm: tuple[str, str | None]) -> bool:
        """Whether the option started, and has not run on all the users."""
        if arm in self.still_in:
            return self.users < self.looks[-1]
        return any(stop.arm == arm for stop in self.stops)
