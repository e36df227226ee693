"""Read and write files, and name them safely."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase, BytesIO, TextIOWrapper
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pytest_recprompt.errors import RecpromptError, check_format, warn
from pytest_recprompt.text import SURROGATES, printable, to_bytes

_Record = TypeVar("_Record")

MAX_FILE_BYTES = 2**30
MAX_LINE = 16 * 2**20

_LFS_POINTER = b"version https://git-lfs."
# If chardet may choose any code page, it can read a catalogue of cafés as Cyrillic.
_CODE_PAGES = ["cp1252", "cp932", "gb18030", "cp949", "big5hkscs"]
_PLAIN_NAME = re.compile(r"[a-z0-9_][a-z0-9._-]{0,79}(?<!\.)")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


def path_name(name: str) -> str:
    """Return a file name that is safe, and distinct for each name, on Linux, macOS and Windows."""
    if _PLAIN_NAME.fullmatch(name) and not _WINDOWS_DEVICE.match(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:60].strip("-") or "_"
    digest = hashlib.sha256(to_bytes(name)).hexdigest()
    return f"{readable}~{digest[:8]}"


def read_text(path: Path) -> str:
    """Return the text of a file in any usual encoding, with its line ends as newlines."""
    return "".join(_all_lines(path))


def read_lines(path: Path) -> Iterator[str]:
    """Return a file's lines without their ends. Each is freed once it has been taken."""
    lines = _all_lines(path)[::-1]
    return (lines.pop().removesuffix("\n") for _ in range(len(lines)))


def _all_lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RecpromptError(f"{path}: the file is over the limit of 1 GiB.")
        content = path.read_bytes()
    except OSError as error:
        raise RecpromptError(f"{path}: {error.strerror}.") from None
    refuse_lfs_pointer(path, content)
    encoding = guess_encoding(BytesIO(content), path, "If that is wrong, save it as UTF-8.")
    with as_text(BytesIO(content), encoding, path, "Save it as UTF-8.") as text:
        return text.readlines()


@contextmanager
def as_text(file: Any, encoding: str, where: object, remedy: str) -> Iterator[TextIOWrapper]:
    """Read an open binary file as text. If it is not in this encoding, name the first bad line."""
    text = TextIOWrapper(file, encoding)
    try:
        yield text
    except UnicodeError:
        text.seek(0)
        text.reconfigure(errors="surrogateescape")
        bad_lines = (n for n, line in enumerate(text, 1) if re.search(f"[{SURROGATES}]", line))
        with suppress(UnicodeError, StopIteration):
            where = f"{where}:{next(bad_lines)}"
        name = encoding.removesuffix("-sig").upper()
        raise RecpromptError(f"{where}: this is not {name} text. {remedy}") from None


def guess_encoding(file: BufferedIOBase, where: object, remedy: str) -> str:
    """Return a file's form of Unicode. If most lines are not UTF-8, warn and ask chardet.

    chardet is not always asked, because it calls UTF-8 with one bad line Windows-1252.
    """
    blocks = iter(lambda: file.read(2**20) + file.readline(MAX_LINE), b"")
    sample = b"".join([next(blocks, b""), *islice(filterfalse(bytes.isascii, blocks), 3)])
    form, lines = json.detect_encoding(sample), [*filterfalse(bytes.isascii, sample.splitlines())]
    bad = [line for line in lines if line.decode(errors="ignore").encode() != line]
    if form != "utf-8" or 2 * len(bad) <= len(lines):
        return form
    import chardet  # slow to import

    rest = sample[sample.index(bad[0]) :]
    if not (guess := chardet.detect(rest, include_encodings=_CODE_PAGES)["encoding"]):
        raise RecpromptError(f"{where}: this is not a text file.")
    example = re.findall(r"[ -~]{0,30}[^\0-\x7f].{0,30}|$", bad[0].decode(guess, "ignore"))[0]
    warn(printable(f"{where} is not UTF-8. It was read as {guess}, giving {example!r}. {remedy}"))
    return guess


def refuse_lfs_pointer(path: object, content: bytes) -> None:
    if content.startswith(_LFS_POINTER):
        raise RecpromptError(
            f"{path} is a git-LFS pointer, not the file itself. Run `git lfs pull`; on GitHub "
            "Actions, give actions/checkout `lfs: true`."
        )


def read_record(text: str, kind: type[_Record], known_format: int, where: str) -> _Record:
    """Return stored JSON as a `kind`. Refuse it if it is damaged or of a newer format."""
    try:
        fields = json.loads(text)
        if isinstance(fields, dict):
            check_format(fields.get("format", known_format), known_format, where)
        return msgspec.convert(fields, kind)
    except RecpromptError:
        raise
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise RecpromptError(f"{where}: it is damaged ({error}). Restore the file.") from None


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Keep other processes from changing a file, by locking a hidden file beside it."""
    from filelock import FileLock  # slow to import, and replay needs none

    name, links = path.with_name(f".{path.name}.lock"), [0]
    lock = FileLock(name, on_acquired=lambda file: links.append(os.fstat(file).st_nlink))
    try:
        # Each holder deletes the lock file, so that it is never committed. A lock on a file that
        # was deleted meanwhile keeps nobody out, so it is taken again.
        while lock.acquire() and not links[-1]:
            lock.release()
    except OSError as error:
        raise RecpromptError(f"{path}: cannot write it: {error.strerror}.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            name.unlink()
        lock.release()


def json_line(value: object, indent: int | None = None) -> bytes:
    """Return plain data as JSON in UTF-8, with a newline at the end."""

    def dumped(indent: int | None) -> bytes:
        separators = (",", ": " if indent else ":")
        text = json.dumps(
            value, ensure_ascii=False, allow_nan=False, indent=indent, separators=separators
        )
        return text.encode("utf-8", "backslashreplace")  # a surrogate becomes its JSON escape

    if indent:  # msgspec indents several times as fast, but takes no surrogate
        with suppress(msgspec.DecodeError):
            return msgspec.json.format(dumped(None), indent=indent) + b"\n"
    return dumped(indent) + b"\n"


def encode_json(record: object) -> bytes:
    """Return one of msgspec's records as JSON, ten times as fast as `json_line`."""
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # msgspec takes no surrogate
        return json_line(msgspec.to_builtins(record)).rstrip()


def decode_json(data: bytes | str, kind: type[_Record]) -> _Record:
    """Return JSON that `encode_json` or `json_line` wrote as a `kind`."""
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError:  # msgspec takes no surrogate
        return msgspec.convert(json.loads(data), kind)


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
