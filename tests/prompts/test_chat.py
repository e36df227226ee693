"""The chat as users' prompts see it, and how their answers are scored."""

import dataclasses
import re
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import PROBLEM, requests_of, rows_of

from pytest_recprompt import Dataset, RecpromptError, parse_titles, prompt
from pytest_recprompt.prompts import (
    baseline,
    emotion,
    mock,
    rephrase,
    reuse_item,
    self_consistency,
    self_refine,
    shuffled,
)
from pytest_recprompt.prompts.phrases import print_numbered


def run(prompt, reply, problems=None):
    """The rows of a simulated model that always gives this reply."""
    first = {"user": "u1", "history": PROBLEM.history, "candidates": PROBLEM.candidates}
    dataset = Dataset("d", problems or [first | {"positive": "b2"}])
    return rows_of(prompt, dataset, reply)


def case(user, positive, size=10):
    candidates = [{"id": f"c{number}", "title": "x"} for number in range(size)]
    return {"user": user, "history": [], "candidates": candidates, "positive": f"c{positive - 1}"}


def texts(prompt):
    return [[message["content"] for message in request] for request in requests_of(prompt)]


@prompt
def own_words(chat):
    chat.system, chat.opening, chat.closing = None, "{Open}", "Close %s"


def test_a_team_can_use_none_of_the_papers_text():
    assert texts(own_words) == [["{Open}\n\nClose %s"]]
    asks = prompt(lambda chat: chat.ask("Ask") and None)
    assert texts(own_words >> asks)[-1] == ["{Open}\n\nAsk", "reply 1", "Close %s"]


def test_worked_examples_can_come_before_the_problem():
    @prompt
    def with_example(chat):
        chat.opening, chat.closing = "", f"{chat.opening}\n\n{chat.closing}"
        chat.ask("Example", reply="[2, 1]")

    [[system, request]] = texts(baseline)
    assert texts(with_example) == [[system, "Example", "[2, 1]", request]]
    second_only = prompt(lambda chat: with_example(chat) or chat.rank(chat.problem.candidates[1:]))
    assert [(row.ranked, row.ranking[0]) for row in run(second_only, "[1]")] == [(1, 2)]


def test_forks_are_independent():
    @prompt
    def forks(chat):
        own_words(chat)
        chat.ask("Both")
        fork = chat.fork()
        fork.ask("Fork")
        fork.closing = "Other"
        fork.problem.history.clear()
        assert len(chat.problem.history) == 2

    assert texts(forks)[1:] == [
        ["{Open}\n\nBoth", "reply 1", "Fork"],
        ["{Open}\n\nBoth", "reply 1", "Close %s"],
    ]


def test_a_prompt_sees_no_positive_and_cannot_change_the_dataset():
    @prompt
    def meddles(chat):
        assert not hasattr(chat.problem, "positive")
        chat.problem.candidates.reverse()
        chat.problem.history[0]["meta"]["x"] = 2

    assert run(meddles, "[2]")[0].rank == 1
    assert (PROBLEM.candidates[0]["id"], PROBLEM.history[0]["meta"]) == ("b9", {"x": 1})


def test_answers_count_the_candidates_as_they_were_shown():
    reverses = prompt(lambda chat: chat.show(candidates=chat.problem.candidates[::-1]))
    assert "{1: {'title': 'Alien'}, 2: {'title': 'Emma'}}" in texts(reverses)[0][1]
    assert run(reverses, "[1, 2]")[0].ranking == [2, 1]
    assert run(self_consistency(reverses), "[1, 2]")[0].ranking == [2, 1]


def test_combinations():
    assert texts(emotion >> rephrase) == texts(rephrase >> emotion)
    assert (rephrase >> mock).named("x").name == "x"
    # A prompt with no answer of its own is asked for one first.
    assert texts(self_refine(own_words))[0] == ["{Open}\n\nClose %s"]
    assert texts(self_consistency(own_words, samples=3))[-1] == [
        "{Open}",
        "We asked the monitors and got the following answers:\n# Collected answers:\n"
        "{1: 'reply 1', 2: 'reply 2', 3: 'reply 3'}",
        "Close %s",
    ]
    assert len(texts(self_refine(mock))) == 3
    by_title = prompt(parse=parse_titles)(own_words)
    for combined in (by_title >> rephrase, rephrase >> by_title, self_refine(by_title)):
        assert run(combined, "I say Alien")[0].ranked == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (1, "given")),
        ({"attempts": 5}, (5, "given")),
        ({"attempts": 2}, (2, "given")),
        ({"fallback": "random"}, (1, "random")),
    ],
)
def test_an_option_written_on_the_second_prompt_holds_even_at_its_default(options, expected):
    first, second = prompt(rephrase, attempts=1, fallback="given"), prompt(mock, **options)
    for later in (
        second,
        second.named("x"),
        self_refine(second),
        second >> emotion,
        shuffled(second),
    ):
        combined = first >> later
        assert (combined.attempts, combined.fallback) == expected
    assert run(first >> second, "No.")[0].attempts == expected[0]


def test_an_empty_history():
    [request] = requests_of(reuse_item, dataclasses.replace(PROBLEM, history=[]))
    assert "# Observation:\n{}\n" in request[1]["content"]


@pytest.mark.parametrize(("ids", "ranked"), [(["b2", "b2", "b9"], 2), (("b2",), 1), ([], 0)])
def test_a_prompt_that_ranks_by_itself_is_not_asked_again(ids, ranked):
    [row] = run(prompt(lambda chat: ids), "[1, 2]")
    assert (row.ranked, row.input_tokens, row.cost) == (ranked, 0, 0)
    assert row.rank == 1 or not ranked


@pytest.mark.parametrize(
    ("conduct", "message"),
    [
        (lambda chat: [2, 1], "returned 2, which is not a candidate's id. Return ids such as 'b9'"),
        (lambda chat: chat.problem.candidates, "which is not a candidate's id"),
        (lambda chat: chat.ask("Rank."), "The prompt returned a str"),
        (lambda chat: {"b2", "b9"}, "The prompt returned a set"),
        (lambda chat: setattr(chat, "sytem", "x"), "chat.sytem cannot be set"),
        (lambda chat: setattr(chat, "closing", ["x"]), "chat.closing must be a string"),
        (lambda chat: chat.ask(None), "must be a string, not NoneType"),
        (prompt(lambda chat: ["b2"]) >> rephrase, "returns a ranking, so no turn can follow it"),
    ],
)
def test_a_prompts_mistakes(conduct, message):
    with pytest.raises(RecpromptError, match="on user 'u1'.*" + re.escape(message)):
        run(prompt(conduct), "[1]")


@settings(max_examples=50)
@given(st.text() | st.lists(st.integers(-1, 120)).map(str), st.integers(2, 100), st.data())
def test_the_result_is_always_a_permutation(reply, size, data):
    positive = data.draw(st.integers(1, size))
    [row] = run(baseline, reply, [case("u", positive, size)])
    assert sorted(row.ranking) == list(range(1, size + 1))
    assert row.ranking[row.rank - 1] == positive


@settings(max_examples=20)
@given(st.text(), st.sampled_from(["", "[]", "[101, 102]", "No."]))
def test_a_failure_scores_chance_over_the_places_of_the_positive(user, reply):
    rows = [run(baseline, reply, [case(f"u{user}", place)])[0] for place in range(1, 11)]
    assert fmean(row.ndcg for row in rows) == pytest.approx(0.2131, abs=1e-4)
    assert fmean(row.hit for row in rows) == pytest.approx(0.3)


@pytest.mark.parametrize("positive", range(1, 11))
def test_a_failure_scores_chance_wherever_the_positive_sits(positive):
    cases = Dataset("d", [case(f"u{user}", positive) for user in range(2000)]).cases
    ranks = [one.shuffle.index(positive) for one in cases]
    assert fmean(rank < 3 for rank in ranks) == pytest.approx(0.3, abs=0.04)  # 4 standard errors


def test_equal_answers_score_equally_under_every_prompt():
    cases = [case(f"u{user}", 7) for user in range(20)]
    ours, theirs = ([row.ranking for row in run(p, "[5]", cases)] for p in (baseline, rephrase))
    assert ours == theirs
    assert {ranking[0] for ranking in ours} == {5}
    assert len(set(map(tuple, ours))) == 20


words = st.text(st.characters(max_codepoint=0x24F) | st.sampled_from("\u2028\u200b\ud800日'\"\\"))


@given(
    st.recursive(
        words | st.none() | st.floats(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
        max_leaves=5,
    )
)
def test_items_print_as_python_dicts(value):
    assert print_numbered([value]) == repr({1: value})


def test_printing_does_not_depend_on_pythons_unicode_version():
    # Unicode 15 added this emoji: Python 3.11 escapes it, and 3.12 does not.
    assert print_numbered(["\U0001fa77"]) == "{1: '\U0001fa77'}"
