"""Reading and writing files, and naming them safely."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pytest_recprompt.errors import RecpromptError

MAX_FILE_BYTES = 2**30

_NOT_TEXT = "this is not UTF-8 text. Save the file as UTF-8, uncompressed."
_PLAIN_NAME = re.compile(r"[a-z0-9_][a-z0-9._-]{0,79}(?<!\.)")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


def path_name(name: str) -> str:
    """A file name that is safe, and distinct for each name, on Linux, macOS and Windows."""
    if _PLAIN_NAME.fullmatch(name) and not _WINDOWS_DEVICE.match(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:60].strip("-") or "_"
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
    return f"{readable}~{digest[:8]}"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A file in UTF-8 or UTF-16, with any line ends."""
    try:
        with (
            path.open("rb") as start,
            path.open(encoding=json.detect_encoding(start.read(4))) as file,
        ):
            yield file
    except OSError as error:
        raise RecpromptError(f"{error.filename or path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise RecpromptError(f"{path}: {_NOT_TEXT}") from None


def read_text(path: Path) -> str:
    with open_text(path) as file:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RecpromptError(f"{path}: the file is over the limit of 1 GiB.")
        try:
            return file.read()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise RecpromptError(f"{path}:{line}: {_NOT_TEXT}") from None


def read_lines(path: Path) -> list[str]:
    # Not splitlines(): JSON strings may hold U+2028 and its like.
    return read_text(path).split("\n")


def json_line(value: object, indent: int | None = None) -> bytes:
    separators = (",", ": " if indent else ":")
    text = json.dumps(
        value, ensure_ascii=False, allow_nan=False, indent=indent, separators=separators
    )
    # A lone surrogate has no UTF-8 form; this writes it as the JSON escape that reads back.
    return text.encode("utf-8", "backslashreplace") + b"\n"


def write_whole(path: Path, lines: Iterable[bytes]) -> None:
    """Replace a file all at once, so that a failure leaves the old one as it was."""
    partial = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.writelines(lines)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RecpromptError(f"{path}: cannot write it: {error.strerror}.") from None
