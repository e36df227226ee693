"""Prices and retirement dates, from the list of models that comes with litellm."""

import json
from datetime import date
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from pytest_recprompt.llm.model import Model, Price

_NOTICE_DAYS = 90
_TAKE_CACHE_MARKS = "anthropic", "bedrock", "bedrock_converse"


def budget_price(model: Model) -> Price | None:
    """Return the higher of the declared and the listed price. A declared (0, 0) stands."""
    if model.call or model.price == (0, 0):
        return model.price
    return higher(model.price, listed_price(model.id))


def higher(one: Price | None, other: Price | None) -> Price | None:
    """Return the higher input rate and the higher output rate of the prices that are known."""
    return (max(one[0], other[0]), max(one[1], other[1])) if one and other else one or other


@cache
def listed_price(id: str) -> Price | None:
    """Return the price that litellm lists for a model id."""
    entry = _entry(id)
    rates = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
    if not rates[0] or rates[1] is None:  # it has zeros for prices that it does not know
        return None
    return round(1e6 * rates[0], 8), round(1e6 * rates[1], 8)


def retirement_notice(model: Model, today: date) -> str | None:
    """Return a sentence for a model that litellm lists as shut down, or as ending soon."""
    listed = None if model.call else _entry(model.id).get("deprecation_date")
    try:
        end = date.fromisoformat(listed or "")
    except ValueError:
        return None
    if (end - today).days > _NOTICE_DAYS:
        return None
    subject = f"Model {model.name!r}: litellm lists {model.id} as"
    if end <= today:
        return f"{subject} shut down on {end}, so recording it will probably fail."
    return f"{subject} ending on {end}, after which it can be replayed but not recorded."


def reasons_by_default(model: Model) -> bool:
    """Return whether litellm lists the model as one that spends tokens on reasoning unasked."""
    entry = {} if model.call else _entry(model.id)
    if "claude" in model.id:  # most of these reason only on request
        return bool(entry.get("thinking_on_by_default") or entry.get("default_reasoning_effort"))
    return bool(entry.get("supports_reasoning"))


def _entry(id: str) -> dict[str, Any]:
    """Return what litellm lists for an id, with its provider's prefix or without."""
    provider, _, name = id.partition("/")
    unprefixed = _price_list().get(name.removeprefix("converse/"), {})
    # Another host's entry for a model of the same name says nothing.
    if not unprefixed.get("litellm_provider", "").startswith(provider):
        unprefixed = {}
    return unprefixed | _price_list().get(id, {})


@cache
def _price_list() -> dict[str, dict[str, Any]]:
    # Read as a file: litellm takes seconds to import, and asks some providers over the network.
    file = distribution("litellm").locate_file(
        "litellm/model_prices_and_context_window_backup.json"
    )
    prices: dict[str, dict[str, Any]] = json.loads(Path(str(file)).read_bytes())
    return prices


def cache_factors(id: str) -> tuple[float, float, float]:
    """Return what a token read from the cache, written to it, and written for an hour costs.

    Each is a multiple of the listed input price, and 1 where litellm lists no rate of its own.
    """
    entry, write = _entry(id), "cache_creation_input_token_cost"
    plain = entry.get("input_cost_per_token") or 1.0
    written = entry.get(write) or plain
    read = entry.get("cache_read_input_token_cost") or plain
    return read / plain, written / plain, (entry.get(f"{write}_above_1hr") or written) / plain


def cache_premium(id: str, read: float, written: float) -> float:
    """Return what the cache adds to a call's input, in plain tokens. A saving is below 0."""
    factors = cache_factors(id)
    return read * (factors[0] - 1) + written * (factors[1] - 1)


def shortest_cached(model: Model) -> float | None:
    """Return the fewest tokens that a model caches on request, or None if it takes no request."""
    entry = {} if model.call else _entry(model.id)
    is_claude = "claude" in model.id and entry.get("litellm_provider") in _TAKE_CACHE_MARKS
    # A user who sets the marks has chosen where they go.
    is_manual = model.settings.keys() & {"cache_control", "cache_control_injection_points"}
    if not is_claude or is_manual or not entry.get("supports_prompt_caching"):
        return None
    return float(entry.get("prompt_cache_min_tokens", 1024))
