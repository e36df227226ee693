"""Whether the users are enough, in a plan and in an inconclusive gate. All is simulated."""

import re

import numpy as np
import pytest
from project import matches, problem
from simulated_scores import gate, row
from simulated_shop import leaning, requests, shop

from pytest_recprompt import ACCEPTED, Dataset, Study, ranker
from pytest_recprompt.prompts import baseline
from pytest_recprompt.rankers import as_given, random_order


def needed(message):
    return int(re.search(r"four times in five with about ([\d,]+)", message)[1].replace(",", ""))


def test_the_plan_sizes_each_statistical_gate_before_anything_is_recorded(project):
    project.dataset("d", 100)
    project.study("""
        test_holds = study.expect(right).no_worse_than(ACCEPTED, margin=0.05)
        test_each = study.expect(right, by="user_type").no_worse_than(ACCEPTED, margin=0.05)
        test_exact = study.expect(right).no_worse_than(ACCEPTED, margin=0)
        test_wins = study.expect(right).beats(baseline)
        test_bill = study.expect(right).costs_no_more_than(baseline)
        test_typo = study.expect(right, where={"land": "JP"}).beats(baseline)
    """)
    result = project.run("--recprompt-plan")
    assert (result.ret, project.calls()) == (0, 0)
    lines = {line.split(":")[0].strip(): line for line in result.outlines}
    # docs/reference/gates.md has 270 users for a standard deviation of 0.3.
    assert 240 <= needed(lines["test_holds"]) <= 300
    matches(
        lines["test_holds"], "*with 100 users, a harmless change would pass 3?% of *, for * USD."
    )
    assert needed(lines["test_each"]) > 2 * needed(lines["test_holds"])
    assert "no number of users" in lines["test_exact"]
    assert "a true gain of 0.05 would pass" in lines["test_wins"]
    assert 190 <= needed(lines["test_wins"]) <= 260
    assert not {"test_bill", "test_typo"} & lines.keys()


def test_the_dollars_are_those_of_recording_that_many_users(lab):
    study = lab.study(baseline, problems=40)
    study.expect(baseline).no_worse_than(ACCEPTED, margin=0.1)
    plan = study.plan(root=lab.path)
    [size] = plan.gates
    assert (size.users, size.is_measured) == (40, False)
    assert size.cost == pytest.approx(plan.cost / 40 * size.users_needed)
    cost = lab.record(study).cells[0].cost
    [after] = study.plan(root=lab.path).gates
    assert after.cost == pytest.approx(cost / 40 * after.users_needed)


def test_one_user_can_show_no_gain(tmp_path):
    study = Study("s", prompts=[as_given, random_order], datasets=[Dataset("d", [problem(0)])])
    study.expect(as_given).beats(random_order)
    [size] = study.plan(root=tmp_path).gates
    assert (size.users, size.pass_rate) == (1, 0)


def test_the_plan_says_that_added_problems_do_not_count_yet(tmp_path):
    def study(users):
        return Study("s", prompts=[as_given], datasets=[Dataset("d", map(problem, range(users)))])

    study(20).run(root=tmp_path)._conclusion.accept(study(20)._design.cells)
    (larger := study(50)).expect(as_given).no_worse_than(ACCEPTED, margin=0.1)
    assert "leaves out 30 problems until they are accepted" in str(larger.plan(root=tmp_path))


def test_the_plan_reads_the_accepted_scores_that_the_gate_will_read(project):
    gates = "test_holds = study.expect(right).no_worse_than(ACCEPTED, margin=0.1)"
    project.study(gates, prompts="[right]")
    project.record("--recprompt-accept")
    (project.path / "base/s").mkdir(parents=True)
    (project.path / "cassettes/s/accepted.json").rename(project.path / "base/s/accepted.json")
    project.dataset("d", 50)
    result = project.run("--recprompt-plan", "--recprompt-accepted=base")
    result.stdout.fnmatch_lines(["*leaves out 30 problems until they are accepted."])


def test_with_shuffled_repeats_too_the_plan_has_the_gate_s_figures(tmp_path):
    def study(moved):
        @ranker
        def mine(problem):
            ids = [item["id"] for item in problem.candidates]
            return ids[::-1] if int(problem.user[1:]) % 7 < moved else ids

        datasets = [Dataset("d", map(problem, range(60)))]
        made = Study("s", prompts=[mine], datasets=datasets, repeats=3, shuffle=True)
        return made, made.expect(mine).no_worse_than(ACCEPTED, margin=0.01)

    old, _ = study(0)
    old.run(root=tmp_path)._conclusion.accept(old._design.cells)
    new, test_holds = study(3)
    verdict, [size] = new.run(root=tmp_path).judge(test_holds), new.plan(root=tmp_path).gates
    assert (verdict.verdict, size.is_measured) == ("inconclusive", True)
    assert str(size).partition("a harmless change ")[2] in verdict.message


def test_a_percentage_of_a_low_score_takes_more_users(tmp_path):
    @ranker
    def knows(problem):
        return [item["id"] for item in problem.candidates if item["title"] == "Liked"]

    datasets = [Dataset("d", map(problem, range(100)))]
    study = Study("s", prompts=[knows, as_given, random_order], datasets=datasets)
    for prompt in (knows, as_given):
        study.expect(prompt).no_worse_than(ACCEPTED, margin="10%")
    study.run(root=tmp_path)._conclusion.accept(study._design.cells)
    high, low = study.plan(root=tmp_path).gates
    assert low.users_needed > 10 * high.users_needed  # they score 1 and 0.21


@pytest.mark.parametrize("by", [None, "country"])
def test_an_inconclusive_gate_and_the_plan_give_the_same_figures(tmp_path, by):
    new, old = leaning(0.12, "new"), leaning(0.1, "old")
    study = shop(requests(150), new, old, bias=(0.8, 1.2))
    test_holds = study.expect(new, by=by).no_worse_than(old, margin="2%")
    verdict, [size] = study.run(root=tmp_path).judge(test_holds), study.plan(root=tmp_path).gates
    assert (verdict.verdict, size.is_measured) == ("inconclusive", True)
    assert str(size).partition("a harmless change ")[2] in verdict.message
    assert "users with a click (" in verdict.message


def test_the_users_needed_do_not_swing_with_the_luck_of_the_sample():
    random, found = np.random.default_rng(0), []
    while len(found) < 10:
        old = random.integers(1, 6, 150)
        new = np.where(random.random(150) < 0.5, old, random.integers(1, 6, 150))
        sides = {"new": new.tolist(), "old": old.tolist()}
        rows = [row(n, rank, side) for side in sides for n, rank in enumerate(sides[side])]
        if (judged := gate(rows, "no_worse_than", margin=0.03)).verdict == "inconclusive":
            found.append(needed(judged.message))
    assert max(found) < 1.7 * min(found)
