"""The `clicks` metric, and what it does to other verdicts on a click log. All is simulated."""

import json
from pathlib import Path
from statistics import fmean

import pytest
from click.testing import CliRunner
from project import matches
from simulated_shop import leaning, requests, shop

from pytest_recprompt import ACCEPTED, Dataset, RecpromptError, metric, ranker
from pytest_recprompt.cli.main import main
from pytest_recprompt.rankers import as_shown

pytestmark = pytest.mark.filterwarnings("ignore::pytest_recprompt.RecpromptWarning")

LOG = requests(500)
GOOD, BAD = leaning(0.1, "good"), leaning(-5, "bad")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def request(user, relevant, number=0, positions=(1, 2, 3), **keys):
    candidates = [{"id": place, "title": "Item"} for place in range(1, len(positions) + 1)]
    problem = {"id": f"{user}/{number}", "user": user, "history": [], "candidates": candidates}
    return problem | {"positions": list(positions), "relevant": relevant, **keys}


def fixed(order, name="prod", **options):
    def rank(problem):
        return order

    rank.__name__ = name
    return ranker(rank, **options)


def written(problems, **header):
    path = Path("log.jsonl").absolute()
    path.write_text("".join(json.dumps(line) + "\n" for line in [header, *problems]))
    return path


def accept(study):
    study.run()._conclusion.accept(study._design.cells)


def against_accepted(study, prompt, margin="5%", metric=None, by=None, **options):
    gate = study.expect(prompt, metric=metric, by=by).no_worse_than(ACCEPTED, margin, **options)
    return study.run().judge(gate)


def scores(study):
    return {cell.prompt: cell.scores["clicks"] for cell in study.run().cells}


# Each user clicks one item, and the clicks fall as 1 / place but for the last item, which is liked
# twice as well as the others. Putting it first gains clicks, and loses nDCG.
LAST_IS_BEST = [
    request(f"u{n}", [item]) for n, item in enumerate(([1] * 6 + [2] * 3 + [3] * 4) * 40)
]
BETTER, KEEPS = fixed([3, 2, 1]), fixed([1, 2, 3], "keeps")


def test_a_click_counts_by_how_much_more_its_new_place_is_seen():
    problems = [request("a", {"3": 2, "1": 1, "gone": 5}, positions=(1, 2, 5))]
    # The gap between places 2 and 5 stays, so the order shown gets just the clicks that it got.
    assert scores(shop(problems, BETTER)) == pytest.approx({"as_shown": 3, "prod": 2 * 5 + 1 / 5})
    assert scores(shop(problems, BETTER, bias=2))["prod"] == pytest.approx(2 * 25 + 1 / 25)
    curve = written(problems, examination=[1, 0.6, 0.5, 0.45, 0.4])
    assert scores(shop(curve, BETTER))["prod"] == pytest.approx(2 / 0.4 + 0.4)


@pytest.mark.parametrize(("order", "score"), [([3], 3), ([2], 0), ([], 0)])
def test_with_no_fallback_what_is_not_ranked_gets_no_click(order, score):
    study = shop([request("a", [1, 3])], fixed(order, fallback="none"))
    assert scores(study)["prod"] == pytest.approx(score)


def test_requests_without_a_click_count_as_nothing_in_every_mean(tmp_path):
    def logged(problems):
        users = {problem["user"]: [] for problem in problems}
        for problem in problems:
            users[problem["user"]].append(len(problem["relevant"]))
        return pytest.approx(fmean(map(fmean, users.values())))

    log = [problem | {"user_type": "ab"[len(problem["user"]) % 2]} for problem in LOG[:150]]
    result = shop(log, GOOD, repeats=2).run()
    report, cell = result._report(), result.cells[0]
    assert cell.scores["clicks"] == report.cells[0].scores["clicks"] == logged(log)
    by_problem = pytest.approx(fmean(len(problem["relevant"]) for problem in log))
    assert cell.scores_by_problem["clicks"] == by_problem
    assert report.cells[0].scores_by_problem["clicks"] == by_problem
    for value in report.segments[0].values:
        inside = [problem for problem in log if problem["segments"]["country"] == value.value]
        assert value.scores[0].scores["clicks"] == logged(inside)
    for row in report.scores[:4]:
        inside = [problem for problem in log if row.user_type in (None, problem["user_type"])]
        assert row.scores["clicks"] == logged(inside)
    study = shop(log, GOOD)
    gate = study.expect(GOOD, user_type="b", where={"country": "JP"}).loses_to(as_shown)
    inside = [p for p in log if (p["user_type"], p["segments"]["country"]) == ("b", "JP")]
    assert study.run().judge(gate).change.figures[0].before == logged(inside)


def test_reports_give_the_change_as_a_percentage_and_rebuild_alike(tmp_path):
    result = shop(LAST_IS_BEST, BETTER).run()
    # (6 / 3 + 3 + 4 * 3) / 13 = 17 / 13
    matches(result, "prod * 1.308 * +30.8%  +2?.?% to +4?.?%", "Highest score: prod *")
    assert "position_bias" not in str(result)
    result.report("first")
    assert "+30.8%" in (tmp_path / "first/report.html").read_text()
    assert CliRunner().invoke(main, ["report", "first", "-o", "second"]).exit_code == 0
    first, second = (next((tmp_path / n).rglob("report.json")) for n in ("first", "second"))
    assert json.loads(first.read_text()) == json.loads(second.read_text())


def test_clicks_needs_a_bias():
    with pytest.raises(RecpromptError, match="Give it a position_bias above 0"):
        shop(LAST_IS_BEST, BETTER, bias=None).run()
    with pytest.raises(RecpromptError, match=r"--position-bias .* --shuffled-column"):
        shop(written(LAST_IS_BEST, source="impressions"), BETTER).run()
    with pytest.raises(RecpromptError, match="cannot judge clicks"):
        shop(LAST_IS_BEST, BETTER).expect(BETTER).beats(as_shown, test="wilcoxon")


def test_a_metric_of_ones_own_may_still_be_named_clicks():
    @metric
    def clicks(ranking, problem):
        return 2

    assert scores(shop(LOG[:40], GOOD, metrics=[clicks])) == {"as_shown": 2, "good": 2}


def test_a_gain_that_most_users_do_not_share_beats_the_log():
    study = shop(LAST_IS_BEST, BETTER)
    result = study.run()
    assert result.judge(study.expect(BETTER).beats(as_shown)).verdict == "pass"
    assert result.judge(study.expect(BETTER).loses_to(as_shown)).verdict == "fail"
    assert result.judge(study.expect(as_shown).no_worse_than(BETTER, "5%")).verdict == "fail"


def test_a_claim_must_hold_throughout_a_range():
    study = shop(LAST_IS_BEST, BETTER, bias=(0.1, 1.9))
    result = study.run()
    lenient = study.expect(BETTER).no_worse_than(as_shown, 0, allow_inconclusive=True)
    verdict = result.judge(study.expect(BETTER).beats(as_shown))
    assert verdict.verdict == "inconclusive"
    assert "it depends on the bias" in verdict.message
    assert result.judge(lenient).verdict == "inconclusive"
    matches(result, "prod * +30.8%  -?.?% to +2??.?%")


@pytest.mark.parametrize("bias", [1, None])
def test_another_metric_never_gives_the_opposite_verdict(bias):
    log = LAST_IS_BEST if bias else written(LAST_IS_BEST, click_rates=[0.5], click_slope=1)
    study = shop(log, BETTER, KEEPS, bias=bias, metrics=["ndcg@3"])
    result = study.run()
    for gate in (
        study.expect(BETTER).loses_to(as_shown),
        study.expect(BETTER).beats(as_shown),
        study.expect(BETTER).no_worse_than(KEEPS, 0.01, allow_inconclusive=True),
        study.expect(KEEPS).no_worse_than(BETTER, 0.01, allow_inconclusive=True),
        study.expect(KEEPS, by="dataset").beats(BETTER),
    ):
        verdict = result.judge(gate)
        assert (verdict.verdict, verdict.outcome) == ("inconclusive", "failed")
        # 6 * (3 ** -b - 1) + 4 * (3 ** b - 1) is 0 at b = 0.369.
        assert "The sign changes from a bias of 0.4 on." in verdict.message
    report = result._report()
    assert [pick.option for pick in report.answer.picks] == [None, None]
    assert report.warnings[0].kind == "position_bias"
    assert "leans to as_shown" in report.warnings[0].message
    assert ("--shuffled-column" in report.warnings[0].message) == (bias is None)


def test_verdicts_that_clicks_agree_with_stand():
    study = shop(LOG, GOOD, BAD, metrics=["ndcg@10"])
    result = study.run()
    assert result.judge(study.expect(GOOD).beats(BAD)).verdict == "pass"
    assert result.judge(study.expect(BAD).no_worse_than(GOOD, 0.05)).verdict == "fail"
    # A loss within the margin is allowed in clicks too.
    assert result.judge(study.expect(BAD).no_worse_than(GOOD, 0.7)).verdict == "pass"


def test_judgments_and_earlier_formats_keep_their_verdicts():
    log = [request(f"u{n}", [[1, 1, 1, 1, 1, 1, 1, 2, 3, 3, 3, 3][n % 12]]) for n in range(960)]
    unplaced = [{key: p[key] for key in p if key != "positions"} for p in log]
    for header, is_warned in (({"position_bias": 0}, False), ({"format": 2}, True)):
        study = shop(
            written(unplaced, source="impressions", **header),
            BETTER,
            KEEPS,
            baseline=KEEPS,
            metrics=["ndcg"],
        )
        result = study.run()
        assert result.judge(study.expect(KEEPS).beats(BETTER)).verdict == "pass"
        assert result._report().answer.most_accurate.option.prompt == "keeps"
        assert ("[position_bias]" in str(result)) == is_warned


def test_a_metric_that_ignores_the_clicks_is_left_alone():
    @metric
    def cheap_first(ranking, problem):
        return 1 / ranking[0]["id"]

    @metric
    def clicked_first(ranking, problem):
        return ranking[0]["id"] in problem.relevant

    study = shop(LAST_IS_BEST, BETTER, metrics=[cheap_first, clicked_first])
    result = study.run()
    assert "position_bias" not in str(result)
    for name, verdict in ((cheap_first, "pass"), (clicked_first, "inconclusive")):
        assert result.judge(study.expect(BETTER, metric=name).loses_to(as_shown)).verdict == verdict


def test_a_change_of_the_bias_or_the_positions_is_no_change_of_the_prompt():
    accept(shop(LAST_IS_BEST, BETTER))
    assert "unchanged" in against_accepted(shop(LAST_IS_BEST, BETTER), BETTER).message
    edit = fixed([1, 2, 3])
    assert against_accepted(shop(LAST_IS_BEST, edit), edit).verdict == "fail"
    flattened = [problem | {"positions": [1, 1, 1]} for problem in LAST_IS_BEST]
    # The clicks stay where they were, and every other item moves to the top.
    others_first = [
        p | {"positions": [n if n in p["relevant"] else 1 for n in (1, 2, 3)]} for p in LAST_IS_BEST
    ]
    for study, name, cause in (
        (shop(LAST_IS_BEST, edit, bias=0.1), None, "bias of 0.1, and the accepted prod-log has a"),
        (shop(LAST_IS_BEST, edit, bias=0.1), "ndcg@10", "the clicks show the opposite"),
        (shop(flattened, edit), None, "has its items at other positions"),
        (shop(others_first, edit), None, "has its items at other positions"),
        (shop(written(LAST_IS_BEST, examination=[1, 1, 1]), edit), "ndcg@10", "of 1 or the exam"),
    ):
        verdict = against_accepted(study, edit, metric=name, allow_inconclusive=True)
        assert (verdict.verdict, verdict.outcome) == ("inconclusive", "failed")
        assert cause in verdict.message


def test_scores_that_were_accepted_without_positions_are_judged_at_once():
    log = LOG[:300]
    accept(shop(log, leaning(0.1), bias=0, metrics=["ndcg@10"]))
    assert "unchanged" in against_accepted(shop(log, leaning(0.1)), leaning(0.1)).message
    verdict = against_accepted(shop(log, edit := leaning(-5)), edit)
    assert verdict.verdict == "fail"
    exact = scores(shop(log, GOOD))["good"]
    assert exact <= verdict.change.figures[0].before + 1e-12 <= 1.002 * exact
    edited = [problem | {"context": "new"} for problem in log]
    assert "has no positions" in against_accepted(shop(edited, edit), edit).message


def test_a_loss_in_one_segment_is_not_hidden_by_a_gain_in_another():
    log = [p | {"segments": {"app": "ab"[n % 2]}} for n, p in enumerate(LAST_IS_BEST)]
    half = {"a": [3, 2, 1], "b": [1, 2, 3]}

    def version(orders):
        def prod(problem):
            return orders[problem.segments["app"]]

        return ranker(prod)

    accept(shop(log, version(half), repeats=2))
    edit = version({"a": half["b"], "b": half["a"]})
    verdict = against_accepted(shop(log, edit, repeats=3), edit, by="app")
    assert "fails for app=a" in verdict.message


def test_a_fallback_cannot_earn_clicks_against_a_reference_that_has_none():
    accept(shop(LAST_IS_BEST, fixed([3, 1], fallback="none")))
    edit = fixed([3], fallback="given")
    verdict = against_accepted(shop(LAST_IS_BEST, edit), edit)
    assert verdict.verdict == "fail"
    assert "only through the fallback" in verdict.message


@pytest.mark.parametrize("lead", ["clicks", "ndcg@3"])
def test_a_race_does_not_stop_the_option_with_the_most_clicks(lead):
    report = shop(LAST_IS_BEST, BETTER, fixed([2, 3, 1], "mixed"), metrics=[lead]).race()._report()
    assert ("prod", None) in report.race.still_in
    winner = report.answer.most_accurate.option
    assert (winner and winner.prompt) == ("prod" if lead == "clicks" else None)


def test_two_datasets_with_different_biases_do_not_compare():
    datasets = [Dataset(f"b{bias}", LAST_IS_BEST, position_bias=bias) for bias in (1, 2)]
    study = shop(None, BETTER, datasets=datasets)
    gate = study.expect(BETTER, dataset="b2").beats(BETTER.on(dataset="b1"))
    assert "makes another metric" in study.run().judge(gate).message


def two_logs():
    """Everyone clicks in "a", which is all US. In "b", a quarter of JP's users do."""
    a = [request(f"a{n}", [1 + n % 3], segments={"country": "US"}) for n in range(30)]
    b = [request(f"b{n}", [3] * (n % 4 == 0), segments={"country": "JP"}) for n in range(40)]
    b += [request(f"c{n}", [3], segments={"country": "US"}) for n in range(40)]
    return [Dataset(name, log, position_bias=1) for name, log in {"a": a, "b": b}.items()]


def test_a_segment_that_the_first_log_lacks_counts_its_own_requests():
    study = shop(None, BETTER, datasets=two_logs())
    gate = study.expect(BETTER, where={"country": "JP"}).loses_to(as_shown)
    figure = study.run().judge(gate).change.figures[0]
    assert (figure.before, figure.now) == pytest.approx((0.25, 0.75))


def test_an_option_that_ran_on_one_of_two_logs_counts_the_requests_of_that_one():
    study = shop(None, BETTER, datasets=two_logs())
    result = study.run(only=lambda cell: cell.prompt is as_shown or cell.dataset.name == "b")
    report = result._report()
    [row] = [r for r in report.scores if (r.prompt, r.dataset) == ("prod", None)]
    assert (row.scores["clicks"], row.difference) == pytest.approx((3 * 50 / 80, 2 * 50 / 80))
    assert report.paired[0].difference == pytest.approx(2 * 50 / 80)


def test_the_frame_has_the_weights_that_give_the_score():
    result = shop(LOG[:150], GOOD).run()
    frame = result.to_pandas()
    for cell in result.cells:
        rows = frame[frame.prompt == cell.prompt]
        by_user = (rows.clicks * rows.user_weight).groupby(rows.user).mean().mean()
        assert by_user == pytest.approx(cell.scores["clicks"])
        by_problem = (rows.clicks * rows.problem_weight).mean()
        assert by_problem == pytest.approx(cell.scores_by_problem["clicks"])
    assert "user_weight" not in shop(LOG[:20], GOOD, metrics=["mrr"]).run().to_pandas()


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_the_mixed_model_counts_requests_without_a_click():
    result = shop(LOG[:150], GOOD).run()
    shown, good = (cell.scores["clicks"] for cell in result.cells)
    assert list(result.mixed_model("clicks ~ prompt").fe_params) == pytest.approx(
        [shown, good - shown]
    )
    result = shop(None, BETTER, datasets=two_logs()[1:]).run()
    fit = result.mixed_model("clicks ~ prompt * country").fe_params
    assert (fit["Intercept"], fit["prompt[T.prod]"]) == pytest.approx((0.25, 0.5))
