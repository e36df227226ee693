"""How every output spells names and numbers."""

import math

from pytest_recprompt.analysis.stats.scores import Arm

ALPHA = 0.05
BETTER, WORSE = "*", "\N{WHITE DOWN-POINTING TRIANGLE}"
RANKERS = "rankers"
"""Stands in the place of a model's name."""


def arm_name(arm: Arm) -> str:
    prompt, model = arm
    return prompt if model is None else f"{prompt} on {model}"


def usd(amount: float | None) -> str:
    """Three digits at least, so that a small cost never reads as none."""
    if amount is None:
        return "unknown"
    decimals = max(2, 2 - math.floor(math.log10(amount))) if amount > 0 else 2
    return f"{amount:,.{decimals}f}"


def percent(rate: float | None) -> str:
    return "unknown" if rate is None else f"{rate:.1%}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def about(users: int) -> str:
    """An estimate of users needed, rounded up to two digits."""
    step = 10 ** max(0, len(str(users)) - 2)
    return f"about {math.ceil(users / step) * step:,} users"
