from pytest_recprompt import Dataset, Model, Study, prompt
from pytest_recprompt.rankers import as_given


def test_a_study_without_the_papers_baseline_is_told_how_to_name_one(tmp_path):
    @prompt
    def mine(chat):
        pass

    items = [{"id": name, "title": name} for name in "ab"]
    problems = [
        {"user": user, "history": [], "candidates": items, "positive": "b"} for user in "uv"
    ]
    study = Study(
        "shop",
        prompts=[mine, as_given],
        models=[Model("simulated", call=lambda messages: "[2, 1]")],
        datasets=[Dataset("orders", problems)],
    )

    text = " ".join(str(study.run(record="new_episodes", root=tmp_path)).split())

    assert "Name one of the study's prompts with baseline=." in text
