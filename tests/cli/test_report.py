"""The terminal table, report.json and `recprompt report`."""

import json
import shutil

import pytest
from click.testing import CliRunner

from pytest_recprompt.cli.main import main

GATE = "test_wins = study.expect(right, model='a').beats(baseline)"
CSV = "user,dataset,user_type,model,prompt,rank\n" + "".join(
    f"{user:03},d,light,m,baseline,{user % 10 + 1}\n{user:03},d,light,m,new,{user % 2 + 1}\n"
    for user in range(20)
)


def report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments), "-o", "merged"])


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.fixture
def grid(project):
    project.study(
        GATE,
        prompts="[right, baseline, wrong]",
        models="[model('a'), model('b', price=(0.001, 0))]",
    )
    project.result = project.record()
    return project


@pytest.fixture
def from_csv(tmp_path, monkeypatch):
    def run(text, *arguments, encoding="utf-8"):
        (tmp_path / "ranks.csv").write_bytes(text.encode(encoding))
        return report("ranks.csv", *arguments)

    monkeypatch.chdir(tmp_path)
    run.report = lambda: json.loads((tmp_path / "merged/report.json").read_bytes())
    return run


def test_the_table(grid):
    start = next(n for n, line in enumerate(grid.result.outlines) if "recprompt: s" in line)
    assert [" ".join(line.split()) for line in grid.result.outlines[start + 1 : start + 18]] == [
        "a (n=20) b (n=20) nDCG@3 against baseline",
        "prompt nDCG@3 Hit@3 USD/1k failed nDCG@3 Hit@3 USD/1k failed change 95% interval p (Holm)",
        "baseline 0.213 0.300 1.02 0.0% 0.213 0.300 0.00100 0.0%",
        "right 1.000* 1.000* 1.02 0.0% 1.000* 1.000* 0.00100 0.0% +0.787 +0.621 to +0.953 <0.001",
        "wrong 0.000▽ 0.000▽ 1.02 0.0% 0.000▽ 0.000▽ 0.00100 0.0% -0.213 -0.379 to -0.047 0.015",
        "",
        "* better, ▽ worse than baseline on that model "
        "(one-sided Wilcoxon, p < 0.05, uncorrected).",
        "A random ranking scores nDCG@3 0.213 and Hit@3 0.300.",
        "USD/1k is the cost of 1,000 users. The total for these cells is 0.0613 USD.",
        "Highest score: right on b (nDCG@3 1.000, 0.00100 USD per 1,000 users). "
        "The data cannot tell it from right on a (1.000).",
        "Cheapest within 0.05 of it: the same. Nothing costs less.",
        "warning: wrong on a is no better than chance: nDCG@3 0.000 on 20 users, "
        "where a random ranking scores 0.213. (1 more like it.)",
        "warning: baseline on a gives nearly every user the same answer: [1,2,3,...], "
        "20 times in 20. (1 more like it.)",
        "warning: wrong on a favours a position: it puts candidate 1 first in 90% of its answers, "
        "and that is the positive in 10%. (1 more like it.)",
        "pass: test_wins",
        "right beats baseline on a (d).",
        "Reports are in reports/s",
    ]


def test_report_json_has_the_documented_keys(grid):
    made = grid.report()
    for part, keys in {
        "cells": "prompt model dataset users ndcg hit cost failure_rate",
        "wilcoxon": "prompt model slice metric p_better p_worse",
        "lmem": "prompt slice coef se p",
        "paired": "prompt slice metric difference low high p p_holm",
        "gates": "id verdict",
    }.items():
        assert made[part][0].keys() >= set(keys.split())
    assert {row["slice"] for row in made["lmem"]} == {"all", "d", "light", "heavy"}
    assert (len(made["wilcoxon"]), len(made["paired"])) == (2 * 2 * 4 * 2, 2 * 4 * 2)
    assert made["gates"][0]["id"] == "test_s.py::test_wins"


@pytest.mark.parametrize("path", ["reports", "reports/s", "reports/s/results.jsonl"])
def test_the_command_writes_what_pytest_wrote(grid, path):
    (grid.path / "test_s.py").unlink()
    result = report(path)
    assert result.exit_code == 0
    assert "pass: test_wins" in result.output
    assert files(grid.path / "merged") == files(grid.path / "reports/s")


def test_parts_merge_into_the_whole(grid):
    grid.run()
    grid.run("-k", "wins", "--recprompt-out=one")
    grid.run("-k", "wrong or right-b", "--recprompt-out=two")
    assert "Part of the study: 2 of 6 cells" in report("one").output
    assert report("two", "one").exit_code == 0
    assert files(grid.path / "merged") == files(grid.path / "reports/s")


def test_several_studies_get_a_folder_each(grid):
    grid.study(name="t")
    grid.record()
    assert report("reports").exit_code == 0
    assert files(grid.path / "merged/t") == files(grid.path / "reports/t")


def test_a_gate_fails_on_results_that_have_lost_a_row(grid):
    results = grid.path / "reports/s/results.jsonl"
    results.write_text("".join(results.read_text().splitlines(keepends=True)[1:]))
    result = report("reports")
    assert result.exit_code == 1
    assert "baseline-a-d did not finish, or its results were lost" in result.output


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        (
            "results.jsonl",
            '"rank":5',
            '"rank":6',
            "user 'u004' of 'baseline-a-d' has two different",
        ),
        ("results.jsonl", '"rank":5', '"rank":"x"', "results.jsonl:5: it is damaged"),
        ("results.jsonl", '"format":1', '"format":2', "format 2 is newer"),
        ("run.json", '"format": 1', '"format": 2', "format 2 is newer"),
        ("run.json", '"k": 3', '"k": 5', "k, the baseline or a gate differs"),
    ],
)
def test_folders_that_disagree_or_are_damaged_are_refused(grid, name, old, new, cause):
    path = shutil.copytree(grid.path / "reports/s", grid.path / "other") / name
    path.write_text(path.read_text().replace(old, new))
    result = report("reports", "other")
    assert result.exit_code == 2
    assert cause in result.output
    assert not (grid.path / "merged").exists()


def test_a_folder_that_cannot_be_written_fails_the_run(grid):
    result = grid.run("--recprompt-out=d.jsonl")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["error: *cannot write it*"])


def test_a_csv_made_elsewhere(from_csv):
    assert from_csv(CSV.replace("baseline", "Baseline"), "--k", "1").exit_code == 0
    made = from_csv.report()
    assert [(cell["hit"], cell["cost"], cell["failure_rate"]) for cell in made["cells"]] == [
        (0.1, None, None),
        (0.5, None, None),
    ]
    assert made["paired"][0]["difference"] == pytest.approx(0.4)
    from_csv(CSV, "--k", "1", "--baseline", "new")
    assert from_csv.report()["paired"][0]["difference"] == pytest.approx(-0.4)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CSV.replace("\n", "\r\n"), "utf-8-sig"),
        (CSV.replace(",", "\t"), "utf-16"),
        (CSV.replace(",", ";").replace("1\n", "1,0\n"), "utf-8"),
        (CSV.replace(",", ", "), "utf-8"),
        (CSV.replace("user,dataset,user_type", "User,DATASET,User Type"), "utf-8"),
        (f"Results, final\n\n{CSV}\n,,,,,\n", "utf-8"),
    ],
    ids=["windows", "unicode text", "semicolons", "spaces", "header spelling", "title"],
)
def test_a_csv_as_people_save_it(from_csv, text, encoding):
    from_csv(CSV)
    clean = from_csv.report()
    assert from_csv(text, encoding=encoding).exit_code == 0
    assert from_csv.report() == clean


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,d,light,m,new,0", "ranks.csv:42: rank is the positive's place from 1, not '0'"),
        ("x,d,light,m,new,2.5", "not '2.5'"),
        ("x,d,light,m,new,", "ranks.csv:42: the row has no rank"),
        ("x,d,light,m,new", "the row has 5 cells"),
        ("x,d,light,m,new,2,5", "the row has 7 cells"),
        ("x,d,light,m,New,1", "the prompt 'New' is spelt 'new'"),
        ("000,d,light,m,new,9", "has two different results"),
        ("000,d,heavy,m,other,9", "has another user type"),
        ("x,light,light,m,new,1", "'light' names two slices"),
    ],
)
def test_a_bad_csv_row(from_csv, row, cause):
    result = from_csv(CSV + row)
    assert result.exit_code == 2
    assert cause in result.output


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rows",
    [[], ["a,baseline,1", "a,new,9"], [f"{u},{p},1" for u in "abc" for p in ("baseline", "new")]],
    ids=["empty", "one user", "constant"],
)
def test_nothing_to_go_on_is_cannot_tell(from_csv, rows):
    result = from_csv(
        "\n".join(["dataset,model,user,prompt,rank", *(f"d,m,{row}" for row in rows)])
    )
    assert result.exit_code == 0
    assert "cannot tell" in result.output
    assert from_csv.report()["lmem"] == []
