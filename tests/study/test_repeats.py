"""`Study(repeats=, shuffle=)`, on simulated models."""

import json
import re
from statistics import fmean, stdev

import httpx
import pytest
import pytrec_eval
from lab import rows
from project import problem
from simulated import right

from pytest_recprompt import ACCEPTED, RecpromptError, ranker
from pytest_recprompt.cli.merging import load_studies
from pytest_recprompt.prompts import baseline, self_consistency, summarize_item
from pytest_recprompt.rankers import as_given
from pytest_recprompt.scores.accepted import accept
from pytest_recprompt.scores.results import CellId

UNEVEN = [
    problem(n) | {"id": f"p{n}", "user": f"u{n % 7 % 4}", "user_type": None} for n in range(14)
]


def report_of(lab, result, name="out"):
    result.report(lab.path / name)
    return json.loads((lab.path / name / "report.json").read_bytes())


def test_later_repeats_are_new_calls_and_the_first_is_kept(lab):
    prompts = baseline, self_consistency(baseline)
    once = rows(lab.record(lab.study(*prompts, problems=4)))
    calls, study = lab.calls(), lab.study(*prompts, problems=4, repeats=3)
    assert "lacks calls for 4 of 4 users" in lab.error(study)
    plan, thrice = lab.plan(study), rows(lab.record(study))
    assert plan.calls == lab.calls() == 2 * calls
    assert [row for row in thrice if row.repeat == 1] == once
    assert len({row.calls for row in thrice}) == 24
    assert rows(lab.run(study)) == thrice


def test_a_shuffle_is_the_same_for_all_and_rows_keep_the_datasets_numbers(lab):
    @ranker
    def as_shown(problem):
        return [item["id"] for item in problem.candidates]

    study = lab.study(baseline, right, as_shown, as_given, problems=6, repeats=3, shuffle=True)
    result = lab.record(study)
    orders = [row.ranking for row in rows(result, "baseline")]
    assert orders == [row.ranking for row in rows(result, "as_shown")]
    assert len(set(map(tuple, orders))) == 1 + 12
    assert all(row.rank == (row.shown_at or row.positive) for row in rows(result, "baseline"))
    assert all(row.ranking[0] == row.positive for row in rows(result, "right"))
    assert all(row.rank == row.positive for row in rows(result, "as_given"))


def test_a_rankers_requests_are_repeated(lab, server):
    @ranker
    def service(problem):
        return [httpx.post(server.url, json={"user": problem.user}, trust_env=False).json()]

    server.respond = lambda request: (200, f"c{len(server.requests)}", {})
    lab.record(lab.study(service, problems=2))
    lab.record(study := lab.study(service, problems=2, repeats=2))
    assert [row.ranking[0] for row in rows(lab.run(study))] == [2, 3, 4, 5]
    assert len(server.requests) == 4


def test_equal_repeats_change_no_statistic_and_no_cost_per_problem(lab):
    found = []
    for repeats in 1, 3:
        study = lab.study(baseline, right, summarize_item, problems=UNEVEN, repeats=repeats)
        result = lab.record(study)
        report = report_of(lab, result)
        gates = [
            study.expect(right).beats(baseline),
            study.expect(right).no_worse_than(baseline, margin=0.1),
            study.expect(summarize_item).costs_no_more_than(baseline),
            study.expect(right).fails_no_more_than(baseline),
        ]
        kept = "users", "problems", "scores", "cost_per_1000", "low", "failure_rate"
        facts = [report[part] for part in ("paired", "wilcoxon", "lmem", "answer", "chance")]
        facts += [[row[name] for name in kept] for row in report["scores"]]
        facts += [result.judge(gate).message for gate in gates]
        found.append(json.loads(json.dumps(facts), parse_float=lambda x: round(float(x), 6)))
    assert found[0] == found[1]
    assert [cell["sd"]["ndcg"] for cell in report["repeats"]] == [0, 0, 0]


def test_the_report_gives_the_sd_and_the_effect_of_position(lab):
    result = lab.record(lab.study(problems=UNEVEN, repeats=4, shuffle=True))
    frame = result.to_pandas().query("prompt == 'baseline'")
    runs = frame.groupby(["repeat", "user"]).ndcg.mean().groupby("repeat").mean()
    biased, fair = (report := report_of(lab, result))["repeats"]
    assert biased["sd"]["ndcg"] == pytest.approx(stdev(runs))
    assert report["cells"][0]["ndcg"] == pytest.approx(fmean(runs))
    first, middle, last = (one["score"] for one in biased["positions"])
    assert (first >= 0.5, middle, last) == (True, 0, 0)
    assert [one["score"] for one in fair["positions"]] == [1, 1, 1]
    for text in " ".join(str(result).split()), (lab.path / "out/report.html").read_text("utf-8"):
        assert f"SD of {stdev(runs):.3f} from run to run" in text


def test_trec_and_the_mixed_model_average_the_repeats(lab):
    result = lab.record(lab.study(problems=UNEVEN, repeats=3, shuffle=True, metrics=["mrr"]))
    result.to_trec(lab.path)
    qrels = pytrec_eval.parse_qrel((lab.path / "d.qrels").read_text().splitlines())
    run = pytrec_eval.parse_run((lab.path / "d/sim/baseline.run").read_text().splitlines())
    scores = pytrec_eval.RelevanceEvaluator(qrels, {"recip_rank"}).evaluate(run).values()
    expected = result.cells[0].scores_by_problem["mrr"]
    assert (len(scores), fmean(s["recip_rank"] for s in scores)) == (42, pytest.approx(expected))
    fit = result.mixed_model("mrr ~ prompt")
    assert (fit.nobs, fit.params.iloc[0]) == (8, pytest.approx(result.cells[0].scores["mrr"]))


def test_accepted_scores_hold_across_a_change_of_repeats(lab):
    def judged(repeats):
        study = lab.study(right, repeats=repeats)
        result, expect = lab.record(study), study.expect(right)
        if not (path := lab.path / "cassettes/s/accepted.json").exists():
            accept(path, {CellId("right", "sim", "d"): (result.cells[0], [])}, 3)
        gates = expect.no_worse_than(ACCEPTED, margin=0.2), expect.costs_no_more_than(ACCEPTED)
        return [result.judge(gate) for gate in gates]

    assert "unchanged" in judged(2)[0].message
    for scores, cost in map(judged, [1, 3]):
        assert (scores.verdict, cost.verdict, "+0.0%, with" in cost.message) == (
            "pass",
            "pass",
            True,
        )


def test_a_merge_notices_a_lost_repeat_and_other_settings(lab):
    for repeats in 2, 3:
        report_of(lab, lab.record(lab.study(problems=3, repeats=repeats)), str(repeats))
    [(run, merged)] = load_studies([lab.path / "3"], None, None)
    assert ({cell.status for cell in run.cells}, len(merged)) == ({"passed"}, 18)
    with pytest.raises(RecpromptError, match=r"the same (repeats|shuffle)="):
        load_studies([lab.path / "2", lab.path / "3"], None, None)
    file = lab.path / "3/results.jsonl"
    (loose := lab.path / "loose.jsonl").write_text(file.read_text().partition("\n")[2])
    with pytest.raises(RecpromptError, match="lack a repeat"):
        load_studies([loose], None, None)
    file.write_text(re.sub(r'.*"repeat":3.*\n', "", file.read_text()))
    assert {cell.status for cell in load_studies([file], None, None)[0][0].cells} == {"lost"}


@pytest.mark.parametrize("options", [{"repeats": 0}, {"repeats": 2.0}, {"shuffle": True}])
def test_bad_options_are_refused(lab, options):
    with pytest.raises(RecpromptError, match="repeats="):
        lab.study(**options)
