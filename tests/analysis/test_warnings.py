"""Each warning fires on a planted case, and none on healthy studies. All results are simulated."""

import re

import numpy as np
import pytest
from msgspec.structs import replace
from simulated_grid import HEALTHY, cell, graded, logged, report, study
from statsmodels.stats.power import TTestPower

from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.analysis.warnings import find_warnings
from pytest_recprompt.render.terminal import terminal_lines

GIVEN = {"given_order": True}


def warnings(*cells, **options):
    return {one.kind: one for one in find_warnings(ScoredRun(*study(*cells, **options)))}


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
        (["chance"], {"skill": 0}, r"no better than chance: it scores nDCG@3 0\.\d+, .* 0\.213"),
        (["same_answer", "chance"], {"edit": copies_the_example}, r"\[3,1,2,...\], to 200 of"),
        (["position"], {"edit": likes_the_seventh}, r"candidate 7 is first in 5\d% of its answers"),
        (["inverse"], {"edit": lists_places}, r"that way, it scores nDCG@3 0\.4\d+ instead"),
        (["failed"], {"edit": every_fourth(ranked=0)}, "ranked nothing for 50 of 200 users"),
        (["partial"], {"edit": every_fourth(ranked=2)}, "fewer than 3 candidates for 50 of 200"),
        (
            ["cut_off"],
            {"edit": every_fourth(cut_off=2)},
            "cut off at the token limit for 50 of 200",
        ),
        (["unreadable"], {"edit": every_fourth(unreadable=1)}, "no ranking in it for 50 of 200"),
        (["unknown_ids"], {"edit": lambda r, p, u: {"unknown_ids": int(u == 7)}}, "for 1 of 200"),
        (["cut_off"], {"edit": every_fourth(finish_reason="length")}, "limit for 50 of 200"),
        (["positives"], {"edit": positive_last}, "candidate 10 is relevant in 200 of 200"),
    ],
)
def test_a_planted_fault_is_named_with_its_evidence(kinds, planted, evidence):
    found = warnings(cell("baseline", **planted))
    assert found.keys() == set(kinds)
    assert re.search(evidence, found[kinds[0]].message)
    assert warnings(cell("baseline", **planted), silence=kinds[:1]).keys() == set(kinds[1:])


def test_a_warning_is_in_the_terminal():
    lines = terminal_lines(report(cell("baseline", edit=every_fourth(ranked=0))), 200)
    [line] = [line for line in lines if line.startswith("warning: baseline on m ranked nothing")]
    assert line.endswith("[failed]")


def test_a_fault_on_one_dataset_is_not_lost_in_the_mean():
    healthy = [cell("baseline", dataset=name) for name in "abcdefg"]
    found = warnings(*healthy, cell("baseline", dataset="h", edit=every_fourth(ranked=0)))
    assert [case.dataset for case in found["failed"].cases] == ["h"]


def test_cases_of_one_kind_share_a_warning_that_leads_with_the_worst():
    found = warnings(
        cell("baseline", edit=every_fourth(ranked=0)), cell("worse", ranked=0), cell("sound")
    )
    assert [case.prompt for case in found["failed"].cases] == ["worse", "baseline"]
    assert found["failed"].message.endswith("This also applies to baseline on m.")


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


@pytest.mark.parametrize(
    ("metrics", "enough"),
    [(["ndcg", "hit"], 3), (["ndcg@5", "mrr", "recall@10"], 10), (["mrr"], 20), (["hit@50"], 20)],
)
def test_an_answer_that_reaches_the_deepest_cut_off_is_not_partial(metrics, enough):
    assert "partial" not in warnings(logged("baseline", ranked=enough, metrics=metrics))
    assert "partial" in warnings(logged("baseline", ranked=enough - 1, metrics=metrics))


def test_agreeing_with_a_retrievers_order_is_no_fault():
    as_given = logged("in_order", None, edit=lambda ranking, number: sorted(ranking))
    keeps_the_top = logged("baseline", edit=lambda r, n: sorted(r, key=(1).__ne__))
    assert warnings(as_given, keeps_the_top).keys() >= {"same_answer", "position", "positives"}
    assert warnings(as_given, keeps_the_top, each=GIVEN).keys() <= {"users"}


def test_another_fixed_answer_is_a_fault_in_a_retrievers_order_too():
    copied = logged("baseline", edit=lambda ranking, number: [3, 1, 2, *range(4, 21)])
    assert "[3,1,2,...]" in warnings(copied, each=GIVEN)["same_answer"].message


def test_an_order_that_is_not_declared_gets_both_remedies():
    message = warnings(logged("baseline", size=10))["positives"].message
    assert "Shuffle the candidates, or set the dataset's retriever_order" in message


def test_a_retrievers_order_does_not_excuse_a_log_that_is_sorted_by_label():
    rows = cell("baseline", edit=lambda r, p, user: positive_last(r, p, user) if user else {})
    message = warnings(rows, each=GIVEN)["positives"].message
    assert "sorted by its labels" in message
    assert "huffle" not in message


def test_a_positive_that_comes_last_in_lists_of_many_lengths():
    rows = [graded(list(range(1, n + 1)), {n: 1}, user=f"u{n}") for n in range(5, 45)]
    assert "the last candidate is relevant in 40 of 40" in warnings(rows)["positives"].message


def test_one_long_list_switches_off_no_warning():
    def always_first(user, size):
        return graded(list(range(1, size + 1)), {1: 1}, user=f"u{user}")

    rows = [always_first(user, 4) for user in range(6)]
    assert warnings(rows).keys() == {"positives", "same_answer"}
    assert warnings([*rows, always_first(6, 1000)]).keys() == {"positives", "same_answer"}


def test_failed_and_partial_answers_count_problems_where_users_have_several():
    rows = logged("baseline", edit=lambda ranking, number: {"ranked": (0, 2, 20)[number % 3]})
    found = warnings(rows, each=GIVEN)
    assert f"of {len(rows)} problems, so the fallback was scored" in found["failed"].message
    assert f"of {len(rows)} problems, so the fallback placed" in found["partial"].message


def test_warnings_come_in_order_of_importance_with_rare_faults_last():
    def faults(ranking, positive, user):
        rest = {"ranked": (0, 2, 10)[user % 3], "cut_off": int(user == 7)}
        return positive_last(ranking, positive, user) | rest

    cells = cell("baseline", users=60, edit=faults), cell("new", users=60, edit=faults)
    assert list(warnings(*cells)) == ["positives", "failed", "partial", "users", "cut_off"]


def test_a_warning_about_many_cells_names_two_and_counts_the_rest():
    found = warnings(*(cell(name, ranked=0) for name in "abcd"))["failed"]
    assert found.message == f"{found.cases[0].message} This also applies to b on m and 2 more."


def test_the_random_ranker_is_not_warned_of_for_being_random():
    assert not warnings(cell("random_order", None, skill=0))
    assert "chance" in warnings(cell("mine", None, skill=0))


def test_the_inverse_reading_with_grades_and_never_of_a_ranker():
    def places(ranking, number):
        return [ranking.index(candidate) + 1 for candidate in range(1, 21)]

    assert "nDCG@10" in warnings(logged("baseline", skill=2, edit=places))["inverse"].message
    assert "inverse" not in warnings(logged("baseline", None, skill=2, edit=places))


def test_spoiling_a_retrievers_order_is_not_the_inverse_reading():
    # Its inverse keeps the retriever's best near the top, and so scores higher.
    rows = logged("baseline", edit=lambda r, n: [*range(4, 21), 1, 2, 3], metrics=["recall@10"])
    assert "inverse" in warnings(rows)
    assert "inverse" not in warnings(rows, each=GIVEN)


def test_chance_is_judged_against_what_the_metric_can_reach():
    # With one relevant item, Precision@5 is 0.1 by chance and 0.2 at best.
    assert "chance" not in warnings(cell("baseline", users=12, skill=0), metrics=["precision@5"])
    assert "chance" in warnings(cell("baseline", users=600, skill=0), metrics=["precision@5"])
    assert "chance" not in warnings(cell("baseline"), metrics=["hit@10"])  # all score 1


def test_repeats_are_no_further_evidence():
    rows = cell("baseline", users=8, edit=lambda r, p, user: {} if user else {"ranked": 0})
    assert not warnings([replace(row, repeat=n) for row in rows for n in range(1, 11)])


def test_healthy_logged_studies_seldom_raise_a_false_alarm():
    alarms = 0
    for seed in range(30):
        cells = (logged(prompt, users=25, skill=1.5, seed=seed) for prompt in ("baseline", "new"))
        alarms += bool(warnings(*cells, each=GIVEN).keys() - {"users"})
    assert alarms <= 1
