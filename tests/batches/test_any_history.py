"""However runs are stopped, resumed and mixed, each keeps to its budget and no call is paid twice.

Hypothesis draws the histories. They go through `study.run()` to a simulated provider.
"""

import itertools
from collections import Counter

import pytest
from batch_fixtures import api, both_protocols, left_files  # noqa: F401
from batch_server import UNFINISHED, BatchServer, reply_of_length, text_of
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from lab import Lab, rows
from loopback import failure

from pytest_recprompt import RecpromptError
from pytest_recprompt.engine.batching import rounds
from pytest_recprompt.prompts import baseline, rephrase

# ruff: noqa: F811

MAX_TOKENS, USD_PER_TOKEN = 400, 0.001
CALLS_PER_PROBLEM = 3  # one for the Baseline, and two for Rephrase

# In units of one ordinary call's cost. A batched call costs half a unit.
budgets = st.sampled_from([1.2, 2.7, 0.6, 4.4, 0, 1000])
mishaps = st.sampled_from([None, "answer lost", "request lost", "expiry", "outage"])


class Recordings(RuleBasedStateMachine):
    def __init__(self, lab, provider):
        super().__init__()
        self.lab, self.server, self.problems = lab, BatchServer(provider).__enter__(), 2

    @initialize(
        tokens=st.sampled_from([MAX_TOKENS, 30, MAX_TOKENS]), budget=budgets, mishap=mishaps
    )
    def leave_a_batch_pending(self, tokens, budget, mishap):
        """Replies are longer than the plan's guess of 40 tokens, or shorter."""
        self.reply = reply_of_length(self.server.provider, tokens, read=100)
        self.unit = tokens * USD_PER_TOKEN
        self.record_in_batches(budget, 0, mishap, more=False)

    @rule(
        budget=budgets, waits=st.sampled_from([0, 1, 3, None]), mishap=mishaps, more=st.booleans()
    )
    def record_in_batches(self, budget, waits, mishap, more):
        """Run until Ctrl-C comes after so many waits, or else to the end."""
        self.problems += more
        uncollected = sum(
            sum(reply != UNFINISHED for reply in batch.replies.values())
            for batch in self.server.batches
            if batch.polls <= self.server.polls
        )
        if bought := self.run(budget, waits, mishap, batch=True):
            assert (uncollected + bought) / 2 <= budget

    @rule(budget=budgets)
    def record_ordinarily(self, budget):
        # A run's first call is reserved at a guess, and may alone be over the budget.
        assert self.run(budget, record="new_episodes") <= max(budget, 1)

    @invariant()
    def no_call_is_paid_twice(self):
        assert set(Counter(map(text_of, self.server.billed)).values()) <= {1}

    def teardown(self):
        """One more run finishes the study, and has then paid for each call exactly once."""
        try:
            self.run(1000, batch=True)
            assert [row.ranked for row in rows(self.lab.run(self.study()))] == [
                3
            ] * 2 * self.problems
            assert len(self.server.billed) == CALLS_PER_PROBLEM * self.problems
            assert (left_files(self.lab), self.server.uploads) == ([], [])
        finally:
            self.server.__exit__()

    def study(self):
        model = self.server.model(price=(0, 1e6 * USD_PER_TOKEN), max_tokens=MAX_TOKENS)
        return self.lab.study(baseline, rephrase, problems=self.problems, models=[model])

    def run(self, budget, waits=None, mishap=None, **how):
        """Return how many calls the provider billed during the run."""
        before, waited = len(self.server.billed), itertools.count()
        self.arrange(mishap)

        def wait(seconds):
            if next(waited) == waits:
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rounds, "sleep", wait)
            try:
                self.lab.run(self.study(), budget=budget * self.unit, **how)
            except KeyboardInterrupt:
                pass
            except RecpromptError as error:
                if not any(cause in str(error) for cause in ("the budget", "A pending batch")):
                    raise
        return len(self.server.billed) - before

    def arrange(self, mishap):
        """Make the mishap befall the next batch, or the next poll."""
        server, steps, answers = self.server, Counter(), itertools.count()

        def around(step, serve):
            steps[step] += 1
            if (step, steps[step]) == ("create", 1) and mishap in ("answer lost", "request lost"):
                return mishap == "answer lost" and serve() and None
            if (step, steps[step], mishap) == ("poll", 1, "outage"):
                return failure(500, "Down.")[:2]
            return serve()

        def answer(body):
            is_expiring = mishap == "expiry" and steps["create"] == 1
            return UNFINISHED if is_expiring and next(answers) % 2 else self.reply

        server.around, server.answer = around, answer
        server.ending = "expired" if mishap == "expiry" else "completed"


@both_protocols
def test_any_history_of_runs(lab, api):
    folders = (lab.path / str(number) for number in itertools.count())
    run_state_machine_as_test(
        lambda: Recordings(Lab(next(folders)), api.provider),
        settings=settings(max_examples=10, stateful_step_count=4, phases=[Phase.generate]),
    )
