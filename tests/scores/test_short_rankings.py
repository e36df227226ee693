"""`fallback="none"` and `rankers.from_run`, against trec_eval, on simulated models."""

import random
import re
from statistics import fmean

import pytest
import pytrec_eval
from lab import rows
from project import problem

from pytest_recprompt import RecpromptError, metric, parse_titles, prompt, ranker
from pytest_recprompt.cli.merging import load_studies
from pytest_recprompt.prompts import baseline, shuffled
from pytest_recprompt.rankers import from_run, random_order

TREC_NAMES = {
    "ndcg@3": "ndcg_cut.3",
    "hit@3": "success.3",
    "recall@5": "recall.5",
    "precision@5": "P.5",
    "map@3": "map_cut.3",
    "map": "map",
    "mrr": "recip_rank",
}


def graded(number):
    """Return a problem with awkward ids, and relevant items that may be no candidates."""
    draw, ids = random.Random(number), ["a b", "a%20b", "%none", 7, "日", "x", "y", "z"]
    relevant = {item: draw.randint(1, 3) for item in draw.sample(ids, draw.randint(1, 4))}
    candidates = [{"id": item, "title": f"T{item}"} for item in draw.sample(ids, 6)]
    return {"id": f"p {number}", "user": f"u{number % 9}", "history": [{"title": str(number)}]} | {
        "candidates": candidates,
        "relevant": {str(item): grade for item, grade in relevant.items()},
    }


@pytest.fixture
def short(lab):
    """Return a study whose model ranks some of the candidates or none, and its result."""

    def some(messages):
        draw = random.Random(messages[-1]["content"])
        return str(draw.sample(range(1, 7), draw.randint(0, 6)))

    mine = prompt(baseline, attempts=1, fallback="none").named("baseline")
    options = {"problems": [*map(graded, range(30))], "metrics": [*TREC_NAMES]}
    options |= {"repeats": 2, "shuffle": True}
    result = lab.record(lab.study(mine, models=[lab.model(call=some)], **options))
    result.to_trec(lab.path)
    return result, options


def test_every_metric_is_trec_evals_on_the_shorter_list(lab, short):
    result, _ = short
    assert {len(row.ranking) for row in rows(result)} == set(range(7))
    assert all(len(row.ranking) == row.ranked == 6 - row.unranked for row in rows(result))
    qrels = pytrec_eval.parse_qrel((lab.path / "d.qrels").read_text("utf-8").splitlines())
    run = pytrec_eval.parse_run((lab.path / "d/sim/baseline.run").read_text("utf-8").splitlines())
    theirs = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values())).evaluate(run)
    assert len(theirs) == 60  # failures count in trec_eval's mean too
    [cell] = lab.report(result)["cells"]
    for ours, name in TREC_NAMES.items():
        scores = [theirs[query][name.replace(".", "_")] for query in run]
        assert [row.scores[ours] for row in rows(result)] == pytest.approx(scores)
        assert cell["scores_by_problem"][ours] == pytest.approx(fmean(scores))
    assert load_studies([lab.path / "reports/s"], None, None)


def test_chance_and_the_notes_do_not_depend_on_the_fallback(lab, short):
    result, options = short
    ours, whole = lab.report(result), lab.report(lab.run(lab.study(random_order, **options)))
    assert ours["chance"] == pytest.approx(whole["chance"])
    [failed] = [warning for warning in ours["warnings"] if warning["kind"] == "failed"]
    assert failed["message"].endswith("so those are misses.")


def test_a_run_that_we_wrote_reads_back_to_the_same_scores(lab, short):
    result, options = short
    again = lab.run(lab.study(from_run(lab.path / "d/sim/baseline.run"), **options))
    assert [(row.prompt, row.ranking, row.scores) for row in rows(again)] == [
        (row.prompt, row.ranking, row.scores) for row in rows(result)
    ]


def test_a_custom_metric_gets_the_shorter_list(lab):
    length = metric(lambda ranking, problem: len(ranking))
    two = ranker(lambda problem: ["c3", "c1"] * (problem.user == "u000"), fallback="none")
    result = lab.run(lab.study(two, problems=2, metrics=[length]))
    assert [row.scores[length.name] for row in rows(result)] == [2, 0]


def picking(right_below, fallback):
    """Return a ranker that names one candidate: the right one, for the first users."""

    def pick(problem):
        user = int(problem.user[1:])
        return [f"c{(user + (user >= right_below)) % 10}"]

    return ranker(pick, fallback=fallback)


def test_a_fallback_earns_no_pass_against_a_reference_that_has_none(lab):
    before, options = picking(60, "none"), {"problems": 200, "metrics": ["hit@10"]}
    filled = picking(60, "random").named("filled")
    better = picking(120, "random").named("better")
    study = lab.study(before, filled, better, **options)
    result = lab.run(study)
    assert result.judge(study.expect(better).beats(before)).verdict == "pass"
    judged = result.judge(study.expect(filled).beats(before))
    assert judged.verdict != "pass"
    assert "as a miss on both sides" in judged.message


def test_a_new_fallback_does_not_hide_a_regression(project):
    def write(right_below, fallback):
        project.study(
            "test_holds = study.expect(pick).no_worse_than(ACCEPTED, margin=0.05)",
            before=f"""
            @ranker(fallback={fallback!r})
            def pick(problem):
                user = int(problem.user[1:])
                return [f"c{{(user + (user >= {right_below})) % 10}}"]
            """,
            prompts="[pick]",
            metrics="['hit@10']",
        )

    project.dataset("d", 100)
    write(60, "none")
    project.run("--recprompt-accept")
    assert project.verdicts() == {"test_holds": "pass"}
    write(30, "random")
    project.run()
    assert project.verdicts() == {"test_holds": "fail"}


def test_the_share_of_made_up_titles_is_reported(lab):
    model = lab.model(call=lambda messages: "1. Jaws\n2. Liked\n3. Other A\n4. Other B")
    titles = prompt(baseline, parse=parse_titles)
    problems = [problem(number) for number in range(2, 10)]
    report = lab.report(
        lab.record(lab.study(titles, shuffled(titles, 3), models=[model], problems=problems))
    )
    assert [(cell["unknown_ids"], cell["unknown_rate"]) for cell in report["cells"]] == [
        (8, 0.25),
        (24, 0.25),
    ]
    [warning] = [warning for warning in report["warnings"] if warning["kind"] == "unknown_ids"]
    assert "for 8 of 8 users, in 25.0% of its entries" in warning["message"]
    assert "25.0" in (lab.path / "reports/s/tables/unknown-items.md").read_text("utf-8")


TABLE = "user_id,item_id,score\nu000,c2,0.5\nu000,c9,10\nu000,other,99\nu000,c4,\nu001,c0,-1e-3\n"
RUN = "u000 Q0 c2 1 0.5 t\nu000\tQ0\tc9  2 10 t\n\nu001 0 c0 0 -1e-3 t\n"


def run_of(lab, text, problems=2, **options):
    (lab.path / "sasrec.v2.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    mine = from_run(lab.path / "sasrec.v2.txt", **options)
    return rows(lab.run(lab.study(mine, problems=problems)))


@pytest.mark.parametrize(
    "text",
    [
        RUN,
        TABLE,
        TABLE.replace(",", "\t").replace("_id", "_id:token").replace("score", "score:float"),
        TABLE.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-16"),
        TABLE.replace("user_id,item_id,score", "Scores of May\n\nProblem, Item, Prediction"),
        TABLE.replace("c4,", "c4,NaN\n,,\nu000,c9,10.0"),
        "," + re.sub("\n(?=u)", "\n0,", TABLE),
    ],
)
def test_scores_are_read_as_people_save_them(lab, text):
    assert [(row.prompt, row.ranking) for row in run_of(lab, text)] == [
        ("sasrec.v2", [10, 3]),
        ("sasrec.v2", [1]),
    ]


def test_a_users_scores_serve_all_their_requests_and_a_fallback_can_follow(lab):
    problems = [problem(0) | {"id": name} for name in ("r1", "r2")]
    rankings = [row.ranking for row in run_of(lab, TABLE, problems, fallback="given")]
    assert rankings == [[10, 3, 1, 2, 4, 5, 6, 7, 8, 9]] * 2


def test_ties_favour_neither_the_datasets_order_nor_the_files(lab):
    problems = [problem(0) | {"user": f"u{number}"} for number in range(300)]
    text = "".join(f"u{user} Q0 c{n} {n} 1 t\n" for user in range(300) for n in range(10))
    assert fmean(row.hit for row in run_of(lab, text, problems)) == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RUN.replace("u001", "1"), "no scores for 1 of 2 problems: 'u001'. It has 'u000', '1'"),
        (
            RUN.replace(" c", " ").replace("\tc", "\t"),
            "scores no candidate. It has ids such as '2'",
        ),
        (RUN + "u001 Q0 c 3 1 1 t", ":5: a run's line has 6 fields, and this has 7"),
        (RUN + "u001 Q0 c0 1 2 t", ":5: 'c0' has a second score for 'u001'"),
        (TABLE + "u001,c1,high", ":7: the score 'high' is not a number"),
        (TABLE + "u001,c1,0,5", ":7: it has 4 cells, and the header 3"),
        (TABLE + ",c1,1", ":7: the problem is empty"),
        (TABLE.replace("score", "rank"), "neither a TREC run.* 'user_id', 'item_id', 'rank'"),
        ("user,item,a_score,b_score\n", "could each be the score column"),
        ("u000 0 c2 1\n", "neither a TREC run"),
        ("", "neither a TREC run"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(lab, text, message):
    with pytest.raises(RecpromptError, match=message):
        run_of(lab, text)
