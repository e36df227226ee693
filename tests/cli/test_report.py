"""The terminal table, report.json and `recprompt report`."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from simulated_grid import cell, logged, write

from pytest_recprompt.cli.main import main

GATE = "test_wins = study.expect(right, model='a').beats(baseline)"
FORMAT_1 = Path(__file__).with_name("format_1")
"""A folder as version 0.1.0 wrote it, for a simulated model."""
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


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_what_pytest_prints_and_writes(grid):
    """One run serves these checks, as it is slow."""
    check_the_table(grid)
    check_the_documented_keys(grid)
    (grid.path / "test_s.py").unlink()
    for path in ("reports", "reports/s", "reports/s/results.jsonl"):
        result = report(path)
        assert result.exit_code == 0
        assert "pass: test_wins" in result.output
        assert files(grid.path / "merged") == files(grid.path / "reports/s")
        shutil.rmtree(grid.path / "merged")


def check_the_table(grid):
    start = next(n for n, line in enumerate(grid.result.outlines) if "recprompt: s" in line)
    assert [" ".join(line.split()) for line in grid.result.outlines[start + 1 : start + 22]] == [
        "The gate passed.",
        "pass: test_wins",
        "right beats baseline on a (d).",
        "",
        "20 users, with the change in nDCG@3 from baseline:",
        "prompt model nDCG@3 Hit@3 USD/1k failed change 95% interval",
        "right a 1.000* 1.000* 1.02 0.0% +0.787 +0.621 to +0.953",
        "right b 1.000* 1.000* 0.00100 0.0% +0.787 +0.621 to +0.953",
        "baseline a 0.213 0.300 1.02 0.0%",
        "baseline b 0.213 0.300 0.00100 0.0%",
        "(chance) 0.213 0.300",
        "wrong a 0.000▽ 0.000▽ 1.02 0.0% -0.213 -0.379 to -0.047",
        "wrong b 0.000▽ 0.000▽ 0.00100 0.0% -0.213 -0.379 to -0.047",
        "",
        "Highest score: no winner. right on b and right on a tie, at 1.000.",
        "Cheapest within a margin of 0.05: right on b (nDCG@3 1.000, 0.00100 USD per 1,000 users). "
        "No other option is cheaper.",
        "warning: baseline on a gives the same answer, [1,2,3,...], to 20 of 20 problems. "
        "This also applies to baseline on b. [same_answer]",
        "warning: wrong on a is no better than chance: it scores nDCG@3 0.000, where a random "
        "ranking scores 0.213. This also applies to wrong on b. [chance]",
        "warning: wrong on a favours a position: candidate 1 is first in 90% of its answers, "
        "but relevant in only 10%. This also applies to wrong on b. [position]",
        "-v adds a legend and more tables.",
        "Reports are in reports/s",
    ]


def check_the_documented_keys(grid):
    made = grid.report()
    for part, keys in {
        "cells": "prompt model dataset users problems ndcg hit scores scores_by_problem cost "
        "failure_rate",
        "wilcoxon": "prompt model slice metric p_better p_worse",
        "lmem": "prompt slice coef se p",
        "paired": "prompt slice metric difference low high p p_holm",
        "gates": "id verdict",
    }.items():
        assert made[part][0].keys() >= set(keys.split())
    assert {row["slice"] for row in made["lmem"]} == {"all", "d", "light", "heavy"}
    assert (len(made["wilcoxon"]), len(made["paired"])) == (2 * 2 * 4 * 2, 2 * 4 * 2)
    assert made["gates"][0]["id"] == "test_s.py::test_wins"


def test_a_study_whose_cells_were_all_skipped_prints_and_writes_nothing(project):
    skipping = "@study.parametrize\ndef test_ranking(cell): pytest.skip()"
    project.study(cells=skipping)
    result = project.run()
    result.assert_outcomes(skipped=2)
    assert "recprompt: s" not in result.stdout.str()
    assert not (project.path / "reports").exists()

    project.study("test_wins = study.expect(right).beats(baseline)", cells=skipping)
    result = project.run()
    result.assert_outcomes(skipped=2, failed=1)
    result.stdout.fnmatch_lines(["fail: test_wins", "Every cell was skipped."])


def test_parts_merge_into_the_whole(grid):
    grid.run()
    grid.run("-k", "wins", "--recprompt-out=one")
    grid.run("-k", "wrong or right-b", "--recprompt-out=two")
    assert "Part of the study: 2 of 6 cells" in report("one").output
    assert report("two", "one").exit_code == 0
    assert files(grid.path / "merged") == files(grid.path / "reports/s")


def test_several_studies_get_a_folder_each(here):
    for name in "st":
        write(here / "reports" / name, cell("baseline", users=4), study=name)
    assert report("reports").exit_code == 0
    assert files(here / "merged/t") == files(here / "reports/t")


def holds(new, old):
    """Whether `new` has all that `old` has, apart from the wording of the answer."""
    if isinstance(old, dict):
        return all(holds(new[key], old[key]) for key in old.keys() - {"title", "reason"})
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == pytest.approx(old)


def test_a_folder_of_format_1_gives_the_report_that_it_gave(here):
    assert report(FORMAT_1).exit_code == 0
    old, new = (json.loads((f / "report.json").read_bytes()) for f in (FORMAT_1, here / "merged"))
    assert [gate["verdict"] for gate in new["gates"]] == ["pass", "pass"]
    # Format 1's intervals could reach above 1, which no nDCG or difference of two can.
    for interval in old["scores"] + old["paired"]:
        interval["high"] = interval["high"] and min(interval["high"], 1)
    for key in ("cells", "scores", "answer", "chance", "gains", "wilcoxon", "paired"):
        assert holds(new[key], old[key]), key
    assert report(FORMAT_1, shutil.move(here / "merged", here / "rewritten")).exit_code == 0


def test_a_gate_fails_on_results_that_have_lost_a_row(here):
    results = shutil.copytree(FORMAT_1, here / "old") / "results.jsonl"
    results.write_text("".join(results.read_text().splitlines(keepends=True)[:-1]))
    result = report("old")
    assert result.exit_code == 1
    assert "baseline-simulated-d did not finish, or its results were lost" in result.output


def test_logged_runs_merge_by_problem(here):
    cells = [logged(prompt, users=6) for prompt in ("baseline", "new")]
    cells = [[replace(row, repeat=n) for row in rows for n in (1, 2)] for rows in cells]
    write(here / "one", cells[0])
    write(here / "both", *cells)
    assert report("one", "both").exit_code == 0
    assert files(here / "merged") == files(here / "both")
    alone = shutil.copy(here / "both/results.jsonl", here / "rows.jsonl")
    assert report(alone).exit_code == 0
    assert json.loads((here / "merged/run.json").read_bytes())["metrics"][-1] == "revenue"


@pytest.mark.parametrize("lost", [1, 2], ids=["a repeat", "a problem"])
def test_a_lost_row_is_noticed_though_its_user_has_others(here, lost):
    rows = [replace(row, repeat=n, user="u") for row in logged("baseline", users=3) for n in (1, 2)]
    results = write(here / "one", rows) / "results.jsonl"
    results.write_text("".join(results.read_text().splitlines(keepends=True)[lost:]))
    result = report("one")
    assert (result.exit_code, "LOST cell baseline-m-d" in result.output) == (1, True)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("results.jsonl", '"cost":0.001', '"cost":1', "'r0' of 'baseline-m-d' has two different"),
        ("results.jsonl", '"ranked":20', '"ranked":"x"', "results.jsonl:1: it is damaged"),
        ("results.jsonl", '"format":2', '"format":3', "format 3 is newer"),
        ("run.json", '"format": 2', '"format": 3', "format 3 is newer"),
        ("run.json", '"k": 3', '"k": 5', "it has k=5, and another run"),
        ("run.json", '"mrr"', '"map"', "it has metrics=['ndcg@10', 'map'"),
    ],
)
def test_folders_that_disagree_or_are_damaged_are_refused(here, name, old, new, cause):
    path = shutil.copytree(write(here / "one", logged("baseline", users=2)), here / "other") / name
    path.write_text(path.read_text().replace(old, new))
    result = report("one", "other")
    assert result.exit_code == 2
    assert cause in result.output
    assert not (here / "merged").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ranking": [1] * 20}, "does not hold each candidate's number once"),
        ({"grades": [[21, 1]], "rank": 21}, "do not fit its ranking"),
        ({"scores": {"mrr": 0.77, "revenue": 1}}, "scores that do not follow"),
        ({"scores": {"revenue": float("nan")}}, "scores that do not follow"),
        ({"scores": {}}, "no score for 'revenue'"),
    ],
)
def test_a_row_that_contradicts_itself_is_refused(here, change, cause):
    results = write(here / "one", logged("baseline", users=1)[:1]) / "results.jsonl"
    results.write_text(json.dumps(json.loads(results.read_text()) | change))
    result = report("one")
    assert (result.exit_code, cause in result.output) == (2, True)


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
        ("x,light,light,m,new,1", "'light' is the name of two things"),
    ],
)
def test_a_bad_csv_row(from_csv, row, cause):
    result = from_csv(CSV + row)
    assert result.exit_code == 2
    assert cause in result.output


def test_a_file_that_is_one_long_line(from_csv):
    result = from_csv("x" * 200_000)
    assert (result.exit_code, "there is no user column" in result.output) == (2, True)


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
