"""Replaying, recording and planning cells: the engine's entry point."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.cassettes.changes import changes
from pytest_recprompt.cassettes.rewrites import (
    RewriteJournal,
    adding_to,
    as_recording_would_find,
    rewriting,
)
from pytest_recprompt.engine.coordinator import Coordinator
from pytest_recprompt.engine.datasets import Datasets
from pytest_recprompt.engine.estimates import Cell
from pytest_recprompt.engine.job import CellOutput, Job, Mode
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.outputs import cell_output
from pytest_recprompt.engine.planning import CellPlan, HeaderSource, PlanSource
from pytest_recprompt.engine.recorded import Recorded
from pytest_recprompt.engine.recording import RecordSource, StoppedError
from pytest_recprompt.engine.solver import Task
from pytest_recprompt.engine.sources import Source
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.limiter import EVERY_MODEL
from pytest_recprompt.llm.model import NoLogprobsError
from pytest_recprompt.scores.results import Held
from pytest_recprompt.text import count, listed


class NotRecordedError(RecpromptError):
    """A cassette is not there, or lacks calls. The caller adds how to record them."""


class Runner:
    """Runs one process's cells. Without a coordinator it only replays and plans."""

    def __init__(
        self, cassettes: Path, coordinator: Coordinator | None = None, held: Held = "sample"
    ) -> None:
        self.cassettes, self.coordinator, self._held = cassettes, coordinator, held
        self._recorded = Recorded(cassettes)
        self.datasets = Datasets()
        self._baselines: dict[Job, CellPass] = {}

    def run(self, job: Job, mode: Mode) -> CellPass:
        """Rank all of a cell's problems, or raise."""
        problems, path = self.datasets.problems(job), job.cassette(self.cassettes)
        if mode != "none" and job.solver.makes_calls:
            done = self._record(job, path, rewrite=mode == "rewrite")
        elif (done := CellPass(job, problems.tasks, Source(Cassette(path)))).missing:
            raise NotRecordedError("\n".join(_what_is_missing(done, path)))
        if job.is_baseline:
            self._baselines[job] = done
        return done

    def output(self, done: CellPass, baseline: Job | None, mode: Mode) -> CellOutput:
        """A cell's rows, with all else that its report needs."""
        problems, notes = self.datasets.problems(done.job), list(self._notes(done, mode))
        other = self._baseline(baseline) if baseline else None
        return cell_output(done, problems, other, notes, self._held)

    def unused_calls(self, done: CellPass) -> list[str] | None:
        """Return what pruning may drop from the cassette, or None if that cannot be told."""
        cassette = done.source.cassette
        if not done.job.solver.is_pure:
            return cassette.superseded()  # it may have spared calls through a cache of its own
        with suppress(RecpromptError):
            CellPass(done.job, self.datasets.problems(done.job).left_out, Source(cassette))
            return cassette.unplayed() + cassette.superseded()
        return None

    def plan(self, jobs: Mapping[Job, Mode]) -> Iterator[CellPlan]:
        """What recording each cell would buy. Nothing is called."""
        planned: dict[str, int] = {}
        self._recorded.cells |= self.to_learn_from(jobs)
        for job, mode in jobs.items():
            plan = CellPlan(f"{job.settings.study}: {job.id}", job.solver.account)
            path = job.cassette(self.cassettes)
            try:
                tasks = self.datasets.problems(job).tasks
                cassette, shared = (
                    self._recording_of(job, mode),
                    None if mode == "rewrite" else planned,
                )
                if job.solver.makes_calls:
                    CellPass(job, tasks, PlanSource(cassette, path, plan, self._recorded, shared))
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # users' code may exit, or skip its test
                yield CellPlan(plan.name, plan.account, error=error)
                continue
            plan.finish(job.solver)
            yield plan

    def expect(self, jobs: Mapping[Job, Mode]) -> None:
        """Tell the coordinator how many calls the run will buy, if no other process has."""
        if not self.coordinator or not self.coordinator.expected.begin():
            return
        calls: Counter[str] = Counter()
        plans = list(self.plan({job: mode for job, mode in jobs.items() if job.solver.is_pure}))
        for plan in plans:
            calls[plan.account] += plan.calls
            if isinstance(plan.error, NoLogprobsError):
                self.coordinator.limiter.stop(EVERY_MODEL, str(plan.error).removesuffix("."))
        for job, mode in jobs.items():
            if not job.solver.is_pure:  # it is not run for an estimate: take a call a problem
                with suppress(RecpromptError):
                    have = len(self._recording_of(job, mode).calls)
                    calls[job.solver.account] += max(
                        len(self.datasets.problems(job).tasks) - have, 0
                    )
        self.coordinator.expected.set(calls, sorted({p.notice for p in plans if p.notice}))

    def to_learn_from(self, jobs: Iterable[Job]) -> dict[Path, Cell]:
        """These cells by their cassettes, for estimates to replay."""
        return {
            job.cassette(self.cassettes): (job.solver, partial(self._every_task, job))
            for job in jobs
        }

    def _every_task(self, job: Job) -> list[Task]:
        problems = self.datasets.problems(job)
        return problems.tasks + problems.left_out

    def _recording_of(self, job: Job, mode: Mode) -> Cassette:
        journal = RewriteJournal(self.cassettes) if mode == "rewrite" else None
        return as_recording_would_find(job.cassette(self.cassettes), journal)

    def _record(self, job: Job, path: Path, *, rewrite: bool) -> CellPass:
        coordinator, problems = self.coordinator, self.datasets.problems(job)
        assert coordinator
        keep_rest = bool(problems.left_out)
        opened = (
            rewriting(path, coordinator.journal, keep_rest=keep_rest)
            if rewrite
            else adding_to(path)
        )
        with opened as cassette:
            source = RecordSource(
                cassette, job.solver, coordinator, self._recorded, reuse=not rewrite
            )
            if (done := CellPass(job, problems.tasks, source)).missing:
                raise StoppedError("an error stopped this cell, and its own code hid that")
            cassette.header = done.header()
        return done

    def _baseline(self, job: Job) -> CellPass | None:
        """It may run in another process, and while recording it may not be whole yet."""
        if job not in self._baselines:
            try:
                self.run(job, "none")
            except KeyboardInterrupt:
                raise
            except BaseException:  # whatever it raises is for its own cell to report
                return None
        return self._baselines[job]

    def _notes(self, done: CellPass, mode: Mode) -> Iterator[str]:
        cassette, path = done.source.cassette, done.job.cassette(self.cassettes)
        if cassette.has_conflict:
            yield (
                f"warning: {path} has merge-conflict markers. Both sides were read. "
                "Recording the cell tidies it, and buys nothing."
            )
        if ambiguous := cassette.ambiguous():
            yield (
                f"warning: {path} has two different replies for {count(ambiguous, 'call')}, as "
                "after a merge. Each problem plays one whole conversation, the later rewrite's if "
                "there is one. --recprompt-prune drops the replies that do not play."
            )
        if (
            cassette.calls
            and not cassette.played
            and mode != "rewrite"
            and not done.job.solver.is_pure
        ):
            yield (
                f"warning: the ranker used none of the calls in {path}, so its cost and latency "
                "are 0. If it answered from a cache of its own, clear that. If it no longer makes "
                "calls, delete the file."
            )
        left_out = len(self.datasets.problems(done.job).left_out) // done.job.settings.repeats
        if mode == "rewrite" and left_out and (kept := len(cassette.unplayed())):
            yield (
                f"Kept {count(kept, 'older call')} in {path}: users= leaves "
                f"{count(left_out, 'problem')} out of this rewrite."
            )


def check_prices(jobs: Mapping[Job, Mode], option: str) -> None:
    """Refuse a budget that could not hold."""
    unpriced = [job for job in jobs if job.solver.makes_calls and job.solver.budget_price() is None]
    if names := sorted({job.id.model or job.id.prompt for job in unpriced}):
        raise RecpromptError(
            f"{option} cannot hold for {listed(names)}: the price is unknown. Give each a "
            "price=(input, output) in USD per million tokens, or (0, 0) if it is free."
        )


def _what_is_missing(done: CellPass, path: Path) -> Iterator[str]:
    cassette, tasks = done.source.cassette, [task for task in done.tasks if task.repeat == 1]
    if cassette.calls:
        is_by_user = all(task.case.problem.id == task.case.problem.user for task in tasks)
        yield (
            f"{path} is stale or incomplete: it lacks calls for {len(done.missing):,} of "
            f"{len(tasks):,} {'users' if is_by_user else 'problems'}, "
            f"the first being {done.missing[0]!r}."
        )
    else:
        yield f"Nothing is recorded in {path}."
    if (recorded := cassette.header).model:
        task = next((one for one in tasks if one.case.problem.id == recorded.user), tasks[0])
        now = done.outcome(task, HeaderSource(cassette)).header()
        if now.user != recorded.user:  # only the model can be compared
            now = replace(recorded, model=now.model, settings=now.settings)
        yield from changes(recorded, now)
