"""What can go wrong with a batch as a whole."""

import re

from pytest_recprompt.llm.faults import Failure
from pytest_recprompt.llm.model import FatalError, ModelError, OutageError

_QUEUE_LIMIT = re.compile(r"token_limit_exceeded|enqueued token limit", re.IGNORECASE)


class NoBatchesError(ModelError):
    """The model turns out to have no batch API. The message is the reason, as a clause."""


class BatchApiError(ModelError):
    """A request to a batch API failed, or a whole batch did."""

    def __init__(self, error: ModelError, failure: Failure) -> None:
        super().__init__(str(error))
        self.status = status = failure.status
        self.is_outage = isinstance(error, OutageError)
        self.was_refused = 400 <= status < 500 and status != 408 and not failure.broke_off
        """The provider has answered that it did not do it."""
        is_limit = status in (413, 429) and not isinstance(error, FatalError)
        self.is_too_large = is_limit or bool(_QUEUE_LIMIT.search(failure.text))
        """For the provider, or for the room in the account's queue."""
