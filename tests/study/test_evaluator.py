"""The Evaluator, as a race or a search holds it: rounds on some users, under one budget."""

from collections import Counter

import pytest
from simulated import right, wrong

from pytest_recprompt import Cell, RecpromptError, metric, prompt, ranker
from pytest_recprompt.files import encode_json
from pytest_recprompt.study.conclusion import CellOutput
from pytest_recprompt.study.evaluator import Evaluator

USERS = [f"u{number:03}" for number in range(20)]


def test_rounds_share_one_budget_and_buy_no_call_twice(lab):
    design = lab.study(right, models=[lab.model(concurrency=1)])._design
    [(cell, job)] = [(design.cells[name], job) for name, job in design.jobs.items()]
    other = design.job_for(Cell(wrong, cell.model, cell.dataset))
    evaluator = Evaluator(lab.path, "new_episodes", budget=12.5 * 0.00102)
    for size in (4, 10):
        passes, errors, _ = evaluator.run([evaluator.part(job, USERS[:size])])
        assert ([row.user for row in passes[job.id].rows], errors) == (USERS[:size], {})
    assert lab.calls() == 10
    passes, errors, _ = evaluator.run([evaluator.part(other, USERS[10:])])
    assert (passes, evaluator.is_over_budget(errors[other.id]), lab.calls()) == ({}, True, 2)


def test_a_ranker_runs_once_for_each_problem_over_all_rounds(lab):
    runs = Counter()

    @ranker
    def mine(problem):
        runs[problem.user] += 1
        return ["c1"]

    [job], evaluator = lab.study(mine)._design.jobs.values(), Evaluator(lab.path)
    for size in (4, 10):
        evaluator.output(evaluator.run([evaluator.part(job, USERS[:size])]).passes[job.id])
    assert runs == dict.fromkeys(USERS[:10], 1)


def test_an_output_does_not_run_the_baseline_again_even_if_that_failed(lab):
    runs = Counter()

    @prompt
    def old(chat):
        runs[chat.problem.user] += 1

    lab.record(lab.study(right))
    first, second = lab.study(right, old, baseline=old)._design.jobs.values()
    evaluator = Evaluator(lab.path)
    assert first.id.prompt == "old"
    with pytest.raises(RecpromptError, match="Nothing is recorded"):
        evaluator.run_cell(first, "none")
    assert len(evaluator.output(evaluator.run_cell(second, "none")).rows) == 20
    assert runs == dict.fromkeys(USERS, 1)


def test_rows_from_a_worker_share_their_equal_values_and_lose_nothing(lab):
    @metric
    def zero(ranking, problem):
        return -0.0 if problem.user == USERS[0] else 0.0

    [job] = lab.study(right, metrics=["ndcg", zero])._design.jobs.values()
    evaluator = Evaluator(lab.path, "new_episodes")
    sent = encode_json(evaluator.output(evaluator.run_cell(job, "new_episodes")))
    output = CellOutput.decoded(sent.decode())
    assert encode_json(output) == sent
    first, second, third, *_ = output.rows
    assert first.scores is not second.scores
    assert second.scores is third.scores
    assert first.dataset is second.dataset
