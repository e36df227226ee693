"""Each warning fires on a planted case, and none on healthy studies. All results are simulated."""

import re

import numpy as np
import pytest
from simulated_grid import HEALTHY, cell, report
from statsmodels.stats.power import TTestPower

from pytest_recprompt.render.terminal import terminal_lines


def warnings(*cells):
    return {warning.kind: warning for warning in report(*cells).warnings}


def copies_the_example(ranking, positive, user):
    return [3, 1, 2, *range(4, 11)]


def likes_the_seventh(ranking, positive, user):
    return [7, *(number for number in ranking if number != 7)] if user % 2 else ranking


def lists_places(ranking, positive, user):
    return [ranking.index(number) + 1 for number in range(1, 11)]


def every_fourth(**fields):
    return lambda ranking, positive, user: {} if user % 4 else fields


def positive_last(ranking, positive, user):
    swapped = {positive: 10, 10: positive}
    return {"ranking": [swapped.get(number, number) for number in ranking], "positive": 10}


@pytest.mark.parametrize(
    ("kinds", "planted", "evidence"),
    [
        (["chance"], {"skill": 0}, r"no better than chance: nDCG@3 0\.\d+ on 200 users.* 0\.213"),
        (["same_answer", "chance"], {"edit": copies_the_example}, r"\[3,1,2,...\], 200 times in"),
        (["position"], {"edit": likes_the_seventh}, r"candidate 7 first in 5\d% of its answers"),
        (["inverse"], {"edit": lists_places}, r"0\.4\d+ under that inverse reading"),
        (["failed"], {"edit": every_fourth(ranked=0)}, "anything for 50 of 200 users"),
        (["partial"], {"edit": every_fourth(ranked=2)}, "3 or fewer candidates, for 50 of 200"),
        (["partial"], {"ranked": 3}, "3 or fewer candidates, for 200 of 200"),
        (["cut_off"], {"edit": every_fourth(finish_reason="length")}, "limit for 50 of 200"),
        (["positives"], {"edit": positive_last}, "candidate 10, for 200 of 200 users"),
    ],
)
def test_a_planted_fault_is_named_with_its_evidence(kinds, planted, evidence):
    found = warnings(cell("baseline", **planted))
    assert found.keys() == set(kinds)
    assert re.search(evidence, found[kinds[0]].message)


def test_a_warning_is_in_the_terminal():
    lines = terminal_lines(report(cell("baseline", edit=every_fourth(ranked=0))), 200)
    assert any(line.startswith("warning: baseline on m failed to rank") for line in lines)


def test_a_fault_on_one_dataset_is_not_lost_in_the_mean():
    healthy = [cell("baseline", dataset=name) for name in "abcdefg"]
    found = warnings(*healthy, cell("baseline", dataset="h", edit=every_fourth(ranked=0)))
    assert [case.dataset for case in found["failed"].cases] == ["h"]


def test_cases_of_one_kind_share_a_warning_that_leads_with_the_worst():
    found = warnings(
        cell("baseline", edit=every_fourth(ranked=0)), cell("worse", ranked=0), cell("sound")
    )
    assert [case.prompt for case in found["failed"].cases] == ["worse", "baseline"]
    assert found["failed"].message.endswith("(1 more like it.)")


def test_too_few_users_says_how_many_it_takes():
    cells = cell("baseline", users=40), cell("new", users=40)
    changes = np.array([new.ndcg - old.ndcg for old, new in zip(*cells, strict=True)])
    size = max(0.05, abs(changes.mean())) / changes.std(ddof=1)
    needed = TTestPower().solve_power(size, alpha=0.05, power=0.8, alternative="larger")
    said = re.search(r"takes about (\d+) users", warnings(*cells)["users"].message)
    assert needed <= int(said[1]) <= 1.1 * needed + 1


def test_few_users_are_enough_for_a_large_difference():
    assert not warnings(cell("baseline", users=40), cell("new", users=40, skill=4))


@pytest.mark.parametrize("users", [1, 5, 20, 200])
def test_healthy_studies_seldom_raise_a_false_alarm(users):
    alarms = 0
    for seed in range(60):
        cells = (cell(p, m, users=users, seed=seed) for p in ("baseline", "new") for m in "ab")
        alarms += bool(warnings(*cells).keys() - {"users"})
    assert alarms <= 3


def test_a_large_healthy_study_with_rare_failures_has_no_warning():
    def rarely(ranking, positive, user):
        return {0: {"ranked": 0}, 1: {"ranked": 2, "finish_reason": "length"}}.get(user % 50, {})

    cells = [
        cell(prompt, model, dataset, skill=HEALTHY + gain, edit=rarely)
        for prompt, gain in [("baseline", 0), ("same", 0), ("better", 0.3)]
        for model in "ab"
        for dataset in "wxyz"
    ]
    assert not warnings(*cells)
