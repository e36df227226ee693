"""What random rankings score, against every ranking there is."""

from itertools import permutations
from statistics import fmean, pvariance

import pytest
from simulated_grid import graded, report

from pytest_recprompt.analysis.stats.chance import Shape, exact_chance
from pytest_recprompt.scores.metrics import built_in

KINDS = ("ndcg", "hit", "recall", "precision", "mrr", "map")
SHAPES = [
    Shape(size, inside, outside)
    for size in (1, 2, 5)
    for inside in [(), (2,), (3, 1), (3, 3, 1), (2, 1, 1, 1, 1)]
    for outside in [(), (2,), (4, 1)]
    if len(inside) <= size and inside + outside
]


@pytest.mark.parametrize("name", ["mrr", "map", *(f"{x}@{k}" for x in KINDS for k in (1, 3, 9))])
def test_chance_is_the_mean_over_all_rankings(name):
    metric = built_in(name, 3)
    found = exact_chance(metric, SHAPES)
    for (size, inside, outside), mean, variance, perfect in zip(SHAPES, *found, strict=True):
        absent = [(None, grade) for grade in outside]
        scores = [
            metric.score((*sorted(zip(places, inside, strict=True)), *absent))
            for places in permutations(range(1, size + 1), len(inside))
        ]
        assert (mean, perfect) == pytest.approx((fmean(scores), max(scores)))
        if len(inside) == 1 and not outside:
            assert variance == pytest.approx(pvariance(scores))


def test_a_users_problems_are_averaged_first_and_a_metric_of_ones_own_has_its_cells_chance():
    rows = [
        graded(list(range(1, size + 1)), {1: 1}, ["hit@1"], {"mine": -5.0}, user=user, id=str(n))
        for n, (user, size) in enumerate([("a", 2), ("a", 2), ("a", 2), ("b", 10)])
    ]
    assert report(rows).chance == {"hit@1": pytest.approx(0.3)}
    assert report(rows, each={"chance": {"mine": -7.5}}).chance["mine"] == -7.5
