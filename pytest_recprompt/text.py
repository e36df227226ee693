"""Text that is safe to print, hash or send, and the wording of counts and figures."""

import math
import os
import re
import shlex
from collections.abc import Sequence

SURROGATES = r"\ud800-\udfff"
"""The halves of UTF-16 pairs, for a regex's character class.

A text that was cut inside an emoji ends in one. Python and JSON can hold it, but UTF-8 cannot. So
users' and models' text becomes bytes only through this module, or as JSON through `files`.
"""

# Controls, line separators and direction overrides.
_UNPRINTABLE = re.compile(rf"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069{SURROGATES}]")
# CI runners obey "##[" anywhere, and "::" where a line starts, as one may after any space.
_CI_COMMAND = re.compile(r"#(?=#[a-z]{0,9}\[)|(?<!\S):(?=:)")


def to_bytes(text: str) -> bytes:
    """Return any text as bytes to hash or count. For a valid text they are its UTF-8."""
    return text.encode("utf-8", "surrogatepass")


def sendable(text: str) -> str:
    """Return the text with U+FFFD for each surrogate, so that it can be sent as UTF-8."""
    return re.sub(f"[{SURROGATES}]", "\ufffd", text)


def printable(text: object) -> str:
    """Return one line that cannot steer a terminal or a CI runner, whoever wrote the text."""
    if (line := str(text)).isprintable() and "##" not in line and "::" not in line:
        return line
    return without_ci_commands(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line))


def without_ci_commands(text: str) -> str:
    """Return the text with an escape for the first character of anything like `::error::`."""
    return _CI_COMMAND.sub(lambda match: f"\\x{ord(match[0]):x}", text)


def shell_command(words: Sequence[str]) -> str:
    """Return a command line that is quoted for this platform's shell."""
    if os.name != "nt":
        return shlex.join(words)
    # Double quotes are the only ones that both cmd and PowerShell know.
    return " ".join(
        word if re.fullmatch(r"[\w=:./\\-]+", word) else '"' + word.replace('"', '""') + '"'
        for word in words
    )


def printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def signed_percent(share: float) -> str:
    return f"{signed(100 * share, 1)}%"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def usd(amount: float | None) -> str:
    """Return an amount with at least three digits, so that a small cost never reads as 0."""
    if amount is None:
        return "unknown"
    decimals = max(2, 2 - math.floor(math.log10(amount))) if amount > 0 else 2
    return f"{amount:,.{decimals}f}"


def percent(rate: float | None) -> str:
    return "unknown" if rate is None else f"{rate:.1%}"


def signed(change: float, digits: int = 3) -> str:
    """Return a change with its sign, unless it rounds to nothing."""
    return f"{change:+,.{digits}f}" if round(change, digits) else f"{0:.{digits}f}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def about(number: int, noun: str) -> str:
    """Return an estimate that is rounded up to two digits, such as "about 1,300 users"."""
    step = 10 ** max(0, len(str(number)) - 2)
    return f"about {count(math.ceil(number / step) * step, noun)}"


def listed(names: Sequence[object], most: int = 20) -> str:
    """Return the first names in quotes, such as "'a', 'b' and 3 more"."""
    shown = ", ".join(repr(str(name)[-80:]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def without_middle(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 :]}"
