"""Text for people to read."""

import math
import re
from collections.abc import Sequence

# Controls, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line that cannot steer a terminal, whoever wrote the text."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def usd(amount: float | None) -> str:
    """Three digits at least, so that a small cost never reads as none."""
    if amount is None:
        return "unknown"
    decimals = max(2, 2 - math.floor(math.log10(amount))) if amount > 0 else 2
    return f"{amount:,.{decimals}f}"


def listed(names: Sequence[object], most: int = 20) -> str:
    """Users' names for things, quoted and kept short."""
    shown = ", ".join(repr(str(name)[-80:]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def without_middle(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 :]}"
