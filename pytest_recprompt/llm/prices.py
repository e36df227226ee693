"""Prices before a call is made, from the list that comes with litellm."""

import json
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from pytest_recprompt.llm.model import Model, Price


def budget_price(model: Model) -> Price | None:
    """The declared price, or today's where that is higher. A free model is taken at its word."""
    if model.call or model.price == (0, 0):
        return model.price
    return higher(model.price, listed_price(model.id))


def higher(one: Price | None, other: Price | None) -> Price | None:
    return (max(one[0], other[0]), max(one[1], other[1])) if one and other else one or other


@cache
def listed_price(id: str) -> Price | None:
    provider, _, name = id.partition("/")
    entry = _price_list().get(id) or {}
    unprefixed = _price_list().get(name.removeprefix("converse/"), {})
    # Another host's price for a model of the same name says nothing.
    if not entry and unprefixed.get("litellm_provider", "").startswith(provider):
        entry = unprefixed
    rates = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
    if not rates[0] or rates[1] is None:  # it has zeros for prices that it does not know
        return None
    return round(1e6 * rates[0], 8), round(1e6 * rates[1], 8)


@cache
def _price_list() -> dict[str, dict[str, Any]]:
    # Read as a file: litellm takes seconds to import, and asks some providers over the network.
    file = distribution("litellm").locate_file(
        "litellm/model_prices_and_context_window_backup.json"
    )
    prices: dict[str, dict[str, Any]] = json.loads(Path(str(file)).read_bytes())
    return prices
