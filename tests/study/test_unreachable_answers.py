import pytest

from pytest_recprompt import Dataset, Study
from pytest_recprompt.rankers import as_given


@pytest.mark.parametrize(("relevant", "is_named"), [([7, 7], True), ([7, "007"], False)])
def test_a_dataset_with_no_relevant_candidate_is_named(tmp_path, relevant, is_named):
    items = [{"id": name, "title": name} for name in ("006", "007")]
    problems = [
        {"user": user, "history": [], "candidates": items, "relevant": [item]}
        for user, item in zip("uv", relevant, strict=True)
    ]
    study = Study("shop", prompts=[as_given], datasets=[Dataset("orders", problems)])

    text = str(study.run(root=tmp_path))

    assert ("No relevant item of orders" in text) == is_named
