"""The package's layout, and what is distributed."""

import ast
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
STAGES = ["data", "prompts", "llm", "traffic", "scoring", "stats", "report", "plugin", "cli"]


def imports_of(stage):
    for path in (ROOT / "pytest_recprompt" / stage).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                yield node.module
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def test_imports_point_one_way_and_only_the_plugin_imports_pytest():
    for place, stage in enumerate(STAGES):
        modules = [name.split(".") for name in imports_of(stage)]
        ours = {parts[1] for parts in modules if parts[0] == "pytest_recprompt"}
        assert not ours & set(STAGES[place + 1 :])
        assert ("plugin" in ours or ["pytest"] in modules) == (stage == "plugin")


def test_the_wheel_holds_the_package_and_no_dataset_but_the_shop(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
    assert {name.split("/")[0] for name in names} == {"pytest_recprompt"}
    others = {name.rpartition("/")[2] for name in names if not name.endswith(".py")}
    shop = {"shop.jsonl", "baseline.jsonl", "by_name.jsonl", "accepted.json", "workflow.yml"}
    assert others - shop == {"py.typed", "page.html", "page.css", "page.js", "published.csv"}
    assert others > shop
