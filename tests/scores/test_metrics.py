"""The built-in metrics, against trec_eval."""

import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_recprompt.scores.metrics import built_in, metric_label

TREC_NAMES = {
    "ndcg": "ndcg_cut",
    "hit": "success",
    "recall": "recall",
    "precision": "P",
    "map": "map_cut",
}


def trec_eval(measure, relevant, candidates):
    """Items are numbered by their place, and those past `candidates` were not ranked."""
    qrels = {"q": {str(item): grade for item, grade in relevant.items()}}
    run = {"q": {str(place): -float(place) for place in range(1, candidates + 1)}}
    [score] = pytrec_eval.RelevanceEvaluator(qrels, {measure}).evaluate(run)["q"].values()
    return score


@settings(max_examples=200)
@given(
    relevant=st.dictionaries(st.integers(1, 30), st.integers(1, 5), min_size=1),
    candidates=st.integers(1, 25),
    cutoff=st.integers(1, 35),
)
def test_every_built_in_metric_is_trec_evals(relevant, candidates, cutoff):
    grades = tuple((n if n <= candidates else None, relevant[n]) for n in sorted(relevant))
    expected = {
        f"{kind}@{cutoff}": trec_eval(f"{name}.{cutoff}", relevant, candidates)
        for kind, name in TREC_NAMES.items()
    }
    expected |= {
        "ndcg": expected[f"ndcg@{cutoff}"],
        "hit": expected[f"hit@{cutoff}"],
        "map": trec_eval("map", relevant, candidates),
        "mrr": trec_eval("recip_rank", relevant, candidates),
        f"mrr@{cutoff}": trec_eval("recip_rank", relevant, min(cutoff, candidates)),
    }
    ours = {name: built_in(name, cutoff).score(grades) for name in expected}
    assert ours == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", ["recall", "precision", "ndcg@0", "ndcg@", "NDCG@3", "hit@3\n"])
def test_other_names_are_not_built_in(name):
    assert built_in(name, 3) is None


def test_labels():
    names = ["ndcg", "hit@5", "mrr", "map@10", "precision@1", "brands"]
    labels = ["nDCG@3", "Hit@5", "MRR", "MAP@10", "Precision@1", "brands"]
    assert [metric_label(name, 3) for name in names] == labels
