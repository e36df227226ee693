"""Prices, limits and retirement dates, from the list of models that comes with litellm."""

import json
import re
from collections.abc import Mapping
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from pytest_recprompt.llm.model import Model, Price

_NOTICE_DAYS = 90
_TAKE_CACHE_MARKS = "anthropic", "bedrock", "bedrock_converse"
_LONG_CONTEXT = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
_LONGEST_UNLISTED_REPLY = 32_768  # tokens


def listed_id(model: Model) -> str:
    """Return the id to look a model up by. An Azure deployment names its model as `base_model`."""
    if not isinstance(base := model.settings.get("base_model"), str):
        return model.id
    on_its_host = f"{model.id.partition('/')[0]}/{base}"
    return on_its_host if on_its_host in _price_list() else base


def budget_price(model: Model, input_tokens: float = 0) -> Price | None:
    """Return the higher of the declared and the listed price. A declared (0, 0) is kept."""
    if model.call or model.price == (0, 0):
        return model.price
    declared, listed = model.price, listed_price(listed_id(model), input_tokens)
    if declared and listed:
        return max(declared[0], listed[0]), max(declared[1], listed[1])
    return declared or listed


def listed_price(id: str, input_tokens: float = 0) -> Price | None:
    """Return the price that litellm lists for a request of this length to a model id."""
    return next((price for start, price in _price_tiers(id) if input_tokens > start), None)


@cache
def _price_tiers(id: str) -> list[tuple[float, Price]]:
    """Return each price with the input tokens above which it applies, the longest input first."""
    entry = _entry(id)
    read, written = "input_cost_per_token", "output_cost_per_token"
    rates = {-1: (entry.get(read), entry.get(written))}
    for match in filter(None, map(_LONG_CONTEXT.fullmatch, entry)):
        rates[1000 * int(match[2])] = entry[match[0]], entry.get(written + match[1], rates[-1][1])
    for tier in entry.get("tiered_pricing", ()):
        if "range" in tier:
            rates[tier["range"][0] or -1] = tier.get(read), tier.get(written)
    return [
        (start, (round(1e6 * input_rate, 8), round(1e6 * output_rate, 8)))
        for start, (input_rate, output_rate) in sorted(rates.items(), reverse=True)
        if input_rate and output_rate is not None  # it has zeros for prices that it does not know
    ]


def longest_reply(model: Model) -> float:
    """Return the most tokens that a model writes when it is given no `max_tokens`."""
    return float(_listed(model).get("max_output_tokens") or _LONGEST_UNLISTED_REPLY)


def retirement_notice(model: Model, today: date) -> str | None:
    """Return a sentence for a model that litellm lists as shut down, or as ending soon."""
    listed = _listed(model).get("deprecation_date")
    try:
        end = date.fromisoformat(listed or "")
    except ValueError:
        return None
    if (end - today).days > _NOTICE_DAYS:
        return None
    subject = f"Model {model.name!r}: litellm lists {listed_id(model)} as"
    if end <= today:
        return f"{subject} shut down on {end}, so recording it will probably fail."
    return f"{subject} ending on {end}, after which it can be replayed but not recorded."


def reasons(model: Model, settings: Mapping[str, Any]) -> bool:
    """Return whether a call with these settings is likely to spend tokens on reasoning."""
    entry, thinking = _listed(model), settings.get("thinking")
    if entry.get("thinking_always_on"):
        return True
    if thinking:
        return not (isinstance(thinking, Mapping) and thinking.get("type") == "disabled")
    if effort := settings.get("reasoning_effort") or entry.get("default_reasoning_effort"):
        level = effort.get("effort") if isinstance(effort, Mapping) else effort
        return level not in ("none", "disable")
    if "claude" in listed_id(model):  # most of these reason only on request
        return bool(entry.get("thinking_on_by_default"))
    # A model that is sent no temperature is most likely one that reasons.
    return bool(entry.get("supports_reasoning")) or settings.get("temperature") is None


def _listed(model: Model) -> dict[str, Any]:
    return {} if model.call else _entry(listed_id(model))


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
    from importlib.metadata import distribution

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


def cache_premium(model: Model, read: float, written: float) -> float:
    """Return what the cache adds to a call's input, in plain tokens. A saving is below 0."""
    factors = cache_factors(listed_id(model))
    return read * (factors[0] - 1) + written * (factors[1] - 1)


def shortest_cached(model: Model) -> float | None:
    """Return the fewest tokens that a model caches on request, or None if it takes no request."""
    entry = _listed(model)
    is_claude = "claude" in model.id and entry.get("litellm_provider") in _TAKE_CACHE_MARKS
    # A user who sets the marks has chosen where they go.
    is_manual = model.settings.keys() & {"cache_control", "cache_control_injection_points"}
    if not is_claude or is_manual or not entry.get("supports_prompt_caching"):
        return None
    return float(entry.get("prompt_cache_min_tokens", 1024))
