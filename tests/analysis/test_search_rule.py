"""The rule of a search for a better prompt."""

import numpy as np
import pytest
from statsmodels.stats.power import TTestPower

from pytest_recprompt.analysis import search

USERS = [f"u{number}" for number in range(1000)]


def test_a_user_stays_held_out_as_the_dataset_or_the_share_grows():
    searched, held_out = search.split_users(USERS, 0.3)
    assert sorted([*searched, *held_out]) == sorted(USERS)
    assert 250 < len(held_out) < 350
    assert set(search.split_users(USERS[:100], 0.3)[1]) == set(held_out) & set(USERS[:100])
    assert set(held_out) < set(search.split_users(USERS, 0.5)[1])


@pytest.mark.parametrize(("users", "rankings"), [(1000, 700), (60, 380), (10, 90)])
def test_a_generation_halves_its_way_to_the_best_in_the_stated_rankings(users, rankings):
    ranked = set()

    def scores(versions, names):
        ranked.update((version, name) for version in versions for name in names)
        return [np.full(len(names), version) for version in versions]

    drawn = search.draw_users(USERS[:users], 1)
    assert drawn != search.draw_users(USERS[:users], 2)
    assert search.next_best(0, [3, 8, -1, 2, 5, 7, 1, 4], drawn, scores) == 8
    assert len(ranked) == search.most_rankings(users) == rankings


@pytest.mark.parametrize(("lead", "best"), [(0, "parent"), (0.03, "parent"), (0.04, "rewrite")])
def test_a_rewrite_needs_a_lead_of_half_a_standard_error(lead, best):
    noise = np.resize([-1.0, 1.0], 200)  # the standard error is 0.071
    found = search.next_best(
        "parent", ["rewrite"], USERS[:200], lambda *_: [noise + lead, 0 * noise]
    )
    assert found == best


@pytest.mark.parametrize("users", [20, 1000])
def test_the_smallest_gain_is_shown_four_times_in_five(users):
    power = TTestPower().power(search.smallest_gain(users), users, 0.025, alternative="larger")
    assert power == pytest.approx(0.8, abs=0.01)
