"""Reading and writing files, and naming them safely."""

import hashlib
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from pytest_recprompt.decoding import find_encoding
from pytest_recprompt.errors import RecpromptError, check_format

if TYPE_CHECKING:
    from filelock import BaseFileLock

_Record = TypeVar("_Record")

MAX_FILE_BYTES = 2**30

_LFS_POINTER = b"version https://git-lfs."
_PLAIN_NAME = re.compile(r"[a-z0-9_][a-z0-9._-]{0,79}(?<!\.)")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


def path_name(name: str) -> str:
    """A file name that is safe, and distinct for each name, on Linux, macOS and Windows."""
    if _PLAIN_NAME.fullmatch(name) and not _WINDOWS_DEVICE.match(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:60].strip("-") or "_"
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
    return f"{readable}~{digest[:8]}"


def read_text(path: Path) -> str:
    """A file in any usual encoding, with any line ends."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RecpromptError(f"{path}: the file is over the limit of 1 GiB.")
        with path.open("rb") as file:
            refuse_lfs_pointer(path, file.read(len(_LFS_POINTER)))
            file.seek(0)
            encoding = find_encoding(file, path, "If that is wrong, save it as UTF-8.")
        return path.read_text(encoding)
    except OSError as error:
        raise RecpromptError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RecpromptError(f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8.") from None


def refuse_lfs_pointer(path: Path, content: bytes) -> None:
    if content.startswith(_LFS_POINTER):
        raise RecpromptError(
            f"{path} is a git-LFS pointer, not the file itself. Run `git lfs pull`; on GitHub "
            "Actions, give actions/checkout `lfs: true`."
        )


def read_lines(path: Path) -> list[str]:
    # Not splitlines(): JSON strings may hold U+2028 and its like.
    return read_text(path).split("\n")


def read_record(text: str, kind: type[_Record], known_format: int, where: str) -> _Record:
    try:
        fields = json.loads(text)
        if isinstance(fields, dict):
            check_format(fields.get("format", known_format), known_format, where)
        return msgspec.convert(fields, kind)
    except RecpromptError:
        raise
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise RecpromptError(f"{where}: it is damaged ({error}). Restore the file.") from None


def file_lock(path: Path) -> "BaseFileLock":
    from filelock import FileLock  # slow to import, and replay needs none

    # Lock files stay behind, so they are kept out of the folder that users commit.
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]
    return FileLock(Path(tempfile.gettempdir(), f"recprompt-{name}.lock"))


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
