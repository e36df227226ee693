"""Where a project keeps its files, found as pytest finds them but without importing pytest."""

import ast
import os
import re
from contextlib import AbstractContextManager, nullcontext, suppress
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


def keys_for_import(file: Path, cassettes: Path) -> AbstractContextManager[None]:
    """Return a context with stand-in API keys, if the file makes a ranker or uses a recorded one.

    The code behind a ranker often makes its client as it is imported, and replay must need no key.
    """
    if b"pytest_recprompt" in (source := file.read_bytes()):
        from pytest_recprompt.cassettes.cassette import recorded_rankers
        from pytest_recprompt.files import path_name
        from pytest_recprompt.llm.secrets import stand_in_keys

        rankers = {"ranker", *recorded_rankers(cassettes)}
        with suppress(SyntaxError, ValueError):  # the import reports them
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Name | ast.Attribute | ast.alias):
                    name = next(filter(None, map(vars(node).get, ("id", "attr", "name"))))
                    if name == "Ranker" or path_name(name) in rankers:
                        return stand_in_keys()
    return nullcontext()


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
