"""Where a cell's replies come from. Replay is here; recording and planning extend it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_recprompt.cassettes.calls import Call, MissingCallError
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Model, ModelError
from pytest_recprompt.prompts.chat import Message

Store = Callable[[Call], None]
Tokens = tuple[float, float]
"""The tokens of a call's input and of its output."""

MADE_UP = "made_up"
"""The finish reason of a reply that only stands in for a missing one. It is never stored."""


class NotRecordedError(RecpromptError):
    """A cassette is not there, or lacks calls. The caller adds how to record them."""


class StoppedError(ModelError):
    """Buying has stopped, for a reason that another error or message tells in full."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Not recorded: {reason}.")


class Request(NamedTuple):
    """A model call that the cassette lacks."""

    key: str
    model: Model
    messages: Sequence[Message]
    settings: Mapping[str, Any]
    """The model's settings, together with those of this turn."""
    sample: int
    """How often the problem has now made this very request."""
    is_ranking: bool
    options: Sequence[str] = ()
    """The options of a `chat.choose`, in plain form."""


class Source:
    """Supplies the calls that a cassette lacks. This one replays, and so supplies none."""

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
        """Return whether the problem gets a row. Raise its error if that ends the cell."""
        if error and not isinstance(error, MissingCallError):
            raise error
        return not error

    def interrupt(self) -> None:
        """Take note that Ctrl-C was pressed."""
