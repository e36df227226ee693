import pytest

from pytest_recprompt import Dataset, Study
from pytest_recprompt.rankers import as_given


@pytest.mark.parametrize(("well_spelt", "is_named"), [(0, True), (1, True), (10, False)])
def test_a_dataset_with_hardly_a_relevant_candidate_is_named(tmp_path, well_spelt, is_named):
    relevant = ["007"] * well_spelt + [7] * (20 - well_spelt)
    items = [{"id": name, "title": name} for name in ("006", "007")]
    problems = [
        {"user": user, "history": [], "candidates": items, "relevant": [item]}
        for user, item in enumerate(relevant)
    ]
    study = Study("shop", prompts=[as_given], datasets=[Dataset("orders", problems)])

    text = str(study.run(root=tmp_path))

    assert (f"In {20 - well_spelt} of the 20 problems of orders, no relevant" in text) == is_named
