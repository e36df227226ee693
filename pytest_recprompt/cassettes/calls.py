"""Recorded calls, and the JSON Lines file that holds them."""

import hashlib
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from pytest_recprompt.errors import RecpromptError, check_format
from pytest_recprompt.files import json_line, refuse_lfs_pointer, write_whole
from pytest_recprompt.llm.logprobs import Logprobs
from pytest_recprompt.llm.model import Model, Price
from pytest_recprompt.llm.prices import cache_premium, listed_id, listed_price
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import to_bytes

FORMAT = 1

_CONFLICT_MARKERS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")


class MissingCallError(Exception):
    """The cassette lacks a call, and this run may not, or no longer, buy it."""


class Http(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The rest of a ranker's response, whose body is the call's reply."""

    method: str
    status: int
    headers: tuple[tuple[str, str], ...] = ()
    base64: bool = False
    redacted: bool = False
    """Whether a credential in it was masked. Only the real service can give that again."""


class Call(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    key: str
    reply: str
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    finish_reason: str
    latency: float | None
    """Seconds. A call that was bought in a batch has none."""
    price: Price | None
    last: bool = False
    """This attempt ended its problem, so replay asks for no further one, whatever the parser."""
    logprobs: Logprobs | None = None
    """The logprobs of the options of a `chat.choose`."""
    http: Http | None = None
    rewrite: int = 0
    """The number of the rewrite that bought this call. After a merge, the highest plays."""

    def cost(self, declared: Price | None) -> float | None:
        return cost_of(self.input_tokens, self.output_tokens, declared or self.price)

    def at_standard_price(self, model: Model) -> "Call":
        """Return the call without the cache's rates, which older cassettes put in its price.

        A price that litellm's list does not explain in that way stays as it is.
        """
        tokens = self.input_tokens
        if not (tokens and self.price and (listed := listed_price(listed_id(model), tokens))):
            return self
        premium = cache_premium(model, self.cached_tokens, self.cache_write_tokens)
        if not math.isclose(self.price[0], listed[0] * (1 + premium / tokens), rel_tol=1e-4):
            return self
        return msgspec.structs.replace(self, price=(listed[0], self.price[1]))


class Header(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The model, the settings and one problem's requests, so that a later change can be shown."""

    model: dict[str, str | None] = {}
    settings: dict[str, Any] = {}
    turn_settings: list[dict[str, Any]] = []
    user: str | None = None
    """The id of the problem whose requests these are."""
    requests: list[list[Message]] = []


class CassetteFile(NamedTuple):
    header: Header
    calls: list[Call]
    has_conflict: bool


def cost_of(input: float | None, output: float | None, price: Price | None) -> float | None:
    if price == (0, 0) or input == output == 0:
        return 0.0
    if price is None or input is None or output is None:
        return None
    return (input * price[0] + output * price[1]) / 1e6


_decode_call = msgspec.json.Decoder(Call).decode


def read_calls(path: Path) -> CassetteFile:
    """Read a cassette, with both sides of any merge conflict: each holds paid replies."""
    return parse_calls(_read(path), path)


def parse_calls(content: bytes, path: Path) -> CassetteFile:
    """Read the content of the cassette at `path`, or a part of it that starts at a line."""
    headers, calls, has_conflict = [], [], False
    for number, line in enumerate(_whole_lines(content, path), 1):
        if line.startswith(b'{"key":'):
            try:
                calls.append(_decode_call(line))
                continue
            except (ValueError, RecursionError, msgspec.DecodeError):
                pass  # the slower reader below takes any text, and says what is damaged
        if line.startswith(_CONFLICT_MARKERS):
            has_conflict = True
        elif line.strip():
            row = _read_line(line, f"{path}:{number}")
            if isinstance(row, Call):
                calls.append(row)
            else:
                headers.append(row)
    return CassetteFile(max(headers, key=_header_line, default=Header()), calls, has_conflict)


def by_key(calls: Sequence[Call]) -> dict[str, Call]:
    """Return the call that plays for each key, whatever the order in which a merge left them."""
    index = {call.key: call for call in calls}
    if len(index) < len(calls):
        index = {call.key: call for call in sorted(calls, key=_precedence, reverse=True)}
    return index


def replies_by_key(calls: Iterable[Call]) -> list[list[Call]]:
    """Group the calls by key, with the two sides of a merge in the same order in every group.

    Git writes one side's line before the other's for every key that they share, so that order is
    the only record of which replies belong together. It is kept, or reversed as a whole, so that
    the direction of the merge does not matter.
    """
    grouped = defaultdict(list)
    for call in dict.fromkeys(calls):
        grouped[call.key].append(call)
    groups = [grouped[key] for key in sorted(grouped)]
    first = next((group for group in groups if len(group) > 1), None)
    if first and _precedence(first[0]) > _precedence(first[-1]):
        return [group[::-1] for group in groups]
    return groups


def _precedence(call: Call) -> tuple[str, int, bytes, bool, bytes]:
    # By a digest and not by the text, so that no kind of reply is favoured.
    digest = hashlib.sha256(to_bytes(call.reply)).digest()
    return call.key, -call.rewrite, digest, not call.last, json_line(msgspec.to_builtins(call))


def _read_line(line: bytes, where: str) -> Header | Call:
    try:
        row = json.loads(line)
        if isinstance(row, dict) and "format" in row:
            check_format(row["format"], FORMAT, where)
            return msgspec.convert(row, Header)
        return msgspec.convert(row, Call)
    except RecpromptError:
        raise
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise RecpromptError(
            f"{where}: not a recorded call ({error}). Restore the file, or delete this line."
        ) from None


def prepare_to_append(path: Path) -> None:
    """Leave a file that has a header and ends with a whole line."""
    lines = [line + b"\n" for line in _whole_lines(_read(path), path) if line.strip()]
    _write_if_changed(path, lines or [_header_line(Header())])


def append_call(path: Path, call: Call) -> None:
    """Put a call on disk. A failure leaves no half line that would spoil the next call."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(json_line(msgspec.to_builtins(call)))
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        os.truncate(path, size)
        raise


def write_calls(path: Path, header: Header, calls: Iterable[Call]) -> None:
    """Write the file in its stable order. Of two replies with one key, both are kept."""
    ordered = [call for replies in replies_by_key(calls) for call in replies]
    _write_if_changed(path, [_header_line(header), *map(json_line, msgspec.to_builtins(ordered))])


def _header_line(header: Header) -> bytes:
    return json_line({"format": FORMAT, **msgspec.to_builtins(header)})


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


def _whole_lines(content: bytes, path: Path) -> list[bytes]:
    refuse_lfs_pointer(path, content)
    *lines, tail = content.split(b"\n")
    try:
        json.loads(tail)
    except (ValueError, RecursionError):
        return lines  # nothing, or a line that was torn as its writer was killed
    return [*lines, tail]
