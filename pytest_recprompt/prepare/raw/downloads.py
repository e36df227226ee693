"""Finding the log and the items file in the paths that the user gives."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.raw.archives import ARCHIVE_ENDINGS, is_archive, unpack
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import listed

TABLE_ENDING = r"\.(csv|tsv|jsonl?|ndjson|parquet|xlsx)"

_FOLDER_LEVELS = 3
_PART = rf"(.+({TABLE_ENDING}|\.pq)|(part-|\d)[^.]*)(\.gz)?"  # Hive's and Athena's have no ending
_NAME_THEM = "Give the interactions file and then the items file."


@dataclass(frozen=True)
class Input:
    """One of a format's two files."""

    example: str
    pattern: str
    required: bool = True
    in_parts: bool = False
    """Whether several files that fit the pattern are parts of one table."""

    def fits(self, name: str) -> bool:
        return bool(re.fullmatch(rf"({self.pattern})(\.gz)?", name, re.IGNORECASE))


def find_files(
    work: Workspace, paths: Sequence[Path], inputs: Sequence[Input], without: Sequence[Path] = ()
) -> list[RawFile]:
    """Return a file for each input, from one folder or archive or from a path for each.

    A folder's files that are in `without`, or under it, are passed over.
    """
    if len(paths) > len(inputs):
        raise RecpromptError(f"That is {len(paths)} paths. {_NAME_THEM} Parts go in a folder.")
    wanted = [inputs] if len(paths) == 1 else [[one] for one in inputs]
    others = [other.resolve() for other in (*paths, *without)]
    files = [
        file
        for path, group in zip(paths, wanted, strict=True)
        for file in _find(work, path, group, others)
    ]
    for file in files:
        for part in file.parts or [file]:
            part.check_is_data()
    return files


def find_events(work: Workspace, path: Path, wanted: Input, files: Sequence[RawFile]) -> RawFile:
    """Return the table of --events. `files` are the log and any items file, which may be in it."""
    log, *items = ([part.path.resolve() for part in file.parts or [file]] for file in files)
    [events] = find_files(work, [path], [wanted], without=items[0] if items else ())
    parts = (replace(part, is_log=part.path.resolve() in log) for part in events.parts)
    return replace(events, parts=tuple(parts))


def _find(
    work: Workspace, path: Path, inputs: Sequence[Input], others: Sequence[Path]
) -> list[RawFile]:
    def is_wanted(name: str) -> bool:
        return any(one.fits(name) for one in inputs) or (takes_parts and _is_part(name))

    takes_parts = len(inputs) == 1 or inputs[0].in_parts
    given = RawFile(str(path), path)
    if path.is_dir():
        inner = {other for other in others if other != path.resolve()}
        inside = [RawFile(str(found), found) for found in _list_folder(path, inner)]
        files = [file for file in inside if is_wanted(file.short_name) and not _is_dataset(file)]
        if not all(_fitting(files, one) for one in inputs if one.required):
            for archive in (file for file in inside if file.name.lower().endswith(ARCHIVE_ENDINGS)):
                archive.check_is_data()
                files += unpack(work, archive, is_wanted)
    elif not path.is_file():
        raise RecpromptError(f"{path}: a pipe cannot be read twice. Save it as a file.")
    elif is_archive(given):
        given.check_is_data()
        files = unpack(work, given, is_wanted)
    else:
        given.check_is_data()
        if len(inputs) > 1 and inputs[1].required:
            raise RecpromptError(f"{path} is one file of two. {_NAME_THEM}")
        return [given]

    if len(files) == 1 and not any(one.required for one in inputs[1:]):
        return files
    if len(inputs) == 1:
        fitting = _fitting(files, inputs[0])
        return [_one_table(fitting or files, path, inputs[0], inputs[0].in_parts or not fitting)]
    groups = [_fitting(files, one) for one in inputs]
    if inputs[0].in_parts:
        items = [file for file in files if _is_under(file, path, inputs[1])]
        groups = [[file for file in files if file not in items], items]
    return [
        _one_table(group, path, one, one.in_parts)
        for group, one in zip(groups, inputs, strict=True)
        if group or one.required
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
        elif path.is_dir() and (left := levels - ("=" not in path.name or path.is_symlink())):
            yield from _list_folder(path, without, left)


def _is_part(name: str) -> bool:
    return bool(re.fullmatch(_PART, name, re.IGNORECASE))


def _is_dataset(file: RawFile) -> bool:
    """Return whether we wrote it, beside the download."""
    return file.head.startswith(b'{"format":')


def _is_under(file: RawFile, path: Path, wanted: Input) -> bool:
    """Return whether the file has the input's name, or a folder that it is in has."""
    folders = PurePath(file.name).relative_to(path).parent.parts
    names = (f"{PurePath(folder).stem}.csv" for folder in folders if "=" not in folder)
    return wanted.fits(file.short_name) or any(map(wanted.fits, names))


def _fitting(files: Sequence[RawFile], wanted: Input) -> list[RawFile]:
    return [file for file in files if wanted.fits(file.short_name)]


def _one_table(files: Sequence[RawFile], path: Path, wanted: Input, in_parts: bool) -> RawFile:
    # A workbook beside other files is what they were exported from, or someone's notes.
    files = [file for file in files if not file.name.lower().endswith(".xlsx")] or files
    if not files:
        raise RecpromptError(f"{path} holds no file like {wanted.example}. {_NAME_THEM}")
    if len(files) > 1 and not in_parts:
        raise RecpromptError(
            f"{path} holds several files like {wanted.example}: {listed(files)}. {_NAME_THEM}"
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
