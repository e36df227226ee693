"""Where a cell's replies come from. Replay is here; recording and planning extend it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_recprompt.cassettes.calls import Call, MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.chat import Message

Store = Callable[[Call], None]
Tokens = tuple[float, float]
"""Input and output."""

MADE_UP = "made_up"
"""The finish reason of a reply that only stands in for a missing one. It is never stored."""


class Request(NamedTuple):
    """A model call that the cassette lacks."""

    key: str
    model: Model
    messages: Sequence[Message]
    settings: Mapping[str, Any]
    """The model's and the turn's."""
    sample: int
    """How often the problem has now made this very request."""
    is_ranking: bool
    options: Sequence[str] = ()
    """Those of a `chat.choose`, in plain form."""


class Source:
    """Replay: the cassette has a call, or it is missing."""

    is_live = False
    """Whether requests really go out."""

    def __init__(self, cassette: Cassette) -> None:
        self.cassette = cassette
        self.stop = threading.Event()
        """Once set, calls in flight are still stored, and no problem or call starts."""

    def supply(self, request: Request, store: Store) -> None:
        """Hand a prompt's missing call to `store`, or raise."""
        raise MissingCallError

    def admit(self, tokens: Tokens) -> Callable[[Call | None], None]:
        """Let a ranker send a missing request, or raise. The result is told what came back."""
        raise MissingCallError

    def end_problem(self, error: Exception | None) -> bool:
        """Returns whether the problem gets a row. Raises its error if that ends the cell."""
        if error and not isinstance(error, MissingCallError):
            raise error
        return not error

    def interrupt(self) -> None:
        """Ctrl-C was pressed."""
