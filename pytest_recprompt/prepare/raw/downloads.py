"""Finding the interactions file and the items file in what the user points at."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.raw.archives import ARCHIVE_ENDINGS, is_archive, unpack
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import listed

_FOLDER_LEVELS = ("*", "*/*", "*/*/*")
_NAME_THEM = "Give the interactions file and then the items file."


@dataclass(frozen=True)
class Part:
    """One of a download's two files."""

    example: str
    pattern: str
    required: bool = True

    def fits(self, name: str) -> bool:
        return bool(re.fullmatch(rf"({self.pattern})(\.gz)?", name, re.IGNORECASE))


def find_files(work: Workspace, paths: Sequence[Path], parts: Sequence[Part]) -> list[RawFile]:
    """A file for each part, from one folder or archive or from a path for each."""
    if len(paths) > len(parts):
        raise RecpromptError(f"That is {len(paths)} paths. {_NAME_THEM}")
    if len(paths) == 1:
        files = _find(work, paths[0], parts)
    else:
        files = [_find(work, path, [part])[0] for path, part in zip(paths, parts, strict=True)]
    for file in files:
        file.check_is_data()
    return files


def _find(work: Workspace, path: Path, parts: Sequence[Part]) -> list[RawFile]:
    def is_wanted(name: str) -> bool:
        return any(part.fits(name) for part in parts)

    given = RawFile(str(path), path)
    if path.is_dir():
        inside = _list_folder(path)
        files = [file for file in inside if is_wanted(file.short_name) and not _is_dataset(file)]
        if not all(_fitting(files, part) for part in parts if part.required):
            archives = (file for file in inside if file.name.lower().endswith(ARCHIVE_ENDINGS))
            files += [file for archive in archives for file in _unpack(work, archive, parts)]
    elif not path.is_file():
        raise RecpromptError(f"{path}: a pipe cannot be read twice. Save it as a file.")
    elif is_archive(given):
        files = _unpack(work, given, parts)
    else:
        given.check_is_data()
        if len(parts) > 1 and parts[1].required:
            raise RecpromptError(f"{path} is one file of two. {_NAME_THEM}")
        return [given]

    if len(files) == 1 and not any(part.required for part in parts[1:]):
        return files
    return [_only(files, part, path) for part in parts]


def _unpack(work: Workspace, archive: RawFile, parts: Sequence[Part]) -> list[RawFile]:
    archive.check_is_data()
    return unpack(work, archive, lambda name: any(part.fits(name) for part in parts))


def _list_folder(folder: Path) -> list[RawFile]:
    paths = sorted(path for level in _FOLDER_LEVELS for path in folder.glob(level))
    return [
        RawFile(str(path), path)
        for path in paths
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts)
    ]


def _is_dataset(file: RawFile) -> bool:
    """Whether we wrote it, beside the download."""
    return file.head.startswith(b'{"format":')


def _fitting(files: Sequence[RawFile], part: Part) -> list[RawFile]:
    return [file for file in files if part.fits(file.short_name)]


def _only(files: Sequence[RawFile], part: Part, path: Path) -> RawFile:
    match _fitting(files, part):
        case [file]:
            return file
        case []:
            raise RecpromptError(f"{path} holds no file like {part.example}. {_NAME_THEM}")
        case several:
            raise RecpromptError(
                f"{path} holds several files like {part.example}: {listed(several)}. {_NAME_THEM}"
            )
