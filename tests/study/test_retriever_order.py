"""Only a dataset can say that its order is a retriever's. The models are simulated."""

import json

import pytest
from lab import dataset
from project import problem
from simulated import wrong

from pytest_recprompt import Dataset, RecpromptError
from pytest_recprompt.prompts import baseline
from pytest_recprompt.rankers import as_given


def problems(first=40, others=0):
    """The positive is candidate 1 in `first` problems, and candidate 5 in the others."""
    places = [0] * first + [4] * others
    return [problem(10 * number + place) for number, place in enumerate(places)]


def with_own_ids(rows):
    return [row | {"id": f"r{number}"} for number, row in enumerate(rows)]


def with_a_stray(rows, relevant):
    stray = problem(999) | {"relevant": relevant}
    del stray["positive"]
    return [*rows, stray]


def kinds(report):
    return [warning["kind"] for warning in report["warnings"]]


def write(path, header, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in [header, *rows]))
    return path


@pytest.mark.parametrize(
    ("rows", "more"),
    [
        (problems(), []),
        (with_a_stray(problems(), []), []),
        (with_a_stray(problems(), ["c0", "c3"]), []),
        (with_a_stray(problems(), ["gone"]), []),
        (with_own_ids(problems()), []),
        (problems(), [as_given]),
    ],
    ids=["plain", "nothing relevant", "two relevant", "no candidate", "own ids", "as_given"],
)
def test_nothing_else_silences_the_warnings_about_positions(lab, rows, more):
    report = lab.report(lab.record(lab.study(baseline, *more, datasets=[dataset(rows)])))
    assert kinds(report)[:2] == ["positives", "same_answer"]
    assert [case["prompt"] for case in report["warnings"][1]["cases"]] == ["baseline"]
    assert report["given_order"] == []


def test_an_answer_that_is_always_the_same_is_not_named_most_accurate(lab):
    study = lab.study(baseline, wrong, datasets=[dataset(with_own_ids(problems()))])
    result = lab.record(study)
    pick = lab.report(result)["answer"]["most_accurate"]
    assert (pick["option"]["prompt"], pick["decided"]) == ("baseline", False)
    assert "Most accurate" not in str(result)
    assert "so its score shows no skill" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("header", "is_ordered"),
    [
        ({"retriever_order": True}, True),
        ({"format": 2, "source": "impressions"}, True),  # as the release of format 2 prepared it
        ({"source": "impressions", "retriever_order": False}, False),
        ({"format": 2}, False),
    ],
)
def test_a_header_says_that_agreeing_with_the_order_is_no_fault(lab, header, is_ordered):
    path = write(lab.path / "d.jsonl", header, problems(30, 5))
    report = lab.report(lab.record(lab.study(baseline, datasets=[path])))
    assert report["given_order"] == (["d"] if is_ordered else [])
    of_clicks = ["position_bias"] if header.get("source") == "impressions" else []
    assert kinds(report) == of_clicks + ([] if is_ordered else ["positives", "same_answer"])


def test_a_dataset_in_memory_says_it_with_an_argument(lab):
    ordered = Dataset("d", problems(30, 10), retriever_order=True)
    report = lab.report(lab.record(lab.study(baseline, datasets=[ordered])))
    assert (report["given_order"], kinds(report)) == (["d"], [])
    with pytest.raises(RecpromptError, match="retriever_order must be True or False, not 'no'"):
        Dataset("d", problems(), retriever_order="no")


def test_adding_the_key_makes_no_recording_or_accepted_score_stale(project):
    project.dataset("d", problems(30, 10))
    project.study("test_holds = study.expect(baseline).no_worse_than(ACCEPTED, margin=0.05)")
    project.record("--recprompt-accept")
    project.dataset("d", [{"retriever_order": True}, *problems(30, 10)])
    assert project.run().ret == 0
    [gate] = project.report()["gates"]
    assert gate["change"]["unchanged"]
    assert not any(gate["problems"].values())
    assert project.report()["given_order"] == ["d"]


def test_the_diff_of_a_prompt_does_not_call_a_request_a_user(lab):
    rows = with_own_ids(problems(2))
    lab.record(lab.study(baseline, problems=rows))
    message = lab.error(lab.study(wrong.named("baseline"), problems=rows))
    assert "The conversation for problem 'r0' changed" in message


@pytest.mark.parametrize(("column", "is_ordered"), [("position", True), ("unused", False)])
def test_prepare_says_so_of_a_log_with_positions(prepare, column, is_ordered):
    log = f"request_id,user_id,timestamp,item_id,clicked,{column}\n"
    log += "r1,u1,1700000000,a,0,1\nr1,u1,1700000000,b,1,2\n"
    items = prepare.write("items.csv", "item_id,title\na,Mug\nb,Pan\n")
    assert prepare.problems(prepare.run("impressions", prepare.write("log.csv", log), items))
    header = json.loads(prepare.out.read_text().splitlines()[0])
    assert (header["format"], header["retriever_order"]) == (3, is_ordered)
