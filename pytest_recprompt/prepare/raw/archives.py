"""Taking files out of zip and tar archives.

A member's name is only ever shown. What is written gets a name of ours in the scratch folder, so
no archive can write elsewhere.
"""

import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase
from pathlib import PurePosixPath
from typing import IO

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.workspace import Workspace

ARCHIVE_ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz")

_MAX_DEPTH = 3
_BLOCK = 2**20

_Members = Iterator[tuple[str, Callable[[], IO[bytes] | None]]]


def is_archive(file: RawFile) -> bool:
    is_zip = file.head.startswith(b"PK\x03\x04")
    return not file.is_workbook if is_zip else file.head[257:262] == b"ustar"


def unpack(
    work: Workspace, archive: RawFile, is_wanted: Callable[[str], bool], depth: int = 1
) -> list[RawFile]:
    """Return the wanted files, those in nested archives too."""
    if depth > _MAX_DEPTH:
        raise RecpromptError(f"{archive}: archives are nested over the limit of {_MAX_DEPTH} deep.")
    files: list[RawFile] = []
    nested: list[RawFile] = []
    unpacked = 0
    with archive.open(work, "Unpacking") as packed:
        members = _in_zip(packed, archive) if archive.head.startswith(b"PK") else _in_tar(packed)
        for member, open_member in members:
            name = PurePosixPath(member.replace("\\", "/")).name
            is_nested = name.lower().endswith(ARCHIVE_ENDINGS)
            if name.startswith((".", "~$")) or not (is_nested or is_wanted(name)):
                continue
            if content := open_member():
                file = RawFile(f"{archive}/{member}", work.scratch_file())
                with content, file.path.open("wb") as copy:
                    for block in iter(partial(content.read, _BLOCK), b""):
                        unpacked += copy.write(block)
                        archive.check_growth(unpacked)
                (nested if is_nested else files).append(file)
    for inner in nested:
        files += unpack(work, inner, is_wanted, depth + 1)
        inner.path.unlink()
    return files


def _in_zip(packed: BufferedIOBase, file: RawFile) -> _Members:
    with zipfile.ZipFile(packed) as archive:

        def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
            try:
                return archive.open(member)
            except RuntimeError:  # it has a password, or a method that Python lacks
                raise RecpromptError(f"{file}: cannot unpack it here. Unpack it first.") from None

        for member in archive.infolist():
            if not member.is_dir():
                yield member.filename, partial(open_member, member)


def _in_tar(packed: BufferedIOBase) -> _Members:
    with tarfile.open(fileobj=packed, mode="r:") as archive:
        for member in archive:
            if member.isfile():
                yield member.name, partial(archive.extractfile, member)
    packed.read(_BLOCK)  # gzip's checksum comes after the archive's padding
