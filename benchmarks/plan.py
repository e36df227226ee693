"""How far --recprompt-plan is from what the shipped recordings really took."""

import shutil
import tempfile
from pathlib import Path

from harness.project import pytest, read_lines

ROOT = Path(__file__).parents[1]
# What is still recorded when the plan is made.
KNOWN = {"nothing": (), "the Baseline": ("baseline",)}


def calls_in(folder: Path) -> dict[str, dict]:
    lines = (line for path in folder.rglob("*.jsonl") for line in read_lines(path))
    return {line["key"]: line for line in lines if "key" in line}


def errors(study: str, kept: tuple[str, ...], folder: Path) -> list[str]:
    shutil.copytree(ROOT / "evals", folder / "evals")
    cassettes = shutil.copytree(ROOT / "cassettes" / study, folder / "cassettes" / study)
    recorded = calls_in(cassettes)
    for path in cassettes.rglob("*.jsonl"):
        if path.stem not in kept:
            path.unlink()
    bought = [recorded[key] for key in recorded.keys() - calls_in(cassettes).keys()]
    tokens = [sum(call[f"{side}_tokens"] for call in bought) for side in ("input", "output")]
    cost = sum(count * rate for count, rate in zip(tokens, bought[0]["price"], strict=True)) / 1e6

    pytest(folder, f"evals/test_{study}.py", "--recprompt-plan", "--rootdir=.")
    lines = (folder / "last.log").read_text().splitlines()
    _, calls, _, *rest = next(line for line in lines if line.startswith("total")).split()
    planned = [float(figure.replace(",", "")) for figure in (calls, *rest)]
    real = [len(bought), *tokens, cost]
    return [f"{guess / truth - 1:+.0%}" for guess, truth in zip(planned, real, strict=True)]


if __name__ == "__main__":
    print("| Study | Already recorded | Calls | Input tokens | Output tokens | Cost |")
    print("|---|---|--:|--:|--:|--:|")
    for study in ("shop", "movielens"):
        for known, kept in KNOWN.items():
            with tempfile.TemporaryDirectory() as folder:
                print("|", " | ".join([study, known, *errors(study, kept, Path(folder))]), "|")
