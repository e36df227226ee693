"""How every output spells names and numbers."""

import math

from pytest_recprompt.analysis.stats.scores import Arm

ALPHA = 0.05
BETTER, WORSE = "*", "\N{WHITE DOWN-POINTING TRIANGLE}"
MARKS = {1: BETTER, 0: "", -1: WORSE}
"""By the sign of a significant difference."""
RANKERS = "rankers"
"""Stands in the place of a model's name."""


def arm_name(arm: Arm) -> str:
    prompt, model = arm
    return prompt if model is None else f"{prompt} on {model}"


def percent(rate: float | None) -> str:
    return "unknown" if rate is None else f"{rate:.1%}"


def signed(change: float, digits: int = 3) -> str:
    """Return a change with its sign, unless it rounds to nothing."""
    return f"{change:+,.{digits}f}" if round(change, digits) else f"{0:.{digits}f}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def about(users: int) -> str:
    """Return an estimate of users needed, rounded up to two digits."""
    step = 10 ** max(0, len(str(users)) - 2)
    return f"about {math.ceil(users / step) * step:,} users"
