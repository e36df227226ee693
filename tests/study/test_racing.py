"""`study.race()`, on simulated models."""

import json
import re
from collections import Counter

import pytest
from lab import Lab, dataset, rows
from project import matches, problem
from racers import PROMPTS, answer, p10, p50, p80, p81

from pytest_recprompt import ACCEPTED, RecpromptError, RecpromptWarning, ranker
from pytest_recprompt.rankers import as_given

pytestmark = pytest.mark.filterwarnings("error::pytest_recprompt.RecpromptWarning")

CALL = 0.00102  # USD, at the lab's price


def study_of(lab, *prompts, price=(1, 2), **arguments):
    defaults = {"problems": 200, "models": [lab.model(call=answer, price=price)]}
    prompts = prompts or PROMPTS
    return lab.study(*prompts, baseline=prompts[0], **defaults | arguments)


def race(lab, study, **options):
    return study.race(root=lab.path, **{"record": "new_episodes", **options})


def users(result):
    found = Counter()
    for cell in result.cells:
        found[cell.prompt] += cell.users
    return found


def text(result):
    return " ".join(str(result).split())


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    """One whole race, which no test changes."""
    lab = Lab(tmp_path_factory.mktemp("raced"))
    problems = [problem(n) | {"segments": {"country": ("JP", "US")[n % 3 > 0]}} for n in range(200)]
    lab.raced = study_of(lab, problems=problems)
    lab.result = race(lab, lab.raced)
    lab.bought, lab.json = lab.calls(), lab.report(lab.result)
    return lab


def test_it_pays_for_the_losers_only_until_they_are_behind(raced):
    ran = users(raced.result)
    assert ran["p10"] == 50
    assert ran["p50"] < ran["p80"] == ran["p81"] == 200
    assert raced.bought == ran.total()


def test_options_run_on_the_same_users_and_not_on_the_files_first(raced):
    own = [{row.user for row in rows(raced.result, one.name)} for one in PROMPTS]
    assert own[0] <= own[1] <= own[2] == own[3]
    assert Counter(row.user_type for row in rows(raced.result, "p10")) == {"light": 25, "heavy": 25}
    assert 10 < sum(user >= "u100" for user in own[0]) < 40


def test_the_report_says_when_and_why_each_stopped_and_what_that_saved(raced):
    record, spared = raced.json["race"], 800 - raced.bought
    assert (record["spared"], record["saved"]) == (spared, pytest.approx(spared * CALL))
    assert [stop["prompt"] for stop in record["stops"]] == ["p10", "p50"]
    table = (raced.path / "reports/s/tables/race.md").read_text()
    for stop in record["stops"]:
        own, rival = (
            {row.user: row.ndcg for row in rows(raced.result, name)}
            for name in (stop["prompt"], stop["rival"][0])
        )
        gap = sum(rival[user] - score for user, score in own.items()) / len(own)
        assert (stop["users"], stop["gap"]) == (len(own), pytest.approx(gap))
        assert f"| {stop['prompt']} on sim | stopped {gap:.3f} behind" in table
    for said in text(raced.result), (raced.path / "reports/s/report.html").read_text():
        assert "on sim, which is outside the margin" in said
        assert f"It saved {spared} of the grid" in said
        assert "flattered" in said


def test_a_change_from_a_stopped_baseline_is_on_the_users_that_both_have(raced):
    old = {row.user: row.ndcg for row in rows(raced.result, "p10")}
    changes = [row.ndcg - old[row.user] for row in rows(raced.result, "p81") if row.user in old]
    overall = (one for one in raced.json["scores"] if not (one["dataset"] or one["user_type"]))
    [row] = (one for one in overall if one["prompt"] == "p81")
    assert row["difference"] == pytest.approx(sum(changes) / 50)
    assert {one["prompt"] for one in raced.json["answer"]["options"]} == {"p80", "p81"}


def test_no_output_has_a_p_value_or_an_interval_that_ignores_the_looks(raced):
    def figures(value, name=None):
        if isinstance(value, dict | list) and name != "interval":
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                yield from figures(part, key)
        elif value is not None and re.fullmatch(r"p|p_.*|low|high|interval|sign", str(name)):
            yield name

    assert not list(figures(raced.json))
    folder = raced.path / "reports/s"
    texts = [path.read_text() for path in (*folder.rglob("*.md"), *folder.rglob("*.svg"))]
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", (folder / "report.html").read_text())
    for said in *texts, page, str(raced.result), raced.result._repr_html_():
        assert not re.findall(r".{,40}(?:Wilcoxon|Holm|95% interval|\bp [<=]|p &lt;).{,40}", said)
    assert not (folder / "figures/differences.pdf").exists()


def test_no_gate_passes_on_a_stopped_cell(raced):
    expect = raced.raced.expect
    for gate in (
        expect(p81).beats(p10),
        expect(p10).loses_to(p81),
        expect(p50).no_worse_than(p10, margin=0.5, allow_inconclusive=True),
        expect(p50).no_worse_than(ACCEPTED, margin=0.5),
        expect(p10).takes_no_longer_than(60),
    ):
        judged = raced.result.judge(gate)
        assert (judged.verdict, judged.outcome) == ("fail", "failed")
        assert "a race stopped it" in judged.message
    assert raced.result.judge(expect(p81).no_worse_than(p80, margin=0.2)).verdict == "pass"


def test_it_replays_to_the_same_decisions_and_buys_nothing_again(raced):
    for record in "none", "new_episodes":
        again = race(raced, raced.raced, record=record)
        assert (rows(again), str(again)) == (rows(raced.result), str(raced.result))
    assert raced.calls() == 0


def test_the_other_exports_work(raced, tmp_path):
    assert len(raced.result.to_pandas()) == raced.bought
    raced.result.to_trec(tmp_path)
    assert len((tmp_path / "d/sim/p10.run").read_text().splitlines()) == 50 * 10
    assert len((tmp_path / "d.qrels").read_text().splitlines()) == 200


def test_a_race_that_ends_early_is_completed_for_the_price_of_the_rest(lab):
    study = study_of(lab, p10, p81, problems=100)
    result, gate = race(lab, study), study.expect(p81).takes_no_longer_than(60)
    assert users(result) == {"p10": 50, "p81": 50}
    assert result.judge(gate).verdict == "fail"
    assert "Most accurate: p81 on sim" in text(result)
    whole = lab.record(study, only=lambda cell: cell.prompt is p81)
    assert whole.judge(gate).verdict == "pass"
    assert len(lab.requests) == len({json.dumps(one) for one in lab.requests}) == 150
    assert str(race(lab, study, record="none")) == str(result)


def test_a_budget_stops_it_and_the_next_run_goes_on(lab, raced):
    study = study_of(lab)
    with pytest.warns(RecpromptWarning, match=r"after 50 users, as the budget .*budget=0.25\)"):
        result = race(lab, study, budget=0.25)
    assert 0.24 < (first := lab.calls()) * CALL <= 0.25
    assert set(users(result).values()) == {50}  # no part of a round counts
    assert re.search(r"unfinished after 50 of 200 users.* Still in: p8. on sim, p8", text(result))
    assert result.judge(study.expect(p81).takes_no_longer_than(60)).verdict == "fail"
    with pytest.warns(RecpromptWarning, match="the next round is not recorded for 'p"):
        assert str(race(lab, study, record="none")) == str(result)
    assert users(race(lab, study, budget=5)) == users(raced.result)
    assert first + lab.calls() == raced.bought


def test_a_budget_that_ends_in_the_first_round_is_an_error(lab):
    with pytest.raises(RecpromptError) as caught:
        race(lab, study_of(lab), budget=0.01)
    matches(caught.value, "*the budget does not cover*", "*all its options are still in*")
    assert 0 < lab.calls() * CALL <= 0.01


def test_a_failure_stops_no_option_and_loses_no_reply(lab, raced):
    def failing(messages):
        if len(lab.requests) >= 230:
            raise ValueError("Down.")
        return answer(messages)

    with pytest.raises(RecpromptError, match=r"(?s)Down\..*The round of 100 users is not whole"):
        race(lab, study_of(lab, models=[lab.model(call=failing)]))
    assert users(race(lab, study_of(lab))) == users(raced.result)
    assert lab.calls() == raced.bought


def test_a_cheap_option_stays_in_unless_its_price_is_unknown(tmp_path):
    def said(price):
        lab = Lab(tmp_path / str(price))
        models = [lab.model("small", answer, price=price), lab.model("large", answer, price=(9, 9))]
        kept = {(p50, "small"), (p81, "large")}
        study = study_of(lab, p50, p81, models=models, margin=0.7, problems=100)
        return text(race(lab, study, only=lambda cell: (cell.prompt, cell.model.name) in kept))

    assert "Cheapest within a margin of 0.7: p50 on small" in said((1, 2))
    unpriced = said(None)
    assert re.search(r"p50 on small stopped 0.\d+ behind p81 on large 50", unpriced)
    assert "It saved 100 of the grid's 200 rankings. A cost is unknown" in unpriced
    assert "Cheapest" not in unpriced


def test_a_ranker_runs_once_for_each_problem_and_a_small_dataset_waits_its_turn(lab):
    asked = []

    @ranker
    def mine(problem):
        asked.append(problem.user)
        return [item["id"] for item in problem.candidates]

    datasets = [dataset(149), dataset([problem(900)], "tiny")]
    result = race(lab, study_of(lab, as_given, mine, datasets=datasets, models=[]))
    assert users(result) == {"as_given": 150, "mine": 150}
    assert len(asked) == 150


def test_repeats_and_many_problems_stay_with_their_user(lab):
    problems = [problem(n) | {"id": f"r{n}", "user": f"u{n % 70}"} for n in range(140)]
    result = race(lab, study_of(lab, p10, p81, problems=problems, repeats=2))
    assert users(result) == {"p10": 50, "p81": 50}
    assert set(Counter(row.user for row in rows(result, "p10")).values()) == {4}
    assert "It saved 160 of the grid's 560 rankings" in text(result)


def test_a_study_too_small_to_race_says_so(lab):
    result = race(lab, study_of(lab, p10, p81, problems=20))
    assert "With only 20 users, the race had one round" in text(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"record": "none"}, r'Nothing is recorded(?s:.*)study.race\(record="new_episodes"\)$'),
        ({"record": "rewrite"}, "a race only adds to cassettes"),
        ({"budget": -1}, "budget= is an amount in USD"),
        ({"budget": 1}, "budget= cannot hold for 'sim'"),
        ({"only": lambda cell: cell.prompt is p10}, "two options or more"),
        ({"only": lambda cell: cell.prompt is p10 or cell.dataset.name == "d"}, "left out of 'e'"),
    ],
)
def test_a_race_that_cannot_run_buys_nothing(lab, options, message):
    study = study_of(lab, price=None, datasets=[dataset(5), dataset(5, "e")])
    with pytest.raises(RecpromptError, match=message):
        race(lab, study, **options)
    assert lab.calls() == 0
