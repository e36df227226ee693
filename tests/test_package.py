"""What is distributed."""

import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_the_package_and_no_dataset_but_the_shop(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
    assert {name.split("/")[0] for name in names} == {"pytest_recprompt"}
    others = {name.rpartition("/")[2] for name in names if not name.endswith(".py")}
    shop = {"shop.jsonl", "baseline.jsonl", "by_name.jsonl", "accepted.json", "workflow.yml"}
    shop |= {path.name for path in ROOT.glob("cassettes/next_purchase.improve/**/*.jsonl")}
    shop.add("next_purchase.yaml")
    page = {path.name for path in (ROOT / "pytest_recprompt/render/page").glob("*.[hcj]*")}
    assert others - shop == {"py.typed", "published.csv", "page.html", *page}
    assert others > shop
