import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom
from simulated_scores import false_pass_rate, four_datasets, pass_rate, skewed_counts, verdict


def by_chance(trials):
    """The share of passes that a true rate of 5% exceeds one time in a hundred."""
    return binom.ppf(0.99, trials, 0.05) / trials


@pytest.mark.parametrize("models", [1, 5])
def test_with_no_true_effect_the_default_gate_passes_at_most_one_time_in_twenty(models):
    # The true rate is close to 5%, so allow for sampling error. The manual has longer runs.
    assert pass_rate(400, models, users=60, effect=0) <= by_chance(400)


def test_the_mixed_model_alone_would_pass_too_often():
    assert pass_rate(400, 5, users=60, effect=0, test="lmem") > by_chance(400)


@pytest.mark.parametrize("relation", ["beats", "no_worse_than"])
@pytest.mark.parametrize("layout", [skewed_counts, four_datasets])
def test_a_user_with_many_problems_counts_once(layout, relation):
    assert false_pass_rate(200, layout(30), relation) <= by_chance(200)
    assert false_pass_rate(200, layout(30), relation, as_users=True) > by_chance(200)


@pytest.mark.parametrize("models", [1, 5])
def test_a_planted_effect_is_found(models):
    assert pass_rate(50, models, users=200, effect=0.35) >= 0.9
    assert pass_rate(20, models, users=200, effect=0.35, relation="loses_to") == 0
    assert pass_rate(50, models, users=200, effect=-0.35, relation="loses_to") >= 0.9


def test_both_tests_must_agree():
    # Many small gains outrank a few large losses, but do not outweigh them.
    ranks = [[[2] * 30 + [9] * 5], [[3] * 30 + [1] * 5]]
    assert verdict(ranks, test="wilcoxon").verdict == "pass"
    assert verdict(ranks, test="paired").verdict == "fail"
    assert verdict(ranks).verdict == "fail"
    # Four wins in ten convince the t test, but four signs agree one time in sixteen.
    ranks = [[[1] * 4 + [9] * 6], [[9] * 10]]
    assert verdict(ranks, test="paired").verdict == "pass"
    assert verdict(ranks).verdict == "fail"
    assert verdict(ranks, alpha=0.1).verdict == "pass"


def test_several_models_use_the_mixed_model():
    lines = "\n".join(verdict([[[1, 2, 1, 5] * 5] * 2, [[3, 2, 9, 5] * 5] * 2]).lines)
    assert "mixed model p" in lines
    assert "Wilcoxon" not in lines


def test_the_metric_decides():
    ranks = [[[1] * 10], [[2, 3] * 5]]
    assert verdict(ranks).verdict == "pass"
    assert verdict(ranks, metric="hit").verdict == "inconclusive"


@pytest.mark.parametrize("test", [None, "wilcoxon", "lmem", "paired"])
@pytest.mark.parametrize("models", [1, 3])
@pytest.mark.parametrize(
    ("new", "old"),
    [([], []), ([1], [9]), ([1] * 30, [1] * 30), ([9] * 30, [8] * 30), ([1, 2, 9], [1, 2, 9])],
    ids=["empty", "one user", "all right", "all wrong", "all ties"],
)
def test_nothing_to_go_on_is_cannot_tell(new, old, models, test):
    judged = verdict([[new] * models, [old] * models], test=test)
    assert judged.verdict == "inconclusive"
    assert judged.lines[0].startswith("Cannot tell")
    assert "nan" not in " ".join(judged.lines)


@pytest.mark.parametrize("models", [1, 3])
def test_always_right_beats_always_wrong_given_enough_users(models):
    assert verdict([[[1] * 5] * models, [[9] * 5] * models]).verdict == "pass"
    assert verdict([[[1] * 4] * models, [[9] * 4] * models]).verdict == "fail"
    assert verdict([[[1] * 5] * models, [[9] * 5] * models], test="lmem").verdict == "inconclusive"


@st.composite
def small_grids(draw):
    models, users = draw(st.integers(1, 3)), draw(st.integers(1, 6))
    cell = st.lists(st.sampled_from([1, 2, 9]), min_size=users, max_size=users)
    return [[draw(cell) for _ in range(models)] for _ in range(2)]


@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(small_grids())
def test_beats_mirrors_loses_to_and_never_gives_nan(ranks):
    judged = verdict(ranks)
    assert judged.verdict == verdict(ranks[::-1], "loses_to").verdict
    assert not {"nan", "+nan", "inf"} & set(" ".join(judged.lines).replace(")", " ").split())
