"""What a plan learns from recordings, and its range. The models are simulated."""

import re
from random import Random

import pytest
from lab import rows
from project import matches

from pytest_recprompt import Model, Reply, prompt
from pytest_recprompt.engine.planning.estimator import Mean
from pytest_recprompt.engine.planning.plans import range_of
from pytest_recprompt.prompts import baseline, emotion, rephrase


def fussy(messages):
    """Two bytes a token. It thinks for 300 tokens, and never ranks for every other user."""
    text = "".join(message["content"] for message in messages)
    if "rephrase" in messages[-1]["content"]:
        return Reply("so " * 200, len(text) // 2, 300)
    return Reply("Sorry." if re.search(r"Seen \d*[13579]'", text) else "[1, 2]", len(text) // 2, 7)


def test_a_cells_own_users_give_its_retries_lengths_and_tokens(lab):
    models = [lab.model(call=fussy)]
    first = rows(lab.record(lab.study(baseline, rephrase, models=models, users=2)))
    lab.calls()
    plan = lab.plan(study := lab.study(baseline, rephrase, models=models))
    whole = rows(lab.record(study))

    def bought(name):
        return sum(getattr(row, name) for row in whole) - sum(getattr(row, name) for row in first)

    assert (plan.calls, plan.output_tokens) == (lab.calls(), bought("output_tokens"))
    assert plan.input_tokens == pytest.approx(bought("input_tokens"), rel=0.01)
    assert plan.cost_range[0] < bought("cost") < plan.cost_range[1]
    matches(plan, "The calls include about 64 to ask again*")
    assert "a guess" not in str(plan)


def test_a_new_cell_borrows_from_the_others_within_its_own_attempts(lab):
    @prompt(attempts=2)
    def twice(chat):
        chat.closing += " Please."

    models = [lab.model(call=fussy)]
    lab.record(lab.study(baseline, models=models))
    plan = lab.plan(lab.study(baseline, emotion, models=models))
    assert (plan.calls, plan.output_tokens) == (60, 60 * 7)
    matches(plan, "*a guess in 1 cell with no user recorded*")
    assert lab.plan(lab.study(baseline, twice, models=models)).calls == 40


def test_a_rewrite_learns_from_what_it_replaces(lab):
    lab.record(study := lab.study(baseline, models=[lab.model(call=fussy)]))
    assert lab.plan(study, record="rewrite").calls == lab.calls() == 60


def test_turns_with_different_limits_are_learned_apart(lab):
    @prompt
    def mine(chat):
        chat.ask("One word.", max_tokens=7)
        chat.ask("Now rephrase.")
        return []

    models = [lab.model(call=fussy)]
    lab.record(lab.study(mine, models=models, users=1))
    plan = lab.plan(lab.study(mine, models=models), only=lambda cell: cell.prompt is mine)
    assert plan.output_tokens == 18 * (7 + 300)


def test_a_prompt_that_needs_real_replies_is_planned_like_its_recorded_users(lab):
    @prompt
    def mine(chat):
        for _ in range(int(chat.ask("How many more?"))):
            chat.ask("More.")
        return []

    models = [lab.model(call=lambda said: Reply("2", len(str(said)) // 3, 5))]
    first = rows(lab.record(lab.study(mine, models=models, users=1)))
    plan, whole = lab.plan(study := lab.study(mine, models=models)), rows(lab.record(study))
    assert (plan.calls, plan.output_tokens) == (18 * 3, 18 * 15)
    assert plan.cost == pytest.approx(sum(row.cost for row in whole[len(first) :]), rel=0.01)
    assert "depends on its reply" not in str(plan)


def test_the_range_narrows_as_users_are_recorded(lab):
    widths = []
    for users in (1, 5, 25, 50):
        low, high = lab.plan(lab.study(baseline, problems=100)).cost_range
        widths.append(high / low)
        lab.record(lab.study(baseline, problems=100, users=users))
    assert widths[0] > widths[2] > widths[3] > 1


def test_only_a_slow_plan_shows_its_progress(lab, monkeypatch, capsys):
    lab.plan(study := lab.study(baseline, emotion, rephrase, problems=1))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("pytest_recprompt.render.progress._FIRST_COUNT", 0)
    lab.plan(study)
    assert capsys.readouterr().err == "recprompt: planned 1 of 3 cells\n"


def test_batches_are_priced_for_the_models_that_have_them(lab):
    alone = lab.plan(lab.study(baseline))
    assert (alone.batch_cost, "batches" in str(alone)) == (alone.cost, False)
    plan = lab.plan(lab.study(baseline, models=[lab.model(), Model("gpt-4.1", price=(2, 8))]))
    assert plan.batch_cost == pytest.approx(alone.cost + (plan.cost - alone.cost) / 2)
    matches(plan, "model * USD * 90% range * USD in batches", "sim * to * no batches")


@pytest.mark.parametrize(("price", "bounds"), [(None, None), ((0, 0), (0, 0))])
def test_an_unknown_price_has_no_range_and_a_free_model_no_cost(lab, price, bounds):
    plan = lab.plan(lab.study(models=[lab.model(price=price)]))
    assert (plan.cost_range, plan.batch_cost) == (bounds, bounds and 0)


@pytest.mark.parametrize("spread", [0.2, 0.5, 0.8])
def test_five_users_bound_the_mean_length_nine_times_in_ten(spread):
    random, held = Random(0), 0
    for _ in range(1000):
        lengths = [random.lognormvariate(5, spread) for _ in range(55)]
        low, high = Mean.of([(length, 1) for length in lengths[:5]]).bounds(1.0, 50)
        held += low <= sum(lengths[5:]) / 50 <= high
    assert held >= 880  # 900, less two standard errors


def test_retries_have_wilsons_bounds():
    # For 1 of 5 at 90%, statsmodels' proportion_confint gives these.
    assert Mean(0.8, 5).count_bounds(4, 10**9) == pytest.approx((4 * 0.0460, 4 * 0.5647), abs=1e-3)


def test_errors_of_one_cause_add_up_and_others_partly_cancel():
    assert range_of(100, [("a", 10, 30), ("a", 10, 40)]) == pytest.approx((80, 170))
    low, high = range_of(100, [("a", 10, 30), ("b", 10, 40)])
    assert (85 < low < 90, high) == (True, 150)
