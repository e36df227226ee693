"""Recorded calls, and the JSON Lines file that holds them."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from pytest_recprompt.errors import RecpromptError, check_format
from pytest_recprompt.files import json_line, write_whole
from pytest_recprompt.llm.model import Price

FORMAT = 1


class Call(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    key: str
    reply: str
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    finish_reason: str
    latency: float
    price: Price | None
    last: bool = False
    """This attempt ended its problem, so replay asks for no further one, whatever the parser."""

    def cost(self, declared: Price | None) -> float | None:
        price = declared or self.price
        if price == (0, 0) or self.input_tokens == self.output_tokens == 0:
            return 0.0
        if price is None or self.input_tokens is None or self.output_tokens is None:
            return None
        return (self.input_tokens * price[0] + self.output_tokens * price[1]) / 1e6


def read_calls(path: Path) -> list[Call]:
    calls = []
    for number, line in enumerate(_whole_lines(path), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            if isinstance(row, dict) and "format" in row:
                check_format(row["format"], FORMAT, f"{path}:{number}")
            else:
                calls.append(msgspec.convert(row, Call))
        except RecpromptError:
            raise
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            conflict = line.startswith((b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>"))
            fix = (
                "a merge conflict. Delete the marker lines and keep both sides"
                if conflict
                else f"not a recorded call ({error}). Restore the file, or delete this line"
            )
            raise RecpromptError(f"{path}:{number}: {fix}.") from None
    return calls


def prepare_to_append(path: Path) -> None:
    """Leave a file that has a header and ends with a whole line."""
    _write_if_changed(path, [s + b"\n" for s in _whole_lines(path) if s.strip()] or [_header({})])


def append_call(path: Path, call: Call) -> None:
    try:
        with path.open("ab") as file:
            file.write(json_line(msgspec.to_builtins(call)))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise RecpromptError(f"{path}: cannot store a reply: {error.strerror}.") from None


def write_calls(path: Path, header: dict[str, Any], calls: Iterable[Call]) -> None:
    """Write the file in its stable order. Two replies with one key keep theirs: the first plays."""
    ordered = sorted(dict.fromkeys(calls), key=lambda call: call.key)
    _write_if_changed(path, [_header(header), *map(json_line, msgspec.to_builtins(ordered))])


def _header(fields: dict[str, Any]) -> bytes:
    return json_line({"format": FORMAT, **fields})


def _write_if_changed(path: Path, lines: Sequence[bytes]) -> None:
    if _read(path) != b"".join(lines):
        write_whole(path, lines)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise RecpromptError(f"{path}: {error.strerror}.") from None


def _whole_lines(path: Path) -> list[bytes]:
    *lines, tail = _read(path).split(b"\n")
    try:
        json.loads(tail)
    except (ValueError, RecursionError):
        return lines  # nothing, or a line that was torn as its writer was killed
    return [*lines, tail]
