"""Notices of retired models. The list is made up, so that a newer litellm changes nothing."""

from datetime import date

import pytest

from pytest_recprompt import Model, models
from pytest_recprompt.llm import prices

TODAY = date(2027, 1, 1)


@pytest.fixture
def listed(monkeypatch):
    def notice(end, id="m", **options):
        entries = {"m": {"litellm_provider": "openai", "deprecation_date": end}}
        monkeypatch.setattr(prices, "_price_list", lambda: entries)
        return prices.retirement_notice(Model("mine", id=id, **options), TODAY)

    return notice


def test_a_model_that_is_shut_down(listed):
    assert listed("2027-01-01") == (
        "Model 'mine': litellm lists m as shut down on 2027-01-01, "
        "so recording it will probably fail."
    )


def test_a_model_that_ends_within_90_days(listed):
    assert listed("2027-04-01", id="openai/m") == (
        "Model 'mine': litellm lists openai/m as ending on 2027-04-01, "
        "after which it can be replayed but not recorded."
    )


@pytest.mark.parametrize("end", ["2027-04-02", None, "not a date"])
def test_no_notice_without_a_near_date(listed, end):
    assert listed(end) is None


def test_no_notice_for_a_function_or_for_another_hosts_model(listed):
    assert listed("2026-01-01", call=str) is None
    assert listed("2026-01-01", id="azure/m") is None
    assert listed("2026-01-01", id="unlisted") is None


def test_litellms_own_list_has_the_dates():
    assert "shut down on 20" in prices.retirement_notice(models.gpt_4_1, date(2030, 1, 1))
