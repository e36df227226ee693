"""Which models can be recorded in batches, at what price, and how a batch can fail as a whole.

The modules of this package call the providers' batch APIs. Unlike this file, they import litellm.
"""

import re

from pytest_recprompt.llm.faults import Failure, model_error
from pytest_recprompt.llm.model import FatalError, Model, ModelError, OutageError

BATCH_SHARE = 0.5
"""The share of the ordinary price that a batched call costs."""

BATCH_DEPLOYMENT = "azure_batch_deployment"
"""The setting that names Azure's deployment for batches. Like any `azure_` one, it is in no key."""

NO_REWRITE = (
    "batches buy only the calls that are missing, so they cannot rewrite. For fresh replies at the "
    "batch price, change the Model's revision="
)

_PROVIDERS = "openai", "azure", "hosted_vllm", "anthropic"
_UNPREFIXED = {"openai": r"(ft:)?(gpt-|chatgpt-|o\d)[^/]*", "anthropic": r"claude-[^/@]*"}
_QUEUE_LIMIT = re.compile(r"token_limit_exceeded|enqueued token limit", re.IGNORECASE)


def batch_provider(model: Model) -> str | None:
    """Return litellm's name for the model's provider, or None if the model cannot be batched."""
    known = (name for name, ids in _UNPREFIXED.items() if re.fullmatch(ids, model.id))
    provider = model.settings.get("custom_llm_provider") or next(known, model.id.split("/")[0])
    return provider if provider in _PROVIDERS and not model.call else None


class NoBatchesError(ModelError):
    """The model turns out to have no batch API. The message is the reason, as a clause."""


class BatchApiError(ModelError):
    """A request to a batch API failed, or a whole batch did."""

    def __init__(self, failure: Failure, model: Model) -> None:
        error = model_error(failure, model, model.settings)
        super().__init__(str(error))
        self.status = status = failure.status
        self.is_outage = isinstance(error, OutageError)
        self.was_refused = 400 <= status < 500 and status != 408 and not failure.broke_off
        """The provider answered that it did not carry out the request."""
        is_limit = status in (413, 429) and not isinstance(error, FatalError)
        self.is_too_large = is_limit or bool(_QUEUE_LIMIT.search(failure.text))
        """The batch is over the provider's limit, or over the room in the account's queue."""
