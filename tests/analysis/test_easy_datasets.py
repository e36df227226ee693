"""The warning of a dataset that popularity alone solves. All results are simulated."""

from msgspec.structs import replace
from simulated_grid import cell, study

from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.analysis.warnings import find_warnings


def easy(*cells, **options):
    found = find_warnings(ScoredRun(*study(*cells, **options)))
    return [case for warning in found if warning.kind == "easy" for case in warning.cases]


def test_it_names_only_the_dataset_that_popularity_solves():
    cells = [cell("baseline", dataset=name, skill=3) for name in ("fame", "hard", "unranked")]
    cells += [cell("popularity", None, "fame", skill=3), cell("popularity", None, "hard", skill=0)]
    [case] = easy(*cells)
    assert case.dataset == "fame"
    assert "where a random ranking scores 0.213" in case.message
    assert not easy(*cells, each={"given_order": True})


def test_a_small_lead_or_a_few_users_are_not_enough():
    assert not easy(cell("popularity", None, users=2000, skill=0.3))
    assert not easy(cell("popularity", None, users=1, skill=9))


def test_one_huge_score_on_a_custom_metric_does_not_switch_it_off():
    def with_revenue(rows, stray):
        revenues = [stray, *(10 * row.hit for row in rows[1:])]
        return [replace(r, scores={"revenue": x}) for r, x in zip(rows, revenues, strict=True)]

    popularity = with_revenue(cell("popularity", None, skill=3), 10)
    for stray in (10, 5000):
        baseline = with_revenue(cell("baseline"), stray)
        assert easy(baseline, popularity, each={"chance": {"revenue": 3.0}})
