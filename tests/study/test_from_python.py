"""`study.run()` and its result."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import pytrec_eval
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lab import dataset, rows
from project import problem
from simulated import right

from pytest_recprompt import ACCEPTED, RecpromptError, Study, metric, ranker
from pytest_recprompt.prompts import baseline, react, rephrase, self_refine
from pytest_recprompt.rankers import as_given, random_order

GATES = """
test_wins = study.expect(right).beats(baseline)
test_loses = study.expect(right).loses_to(baseline)
test_holds = study.expect(right).no_worse_than(ACCEPTED, 0.05)
"""
SCRIPT = """
import sys
from test_s import study
result = study.run()
assert not {"pandas", "statsmodels", "scipy", "rich", "vcr"} & sys.modules.keys()
result.report("out")
assert not {"pytest", "_pytest", "litellm"} & sys.modules.keys()
"""


def test_python_writes_the_files_that_pytest_does_and_never_imports_it(project):
    project.study(GATES, models="[model('a'), model('b')]")
    project.record("--recprompt-accept")
    source = project.path / "test_s.py"
    source.write_text(source.read_text().replace("import os, pytest", "import os"))
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=project.path, check=True)
    ours, theirs = (
        {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}
        for folder in (project.path / "out", project.path / "reports/s")
    )
    runs = [json.loads(files.pop("run.json")) for files in (ours, theirs)]
    for cell in runs[1]["cells"]:
        cell["tests"] = []
    assert (ours, runs[0]) == (theirs, runs[1])
    assert len(runs[0]["gates"]) == 3


def test_cells_verdicts_and_the_table(lab):
    study = lab.study(baseline, right.named("<b>right</b>"))
    assert 'study.run(record="new_episodes")' in lab.error(study)
    plan = lab.plan(study)
    assert (plan.calls, plan.reused, plan.cost > 0, lab.calls()) == (40, 0, True, 0)
    result, mine = lab.record(study), right.named("<b>right</b>")
    assert [(c.prompt, c.model, c.dataset, c.hit) for c in result.cells] == [
        ("baseline", "sim", "d", 0.3),
        ("<b>right</b>", "sim", "d", 1),
    ]
    won = result.judge(study.expect(mine).beats(baseline))
    assert (won.verdict, won.message.split("\n")[0]) == (
        "pass",
        "<b>right</b> beats baseline on sim (d).",
    )
    assert result.judge(study.expect(mine).no_worse_than(ACCEPTED, 0.1)).verdict == "fail"
    assert "&lt;b&gt;right" in result._repr_html_()
    assert "<b>right" not in result._repr_html_()
    part = lab.run(study, only=lambda cell: cell.prompt is baseline)
    judged = part.judge(study.expect(mine).beats(baseline))
    assert (judged.verdict, "sim-d was left out by only=" in judged.message) == ("fail", True)


@pytest.mark.filterwarnings("error")
def test_a_metric_is_reported_up_to_its_limit_and_refused_beyond_it(lab):
    def study_of(size):
        @metric
        def huge(ranking, problem):
            return size if ranking[0]["id"] in problem.relevant else -size

        return lab.study(metrics=[huge])

    result = lab.record(study := study_of(1e100))
    assert lab.report(result)["cells"][1]["scores"] == {"huge": pytest.approx(1e100)}
    assert result.judge(study.expect(right).no_worse_than(baseline, 1)).verdict == "pass"
    assert "Return a finite number, between -1e+100 and 1e+100" in lab.error(study_of(1e200))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda lab: lab.run(lab.study(), record=True), 'record= is "none"'),
        (lambda lab: lab.record(lab.study(), budget=-1), "budget= is an amount"),
        (lambda lab: lab.run(lab.study(), only="right"), "only= is a function"),
        (lambda lab: lab.run(lab.study(), only=lambda cell: False), "only= leaves no cell"),
        (
            lambda lab: lab.record(lab.study(models=[lab.model(price=None)]), budget=1),
            "budget= cannot hold for 'sim'",
        ),
        (lambda lab: lab.study(metrics=["ndcg@0"]), "no metric 'ndcg@0'. Built in are"),
        (lambda lab: lab.study(metrics=["recall"]), "no metric 'recall'"),
        (lambda lab: lab.study(metrics=[problem]), "A function of your own takes @metric"),
        (lambda lab: lab.study(metrics=["mrr", "MRR"]), "two metrics are named 'mrr'"),
        (
            lambda lab: lab.study(silence=["partal"]),
            "no kind of warning 'partal', only 'position_bias', 'positives'",
        ),
        (lambda lab: lab.study(metrics=["mrr"]).expect(right, metric="map"), "only 'mrr'"),
        (lambda lab: lab.study().expect(right, where={"a": ["b"]}), "where= has one value"),
        (lambda lab: lab.study().expect(right).takes_no_longer_than(2, percentile=0.95), "1 to"),
        (lambda lab: lab.run(lab.study(as_given)).judge(right), "judge() takes one of its gates"),
    ],
)
def test_a_mistake_says_what_is_right(lab, mistake, message):
    with pytest.raises(RecpromptError, match=re.escape(message)):
        mistake(lab)


@pytest.mark.parametrize("make", [lambda: rephrase >> react, lambda: self_refine(react)])
def test_a_combination_that_is_written_twice_can_be_the_baseline(make):
    study = Study("s", prompts=[make(), right], baseline=make(), models=["m"], datasets=["d.jsonl"])
    assert callable(study.expect(right).beats(make()))


def test_gates_by_metric_segment_and_latency(lab):
    @ranker
    def good_in_japan(problem):
        liked = [item["id"] for item in problem.candidates if item["title"] == "Liked"]
        return liked if problem.segments["country"] == "JP" else ["c0"]

    log = [problem(n) | {"segments": {"country": "JP" if n < 30 else "US"}} for n in range(60)]
    study = lab.study(as_given, good_in_japan, right, problems=log, metrics=["mrr", "recall@5"])
    result = lab.record(study)

    def judged(**narrowing):
        return result.judge(study.expect(good_in_japan, **narrowing).beats(as_given))

    assert judged(where={"country": "JP"}).verdict == "pass"
    assert "MRR 1.000" in judged(where={"country": "JP"}).message
    assert "Recall@5 1.000" in judged(where={"country": "JP"}, metric="recall@5").message
    assert (judged(by="country").verdict != "pass", "US" in judged(by="country").message) == (
        True,
        True,
    )
    assert "'JP', 'US'" in judged(where={"country": "jp"}).message
    assert result.judge(study.expect(right).takes_no_longer_than(60)).verdict == "pass"


def test_the_frame_has_a_column_for_each_metric_and_segment(lab):
    @metric
    def cost(ranking, problem):
        return 7

    log = [problem(0) | {"segments": {"country": "JP", "rank": "gold"}}, problem(1)]
    result = lab.run(lab.study(as_given, problems=log, metrics=["mrr", "ndcg", cost]))
    frame = result.to_pandas()
    columns = ["user", "rank", "mrr", "cost", "score_cost", "country", "segment_rank"]
    assert frame[columns].iloc[0].tolist() == ["u000", 1, 1, 0, 7, "JP", "gold"]
    assert (frame["country"].isna().tolist(), "score_ndcg" in frame) == ([False, True], False)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_mixed_model_has_the_baseline_as_its_reference_and_users_as_its_units(lab):
    # u000 has three problems more, which must not weigh more than any other user's one.
    log = [*map(problem, range(30)), *(problem(10) | {"id": n, "user": "u000"} for n in range(3))]
    study = lab.study(random_order, as_given, problems=log, metrics=["ndcg@5"])
    result = lab.run(study)
    fit = result.mixed_model("ndcg@5 ~ prompt")
    theirs, ours = (cell.scores["ndcg@5"] for cell in result.cells)
    assert fit.nobs == 60
    assert fit.params["Intercept"] == pytest.approx(theirs)
    assert fit.params["prompt[T.as_given]"] == pytest.approx(ours - theirs)
    assert np.isfinite(result.mixed_model("hit ~ prompt * user_type").fe_params).sum() == 4
    with pytest.raises(RecpromptError, match="The columns are dataset, user"):
        result.mixed_model("ndgc ~ prompt")


TREC_NAMES = {
    "ndcg@3": "ndcg_cut_3",
    "hit@3": "success_3",
    "recall@3": "recall_3",
    "precision@3": "P_3",
    "map@3": "map_cut_3",
    "map": "map",
    "mrr": "recip_rank",
}
IDS = st.text("ab %20\t\u00a0日", min_size=1, max_size=3).filter(str.strip)


@st.composite
def requests(draw):
    items = draw(st.lists(IDS, min_size=1, max_size=8, unique=True))
    relevant = draw(st.dictionaries(st.sampled_from(items) | IDS, st.integers(1, 4), min_size=1))
    candidates = [{"id": item, "title": "x"} for item in items]
    return {
        "id": draw(IDS),
        "user": "u",
        "history": [],
        "candidates": candidates,
        "relevant": relevant,
    }


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(st.lists(requests(), min_size=1, max_size=4, unique_by=lambda one: one["id"]))
def test_trec_eval_finds_our_scores_in_the_files_that_we_write(lab, log):
    study = lab.study(random_order, datasets=[dataset(log)], metrics=list(TREC_NAMES))
    result = lab.run(study)
    result.to_trec(lab.path / "trec")
    qrels, run = (
        (lab.path / "trec" / name).read_text("utf-8").splitlines()
        for name in ("d.qrels", "d/+rankers/random_order.run")
    )
    measures = {re.sub(r"_(\d)", r".\1", name) for name in TREC_NAMES.values()}
    evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(qrels), measures)
    theirs = evaluator.evaluate(pytrec_eval.parse_run(run))
    in_order = dict.fromkeys(line.split()[0] for line in run)
    for row, query in zip(rows(result), in_order, strict=True):
        assert row.scores == pytest.approx({a: theirs[query][b] for a, b in TREC_NAMES.items()})
