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


def test_the_readme_shows_the_shop_study_and_the_result_on_films(replay):
    blocks = dict(re.findall(r"```(python|text)\n(.*?)```", README, re.DOTALL))
    assert blocks["python"] in (ROOT / "evals/test_shop.py").read_text(encoding="utf-8")
    output, files = replay(ROOT / "evals/test_films.py")
    assert blocks["text"] in output
    claims = re.findall(
        r"\| ([-+][\d.]+) \| (.*?) \|", (ROOT / "evals/README.md").read_text("utf-8")
    )
    report = files[Path("films/report.json")].decode()
    assert re.findall(r"difference (\S+), 95% interval (\S+ to [-+.\d]+)", report) == claims
