"""Declaring a study, and judging its gates."""

import re

import pytest
from lab import rows
from project import matches, problem
from simulated import reply_to, right

import pytest_recprompt
from pytest_recprompt import Model, RecpromptError, Study, prompt, prompts
from pytest_recprompt.prompts import baseline, react, rephrase


def study(**arguments):
    defaults = {"prompts": [baseline, react], "models": ["m"], "datasets": ["d.jsonl"]}
    return Study("s", **defaults | arguments)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: study(prompts=[react, baseline.named("react")]), "two prompts are named 'react'"),
        (lambda: study(models=["m", Model("m", id="x")]), "two models are named 'm'"),
        (lambda: study(datasets=["a/d.jsonl", "b/d.jsonl"]), "two datasets are named 'd'"),
        (lambda: study(datasets=["all.jsonl"]), "'all' for a slice"),
        (lambda: study(datasets=["heavy.jsonl"]), "'heavy' for a slice"),
        (lambda: study(datasets="d.jsonl"), "datasets= must be a list"),
        (lambda: study(models=[]), "models= must be a list"),
        (lambda: study(prompts=[problem]), "'problem' is not a prompt. Put @prompt"),
        (lambda: study(k=0), "k= must be"),
        (lambda: study(users=0), "users= must be"),
        (lambda: study(exclude=lambda cell: True), "leaves no cell"),
        (lambda: study().expect(rephrase), "no prompt 'rephrase', only 'baseline', 'react'"),
        (lambda: study().expect(react, model="x"), "no model 'x'"),
        (lambda: study().expect(react, dataset="x"), "no dataset 'x'"),
        (lambda: study().expect(react, metric="mrr"), "no metric 'mrr', only 'ndcg', 'hit'"),
        (lambda: study().expect(react).beats(rephrase), "no prompt 'rephrase'"),
        (lambda: study().expect(react).beats(react), "no two different cells"),
        (lambda: study().expect(react).beats(react.on("x")), "no model 'x'"),
        (lambda: study().expect(react).beats(baseline, alpha=5), "alpha= must"),
        (lambda: study().expect(react).beats(baseline, test="t"), "test= is"),
        (lambda: Model("m", price=0.4), "price= is (input, output)"),
        (lambda: Model("m", price=(-1, 1)), "price= is"),
        (lambda: Model("m", concurrency=0), "concurrency= is"),
        (lambda: Model("m", stream=True), "stream= cannot be used"),
        (lambda: Model("m", fallbacks=["other"]), "another model's reply"),
        (lambda: Model("m", stop=object()), "stop= must be JSON data"),
        (lambda: prompt("name"), "Write @prompt"),
    ],
)
def test_mistakes_are_refused_where_they_are_written(mistake, message):
    with pytest.raises(RecpromptError, match=re.escape(message)):
        mistake()


def test_users_and_k(lab):
    result = lab.record(lab.study(problems=map(problem, (0, 2, 4, 1, 6, 3, 5)), users=2, k=2))
    hits = {row.user: row.hit for row in rows(result, "baseline")}
    assert hits == {"u000": 1, "u001": 1, "u002": 0, "u003": 0}
    matches(result, "prompt * nDCG@2 * Hit@2 *")


def test_the_public_names():
    classes = "Cell CellResult Chat Dataset Model Problem Prompt Ranker RecpromptError"
    classes += " RecpromptWarning Reply Result Study StudyResult"
    parsers = ["parse_ids", "parse_numbers", "parse_titles"]
    names = [*classes.split(), "metric", *parsers, "prompt", "ranker"]
    assert pytest_recprompt.__all__ == ["ACCEPTED", *names]
    assert all(getattr(pytest_recprompt, name).__name__ == name for name in names)
    assert repr(pytest_recprompt.ACCEPTED) == "ACCEPTED"
    extras = set(prompts.__all__) - {prompt.name for prompt in prompts.PAPER}
    strategies = {"sliding_window", "shuffled", "pointwise", "pairwise"}
    assert extras == {"PAPER", "COMBINED", "self_refine", "self_consistency", *strategies}


def judged(lab, study, *gates):
    result = lab.record(study)
    return [result.judge(gate) for gate in gates]


def test_a_change_of_model(lab):
    new = lab.model("new", lambda said: reply_to([*said, {"content": "Be right."}]))
    study = lab.study(baseline, models=[lab.model("old"), new])
    gain, loss = judged(
        lab,
        study,
        study.expect(baseline).beats(baseline.on("old")),
        study.expect(baseline, model="old").beats(baseline.on(new)),
    )
    assert (gain.verdict, loss.verdict) == ("pass", "fail")
    matches(gain.message, "baseline beats baseline.on('old') on new (d).")


def test_one_user_is_cannot_tell(lab):
    study = lab.study(problems=[problem(5)])
    result = lab.record(study)
    gate = result.judge(study.expect(right).beats(baseline))
    assert (gate.verdict, gate.outcome) == ("inconclusive", "failed")
    matches(gate.message, "Cannot tell whether right beats baseline*only one user.")
    assert "nan" not in f"{result} {gate.message}".lower().split()


def test_no_worse_than_another_prompt(lab):
    study = lab.study(problems=40)
    up = study.expect(right).no_worse_than(baseline, 0.05)
    down = study.expect(baseline).no_worse_than(right, 0.05)
    assert [gate.verdict for gate in judged(lab, study, up, down)] == ["pass", "fail"]


def test_an_unknown_cost_passes_no_gate(lab):
    study = lab.study(models=[lab.model(price=None)])
    [gate] = judged(lab, study, study.expect(right).costs_no_more_than(baseline))
    assert gate.outcome == "failed"


def test_more_failures_are_a_regression(lab):
    def call(said):
        return "" if "Be right" in str(said) and "Seen 7" in str(said) else "[1]"

    study = lab.study(problems=40, models=[lab.model(call=call)])
    gates = (study.expect(right).fails_no_more_than(baseline, margin=m) for m in (0.02, 0.025))
    tight, loose = judged(lab, study, *gates)
    assert (tight.verdict, loose.verdict) == ("fail", "pass")
    matches(tight.message, "right fails on 1 of 40 problems, against 0*")
