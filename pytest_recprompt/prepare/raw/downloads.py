"""Find the log and the items file in the paths, folders and archives that the user gives."""

import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedIOBase
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.raw.table import RawFile
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import listed

TABLE_ENDING = r"\.(csv|tsv|jsonl?|ndjson|parquet|xlsx)"

_FOLDER_LEVELS = 3
_PART = rf"(.+({TABLE_ENDING}|\.pq)|(part-|\d)[^.]*)(\.gz)?"  # Hive's and Athena's have no ending
_REMEDY = "Give the interactions file and then the items file."
_ARCHIVE_ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz")
_MAX_DEPTH = 3
_BLOCK = 2**20

_Members = Iterator[tuple[str, Callable[[], IO[bytes] | None]]]


@dataclass(frozen=True)
class ExpectedFile:
    """One of the two files that a format has, known by its name."""

    example: str
    pattern: str
    required: bool = True
    in_parts: bool = False
    """Whether several files that fit the pattern are parts of one table."""

    def fits(self, name: str) -> bool:
        return bool(re.fullmatch(rf"({self.pattern})(\.gz)?", name, re.IGNORECASE))


def find_files(
    work: Workspace,
    paths: Sequence[Path],
    expected_files: Sequence[ExpectedFile],
    without: Sequence[Path] = (),
) -> list[RawFile]:
    """Return each expected file, from one folder or archive or from a path for each.

    A folder's files that are in `without`, or under it, are passed over.
    """
    if len(paths) > len(expected_files):
        raise RecpromptError(
            f"{len(paths)} paths are too many. {_REMEDY} If a table is in parts, give their folder."
        )
    groups = [expected_files] if len(paths) == 1 else [[expected] for expected in expected_files]
    others = [other.resolve() for other in (*paths, *without)]
    files = [
        file
        for path, group in zip(paths, groups, strict=True)
        for file in _find(work, path, group, others)
    ]
    for file in files:
        for part in file.parts or [file]:
            part.check_is_data()
    return files


def find_events(
    work: Workspace, path: Path, expected: ExpectedFile, files: Sequence[RawFile]
) -> RawFile:
    """Return the table of --events. `files` are the log and any items file, which may be in it."""
    log, *items = ([part.path.resolve() for part in file.parts or [file]] for file in files)
    [events] = find_files(work, [path], [expected], without=items[0] if items else ())
    parts = (replace(part, is_log=part.path.resolve() in log) for part in events.parts)
    return replace(events, parts=tuple(parts))


def _find(
    work: Workspace, path: Path, expected_files: Sequence[ExpectedFile], others: Sequence[Path]
) -> list[RawFile]:
    """Return the expected files that one path holds. Those in `others` are passed over."""
    first, *rest = expected_files

    def is_wanted(name: str) -> bool:
        is_part = (first.in_parts or not rest) and re.fullmatch(_PART, name, re.IGNORECASE)
        return bool(is_part) or any(expected.fits(name) for expected in expected_files)

    given = RawFile(str(path), path)
    if path.is_dir():
        inner = {other for other in others if other != path.resolve()}
        inside = [RawFile(str(found), found) for found in _list_folder(path, inner)]
        files = [file for file in inside if is_wanted(file.short_name) and not _is_dataset(file)]
        if not all(_fitting(files, expected) for expected in expected_files if expected.required):
            archives = (file for file in inside if file.name.lower().endswith(_ARCHIVE_ENDINGS))
            for archive in archives:
                files += _unpack(work, archive, is_wanted)
    elif not path.is_file():
        raise RecpromptError(f"{path}: a pipe cannot be read twice. Save it as a file.")
    elif _is_archive(given):
        files = _unpack(work, given, is_wanted)
    else:
        given.check_is_data()
        if rest and rest[0].required:
            raise RecpromptError(f"{path} is one file, but this format needs two files. {_REMEDY}")
        return [given]

    if len(files) == 1 and not any(expected.required for expected in rest):
        return files
    if not rest:
        fitting = _fitting(files, first)
        return [_one_table(fitting or files, path, first, first.in_parts or not fitting)]
    groups = [_fitting(files, expected) for expected in expected_files]
    if first.in_parts:
        items = [file for file in files if _is_under(file, path, rest[0])]
        groups = [[file for file in files if file not in items], items]
    return [
        _one_table(group, path, expected, expected.in_parts)
        for group, expected in zip(groups, expected_files, strict=True)
        if group or expected.required
    ]


def _list_folder(folder: Path, without: set[Path], levels: int = _FOLDER_LEVELS) -> Iterator[Path]:
    if (folder / "_delta_log").is_dir():
        raise RecpromptError(
            f"{folder} is a Delta table, whose files hold deleted rows too. Export it as Parquet."
        )
    for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK) else ():
        if path.name.startswith((".", "~$", "_temporary")) or path.resolve() in without:
            continue
        if path.is_file():
            yield path
        elif path.is_dir():
            is_partition = "=" in path.name and not path.is_symlink()  # these may nest to any depth
            if left := levels if is_partition else levels - 1:
                yield from _list_folder(path, without, left)


def _is_dataset(file: RawFile) -> bool:
    """Return whether the file is a dataset that an earlier run wrote beside the download."""
    return file.head.startswith(b'{"format":')


def _is_under(file: RawFile, path: Path, expected: ExpectedFile) -> bool:
    """Return whether the file, or a folder that it is in, has the expected name."""
    folders = PurePath(file.name).relative_to(path).parent.parts
    names = (f"{PurePath(folder).stem}.csv" for folder in folders if "=" not in folder)
    return expected.fits(file.short_name) or any(map(expected.fits, names))


def _fitting(files: Sequence[RawFile], expected: ExpectedFile) -> list[RawFile]:
    return [file for file in files if expected.fits(file.short_name)]


def _one_table(
    files: Sequence[RawFile], path: Path, expected: ExpectedFile, in_parts: bool
) -> RawFile:
    """Return the only one of these files, or all of them as the parts of one table."""
    # A workbook beside other files is what they were exported from, or someone's notes.
    files = [file for file in files if not file.name.lower().endswith(".xlsx")] or files
    if not files:
        raise RecpromptError(f"{path} holds no file like {expected.example}. {_REMEDY}")
    if len(files) > 1 and not in_parts:
        raise RecpromptError(
            f"{path} holds several files like {expected.example}: {listed(files)}. {_REMEDY}"
        )
    if len(files) == 1 and "=" not in files[0].name.removeprefix(str(path)):
        return files[0]
    # An export leaves empty files where a worker had no rows.
    parts = sorted([file for file in files if file.head.strip()] or files, key=_natural_order)
    return RawFile(str(path), parts[0].path, tuple(parts))


def _natural_order(file: RawFile) -> list[str]:
    """Return a key that puts part-2 before part-10."""
    return [
        piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", file.name)
    ]


def _is_archive(file: RawFile) -> bool:
    is_zip = file.head.startswith(b"PK\x03\x04")
    return not file.is_workbook if is_zip else file.head[257:262] == b"ustar"


def _unpack(
    work: Workspace, archive: RawFile, is_wanted: Callable[[str], bool], depth: int = 1
) -> list[RawFile]:
    """Unpack the wanted files of an archive, and of the archives in it.

    A member's name is only ever shown. Its copy gets a generated name in the scratch folder, so no
    archive can write elsewhere.
    """
    if depth == 1:
        archive.check_is_data()
    elif depth > _MAX_DEPTH:
        raise RecpromptError(f"{archive}: archives are nested over the limit of {_MAX_DEPTH} deep.")
    files: list[RawFile] = []
    nested: list[RawFile] = []
    unpacked = 0
    with archive.open(work, "Unpacking") as packed:
        members = _in_zip(packed, archive) if archive.head.startswith(b"PK") else _in_tar(packed)
        for member, open_member in members:
            name = PurePosixPath(member.replace("\\", "/")).name
            is_nested = name.lower().endswith(_ARCHIVE_ENDINGS)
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
        files += _unpack(work, inner, is_wanted, depth + 1)
        inner.path.unlink()
    return files


def _in_zip(packed: BufferedIOBase, file: RawFile) -> _Members:
    with zipfile.ZipFile(packed) as archive:

        def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
            try:
                return archive.open(member)
            except RuntimeError:
                raise RecpromptError(
                    f"{file}: it has a password or an unusual compression. Unpack it first."
                ) from None

        for member in archive.infolist():
            if not member.is_dir():
                yield member.filename, partial(open_member, member)


def _in_tar(packed: BufferedIOBase) -> _Members:
    with tarfile.open(fileobj=packed, mode="r:") as archive:
        for member in archive:
            if member.isfile():
                yield member.name, partial(archive.extractfile, member)
    packed.read(_BLOCK)  # gzip's checksum comes after the archive's padding
