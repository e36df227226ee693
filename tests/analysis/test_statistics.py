import itertools
import json
import math
import warnings
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.formula.api import mixedlm
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import ttest_power

from pytest_recprompt import Result
from pytest_recprompt.analysis.report import make_report
from pytest_recprompt.analysis.stats.bounds import bounds, pass_rate, users_to_pass, users_to_show
from pytest_recprompt.analysis.stats.mixed import _Model, mixed_model
from pytest_recprompt.analysis.stats.paired import differences, holm, paired_test, wilcoxon
from pytest_recprompt.analysis.table import ScoreTable
from pytest_recprompt.cli.merging import load_studies
from pytest_recprompt.scores import metrics

ORACLES = Path(__file__).with_name("oracles")


@pytest.fixture(scope="module", params=["balanced", "boundary", "unbalanced"])
def oracle(request):
    [(run, rows)] = load_studies([ORACLES / f"{request.param}.csv"], None, None)
    return json.loads((ORACLES / f"{request.param}.json").read_text()), make_report(run, rows), rows


def fit_mixed(rows, reference):
    table = ScoreTable.of(rows, 3)
    return mixed_model([table.member_scores(name) for name in ("ndcg", "hit")], reference)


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
    corrected = multipletests([row.p for row in family], method="holm")[1]
    for row, adjusted in zip(family, corrected, strict=True):
        by_user = {}
        for (prompt, model, *user), score in heavy.items():
            if prompt == row.prompt and ("baseline", model, *user) in heavy:
                by_user.setdefault(tuple(user), []).append(score - heavy["baseline", model, *user])
        means = np.array([np.mean(changes) for changes in by_user.values()])
        test = stats.ttest_1samp(means, 0)
        assert (row.difference, row.low, row.high, row.p, row.p_holm) == pytest.approx(
            (means.mean(), *test.confidence_interval(), test.pvalue, adjusted), abs=1e-9
        )
        assert (row.wins, row.losses, row.users) == (sum(means > 0), sum(means < 0), len(means))


def test_mixed_model_on_one_model_matches_statsmodels():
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
    effects = fit_mixed(rows, "baseline")
    assert len(effects) == 5
    for prompt, effect in effects.items():
        assert effect.coef == pytest.approx(fit.params[f"prompt[T.{prompt}]"], abs=1e-4)
        assert effect.se == pytest.approx(fit.bse[f"prompt[T.{prompt}]"], rel=1e-2)


@pytest.mark.parametrize("models", [1, 3])
@pytest.mark.parametrize("spreads", list(itertools.product([0, 0.4], repeat=3)))
def test_mixed_model_with_no_score_missing_is_where_the_search_ends(models, spreads, monkeypatch):
    draw = np.random.default_rng(models)
    values = draw.normal(size=(2, 3, models, 12))  # metrics, prompts, models and users
    for spread, shape in zip(spreads, [(2, 1, 1, 1), (models, 1), 12], strict=True):
        values += spread * draw.normal(size=shape)
    options = list(itertools.product("abc", "xyz"[:models]))
    scores = [dict(zip(options, metric.reshape(-1, 12), strict=True)) for metric in values]
    with monkeypatch.context() as patch:
        patch.delattr(optimize, "minimize")
        closed = mixed_model(scores, "a")
    monkeypatch.setattr(_Model, "_balanced_optimum", _Model._searched_optimum)
    searched = mixed_model(scores, "a")
    assert closed == {prompt: pytest.approx(searched[prompt], rel=1e-6) for prompt in "bc"}


@pytest.mark.parametrize("method", [_Model._balanced_optimum, _Model._searched_optimum])
def test_mixed_model_with_almost_no_noise_matches_the_textbook_formula(method, monkeypatch):
    monkeypatch.setattr(_Model, "_balanced_optimum", method)
    # The optimiser's first step lands on a huge variance ratio, and must find its way back.
    ranks = np.tile([3, 3, 2, 3, 1], (2, 3, 1))
    ranks[1, 2, 1] = 1
    rows = [
        Result(
            dataset="d",
            user=str(user),
            model=str(model),
            prompt=str(prompt),
            rank=rank,
            ndcg=metrics.ndcg(rank, 3),
            hit=1,
        )
        for (prompt, model, user), rank in np.ndenumerate(ranks)
    ]
    y = np.array([[row.ndcg, row.hit] for row in rows]).ravel()
    prompt, *factors = np.indices((*ranks.shape, 2)).reshape(4, -1)
    x = np.column_stack([np.ones(len(y)), prompt])

    def reml(deviations):
        parts = (d**2 * np.equal.outer(f, f) for d, f in zip(deviations, factors, strict=True))
        precision = np.linalg.inv(np.eye(len(y)) + sum(parts))
        information = x.T @ precision @ x
        residual = y - x @ np.linalg.solve(information, x.T @ precision @ y)
        variance = residual @ precision @ residual / (len(y) - 2)
        log_dets = np.linalg.slogdet(information)[1] - np.linalg.slogdet(precision)[1]
        se = math.sqrt(variance * np.linalg.inv(information)[1, 1])
        return log_dets + (len(y) - 2) * math.log(variance), se

    best = optimize.minimize(lambda point: reml(point)[0], np.ones(3), method="Nelder-Mead")
    fitted = fit_mixed(rows, "0")["1"]
    assert fitted.se == pytest.approx(reml(best.x)[1], rel=1e-4)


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


@given(st.lists(st.integers(-6, 6).filter(bool), min_size=26, max_size=200))
def test_large_wilcoxon_matches_scipy(values):
    options = {"method": "asymptotic", "correction": False}
    tails = [stats.wilcoxon(values, alternative=s, **options).pvalue for s in ("greater", "less")]
    assert wilcoxon(np.array(values, dtype=float)) == pytest.approx(tails)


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


def test_holm_by_hand():
    adjusted = holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.9, "e": 0.6})
    assert adjusted == pytest.approx({"b": 0.05, "c": 0.12, "a": 0.12, "e": 1, "d": 1})


def spread_of(deviation, mean=0.0):
    values = np.tile([1.0, -1.0], 50)
    return mean + values * deviation / values.std(ddof=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("difference", "users"), [(0.05, 224), (0.03, 620), (0.02, 1393), (9, 2)])
def test_the_users_that_show_a_difference(difference, users):
    assert users_to_show(difference, spread_of(0.3), 0.05) == users


@pytest.mark.parametrize("alpha", [0.05, 0.0005])
@pytest.mark.parametrize("difference", [0.003, 0.04, 0.2, 0.6, 1])
def test_the_users_needed_are_the_fewest_to_which_statsmodels_gives_80_percent(difference, alpha):
    users = users_to_show(difference, spread_of(0.3), alpha)
    fewer, enough = (
        ttest_power(difference / 0.3, n, alpha, None, "larger") for n in (users - 1, users)
    )
    assert fewer < 0.8 <= enough


@pytest.mark.filterwarnings("error")
def test_the_users_needed_at_the_extremes():
    assert users_to_show(0.05, np.zeros(3), 0.05) == 224  # too few to trust their spread
    assert users_to_show(0.05, np.zeros(50), 0.05) == 2
    assert users_to_show(0.5, spread_of(1e-9), 0.05) == 2
    assert users_to_show(1e-9, spread_of(0.3), 0.05) > 10**9
    assert users_to_pass(lambda users: pass_rate(spread_of(0.3), 1, 0, users)) is None


@pytest.mark.parametrize("users", [10, 60, 300])
def test_the_bounds_are_quantiles_of_a_dirichlet_mean_with_the_extreme_added(users):
    draw = np.random.default_rng(0)
    changes = draw.choice([-1, -0.37, 0, 0, 0, 0, 0.5, 1], users)
    weights = draw.dirichlet(np.ones(users + 1), 10_000)
    low, high = bounds(changes)
    assert np.mean(weights @ np.append(changes, -1) < low) == pytest.approx(0.05, abs=0.007)
    assert np.mean(weights @ np.append(changes, 1) > high) == pytest.approx(0.05, abs=0.007)


def test_a_rare_ruin_passes_the_margin_at_most_one_time_in_twenty():
    for users in range(20, 401):
        # The fewest ruined users whose passing would take the rate of false passes over 5%.
        ruined = int(stats.binom.ppf(0.05, users, 0.05))
        assert bounds(np.repeat([-1.0, 0], [ruined, users - ruined]))[0] <= -0.05


@pytest.mark.parametrize("mean", [0, -0.1])
def test_the_users_needed_pass_a_harmless_change_four_times_in_five_whatever_was_seen(mean):
    users = users_to_pass(lambda users: pass_rate(spread_of(0.3, mean), 1, 0.05, users))
    assert users == 270
    samples = np.random.default_rng(0).normal(0, 0.3, (500, users))
    assert np.mean([bounds(sample)[0] > -0.05 for sample in samples]) == pytest.approx(
        0.8, abs=0.04
    )


def test_mixed_model_leaves_out_a_prompt_that_it_cannot_tell_from_its_model():
    [(_, rows)] = load_studies([ORACLES / "unbalanced.csv"], None, None)
    one, other, *_ = sorted({row.prompt for row in rows} - {"baseline"})

    def fit(*arms):
        return fit_mixed([row for row in rows if (row.prompt, row.model) in arms], "baseline")

    assert fit(("baseline", "m0"), (other, "m1")) is None
    together = fit(("baseline", "m0"), (one, "m0"), (other, "m1"))
    assert together == {one: pytest.approx(fit(("baseline", "m0"), (one, "m0"))[one])}
