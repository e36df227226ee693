"""A cost gate's negative margin, which asks for a saving."""

import math

import pytest
from simulated import right
from simulated_scores import gate, row

from pytest_recprompt import RecpromptError
from pytest_recprompt.prompts import baseline


@pytest.mark.parametrize(
    ("own", "theirs", "verdict", "words"),
    [
        (0.001, 0.01, "pass", "10.0% as much, where at most 20.0% is allowed."),
        (0.002, 0.01, "pass", "20.0% as much"),
        (0.00201, 0.01, "fail", "20.1% as much, where at most 20.0% is allowed."),
        (0.0, 0.01, "pass", "0.0% as much"),
        (0.0, 0.0, "fail", "nothing can be saved on what is free."),
    ],
)
def test_a_fifth_of_the_cost(own, theirs, verdict, words):
    sides = {"new": own, "old": theirs}
    rows = [row(n, 1, prompt, cost=cost) for n in range(7) for prompt, cost in sides.items()]
    judged = gate(rows, "costs_no_more_than", margin=-0.8)
    assert judged.verdict == verdict
    assert words in judged.message


def test_a_study_takes_it(lab):
    study = lab.study(problems=2)
    saving = study.expect(right).costs_no_more_than(baseline, margin=-0.8)
    assert lab.record(study).judge(saving).verdict == "fail"


@pytest.mark.parametrize("margin", [-1, -80, math.inf, math.nan, "-0.8", True])
def test_its_limits(lab, margin):
    with pytest.raises(RecpromptError, match=r"above -1, such as .* -0\.8 for a fifth as much"):
        lab.study().expect(right).costs_no_more_than(baseline, margin=margin)
