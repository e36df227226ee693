"""`recprompt init`: a starter project that passes offline at once."""

import json
import os
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import click

from pytest_recprompt.files import write_whole
from pytest_recprompt.study.project import CASSETTES, cassettes_folder
from pytest_recprompt.text import printable, shell_command

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the shop's files (see pyproject.toml); a checkout has them in their own places.
_SHOP = _PACKAGE / "starter" if (_PACKAGE / "starter").is_dir() else _PACKAGE.parent
_SHOP_FILES = (
    "evals/test_shop.py",
    "evals/smollm2.py",
    "evals/datasets/shop.jsonl",
    "cassettes/shop/**/*.json*",
    "evals/search_shop.py",
    "evals/prompts/next_purchase.yaml",
    "cassettes/next_purchase.improve/**/*.jsonl",
)
_CONFIGURATIONS = ("*pytest.ini", "*pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_WRITTEN = {
    "cassettes/.gitattributes": "# Two branches' recordings both stay.\n*.jsonl merge=union\n",
    "cassettes/.gitignore": "# Left by an unfinished recording.\n*.partial\n.rewriting\n.*.lock\n",
    ".gitignore": "/reports/\n.venv/\n__pycache__/\n",
}


@click.command()
@click.argument(
    "folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path)
)
def init(folder: Path) -> None:
    """Write an example study, its recordings and a CI workflow. Nothing is overwritten."""
    for name, content in list(_files(folder)):
        path = folder / name
        if path.exists() or path.is_symlink():
            click.echo(f"kept   {printable(path)} (it was already there)")
        else:
            write_whole(path, [content])
            click.echo(f"wrote  {printable(path)}")
    move = "" if folder.samefile(".") else f"cd {printable(shell_command([str(folder)]))} && "
    if "file://" in _requirements():
        click.echo(
            "\nevals/requirements.txt names a place on this machine. Before you push, change it "
            "to one that CI can reach."
        )
    click.echo(f"\nNext, with no key and no network:\n  {move}pytest evals")


def _files(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each file that the starter has in this folder."""
    is_configured = any(any(folder.glob(name)) for name in _CONFIGURATIONS)
    for path in (path for pattern in _SHOP_FILES for path in sorted(_SHOP.glob(pattern))):
        place = path.relative_to(_SHOP)
        if is_configured and place.is_relative_to(CASSETTES) and place.suffix == ".jsonl":
            recordings = os.path.relpath(cassettes_folder(folder), folder)
            place = recordings / place.relative_to(CASSETTES)
        yield place.as_posix(), path.read_bytes()
    yield ".github/workflows/recprompt.yml", Path(__file__).with_name("workflow.yml").read_bytes()
    texts = {"evals/requirements.txt": _requirements(), **_WRITTEN}
    if (folder / ".gitignore").exists() and not (folder / "reports").exists():
        texts["reports/.gitignore"] = "*\n!.gitignore\n"
    if not is_configured:
        texts["pytest.ini"] = "# cassettes/ and reports/ are kept beside this file.\n[pytest]\n"
    yield from ((name, text.encode()) for name, text in texts.items())


def _requirements() -> str:
    """Return a requirements file that installs this very version, from where it came."""
    package = distribution("pytest-recprompt")
    source = f"=={package.version}"
    match json.loads(package.read_text("direct_url.json") or "{}"):
        case {"url": url, "vcs_info": {"vcs": vcs, "commit_id": commit}}:
            source = f" @ {vcs}+{url}@{commit}"
        case {"url": url}:
            source = f" @ {url}"
    return f"# What CI installs. Add whatever your rankers import.\n{package.name}{source}\n"
