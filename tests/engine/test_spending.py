"""The plan, the budget, reuse and rewriting, with simulated models."""

import pytest
from simulated import reply_to

from pytest_recprompt.prompts import react, rephrase

CALL = 0.00102  # what the simulated model's 1,000 and 10 tokens cost


def test_a_budget_counts_replies_that_have_no_token_counts(lab, capsys):
    study = lab.study(models=[lab.model(call=lambda said: reply_to(said).text)])
    lab.error(study, record="new_episodes", budget=0.005)
    assert "That includes estimates for " in capsys.readouterr().err
    assert 0 < lab.calls() < 20  # of 40


def test_a_call_of_another_cell_or_study_is_copied_and_still_counts(lab, capsys):
    lab.record(lab.study(rephrase, name="other"))
    assert lab.calls() == 40
    lab.record(study := lab.study(rephrase >> react))
    assert "Reused for free: 20 calls of other cells." in capsys.readouterr().err
    assert lab.calls() == 40
    lab.cassette("rephrase", study="other").unlink()
    assert lab.report(lab.run(study))["cells"][0]["cost"] == pytest.approx(60 * CALL)


def test_rewrite_reuses_nothing(lab):
    lab.record(study := lab.study(rephrase, rephrase.named("twin")))
    assert lab.calls() == 40
    for _ in range(2):
        lab.run(study, record="rewrite")
        assert lab.calls() == 80
