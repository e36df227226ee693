"""Reports say which model stood behind a name. The replies are simulated."""

import pytest
from simulated_grid import cell, report, write

from pytest_recprompt import Model, RecpromptError
from pytest_recprompt.cli.merging import load_studies
from pytest_recprompt.llm.model import ModelIdentity
from pytest_recprompt.models import claude_3_7_sonnet, claude_3_7_sonnet_thinking
from pytest_recprompt.render.documents import all_tables
from pytest_recprompt.render.grid import Grid


def test_every_report_has_the_id_the_revision_and_the_settings_but_no_secret(lab):
    settings = {"reasoning_effort": "none", "max_tokens": 64, "revision": "june"}
    secrets = {"api_key": "sk-hush", "extra_body": {"signature": "hush", "top_k": 5}}
    recorded = lab.model("mine", id="host/another", **settings, **secrets)
    lab.record(lab.study(models=[recorded]))
    # The same recordings, now for a model that is reached through litellm.
    result = lab.run(lab.study(models=[recorded.replace(call=None)]))
    [model] = lab.report(result)["models"]
    assert (model["name"], model["id"], model["revision"]) == ("mine", "host/another", "june")
    assert model["settings"]["extra_body"]["top_k"] == 5
    said = "The model mine is host/another, at revision june."
    texts = {path.name: path.read_bytes() for path in (lab.path / "reports").rglob("*.*")}
    for text in (texts["summary.md"], texts["report.html"]):
        assert said.encode() in text
    assert said in str(result)
    assert said in result._repr_html_()
    assert (
        b'max_tokens=64, reasoning_effort="none", temperature=0.1 (default)' in texts["models.md"]
    )
    assert not [name for name, text in texts.items() if b"hush" in text]


def test_a_function_is_not_said_to_have_settings():
    identity = ModelIdentity.of(Model("mine", call=str))
    assert (identity.id, identity.settings) == (None, {})


@pytest.mark.parametrize(
    ("model", "is_the_papers"),
    [
        (claude_3_7_sonnet, True),
        (claude_3_7_sonnet.replace(price=(1, 1), api_base="http://127.0.0.1:1"), True),
        (claude_3_7_sonnet.replace(id="another"), False),
        (claude_3_7_sonnet.replace(revision=2), False),
        (claude_3_7_sonnet_thinking.replace(name="claude-3.7-sonnet"), False),
    ],
)
def test_a_published_score_stands_only_beside_the_papers_own_model(model, is_the_papers):
    datasets = ["music", "movie", "groceries", "clothes", "book", "yelp", "news", "food"]
    cells = [cell("baseline", model.name, dataset, users=4) for dataset in datasets]
    made = report(*cells, study="paper-section-5.2", models=[ModelIdentity.of(model)])
    assert ("published-ndcg" in [table.name for table in all_tables(Grid(made))]) == is_the_papers


def test_runs_of_different_models_under_one_name_are_not_merged(tmp_path):
    for prompt, id in {"baseline": "old", "new": "another"}.items():
        models = [ModelIdentity.of(Model("m", id=id))]
        write(tmp_path / id, cell(prompt, users=4), models=models)
    with pytest.raises(RecpromptError, match="the model 'm' has another id, revision or settings"):
        load_studies([tmp_path / "old", tmp_path / "another"], None, None)
