"""The shipped studies, replayed as the README says."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RECORDINGS = ROOT / "tests/recordings"
README = (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.fixture
def replay(pytester, monkeypatch):
    def run(*arguments, out="out"):
        folder = pytester.path / out
        options = ["-p", "no:cacheprovider", f"--recprompt-out={folder}"]
        result = pytester.runpytest_subprocess(*arguments, *options)
        assert result.ret == 0
        files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}
        return result.stdout.str(), files

    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")
    return run


@pytest.mark.slow
def test_eight_workers_write_what_one_process_writes(replay):
    _, parallel = replay(RECORDINGS, "-k", "rephrase", "-n", "8", out="parallel")
    _, serial = replay(RECORDINGS, "-k", "rephrase", "-n", "0", out="serial")
    assert b'"prompt":"baseline"' in serial[Path("movielens/results.jsonl")]
    assert parallel == serial


def test_the_readme_shows_the_shop_study_and_the_output_on_rephrase(replay):
    blocks = dict(re.findall(r"```(python|console)\n(.*?)```", README, re.DOTALL))
    assert blocks["python"] in (ROOT / "evals/test_shop.py").read_text(encoding="utf-8")
    output, _ = replay(ROOT / "evals", "-k", "rephrase")
    command, shown = blocks["console"].split("\n", 1)
    assert command == "$ pytest evals -k rephrase -n 8"
    assert shown.removesuffix("Reports are in reports/rephrase\n") in output
    assert len(shown.splitlines()) <= 45


def test_the_shipped_studies_page_shows_the_result_on_films(replay):
    output, files = replay(ROOT / "evals/test_films.py")
    [table] = re.findall(r"```text\n(.*?)```", (ROOT / "evals/README.md").read_text("utf-8"), re.S)
    assert table in output
    claims = re.findall(
        r"\| ([-+][\d.]+) \| (.*?) \|", (ROOT / "evals/README.md").read_text("utf-8")
    )
    report = files[Path("films/report.json")].decode()
    assert re.findall(r"difference (\S+), 95% interval (\S+ to [-+.\d]+)", report) == claims
