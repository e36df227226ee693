"""`margin="5%"`: a share of the reference's mean. All results are simulated."""

import numpy as np
import pytest
from scipy.stats import binom
from simulated import right, wrong
from simulated_scores import gate, row

from pytest_recprompt import RecpromptError
from pytest_recprompt.analysis.stats.bounds import bounds
from pytest_recprompt.prompts import baseline


def judged(new, old, share=0.05, **options):
    rows = [
        row(n, 1, prompt, calls=prompt, scores={"sales": float(score)}, user_type="ab"[n % 2])
        for prompt, scores in (("new", new), ("old", old))
        for n, score in enumerate(scores)
    ]
    return gate(rows, metric="sales", margin=share, relative=True, **options)


@pytest.mark.parametrize("before", [2, 500, -500])
def test_the_verdict_is_the_same_on_any_scale(before):
    for loss, verdict in ((0.02, "pass"), (0.05, "inconclusive"), (0.08, "fail")):
        assert judged([before - loss * abs(before)] * 300, [before] * 300).verdict == verdict


def test_the_message_gives_the_change_as_a_percentage():
    message = judged([184] * 300, [200] * 300).message
    assert message.startswith("new is worse than old on m (d), beyond the margin of 5%.")
    # With no spread, the lower bound is -16 - 184 * (1 - 0.05 ** (1 / 300)).
    assert "difference -16.000 (-8.0%), 90% interval -17.83" in message
    assert "(-8.9%) to" in message
    assert "(-100.0%) to" in judged([0.1] * 5, [0.1] * 5).message
    assert "with a margin of 5%" in message


def test_each_segment_is_held_to_its_own_mean():
    new, old = [100, 8] * 300, [100, 10] * 300
    assert judged(new, old).verdict == "pass"
    assert "fails for user_type=b" in judged(new, old, by="user_type").message


def test_a_reference_that_scores_nothing_allows_no_loss():
    assert judged([0] * 300, [0] * 300).verdict == "inconclusive"
    assert judged([1] * 300, [0] * 300).verdict == "pass"


def test_a_loss_of_just_the_margin_passes_at_most_one_time_in_twenty():
    # Every user loses 0.25, which is half of the reference's true mean.
    samples, by_chance = np.random.default_rng(0).random((60, 300)) < 0.5, binom.ppf(0.99, 60, 0.05)
    assert sum(judged(old - 0.25, old, 0.5).verdict == "pass" for old in samples) <= by_chance
    # It would pass too often if the sample's mean were taken as known.
    low, _ = bounds(np.full(300, -0.25), 1.25)
    assert (low > -0.5 * samples.mean(axis=1)).sum() > by_chance


def test_a_study_and_its_gates_take_percentages(lab):
    study = lab.study(baseline, right, wrong, problems=40, margin="20%")
    result = lab.record(study)
    for prompt, verdict in ((right, "pass"), (wrong, "fail")):
        found = result.judge(study.expect(prompt).no_worse_than(baseline, margin=" 2.5 %"))
        assert (found.verdict, "2.5%" in found.lines[0]) == (verdict, True)
    cost = result.judge(study.expect(right).costs_no_more_than(baseline, margin="20%"))
    assert "with a margin of 20.0%" in cost.message
    assert lab.report(result)["answer"]["margin"] == 0.2


@pytest.mark.parametrize("margin", ["5", "0.05", "-5%", "100%", "nan%", "5%%", "5,5%", None])
def test_a_margin_that_is_no_share_is_refused(lab, margin):
    with pytest.raises(RecpromptError, match='such as "5%"'):
        lab.study().expect(right).no_worse_than(baseline, margin=margin)


def test_a_percentage_of_failures_is_ambiguous(lab):
    with pytest.raises(RecpromptError, match="a share of the problems"):
        lab.study().expect(right).fails_no_more_than(baseline, margin="2%")
