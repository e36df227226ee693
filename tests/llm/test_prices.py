"""What plans and budgets take from litellm's list of models. Nothing but loopback is called."""

import pytest

from pytest_recprompt import Model, prompt
from pytest_recprompt.prompts import baseline

THINKING = {"type": "enabled", "budget_tokens": 2000}


@pytest.mark.parametrize(
    ("id", "settings", "reasons"),
    [
        ("gpt-6-luna", {}, True),
        ("gpt-6-luna", {"reasoning_effort": "none"}, False),
        ("gpt-6-luna", {"reasoning_effort": "none", "temperature": None}, False),
        ("gpt-6-luna", {"reasoning_effort": {"effort": "none"}}, False),
        ("gpt-6-luna", {"call": str}, False),
        ("gpt-5.4", {}, False),
        ("gpt-5.4", {"reasoning_effort": "low"}, True),
        ("gpt-4.1", {}, False),
        ("claude-fable-5", {}, True),
        ("claude-fable-5", {"reasoning_effort": "none"}, True),
        ("claude-haiku-5-5", {}, True),
        ("claude-sonnet-5", {}, True),
        ("claude-sonnet-5", {"thinking": {"type": "disabled"}}, False),
        ("claude-haiku-4-5", {}, False),
        ("claude-haiku-4-5", {"thinking": THINKING}, True),
        ("azure/mine", {"base_model": "gpt-5"}, True),
        ("openai/unlisted", {}, False),
        ("openai/unlisted", {"temperature": None}, True),
    ],
    ids=str,
)
def test_the_plan_counts_reasoning_where_there_will_be_some(lab, id, settings, reasons):
    plan = lab.plan(lab.study(baseline, problems=1, models=[Model("m", id=id, **settings)]))
    assert plan.output_tokens == (1540 if reasons else 40)


@prompt
def very_long(chat):
    """About 300,000 tokens."""
    chat.opening += " Again." * 150_000


@pytest.mark.parametrize(
    ("id", "short", "long"),
    [("gpt-5.4", (2.5, 15), (5, 22.5)), ("dashscope/qwen-flash", (0.05, 0.4), (0.25, 2))],
)
def test_the_plan_prices_each_request_by_its_length(lab, id, short, long):
    for asked, price in (baseline, short), (very_long, long):
        plan = lab.plan(lab.study(asked, problems=1, models=[Model("m", id=id)]))
        cost = (price[0] * plan.input_tokens + price[1] * plan.output_tokens) / 1e6
        assert plan.cost == pytest.approx(cost, rel=0.002)
        assert plan.batch_cost == pytest.approx(cost / 2 if id == "gpt-5.4" else cost, rel=0.002)


@pytest.mark.parametrize("how", [{"record": "new_episodes"}, {"batch": True}], ids=str)
def test_a_budget_reserves_a_long_request_at_its_higher_price(lab, server, how):
    model = Model("m", id="gpt-5.4", api_base=server.url, api_key="unused")
    # The call costs 1.5 USD, which would be 0.75 at the price of a short one.
    budget = 0.5 if "batch" in how else 1
    error = lab.error(lab.study(very_long, problems=1, models=[model]), budget=budget, **how)
    assert "the budget does not cover" in error
    assert server.requests == []


def test_a_model_that_is_declared_free_spends_nothing_whatever_is_listed(lab, server, capsys):
    model = Model("m", id="gpt-4.1", api_base=server.url, api_key="unused", price=(0, 0))
    lab.record(lab.study(baseline, problems=3, models=[model]), budget=0)
    assert "Spent in this run: 0.00 USD on 3 calls." in capsys.readouterr().err
