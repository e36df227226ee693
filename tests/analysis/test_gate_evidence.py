"""Gates against accepted scores whose problems have changed, and other missing evidence."""

import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from simulated_scores import gate, row

from pytest_recprompt.analysis.gates.comparison import ProblemCounts

RELATIONS = ["no_worse_than", "costs_no_more_than", "fails_no_more_than"]
LENIENT = {"allow_inconclusive": True, "xfail": "known"}
ROWS = [row(number) for number in range(300)]


@pytest.mark.parametrize("relation", RELATIONS)
def test_edited_problems_are_compared_and_counted(relation):
    edited = [row(n, 9, problem="edited", ranked=0, cost=0.01) for n in range(100)]
    judged = gate(edited + ROWS[100:], relation, accepted=ROWS, margin=0.05)
    assert (judged.verdict, judged.problems) == ("fail", ProblemCounts(edited=100))
    assert judged.message.endswith("accepted: 100 edited, 0 gone, 0 added.")


@pytest.mark.parametrize("relation", [*RELATIONS, "beats"])
def test_over_a_twentieth_gone_is_never_excused(relation):
    added = [row(number) for number in range(300, 900)]
    judged = gate(ROWS[16:] + added, relation, accepted=ROWS, **LENIENT)
    assert (judged.verdict, judged.outcome) == ("inconclusive", "failed")
    assert judged.problems == ProblemCounts(gone=16, added=600)
    assert "new-m-d lacks 16 of its 300 accepted problems" in judged.message


@pytest.mark.parametrize("relation", RELATIONS)
def test_a_twentieth_gone_and_any_number_added_do_no_harm(relation):
    added = [row(number, 9, ranked=0, cost=1) for number in range(300, 400)]
    judged = gate(ROWS[15:] + added, relation, accepted=ROWS)
    assert (judged.verdict, judged.problems) == ("pass", ProblemCounts(gone=15, added=100))


def test_a_problem_is_counted_once_over_models():
    both = [replace(one, model=model) for one in ROWS for model in "ab"]
    assert gate(both[6:], accepted=both).problems == ProblemCounts(gone=3)


def test_a_large_cell_does_not_hide_a_small_ones_loss():
    small = [row(number, dataset="small") for number in range(10)]
    judged = gate(ROWS + small[1:], accepted=ROWS + small)
    assert "new-m-small lacks 1 of its 10 accepted problems" in judged.message


def test_few_problems_gone_may_be_many_users():
    rows = [row(number, user=f"u{min(number, 20)}") for number in range(300)]
    judged = gate(rows[10:], accepted=rows, **LENIENT)
    assert judged.outcome == "failed"
    assert "lacks 10 of its 21 accepted users" in judged.message


def labelled(number, is_rare):
    kind, country = ("heavy", "JP") if is_rare else ("light", "US")
    return row(number, user_type=kind, segments={"country": country})


MIXED = [labelled(number, number < 20) for number in range(300)]
NARROWED = [{"user_type": "heavy"}, {"where": {"country": "JP"}}, {"by": "country"}]


@pytest.mark.parametrize("narrowed", NARROWED)
@pytest.mark.parametrize(
    ("rows", "accepted"),
    [
        (MIXED[2:], MIXED),
        (MIXED[20:], MIXED),
        ([labelled(number, 2 <= number < 20) for number in range(300)], MIXED),
        (MIXED[2:], ROWS),
    ],
    ids=["removed", "all removed", "relabelled", "accepted without labels"],
)
def test_problems_gone_from_the_segment_that_is_judged(rows, accepted, narrowed):
    judged = gate(rows, accepted=accepted, **narrowed, **LENIENT)
    assert (judged.verdict, judged.outcome) == ("inconclusive", "failed")
    assert "at most 5% may be gone" in judged.message


@pytest.mark.parametrize("narrowed", NARROWED[:2])
def test_problems_gone_from_another_segment_do_no_harm(narrowed):
    judged = gate(MIXED[:100], accepted=MIXED, **narrowed)
    assert (judged.verdict, judged.problems) == ("pass", ProblemCounts())


@pytest.mark.parametrize("narrowed", NARROWED)
def test_scores_accepted_without_labels_take_the_runs(narrowed):
    assert gate(MIXED, accepted=ROWS, **narrowed).verdict == "pass"


def test_unchanged_hides_no_edit():
    assert gate(ROWS, accepted=ROWS).message.startswith("new is unchanged")
    judged = gate([row(0, problem="edited"), *ROWS[1:]], accepted=ROWS)
    assert (judged.verdict, judged.problems.edited) == ("pass", 1)
    assert "unchanged" not in judged.message


@pytest.mark.parametrize(
    ("fields", "metric"),
    [({"grades": ((1, 1), (9, 1))}, "recall@3"), ({"scores": {"brands": 0.1}}, "brands")],
)
def test_the_same_calls_and_first_rank_are_not_unchanged(fields, metric):
    before = [row(n, grades=((1, 1), (2, 1)), scores={"brands": 0.9}) for n in range(50)]
    now = [replace(one, **fields) for one in before]
    assert gate(now, accepted=before, metric=metric, margin=0.1).verdict == "fail"


def test_a_built_in_metric_added_later_is_judged():
    before, now = ([row(number, rank) for number in range(50)] for rank in (4, 9))
    judged = gate(now, accepted=before, metric="recall@5", margin=0.1)
    assert judged.verdict == "fail"
    assert "ACCEPTED  Recall@5 1.000" in judged.message


def branded(score, ranking=(1, 2), **fields):
    return [row(n, ranking=list(ranking), scores={"brands": score}, **fields) for n in range(50)]


@pytest.mark.parametrize(
    ("now", "before", "cause"),
    [
        (branded(0.5), ROWS[:50], "accepted scores of new-m-d lack the custom metric 'brands'"),
        (branded(0.9), branded(0.5), "'brands' now gives other scores"),
        (ROWS[:50], branded(0.5), "Its metrics are 'ndcg', 'hit'"),
        (branded(float("nan")), branded(0.5), "lacks scores for the metric 'brands'"),
    ],
)
def test_a_custom_metric_that_cannot_be_compared(now, before, cause):
    judged = gate(now, accepted=before, metric="brands", margin=0.1, **LENIENT)
    assert judged.outcome == "failed"
    assert "cannot be judged" in judged.message
    assert cause in judged.message


def test_a_custom_metric_on_other_rankings_needs_its_scores_of_random_rankings():
    judged = gate(branded(0.9, (2, 1)), accepted=branded(0.5), metric="brands", margin=0.1)
    assert (judged.verdict, judged.outcome) == ("inconclusive", "failed")


@pytest.mark.parametrize("score", [100, -100])
def test_a_few_ties_prove_nothing_on_a_metric_of_a_large_range(score):
    # Ruining one user in ten would lose twice the margin, and 20 users would often not show it.
    rows = branded(score)[:20] + branded(score, prompt="old", calls="other")[:20]
    assert gate(rows, metric="brands", margin=5).verdict == "inconclusive"
    assert gate(rows, metric="brands", margin=20).verdict == "pass"


@pytest.mark.parametrize("fields", [{"id": "other"}, {"problem": "other"}])
def test_two_prompts_must_have_the_same_problems(fields):
    def judged(differing):
        old = [replace(one, prompt="old") for one in ROWS]
        odd = [replace(one, **dict.fromkeys(fields, f"other {one.id}")) for one in old[:differing]]
        return gate(ROWS + odd + old[differing:], **LENIENT | {"xfail": None})

    assert judged(2).outcome == "passed"
    assert "2 problems of new and 2 of old" in judged(2).message
    assert (judged(30).outcome, judged(30).problems) == ("failed", None)


@pytest.mark.parametrize(
    ("relation", "unknown"), [("costs_no_more_than", "cost"), ("fails_no_more_than", "ranked")]
)
def test_unknown_costs_and_failures_pass_no_gate(relation, unknown):
    rows = [row(0, **{unknown: None}), *ROWS[1:]]
    for now, before in ((rows, ROWS), (ROWS, rows)):
        assert gate(now, relation, accepted=before, **LENIENT).outcome == "failed"


@pytest.mark.parametrize("accepted", [{}, [row(999)]])
def test_nothing_accepted_is_never_excused(accepted):
    judged = gate(ROWS, accepted=accepted, **LENIENT)
    assert (judged.verdict, judged.outcome) == ("fail", "failed")
    assert "--recprompt-accept" in judged.message


def test_reports_and_gates_import_neither_statsmodels_nor_scipy_stats():
    script = """if True:
        import sys
        from simulated_grid import cell, report
        from simulated_scores import gate, row
        rows = [row(n, 1 + 8 * (p == "old"), p) for n in range(3) for p in ("new", "old")]
        for relation, size in (("beats", "it needs about"), ("no_worse_than", "would pass")):
            assert size in gate(rows, relation, by="dataset").message
        found = report(cell("baseline", users=20), cell("other", users=20))
        assert found.lmem and "users" in [warning.kind for warning in found.warnings]
        assert not {"statsmodels", "scipy.stats", "pandas"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)


@pytest.mark.parametrize("narrowed", NARROWED)
def test_the_fallback_hides_no_segment_in_which_nothing_is_ranked(narrowed):
    rows = [replace(row, ranked=0, calls="new") for row in MIXED[:20]] + MIXED[20:]
    judged = gate(rows, accepted=MIXED, margin=0.2, **narrowed)
    assert (judged.verdict, judged.outcome) == ("inconclusive", "failed")
    assert "ranked nothing on 100% of the problems" in judged.message
