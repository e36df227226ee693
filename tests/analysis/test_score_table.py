"""The table of scores, and what reports and gates draw from it. All results are simulated."""

import math
from typing import get_args

import pytest
from msgspec.structs import replace
from simulated_grid import cell, placed, report
from simulated_scores import gate, row

from pytest_recprompt.analysis.run import WarningKind
from pytest_recprompt.analysis.table import DATASET, OPTION, ScoreTable
from pytest_recprompt.analysis.warnings import KINDS

NEW, OLD = ("new", "m"), ("old", "m")


def test_a_user_is_averaged_within_each_dataset_and_then_over_datasets():
    rows = [row(n, 1 if n else 9, user="a") for n in range(4)]
    rows += [row(0, 9, user="a", dataset="e"), row(5, 1, user="b")]
    table = ScoreTable.of(rows[::-1], 3)
    assert (table.users, len(table.members), table.problems) == (2, 3, 6)
    assert table.by_user(table.scores("hit")).tolist() == [0.375, 1]
    assert table.mean("hit") == pytest.approx(1.75 / 3)
    assert table.split(DATASET)["d"].mean("hit") == 0.875


def test_only_users_with_both_results_are_paired():
    rows = [row(0, 1), row(1, 9), row(1, 1, "old"), row(2, 1, "old")]
    table = ScoreTable.of(rows, 3)
    assert table.paired([(NEW, OLD)], "hit").changes.tolist() == [-1]
    assert not table.split(OPTION)[NEW].paired([(NEW, OLD)], "hit")


def test_any_function_of_a_row_is_a_metric_and_is_computed_once():
    seen = []

    def reciprocal(result):
        seen.append(result)
        return 1 / result.rank

    rows = [row(n, rank, prompt) for n in range(3) for prompt, rank in (("new", 4), ("old", 5))]
    table = ScoreTable.of(rows, 3)
    paired = table.paired([(NEW, OLD)], reciprocal)
    assert paired.share(paired.test.difference) == pytest.approx(0.25)
    assert table.split(OPTION)[OLD].mean(reciprocal) == pytest.approx(0.2)
    assert len(seen) == len(rows)


def test_an_unknown_value_is_nan_and_makes_its_total_unknown():
    table = ScoreTable.of([row(0, cost=None), row(1), row(0, prompt="old")], 3)
    assert math.isnan(table.column("cost")[0])
    assert [rows.total_cost for rows in table.split(OPTION).values()] == [None, 0.001]


def test_the_same_users_as_four_datasets_earn_no_mark():
    def overall(datasets):
        ranks = {"baseline": [2] * 40, "other": [1] * 9 + [9] * 2 + [2] * 29}
        cells = [
            cell(prompt, dataset=name, users=40, edit=placed(ranks[prompt]))
            for name in datasets
            for prompt in ranks
        ]
        return report(*cells).wilcoxon[0]

    assert overall("defg") == overall("d")
    assert (overall("d").slice, overall("d").sign) == ("all", 0)


def test_an_interval_stays_within_what_is_possible():
    ranks = {"baseline": [1, 1, 1], "other": [9, 9, 2]}
    found = report(*(cell(prompt, users=3, edit=placed(ranks[prompt])) for prompt in ranks))
    intervals = [(test.low, test.high) for test in (*found.paired, *found.scores) if test.low]
    assert min(low for low, _ in intervals) == -1
    assert max(high for _, high in intervals) == 1

    rows = [row(n, rank) for n, rank in enumerate(ranks["other"])]
    rows += [row(n, 1, "old") for n in range(3)]
    judged = gate(rows, "beats")
    assert "95% interval -1.000 to +0.115" in judged.message
    assert judged.change.figures[0].interval[0] == -1
    # A custom metric has no known range.
    rows = [replace(result, scores={"gain": result.ndcg}) for result in rows]
    assert "95% interval -1.695 to" in gate(rows, "beats", metric="gain").message


def test_every_kind_of_warning_can_be_silenced_by_its_name():
    assert ("position_bias", *(kind.name for kind in KINDS)) == get_args(WarningKind)
