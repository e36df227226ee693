"""Changes that look harmless only if unlike things are compared. The rankers are simulated."""

import json
import shutil
from pathlib import Path

import pytest
from project import problem

from pytest_recprompt import Dataset, Study, ranker
from pytest_recprompt.rankers import as_given

FORMAT_2 = Path(__file__).parents[1] / "scores/format_2"
MINE = """
@ranker(fallback={fallback!r})
def mine(problem):
    number = int(problem.user[1:])
    shown = [item["id"] for item in problem.candidates]
    [liked] = [item["id"] for item in problem.candidates if item["title"] == "Liked"]
    others = [item for item in shown if item != liked]

    def at(place):
        return [*others[: place - 1], liked, *others[place - 1 :]]

    return {ranking}

@metric
def found(ranking, problem):
    return float(any(item["id"] in problem.relevant for item in ranking[:{cutoff}]))
"""
HOLDS = "test_gate = study.expect(mine).no_worse_than(ACCEPTED, margin=0.1)"


def retrieved(number):
    """A problem whose retriever put the relevant item first."""
    return problem(0) | {"user": f"u{number:03}"}


@pytest.fixture
def judge(project):
    """Run a ranker that returns this expression, and give the gate's verdict and message."""

    def run(ranking, *options, gate=HOLDS, cutoff=3, fallback="random", **arguments):
        before = MINE.format(ranking=ranking, cutoff=cutoff, fallback=fallback)
        project.study(gate, before=before, **{"prompts": "[mine]"} | arguments)
        project.record(*options)
        [judged] = project.report()["gates"]
        assert (judged["outcome"] == "passed") == (judged["verdict"] == "pass")
        return judged["verdict"], judged["message"]

    project.dataset("d", map(retrieved, range(60)))
    return run


def test_dropping_shuffled_repeats_hides_no_loss(judge):
    judge("shown", "--recprompt-accept", repeats=3, shuffle=True)
    for settings in ({}, {"repeats": 3}):
        verdict, message = judge("[shown[1], shown[0], *shown[2:]]", **settings)
        assert verdict == "fail"
        assert "difference -0.369" in message
        assert "only the repeats asked alike are compared" in message
    assert "unchanged" in judge("shown", repeats=2, shuffle=True)[1]


def test_adding_shuffled_repeats_is_no_loss_but_accepted_ones_are_judged(judge):
    judge("shown", "--recprompt-accept", repeats=2)
    assert judge("shown", repeats=2, shuffle=True)[0] == "pass"
    judge("at(1)", "--recprompt-accept", repeats=2, shuffle=True)
    assert judge("shown", repeats=2, shuffle=True)[0] == "fail"


def test_a_widened_metric_hides_no_loss(project, judge):
    judge("at(1)", "--recprompt-accept", metrics="[found]")
    assert judge("at(2)", metrics="[found]")[0] == "pass"
    lenient = HOLDS.replace("0.1", "0.1, allow_inconclusive=True")
    verdict, message = judge("at(4)", "-n2", metrics="[found]", cutoff=4, gate=lenient)
    assert (verdict, "'found' now gives other scores" in message) == ("inconclusive", True)

    # Every problem is edited and as many are added, so that each has fewer random rankings.
    project.dataset("d", [retrieved(number) | {"context": "new"} for number in range(120)])
    assert judge("at(2)", metrics="[found]")[0] == "pass"
    assert judge("at(4)", metrics="[found]", cutoff=4)[0] == "inconclusive"


def test_failing_into_a_good_fallback_is_no_gain(judge):
    judge("at(1 + number % 2)", "--recprompt-accept", fallback="given")
    verdict, message = judge("[]", fallback="given")
    assert (verdict, "ranked nothing on 100%" in message) == ("inconclusive", True)
    verdict, message = judge("at(1) if number % 3 == 0 else []", fallback="given")
    assert (verdict, "on 67% of the problems, against 0%" in message) == ("inconclusive", True)
    assert judge("[]", "--recprompt-accept", fallback="given")[0] == "inconclusive"


@pytest.mark.parametrize("left_to_fallback", ["[]", "others[:1]"], ids=["failed", "partial"])
def test_the_fallbacks_gains_hide_no_loss_of_the_model(judge, left_to_fallback):
    judge("at(2) if number % 2 else at(9)", "--recprompt-accept", fallback="given")
    verdict, message = judge(f"at(3) if number % 2 else {left_to_fallback}", fallback="given")
    assert verdict == "inconclusive"
    assert "holds only through the fallback's order" in message


def test_what_the_model_earns_counts_beside_its_failures(lab):
    def simulated(name, ranks):
        def rank(problem):
            ids = sorted(problem.candidates, key=lambda item: item["title"] != "Liked")
            return ranks(int(problem.user[1:]), [item["id"] for item in ids])

        rank.__name__ = name
        return ranker(rank, fallback="given")

    seldom = simulated("seldom", lambda number, ids: ids if number % 3 == 0 else [])
    half = simulated("half", lambda number, ids: ids[::-1] if number % 10 > 4 else [])
    wrong = simulated("wrong", lambda number, ids: ids[::-1])
    study = lab.study(seldom, half, wrong, as_given, problems=60)
    result = lab.run(study)
    assert result.judge(study.expect(seldom).beats(as_given)).verdict == "pass"
    for gate in study.expect(half).beats(wrong), study.expect(wrong).loses_to(half):
        assert "holds only through the fallback's order" in result.judge(gate).message


@pytest.mark.parametrize(
    ("edits", "gate", "verdict", "sentence"),
    [
        ({}, "test_found", "pass", "is unchanged"),
        ({"Be right.": "Be right. Please."}, "test_holds", "pass", "is no worse"),
        ({"Be right.": "Be wrong."}, "test_holds", "fail", "is worse"),
        ({"Be right.": "Be wrong.", "[:2]": "[:10]"}, "test_found", "inconclusive", "same metric"),
        ({"    repeats=2,\n    shuffle=True,\n": ""}, "test_baseline", "pass", "is unchanged"),
    ],
    ids=["unchanged", "harmless", "worse", "widened", "no repeats"],
)
def test_scores_accepted_in_format_2(project, edits, gate, verdict, sentence):
    source = (FORMAT_2 / "study.txt").read_text()
    for old, new in edits.items():
        source = source.replace(old, new)
    (project.path / "test_s.py").write_text(source)
    (project.path / "cassettes/s").mkdir(parents=True)
    shutil.copy(FORMAT_2 / "accepted.json", project.path / "cassettes/s")
    project.dataset("d", 12)
    project.record("-k", gate)
    [judged] = project.report()["gates"]
    assert (judged["verdict"], sentence in judged["message"]) == (verdict, True)


def test_repeats_that_may_have_been_shuffled_decide_no_gate(project, judge):
    judge("shown", "--recprompt-accept", repeats=3, shuffle=True)
    stored = json.loads((path := project.path / "cassettes/s/accepted.json").read_bytes())
    del stored["cells"][0]["conditions"]  # as older releases wrote it
    path.write_text(json.dumps(stored))
    verdict, message = judge("[shown[1], shown[0], *shown[2:]]", repeats=3)
    assert (verdict, "whether the later ones were shuffled" in message) == ("inconclusive", True)


def test_a_rare_ruin_passes_at_most_one_time_in_twenty(tmp_path):
    # If 5% of users fall from 1 to 0, a sample of 76 has at most one of them 10.1% of the time,
    # and none of them 2.0% of the time.
    @ranker
    def ruins_one(problem):
        ids = [item["id"] for item in problem.candidates]
        return ids[::-1] if problem.user == "u000" else ids

    for first, verdict in ((0, "inconclusive"), (1, "pass")):
        dataset = Dataset("d", map(retrieved, range(first, first + 76)))
        other = ranker(lambda problem: ["c0", "c9"])
        study = Study("s", prompts=[other, ruins_one], datasets=[dataset])
        gate = study.expect(ruins_one).no_worse_than(other, margin=0.05)
        assert study.run(root=tmp_path).judge(gate).verdict == verdict
