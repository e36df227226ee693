"""Replaying and recording after a parser has changed, with simulated models."""

import pytest
from lab import rows
from project import problem

from pytest_recprompt import Reply, prompt
from pytest_recprompt.llm.model import REFUSAL
from pytest_recprompt.prompts import baseline, shuffled

STRATEGIES = {"closing": lambda base: base, "chat.rank": lambda base: shuffled(base, times=1)}


@pytest.fixture(params=STRATEGIES)
def study(lab, request):
    """Return a study of one problem, whose parser reads one word and whose model says these."""

    def make(readable, *replies, attempts=5):
        def parse(reply, problem):
            return ["c1"] if reply == readable else []

        remaining = iter(replies)
        option = STRATEGIES[request.param](prompt(baseline, parse=parse, attempts=attempts))
        model = lab.model(call=lambda messages: next(remaining))
        return lab.study(option, problems=[problem(1)], models=[model])

    return make


def outcome(result):
    [row] = rows(result)
    return row.ranked, row.attempts


@pytest.mark.parametrize(("read_at", "attempts"), [(1, 5), (3, 5), (5, 5), (5, 7)])
def test_a_reply_that_is_no_longer_read_is_a_failure_and_needs_no_call(
    lab, study, read_at, attempts
):
    lab.record(study("old", *["no"] * (read_at - 1), "old", attempts=attempts))
    assert lab.calls() == read_at
    changed = study("new", "new", attempts=attempts)
    assert outcome(lab.run(changed)) == outcome(lab.record(changed)) == (0, read_at)
    assert lab.calls() == 0


def test_a_reply_that_is_now_read_is_scored_and_its_retries_still_count(lab, study):
    lab.record(study("old", "new", "no", "old"))
    assert lab.calls() == 3
    assert outcome(lab.run(study("new"))) == outcome(lab.record(study("new"))) == (1, 3)
    assert lab.calls() == 0


def test_a_reply_that_is_now_read_stands_though_its_retry_was_refused(lab, study):
    refusal = Reply("", 1, 1, finish_reason=REFUSAL)
    assert outcome(lab.record(study("old", "new", refusal))) == (0, 2)
    assert outcome(lab.run(study("new"))) == (1, 2)


def test_an_interrupted_recording_is_still_an_error_and_resumes(lab, study):
    lab.error(study("old", "no", "no"), record="new_episodes")
    assert lab.calls() == 2
    assert "lacks calls" in lab.error(study("new"))
    assert outcome(lab.record(study("new", "new"))) == (1, 3)
    assert lab.calls() == 1


def test_an_interrupted_recording_is_complete_if_its_reply_is_now_read(lab, study):
    lab.error(study("old", "new"), record="new_episodes")
    assert outcome(lab.run(study("new"))) == (1, 1)
