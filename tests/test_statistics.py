import itertools
import json
import math
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pytest_recprompt.report.merging import load_studies
from pytest_recprompt.report.report import make_report
from pytest_recprompt.scoring import metrics
from pytest_recprompt.stats.mixed import mixed_model
from pytest_recprompt.stats.paired import differences, paired_test, wilcoxon
from pytest_recprompt.stats.scores import Scores

ORACLES = Path(__file__).with_name("oracles")


@pytest.fixture(scope="module", params=["balanced", "boundary", "unbalanced"])
def oracle(request):
    [(run, rows)] = load_studies([ORACLES / f"{request.param}.csv"], None, None)
    return json.loads((ORACLES / f"{request.param}.json").read_text()), make_report(run, rows), rows


def test_metrics_by_hand():
    assert [metrics.ndcg(rank, 3) for rank in (1, 2, 3, 4)] == pytest.approx(
        [1, 0.63093, 0.5, 0], 1e-5
    )
    assert [metrics.hit(rank, 3) for rank in (1, 3, 4)] == [1, 1, 0]
    assert (metrics.ndcg(7, 7), metrics.hit(2, 1)) == (pytest.approx(1 / 3), 0)


def test_mixed_model_matches_lme4(oracle):
    expected, report, _ = oracle
    fitted = {row.prompt: row for row in report.lmem if row.slice == "all"}
    assert fitted.keys() == expected["prompts"].keys()
    for prompt, effect in expected["prompts"].items():
        assert fitted[prompt].coef == pytest.approx(effect["coef"], abs=1e-6)
        assert fitted[prompt].se == pytest.approx(effect["se"], rel=1e-4)
        assert fitted[prompt].p == pytest.approx(effect["p"], rel=1e-3)


def test_wilcoxon_matches_r(oracle):
    expected, report, _ = oracle
    ours = {
        (r.prompt, r.model): r for r in report.wilcoxon if (r.slice, r.metric) == ("all", "ndcg")
    }
    large = [test for test in expected["wilcoxon_ndcg3"] if test["n_nonzero"] > 25]
    assert large
    for test in large:
        row = ours[test["prompt"], test["model"]]
        assert (row.p_better, row.p_worse) == pytest.approx(
            (test["p_greater"], test["p_less"]), 1e-9
        )


def test_paired_test_and_holm_match_a_plain_computation(oracle):
    _, report, rows = oracle
    heavy = {(r.prompt, r.model, r.dataset, r.user): r.hit for r in rows if r.user_type == "heavy"}
    family = [row for row in report.paired if (row.slice, row.metric) == ("heavy", "hit")]
    assert len(family) >= 4
    adjusted = 0
    for place, row in enumerate(sorted(family, key=lambda row: row.p)):
        by_user = {}
        for (prompt, model, *user), score in heavy.items():
            if prompt == row.prompt and ("baseline", model, *user) in heavy:
                by_user.setdefault(tuple(user), []).append(score - heavy["baseline", model, *user])
        means = np.array([np.mean(changes) for changes in by_user.values()])
        test = stats.ttest_1samp(means, 0)
        adjusted = max(adjusted, min(1, (len(family) - place) * test.pvalue))
        assert (row.difference, row.low, row.high, row.p, row.p_holm) == pytest.approx(
            (means.mean(), *test.confidence_interval(), test.pvalue, adjusted), abs=1e-9
        )
        assert (row.wins, row.losses, row.users) == (sum(means > 0), sum(means < 0), len(means))


def test_mixed_model_on_one_model_matches_statsmodels():
    import pandas
    from statsmodels.formula.api import mixedlm

    [(_, rows)] = load_studies([ORACLES / "unbalanced.csv"], None, None)
    rows = [row for row in rows if row.model == "m0" and row.user < "u0030"]
    table = pandas.DataFrame(
        {"score": getattr(row, metric), "metric": metric, "prompt": row.prompt, "user": row.user}
        for row in rows
        for metric in ("ndcg", "hit")
    )
    crossed = {"user": "0 + C(user)", "metric": "0 + C(metric)"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = mixedlm("score ~ prompt", table, groups=[0] * len(table), vc_formula=crossed).fit()
    scores = Scores(rows)
    effects = mixed_model(scores, "baseline", scores.everyone)
    assert len(effects) == 5
    for prompt, effect in effects.items():
        assert effect.coef == pytest.approx(fit.params[f"prompt[T.{prompt}]"], abs=1e-4)
        assert effect.se == pytest.approx(fit.bse[f"prompt[T.{prompt}]"], rel=1e-2)


@settings(max_examples=40)
@given(st.lists(st.sampled_from([-1, -0.5, -0.37, 0, 0.13, 0.37, 0.5, 1]), max_size=10))
def test_small_wilcoxon_is_the_share_of_sign_flips(values):
    nonzero = np.array([value for value in values if value])
    ranks = stats.rankdata(abs(nonzero))
    flips = [ranks @ signs for signs in itertools.product([0, 1], repeat=len(ranks))]
    observed = ranks[nonzero > 0].sum()
    assert wilcoxon(np.array(values, dtype=float)) == pytest.approx(
        (np.mean(np.array(flips) >= observed), np.mean(np.array(flips) <= observed))
    )


@pytest.mark.parametrize("ties", [0, 1, 14, 100])
def test_ties_do_not_count_in_wilcoxon(ties):
    assert wilcoxon(np.zeros(ties)) == (1, 1)
    assert wilcoxon(np.array([1.0] * 3 + [0.0] * ties)) == (0.125, 1)


def test_a_bias_of_one_ulp_is_a_tie():
    scores = np.full(200, 0.63)
    changes = differences(np.nextafter(scores, 1), scores)
    assert wilcoxon(changes) == (1, 1)
    assert paired_test(changes).ties == 200


def test_differences_without_spread_get_the_exact_chance_and_no_interval():
    test = paired_test(np.full(6, 1 / math.log2(3)))
    assert (test.tails, test.interval) == ((1 / 64, 1), None)
    assert paired_test(np.zeros(6)).p == 1
    assert paired_test(np.ones(1)).p is None
