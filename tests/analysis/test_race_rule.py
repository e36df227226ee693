"""The race's order and rule, on made-up scores."""

from collections import Counter

import numpy as np
import pytest
from simulated_grid import cell, placed, study

from pytest_recprompt.analysis.race import (
    Standings,
    advance,
    after_round,
    look_alpha,
    plan_looks,
    user_order,
)
from pytest_recprompt.analysis.run import Race
from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.data.problem import Case, Problem


def case(dataset, user, user_type=None):
    return Case(dataset, Problem(user=user, user_type=user_type, history=[], candidates=[]), {})


def look(users=1600, margin=0.05, **options):
    """One look at options that are given as (scores, cost)."""
    arms = [(name, None) for name in options]
    scores, costs = (np.array(part, dtype=float) for part in zip(*options.values(), strict=True))
    race = Race(looks=plan_looks(users), margin=margin, still_in=arms)
    return advance(race, Standings(arms, scores, costs, 1.0))


def reasons(race):
    return {stop.prompt: (stop.why, stop.rival[0]) for stop in race.stops}


def flat(score, users=800):
    return [score] * users


def test_every_start_of_the_order_has_its_share_of_each_group():
    sizes = {("a", "light"): 300, ("a", "heavy"): 100, ("b", "light"): 50, ("b", None): 7}
    cases = [case(d, f"{d} {t} {n}", t) for (d, t), size in sizes.items() for n in range(size)]
    order = user_order(cases)
    assert order == user_order(reversed(cases))
    assert sorted(order) == sorted(one.problem.user for one in cases)
    for start in (20, 50, 150, 300):
        seen = Counter(user.rpartition(" ")[0] for user in order[:start])
        for (dataset, user_type), size in sizes.items():
            assert abs(seen[f"{dataset} {user_type}"] - start * size / len(order)) < 2
    places = [int(user.split()[-1]) for user in order[:150] if user.startswith("a light")]
    assert 120 < np.mean(places) < 180  # not the file's first


def test_one_id_in_two_datasets_is_one_user():
    assert sorted(user_order([case("a", "u"), case("b", "u"), case("b", "\ud800")])) == [
        "u",
        "\ud800",
    ]


@pytest.mark.parametrize(
    ("users", "looks"),
    [
        (1, [1]),
        (60, [60]),
        (100, [50, 100]),
        (1600, [50, 100, 150, 200, 300, 400, 600, 800, 1200, 1600]),
    ],
)
def test_the_looks_grow_and_share_five_percent(users, looks):
    assert plan_looks(users) == looks
    race = Race(looks=looks, margin=0.05, still_in=[])
    assert sum(look_alpha(race, size) for size in looks) == pytest.approx(0.05)


def test_each_reason_to_stop():
    race = look(
        best=(flat(0.60), 5),
        far=(flat(0.40), 1),
        dear=(flat(0.59), 5),
        between=(flat(0.59), 4),
        cheap=(flat(0.58), 3),
        edge=(flat(0.55), 2),
    )
    assert reasons(race) == {
        "far": ("margin", "best"),
        "dear": ("no_cheaper", "best"),
        "between": ("dearer", "best"),
    }
    assert race.stops[0].gap == pytest.approx(0.2)
    assert not race.finished  # edge may yet be within the margin


def test_the_race_ends_when_both_picks_are_known():
    race = look(best=(flat(0.60), 5), cheap=(flat(0.58), 3))
    assert race.finished
    assert not race.stops


def test_with_one_unknown_cost_only_the_most_accurate_is_sought():
    race = look(best=(flat(0.60), None), cheap=(flat(0.58), 3))
    assert reasons(race) == {"cheap": ("behind", "best")}
    assert not race.priced


@pytest.mark.parametrize(
    "other", [flat(0.5, 50), flat(0.49, 50), [0] * 4 + flat(0.5, 46)], ids=["same", "flat", "ties"]
)
def test_no_variance_and_many_ties_stop_nothing_early(other):
    race = look(one=(flat(0.5, 50), 1), other=(other, 2))
    assert not race.stops
    assert not race.finished


def test_the_last_look_stops_nothing():
    race = look(users=800, best=(flat(0.9), 1), worst=(flat(0.1), 2))
    assert race.finished
    assert not race.stops


def test_the_grids_own_winner_is_seldom_stopped():
    lost = 0
    for seed in range(100):
        scores = (
            np.random.default_rng(seed).random((8, 400)) < np.linspace(0.4, 0.5, 8)[:, None]
        ) * 1.0
        race = Race(looks=plan_looks(400), margin=0.05, still_in=[(n, None) for n in range(8)])
        for users in race.looks:
            kept = [n for n, _ in race.still_in]
            race = advance(
                race, Standings(race.still_in, scores[kept, :users], np.ones(len(kept)), 1)
            )
        assert race.stops
        lost += (scores.mean(axis=1).argmax(), None) not in race.still_in
    assert lost <= 10


def test_a_percentage_margin_follows_the_best_score_as_users_come_in():
    race = Race(looks=plan_looks(400), margin=0.1, still_in=[("baseline", "m"), ("other", "m")])
    lucky_start = placed([1] * 50 + [9] * 150)
    cells = (cell(name, edit=lucky_start) for name, _ in race.still_in)
    assert after_round(race, ScoredRun(*study(*cells, margin="10%"))).margin == 0.025
