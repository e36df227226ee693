"""Which models can be recorded in batches, and at what price. This needs no litellm."""

import re

from pytest_recprompt.llm.model import Model

BATCH_SHARE = 0.5
"""The share of the ordinary price that a batched call costs."""

NO_REWRITE = (
    "batches buy only the calls that are missing, so they cannot rewrite. For fresh replies at the "
    "batch price, change the Model's revision="
)

_PROVIDERS = "openai", "azure", "hosted_vllm", "anthropic"
_UNPREFIXED = {"openai": r"(ft:)?(gpt-|chatgpt-|o\d)[^/]*", "anthropic": r"claude-[^/@]*"}


def batch_provider(model: Model) -> str | None:
    """Return litellm's name for the model's provider, or None if the model cannot be batched."""
    known = (name for name, ids in _UNPREFIXED.items() if re.fullmatch(ids, model.id))
    provider = model.settings.get("custom_llm_provider") or next(known, model.id.split("/")[0])
    return provider if provider in _PROVIDERS and not model.call else None
