"""Searching for a better prompt: generations of rewrites, and then one test on held-out users."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from pytest_recprompt.analysis import search
from pytest_recprompt.analysis.gates.comparison import Judgement
from pytest_recprompt.analysis.gates.verdicts import judge
from pytest_recprompt.analysis.stats.paired import Floats
from pytest_recprompt.analysis.table import ScoreTable
from pytest_recprompt.data.problem import ItemId, Problem
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import json_line, path_name, read_record, read_text, write_whole
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.editing import Draft
from pytest_recprompt.prompts.prompt import Parser, Prompt, given_name
from pytest_recprompt.render.search import Generation, SearchReport, reach, search_lines
from pytest_recprompt.scores.results import CellId, Result, total_cost
from pytest_recprompt.study.conclusion import search_name
from pytest_recprompt.study.design import Cell, Design
from pytest_recprompt.study.evaluator import Evaluator
from pytest_recprompt.study.writer import Writer
from pytest_recprompt.text import count, listed, usd

_MARGIN = 1.2  # on the estimate of the held-out test's cost


class _OutOfBudgetError(RecpromptError):
    """What is left, beside the money for the held-out test, does not cover a generation."""


class _Stop(msgspec.Struct, kw_only=True):
    """A file that marks where a budget ended a search, so that a replay ends there too."""

    format: int = 1
    budget: float


class Improvement:
    """What a search found. Printed, it shows the verdict, the edit and each generation's best text.

    found = study.improve(prod, writer="gpt-6-luna", record="new_episodes", budget=20)
    if found.verdict == "pass":
        found.save("prompts/prod.yaml")
    """

    def __init__(self, report: SearchReport) -> None:
        judged, test = report.judgement, report.test
        self.verdict = judged.verdict if judged else "fail"
        """Whether the finalist beat the original: "pass", "fail" or "inconclusive"."""
        self.gain = test.difference if test else None
        """The finalist's lead on the held-out users, or None if no rewrite came so far."""
        self.interval = test.interval if test else None
        """The gain's 95% interval. It is also None if every user's score changed alike."""
        self._report = report
        self._draft = report.finalist if self.verdict == "pass" else report.original
        self.prompt = self._draft.prompt
        """The finalist if it passed, and else the original. Both have the original's name."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file of `prompt`. It differs from the original only in the searched text."""
        self._draft.save(Path(path), self._report.original)

    def __repr__(self) -> str:
        return "\n".join(search_lines(self._report, 100))


class Search:
    """One search. Errors name `command` as the way to go on, or else the call in Python."""

    def __init__(
        self,
        design: Design,
        evaluator: Evaluator,
        prompt: Prompt | Ranker,
        writer: Model | str,
        model: Model | str | None,
        holdout: float,
        command: str | None = None,
    ) -> None:
        if evaluator.mode == "rewrite":
            raise design.error('a search only adds recordings: record= is "none" or "new_episodes"')
        if not (isinstance(holdout, float) and 0 < holdout < 1):
            raise design.error(f"holdout= is a share of the users, such as 0.5, not {holdout!r}")
        design.check_known(prompt=design.name_of(prompt), model=given_name(model))
        if isinstance(prompt, Ranker):
            raise design.error(f"{prompt.name!r} is a ranker, and only a prompt file has a text")
        self._design, self._evaluator, self._command = design, evaluator, command
        self._cells = _cells_of(design, prompt, given_name(model))
        # Its cassettes have a folder of their own, which can go once the winner has its cells.
        self._settings = dataclasses.replace(design.settings, study=search_name(design.name))
        self._metric = next(iter(self._settings.metrics))
        self._original = Draft(prompt)
        self._writer = Writer(_as_model(design, writer), self._original, self._settings)
        self._jobs: dict[Draft, list[Job]] = {}
        self._tasks = [
            task
            for job in self._jobs_of(self._original)
            for task in evaluator.datasets.problems(job).tasks
        ]
        users = (task.case.problem.user for task in self._tasks)
        self._searched, self._held_out = search.split_users(users, holdout)
        self._rows: dict[tuple[CellId, str, int], Result] = {}
        """Every row so far, once each: they give the cost, and tell how far the search has come."""
        self._check_users()
        jobs = [*self._jobs_of(self._original), self._writer.job([], 1)]
        evaluator.check_prices(jobs, "--budget" if command else "budget=")

    def run(self, generations: int) -> Improvement:
        if type(generations) is not int or generations < 1:
            raise self._design.error(f"generations= is a whole number from 1, not {generations!r}")
        users, held_out = len(self._searched), len(self._held_out)
        self._evaluator.say(
            f"searching on {count(users, 'user')}, with {held_out:,} more held out. "
            + reach(held_out, self._metric, self._settings.k)
        )
        with self._evaluator.billed():
            best, history = self._evolve(generations)
            searching, self._rows = self._cost(), {}
            judgement = None if best is self._original else self._test(best)
        report = SearchReport(
            option=self._jobs_of(self._original)[0].id.option,
            writer=self._writer.model.name,
            metric=self._metric,
            k=self._settings.k,
            searched=users,
            held_out=held_out,
            generations=history,
            is_cut_short=len(history) < generations,
            original=self._original,
            finalist=best,
            judgement=judgement,
            costs=(searching, self._cost()),
        )
        return Improvement(report)

    def _evolve(self, generations: int) -> tuple[Draft, list[Generation]]:
        """Run the generations that the budget covers, and return the best draft and each one."""
        best, history, evaluator = self._original, list[Generation](), self._evaluator
        folder = evaluator.cassettes / path_name(self._settings.study)
        for number in range(1, generations + 1):
            rows = dict(self._rows)
            state = hashlib.sha256(ascii([row.calls for row in rows.values()]).encode())
            if self._ends_at(stop := folder / f"stopped-{state.hexdigest()[:12]}.json"):
                break
            try:
                best, generation = self._generation(best, number, generations)
            except _OutOfBudgetError:
                if not history:
                    raise
                assert evaluator.budget is not None
                write_whole(stop, [json_line(msgspec.to_builtins(_Stop(budget=evaluator.budget)))])
                evaluator.coordinator.limiter.set_aside(0)
                evaluator.say("the budget covers no further generation.")
                self._rows = rows  # a replay does not see a generation that broke off
                break
            history.append(generation)
        return best, history

    def _ends_at(self, stop: Path) -> bool:
        """Return whether an earlier run's budget ended the search here, and this has no more."""
        if not stop.exists():
            return False
        earlier, budget = read_record(read_text(stop), _Stop, 1, str(stop)), self._evaluator.budget
        if not self._evaluator.is_buying or (budget is not None and budget <= earlier.budget):
            return True
        stop.unlink(missing_ok=True)
        return False

    def _generation(self, parent: Draft, number: int, last: int) -> tuple[Draft, Generation]:
        """Show the writer where the parent goes wrong, and let the rewrites compete with it."""
        title, drawn = f"generation {number} of {last}", search.draw_users(self._searched, number)

        def scores(drafts: Sequence[Draft], users: Sequence[str]) -> list[Floats]:
            news = f"{title}: {count(len(drafts), 'text')} on {count(len(users), 'user')}."
            passes = self._run(self._parts(drafts, users), news).values()
            table = ScoreTable.of([row for done in passes for row in done.rows], self._settings.k)
            options = [self._jobs_of(draft)[0].id.option for draft in drafts]
            return [table.paired([(option, option)], self._metric).new for option in options]

        jobs = self._parts([parent], search.feedback_users(drawn))
        self._set_money_aside(parent, jobs)
        passes = self._run(jobs, f"{title}: looking for problems that go badly.")
        requests = self._writer.requests(parent, passes.values(), number)
        job = self._writer.job(requests, number)
        self._set_money_aside(parent, [job])  # the first rankings have shown what one costs
        news = f"{title}: asking {self._writer.model.name} for {count(len(requests), 'rewrite')}."
        rewrites, dropped = self._writer.rewrites(parent, requests, self._run([job], news)[job.id])
        best = search.next_best(parent, rewrites, drawn, scores)
        pairs = zip(best.passages, parent.texts, strict=True)
        edits = {new.name: new.text for new, old in pairs if new.text != old}
        return best, Generation(len(rewrites), dropped, edits)

    def _set_money_aside(self, best: Draft, coming: list[Job]) -> None:
        """Reserve the held-out test's cost, and buy nothing for a generation that cannot end."""
        if not self._evaluator.is_buying or (budget := self._evaluator.budget) is None:
            return
        original, finalist = (self._parts([d], self._held_out) for d in (self._original, best))
        estimate = self._evaluator.estimate
        calls, next_cost = estimate(coming, "new_episodes")
        test, anew = estimate(original, "new_episodes")[1], estimate(finalist, "rewrite")[1]
        needed = next_cost + anew / len(self._held_out) * search.most_rankings(len(self._searched))
        # The finalist may be as long as a rewrite can be.
        problem = self._tasks[0].case.problem
        size = sum(len(message["content"]) for message in best.file.messages(problem))
        anew *= 1 + (sum(self._writer.longest) - sum(map(len, best.texts))) / size
        limiter, test = self._evaluator.coordinator.limiter, _MARGIN * (test + anew)
        limiter.set_aside(test)
        if calls and needed > limiter.left():
            raise _OutOfBudgetError(
                f"Study {self._design.name!r}: a budget of {budget:g} USD is too small for a "
                f"search. The held-out test may take {usd(test)} USD, and each generation "
                f"{usd(needed)}. Raise the budget, or take fewer users=."
            )

    def _test(self, finalist: Draft) -> Judgement:
        """Judge whether the finalist beats the original on the held-out users."""
        evaluator, users = self._evaluator, self._held_out
        if evaluator.is_buying:
            evaluator.coordinator.limiter.set_aside(0)
        new, old = (self._parts([draft], users) for draft in (finalist, self._original))
        news = f"testing the finalist against the original on {count(len(users), 'held-out user')}."
        passes = self._run([*new, *old], news)
        outputs = {cell: evaluator.output(done) for cell, done in passes.items()}
        pairs = [(job.id, other.id) for job, other in zip(new, old, strict=True)]
        claim = search.held_out_claim(pairs, self._metric)
        results = {cell: output.result() for cell, output in outputs.items()}
        conditions = {cell: output.cell.conditions for cell, output in outputs.items()}
        requests = {
            cell.dataset: found.requests for cell, found in outputs.items() if found.requests
        }
        return judge(claim, results, self._settings.k, {}, conditions, requests)

    def _jobs_of(self, draft: Draft) -> list[Job]:
        """Return a draft's cell on each dataset. A rewrite is named by a digest of its texts."""
        if draft not in self._jobs:
            prompt, digest = draft.prompt, hashlib.sha256(json.dumps(draft.texts).encode())
            if draft is not self._original:
                name = f"{prompt.name}.{digest.hexdigest()[:8]}"
                parse = prompt.parse and partial(_parse_or_fail, prompt.parse)
                prompt = dataclasses.replace(prompt, name=name, parse=parse)
            jobs = (self._design.job_for(Cell(prompt, c.model, c.dataset)) for c in self._cells)
            self._jobs[draft] = [dataclasses.replace(job, settings=self._settings) for job in jobs]
        return self._jobs[draft]

    def _parts(self, drafts: Iterable[Draft], users: Sequence[str]) -> list[Job]:
        evaluator = self._evaluator
        parts = (evaluator.part(job, users) for draft in drafts for job in self._jobs_of(draft))
        return [part for part in parts if evaluator.datasets.problems(part).tasks]

    def _run(self, jobs: Sequence[Job], title: str) -> dict[CellId, CellPass]:
        evaluator = self._evaluator
        passes, errors, _ = evaluator.run_round(jobs, title)
        if errors:
            how = "again" if evaluator.is_buying else 'with record="new_episodes"'
            command = self._command or f"call study.improve() {how}"
            advice = f"The search is unfinished, and every reply is kept. To go on: {command}"
            failure = evaluator.failure(self._design, errors, len(jobs), advice)
            is_over_budget = all(map(evaluator.is_over_budget, errors.values()))
            raise _OutOfBudgetError(failure) if is_over_budget else failure
        for cell, done in passes.items():
            self._rows |= {(cell, row.id, row.repeat): row for row in done.rows}
        return passes

    def _cost(self) -> float | None:
        return total_cost(row.cost for row in self._rows.values())

    def _check_users(self) -> None:
        searched, held_out = len(self._searched), len(self._held_out)
        if held_out < search.FEWEST_HELD_OUT or searched < search.FEWEST_SEARCHED:
            raise self._design.error(
                f"{count(searched + held_out, 'user')} are too few to show a gain. A search needs "
                f"{search.FEWEST_SEARCHED} of its own and {search.FEWEST_HELD_OUT} held out, and "
                f"has {searched:,} and {held_out:,}. Add users, or change the share held out"
            )


def _parse_or_fail(parse: Parser, reply: str, problem: Problem) -> list[ItemId]:
    """Read a reply to a rewrite. If that breaks the user's parser, the rewrite is to blame."""
    known = {str(item["id"]) for item in problem.candidates}
    try:
        ids = parse(reply, problem)
        return [] if ids is None else [item for item in ids if str(item) in known]
    except Exception:
        return []


def _cells_of(design: Design, prompt: Prompt, model: str | None) -> list[Cell]:
    """Return the prompt's cells on the one model that the search is for."""
    cells = {
        name: cell
        for name, cell in design.cells.items()
        if name.prompt == prompt.name and model in (None, name.model)
    }
    if not cells:
        raise design.error(f"exclude= leaves {prompt.name!r} no cell to search on")
    if len(models := list(dict.fromkeys(cell.model for cell in cells))) > 1:
        raise design.error(
            f"a search is for one model. Choose {listed(models)} by model= or --model"
        )
    return list(cells.values())


def _as_model(design: Design, writer: Model | str) -> Model:
    """Return the study's model of this name, or else litellm's at its own default temperature."""
    if isinstance(writer, Model):
        return writer
    named = (cell.model for cell in design.cells.values() if given_name(cell.model) == writer)
    return next(named, None) or Model(writer, temperature=None)
