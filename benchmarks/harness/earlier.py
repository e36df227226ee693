"""The release that wrote format 1, installed beside today's so that one run can time both."""

import subprocess
import sys
from pathlib import Path

from harness.process import run

COMMIT = "de9d623"
ROOT = Path(__file__).parents[2]


def checkout(work: Path) -> Path:
    folder = work / "earlier"
    if not (folder / "pyproject.toml").exists():
        folder.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def environment(work: Path) -> dict[str, str]:
    """The variables with which pytest loads that release in place of today's."""
    target = work / "earlier-installed"
    if not (target / "pytest_recprompt").exists():
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
        run([*pip, "--target", target, checkout(work), "reportlab"], work)
    return {"PYTHONPATH": str(target)}
