"""The strategies, on a simulated model that knows each item's worth from its title."""

import math
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from lab import rows

from pytest_recprompt import Dataset, Model, RecpromptError, Reply, parse_ids, prompt
from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.data.dataset import read_cases
from pytest_recprompt.engine.prompt_solver import PromptSolver
from pytest_recprompt.engine.solver import Task
from pytest_recprompt.engine.sources import Source
from pytest_recprompt.llm.logprobs import of_options
from pytest_recprompt.prompts import (
    baseline,
    pairwise,
    pointwise,
    self_consistency,
    shuffled,
    sliding_window,
)
from pytest_recprompt.prompts.phrases import Phrases

ALL = [sliding_window(baseline, 4, 2), shuffled(baseline), pointwise, pairwise]


def problem(worths, user="u", **more):
    candidates = [{"id": worth, "title": f"W{worth}", "popularity": 5} for worth in worths]
    history = [{"id": "h", "title": "Dune", "rating": 5}]
    return {"user": user, "history": history, "candidates": candidates, "positive": 0, **more}


def knowing(messages):
    """W0 is the best. Of a pair it leans to the first, whatever the two are."""
    text = messages[-1]["content"]
    worths = [int(worth) for worth in re.findall(r"'W(\d+)'", text)]
    if "Yes or No" in text:
        return Reply("Yes", logprobs={"Yes": -worths[0] / 100, " no": -1})
    if "A or B" in text:
        return Reply("A", logprobs={"A": -0.1, "B": -3 if worths[0] < worths[1] else -2})
    return Reply(str([worths.index(worth) + 1 for worth in sorted(worths)]))


def indifferent(messages):
    return Reply("No idea.", logprobs=dict.fromkeys(["Yes", "No", "A", "B"], -2))


def solve(strategy, worths, call=knowing, **more):
    """The ids that were ranked, and the outcome. Nothing touches the disk."""

    class Simulated(Source):
        def supply(self, request, store):
            reply = call(request.messages)
            logprobs = request.options and of_options(request.model, reply, request.options)
            rest = {"input_tokens": 1, "output_tokens": 1, "latency": 1.0, "price": None}
            made = {"reply": reply.text, "finish_reason": "stop", "logprobs": logprobs}
            store(Call(key=request.key, **made, **rest))

    [case] = read_cases(Dataset("d", [problem(worths, **more)]))
    with PromptSolver(strategy, Model("sim")).running(Simulated(Cassette())) as run:
        outcome = run(Task(case, Phrases(case.problem)))
    assert not outcome.error
    return [worths[number - 1] for number in outcome.ranked], outcome


def mixed(count, seed=0):
    return random.Random(seed).sample(range(count), count)


@pytest.mark.parametrize("count", [1, 2, 3, 7, 16, 25])
def test_a_window_carries_the_best_to_the_top(count):
    for size in 2, 3, 5, 8, 20:
        for step in {1, size // 2, size - 1}:
            for worths in mixed(count, size + step), list(range(count))[::-1]:
                ranked, outcome = solve(sliding_window(baseline, size, step), worths)
                sure = count if count <= size else size - step
                assert (ranked[:sure], sorted(ranked)) == (list(range(sure)), sorted(worths))
                assert len(outcome.calls) == 1 + max(math.ceil((count - size) / step), 0)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 10, 11, 17, 32, 33, 100])
def test_the_others_find_the_right_order_in_the_stated_calls(count):
    worths, right, rounds = mixed(count), list(range(count)), math.ceil(math.log2(count))
    for strategy, calls in (shuffled(baseline, 3), 3), (pointwise, count):
        ranked, outcome = solve(strategy, worths)
        assert (ranked, len(outcome.calls), outcome.latency) == (right, calls, 1)
    ranked, outcome = solve(pairwise, worths)
    assert ranked == right[:10]
    assert len(outcome.calls) <= 2 * (count - 1) + 18 * rounds
    assert outcome.latency <= 10 * rounds


def test_borda_gives_the_unranked_the_mean_of_the_places_left():
    @prompt
    def scripted(chat):
        return next(answers)

    answers = iter([[1, 2, 3, 0], ["2", 2, 99], [], [3, 0]])
    # Their places add up to 4.5, 3.5, 4 and 6, leaving out the failure.
    assert solve(shuffled(scripted, 4), [0, 1, 2, 3])[0] == [2, 3, 1, 0]


@pytest.mark.parametrize("strategy", [shuffled(baseline, 2), pointwise, pairwise])
def test_ties_favour_no_place_and_no_item(strategy):
    def call(messages):
        return Reply("[1]", logprobs=indifferent(messages).logprobs)

    firsts = Counter()
    for user in map(str, range(200)):
        ranked, _ = solve(strategy, [0, 1, 2, 3], call, user=user)
        assert solve(strategy, [3, 1, 0, 2], call, user=user)[0] == ranked
        firsts[ranked[0]] += 1
    assert all(30 <= firsts[worth] <= 70 for worth in range(4))


@pytest.mark.parametrize("strategy", ALL[:2])
def test_unreadable_answers_are_a_failure_and_not_the_given_order(strategy):
    ranked, outcome = solve(strategy, mixed(8), indifferent)
    assert (ranked, outcome.unreadable) == ([], len(outcome.calls))


def test_a_window_ranks_only_what_the_model_did():
    def only_the_best(messages):
        return Reply(re.sub(",.*", "]", knowing(messages).text))

    assert solve(sliding_window(baseline, 4, 2), [5, 4, 3, 2, 1, 0], only_the_best)[0] == [0]


def test_a_prompt_file_and_a_strategy_can_be_wrapped(tmp_path):
    (file := tmp_path / "prod.txt").write_text("{{ candidates | map(attribute='id') | list }}")
    inner = sliding_window(prompt.from_file(file, parse=parse_ids), 4, 2)

    def call(messages):
        ids = sorted(map(int, re.findall(r"\d+", messages[0]["content"])))
        assert len(ids) == 4
        return Reply(str(ids))

    assert shuffled(inner).name == "shuffled_sliding_window_prod"
    assert solve(shuffled(inner), mixed(9), call)[0][:2] == [0, 1]


def test_the_text_and_the_keys_never_change():
    more = {"context": {"query": "thé"}}
    opening = (
        "A user's history, oldest first:\n{1: {'title': 'Dune', 'rating': 5}}\n"
        'The request: {"query": "thé"}\n\n'
    )
    texts = [
        "Answer Yes or No. Would this user like the following item?\n{'title': 'W0'}",
        "Answer A or B. Which item would this user like more?\n"
        "A: {'title': 'W0'}\nB: {'title': 'W1'}",
    ]
    for strategy, text in zip([pointwise, pairwise], texts, strict=True):
        sent = [[m["content"] for m in one] for one, _ in solve(strategy, [0, 1], **more)[1].sent]
        assert ["You recommend items.", opening + text] in sent
    keys = [solve(strategy, [3, 1, 4, 0, 5, 2])[1].calls[-1].key[:8] for strategy in ALL]
    assert keys == ["fdb869d2", "523f1bd6", "871fddf4", "e43029d2"]


def test_they_plan_record_and_replay_with_the_manuals_example(lab):
    page = (Path(__file__).parents[2] / "docs/reference/strategies.md").read_text("utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    problems = [problem(mixed(12, seed), f"u{seed}") for seed in range(2)]
    strategies = [*names["prompts"], names["shortlist"]]
    study = lab.study(*strategies, problems=problems, models=[lab.model(call=knowing)])
    plan, recorded = lab.plan(study), rows(lab.record(study))
    assert plan.calls == pytest.approx(lab.calls(), rel=0.1)
    assert ({row.rank for row in recorded}, rows(lab.run(study))) == ({1}, recorded)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sliding_window(baseline, 10, 10),
        lambda: sliding_window(baseline, step=0),
        lambda: sliding_window(knowing),
        lambda: shuffled(baseline, 0),
        lambda: shuffled(baseline, 2.5),
        lambda: self_consistency(baseline, 0),
        lambda: self_consistency(baseline, 2.5),
        lambda: self_consistency(baseline, "3"),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(RecpromptError):
        make()
