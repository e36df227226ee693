"""The gates that a program has declared, so that none goes unjudged. It imports nothing heavy."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol

from pytest_recprompt.errors import RecpromptError

if TYPE_CHECKING:
    from pytest_recprompt.analysis.run import Claim

Gate = Callable[..., None]
"""A test function to pytest, so it takes marks, `-k` and node ids like any other."""

_ATTRIBUTE = "_recprompt_gate"

_watchers: list[list["Declaration"]] = []


class GatedStudy(Protocol):
    """What a declaration needs of a study's design."""

    name: str
    declarations: list["Declaration"]


@dataclass(eq=False)
class DeclaredGate:
    design: GatedStudy
    claim: "Claim"
    line: int
    is_judged: bool = False
    """`StudyResult.judge` has judged it, so pytest need not collect it."""


@dataclass(eq=False)
class Declaration:
    """One call of `study.expect`, and the gates that were made from it."""

    design: GatedStudy
    namespace: Mapping[str, Any]
    """The globals of the module that was being imported."""
    line: int
    gates: list[DeclaredGate] = field(default_factory=list)

    def claims(self) -> Iterator[tuple[str, "Claim"]]:
        """Yield each gate's claim, with the name that it was assigned to, or else with its line."""
        values = list(self.namespace.items())
        for gate in self.gates:
            names = (name for name, value in values if declared_gate(value) is gate)
            yield next(names, f"the gate at line {gate.line}"), gate.claim

    def add_gate(self, claim: "Claim") -> Gate:
        def gate(*_: object) -> None:
            raise RecpromptError(
                "Do not call a gate: the recprompt plugin judges it, or result.judge(gate) does."
            )

        self.gates.append(DeclaredGate(self.design, claim, _importing_frame().f_lineno))
        setattr(gate, _ATTRIBUTE, self.gates[-1])
        return gate


def declare(design: GatedStudy) -> Declaration:
    frame = _importing_frame()
    declaration = Declaration(design, frame.f_globals, frame.f_lineno)
    for made in (design.declarations, *_watchers[-1:]):
        made.append(declaration)
    return declaration


def declared_gate(function: object) -> DeclaredGate | None:
    found = getattr(function, _ATTRIBUTE, None)
    return found if isinstance(found, DeclaredGate) else None


@contextmanager
def watch_declarations() -> Iterator[list[Declaration]]:
    """Yield the list to which every study adds its declarations, until the block ends."""
    _watchers.append(made := list[Declaration]())
    try:
        yield made
    finally:
        _watchers.pop()


def _importing_frame() -> FrameType:
    """Return the running top-level statement, past any helper, class body or comprehension."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame
