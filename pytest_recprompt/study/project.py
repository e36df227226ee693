"""Where a project keeps its files, found as pytest finds them but without importing pytest."""

import os
import re
from itertools import product
from pathlib import Path

from pytest_recprompt.errors import RecpromptError

CASSETTES, CASSETTES_KEY = "cassettes", "recprompt_cassettes"

# The files that configure pytest, with the section that each needs.
_CONFIGURATIONS = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), rb""),
    "pyproject.toml": rb"\[\s*tool\.pytest[.\]\s]",
    "tox.ini": rb"\[pytest\]",
    "setup.cfg": rb"\[tool:pytest\]",
}


def absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # pytest follows no symlink either


def find_root(file: Path) -> Path:
    """Return pytest's rootdir for an eval file, so that commands share the tests' cassettes."""
    folder = absolute(file).parent
    for files in (_CONFIGURATIONS, {"pyproject.toml": b""}, {"setup.py": b""}):
        if found := _nearest(folder, files):
            return found.parent
    above = [folder, *folder.parents][:-1]
    return next(filter(Path.cwd().is_relative_to, above), folder)


def cassettes_folder(root: Path) -> Path:
    """Return the folder that the nearest pytest configuration names, or else `root/cassettes`."""
    file = _nearest(absolute(root), _CONFIGURATIONS)
    if file and CASSETTES_KEY.encode() in file.read_bytes() and (chosen := _setting(file)):
        return chosen_folder(file.parent, chosen)
    return root / CASSETTES


def chosen_folder(beside: Path, chosen: str) -> Path:
    """Return the folder that a value of `recprompt_cassettes` stands for."""
    return absolute(beside / Path(chosen).expanduser())


def _nearest(folder: Path, files: dict[str, bytes]) -> Path | None:
    for parent, (name, section) in product([folder, *folder.parents], files.items()):
        path = parent / name
        if path.is_file() and re.search(rb"(?m)^\s*" + section, path.read_bytes()):
            return path
    return None


def _setting(file: Path) -> str:
    import configparser
    import tomllib

    try:
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix == ".toml":
            tables = tomllib.loads(text)
            section = (tables["tool"] if file.stem == "pyproject" else tables).get("pytest", {})
            chosen = section.get("ini_options", section).get(CASSETTES_KEY, "")
        else:
            (parser := configparser.RawConfigParser(strict=False)).read_string(text)
            name = "tool:pytest" if file.suffix == ".cfg" else "pytest"
            chosen = parser.get(name, CASSETTES_KEY, fallback="")
    except (ValueError, configparser.Error) as error:
        raise RecpromptError(f"{file}: cannot read {CASSETTES_KEY} from it. {error}") from None
    if not isinstance(chosen, str):
        raise RecpromptError(f"{file}: {CASSETTES_KEY} is one folder, not {chosen!r}.")
    return chosen.strip()
