"""Logged requests, graded answers, and a prompt or ranker as it behaves in production."""

import math
from collections import Counter

import pytest
from lab import dataset, rows
from project import problem

from pytest_recprompt import Reply, metric, parse_ids, parse_numbers, prompt, ranker
from pytest_recprompt.prompts import baseline
from pytest_recprompt.rankers import as_given


def request(name, user, relevant, **more):
    candidates = [{"id": item, "title": item.upper(), "brand": item < "c"} for item in "abcd"]
    history = [{"id": "h", "title": name}]
    fields = {"history": history, "candidates": candidates, "relevant": relevant}
    return {"id": name, "user": user, **fields, **more}


LOG = [
    request("r1", "u1", {"b": 3, "a": 1, "unshown": 2}, segments={"country": "JP"}),
    request("r2", "u1", ["d"]),
    request("r3", "u2", ["a"]),
    request("r4", "u2", []),
    request("r5", "u3", ["unshown"]),
]


def saying(lab, *replies):
    script = iter(replies)
    return [lab.model(call=lambda said: next(script, replies[-1]), concurrency=1)]


def test_rows_and_means_of_a_graded_log(lab):
    metrics = ["NDCG@2", "mrr", "recall@4"]
    [cell] = lab.run(lab.study(as_given, problems=LOG, metrics=metrics)).cells
    ndcg = (1 + 3 / math.log2(3)) / (3 + 2 / math.log2(3))
    first, *_, last = cell.rows
    assert (first.rank, first.positive, first.segments) == (1, None, {"country": "JP"})
    assert first.grades == ((1, 1), (2, 3), (None, 2))
    assert first.scores == pytest.approx({"ndcg@2": ndcg, "mrr": 1, "recall@4": 2 / 3})
    assert (last.id, last.rank, last.positive, last.ndcg) == ("r5", None, None, 0)
    assert (cell.users, cell.problems) == (3, 4)
    assert cell.scores["mrr"] == pytest.approx(((1 + 1 / 4) / 2 + 1 + 0) / 3)
    assert cell.scores_by_problem["mrr"] == pytest.approx((1 + 1 / 4 + 1 + 0) / 4)


def test_a_problem_with_nothing_relevant_is_counted_and_never_sent(lab):
    result = lab.record(lab.study(baseline, problems=LOG, models=saying(lab, "[1]")))
    assert (lab.calls(), "1 problem" in str(result)) == (4, True)
    assert "no problem has a relevant item" in lab.error(lab.study(as_given, problems=LOG[3:4]))


def test_a_new_metric_needs_no_new_call_and_only_it_sees_the_answer(lab):
    @prompt
    def blind(chat):
        assert chat.problem.relevant is None

    @metric
    def top_grade(ranking, problem):
        problem.candidates.clear()
        return problem.relevant.get(ranking[0]["id"], 0)

    lab.record(lab.study(blind, problems=LOG, models=saying(lab, "[2]")))
    result = lab.run(lab.study(blind, problems=LOG, metrics=[top_grade, "map"]))
    assert [row.scores["top_grade"] for row in rows(result)] == [3, 0, 0, 0]
    # At random, u1 gets (4/4 + 1/4) / 2, u2 gets 1/4, and u3 nothing.
    assert f"(chance) {(5 / 8 + 1 / 4) / 3:.3f}" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda ranking, problem: ranking[0]["price"], "KeyError: 'price'"),
        (lambda ranking, problem: math.nan, "It returned nan"),
        (lambda ranking, problem: "1", "It returned '1'"),
    ],
)
def test_a_mistake_in_a_metric_is_named_before_any_call(lab, function, said):
    study = lab.study(baseline, problems=LOG, metrics=[metric(function)])
    error = lab.error(study, record="new_episodes")
    assert (f"Metric '<lambda>' failed on problem 'r1': {said}" in error, lab.calls()) == (True, 0)


@pytest.mark.parametrize(
    ("reply", "ranking", "ranked", "unknown"),
    [
        ('["c", "b"]', [3, 2, 1, 4], 2, 0),
        ("Sorry.", [1, 2, 3, 4], 0, 0),
        ('["x", "d"]', [4, 1, 2, 3], 1, 1),
    ],
)
def test_one_attempt_and_the_given_order(lab, reply, ranking, ranked, unknown):
    production = prompt(baseline, parse=parse_ids, attempts=1, fallback="given")
    study = lab.study(production, problems=LOG[:1], models=saying(lab, reply))
    for run in (lab.record, lab.run):
        [row] = rows(run(study))
        assert (row.ranking, row.ranked, row.unknown_ids) == (ranking, ranked, unknown)
    assert lab.calls() == 1


@pytest.mark.parametrize("first", [1, 5])
def test_more_attempts_go_on_from_those_that_are_recorded(lab, first):
    def study(attempts, reply):
        return lab.study(prompt(baseline, attempts=attempts), problems=1, models=saying(lab, reply))

    lab.record(study(first, "No."))
    [row] = rows(lab.record(study(7, "[1]")))
    assert (row.attempts, row.ranked, lab.calls()) == (first + 1, 1, first + 1)
    assert [(row.attempts, row.ranked) for row in rows(lab.run(study(1, "")))] == [(1, 0)]


def test_a_rankers_made_up_ids_are_dropped_counted_and_warned_of(lab):
    @ranker(fallback="given")
    def inventive(problem):
        return ["zz", None] + ["c"] * (problem.id != "r1")

    result = lab.run(lab.study(inventive, problems=LOG))
    assert [(row.ranking, row.unknown_ids) for row in rows(result)[:2]] == [
        ([1, 2, 3, 4], 2),
        ([3, 1, 2, 4], 2),
    ]
    assert "unknown_ids" in str(result)
    quiet = lab.run(lab.study(inventive, problems=LOG, silence=["unknown_ids"]))
    assert "unknown_ids" not in str(quiet)


def test_an_id_may_come_back_as_a_number(lab):
    row = problem(1) | {"candidates": [{"id": str(n), "title": "x"} for n in (7, 8)], "positive": 8}
    assert rows(lab.run(lab.study(ranker(lambda problem: [8]), problems=[row])))[0].rank == 1


def test_a_parser_that_never_returns_an_id_stops_early(lab):
    numbers = prompt(baseline, parse=lambda reply, problem: [1, 2], attempts=1)
    study = lab.study(numbers, problems=100, models=saying(lab, "[1, 2]"))
    assert "The parser returned 1, which is not" in lab.error(study, record="new_episodes")
    assert lab.calls() == 20


def test_a_prompt_that_ranks_by_itself_shows_its_unreadable_and_cut_off_replies(lab):
    @prompt
    def vote(chat):
        replies = [chat.fork().ask(chat.closing) for _ in range(5)]
        tops = Counter(item for one in replies for item in parse_numbers(one, chat.problem)[:1])
        return [item for item, _ in tops.most_common()]

    cut = Reply("Let me think about", finish_reason="length")
    models = saying(lab, *["No idea.", cut, "No idea.", "[2, 1]", "[2]"] * 20)
    result = lab.record(lab.study(vote, datasets=[dataset(20)], models=models))
    assert {(row.ranked, row.unreadable, row.cut_off) for row in rows(result)} == {(1, 3, 1)}
    assert "unreadable" in str(result)
