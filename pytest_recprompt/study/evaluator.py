"""`Evaluator`: one run, which plans, runs and concludes cells under one budget."""

import dataclasses
import math
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, get_args

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.cassettes.cassette import DiskError
from pytest_recprompt.engine.conversations import Pairs
from pytest_recprompt.engine.datasets import Datasets
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.engine.loop import CellPass, replay, run_in_threads
from pytest_recprompt.engine.solver import Solver
from pytest_recprompt.engine.sources import NotRecordedError, StoppedError
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import path_name
from pytest_recprompt.llm.model import ModelError, NoLogprobsError
from pytest_recprompt.scores.accepted import ACCEPTED_FILE
from pytest_recprompt.scores.results import CellId, Held
from pytest_recprompt.study.conclusion import CellOutput, Conclusion, conditions_of
from pytest_recprompt.study.design import Design
from pytest_recprompt.study.project import CASSETTES, cassettes_folder
from pytest_recprompt.text import count, listed, printable, printable_lines

# A replay imports nothing that only planning, recording or batching needs.
if TYPE_CHECKING:
    from pytest_recprompt.engine.batching.rounds import BatchRecording
    from pytest_recprompt.engine.planning.plans import CellPlan
    from pytest_recprompt.engine.planning.recorded import Recorded
    from pytest_recprompt.engine.recording import Coordinator
    from pytest_recprompt.render.progress import Progress

_MOST_ERRORS = 5


class Evaluated(NamedTuple):
    """What became of some cells. Each is in `passes` or in `errors`."""

    passes: dict[CellId, CellPass]
    errors: dict[CellId, RecpromptError]
    not_batched: dict[CellId, str]
    """Why a cell could not go in a batch."""


def can_go_on(error: BaseException) -> bool:
    """Return whether buying the missing calls, now or later, can cure a cell's error."""
    # Another run would only pay for a call with no logprobs again.
    is_curable = isinstance(error, NotRecordedError | ModelError | DiskError)
    return is_curable and not isinstance(error, NoLogprobsError)


class Evaluator:
    """Runs cells, and buys their missing calls for at most `budget` USD in all.

        evaluator = Evaluator(Path("."), "new_episodes", budget=5)
        with evaluator.billed():
            first = evaluator.run_round([evaluator.part(job, some_users) for job in jobs], "first.")
            passes, errors, _ = evaluator.run(jobs)

    With `batch`, calls are bought in batches, and `mode` applies to the cells that cannot go in
    one. `cassettes` is by default the folder that the project at `root` has configured. Accepted
    scores stay in `root/cassettes`, where CI finds the base branch's, unless `accepted` is another
    folder. An xdist worker gives the controller's `coordinator`, which then holds the budget.
    """

    def __init__(
        self,
        root: Path,
        mode: Mode = "none",
        budget: float | None = None,
        batch: bool = False,
        *,
        cassettes: Path | None = None,
        accepted: Path | None = None,
        held: Held = "sample",
        coordinator: "Coordinator | None" = None,
    ) -> None:
        self.root, self.mode, self.budget, self.batch = root.absolute(), mode, budget, batch
        self.cassettes = cassettes or cassettes_folder(self.root)
        self.datasets = Datasets()
        self.is_buying = batch or mode != "none"
        self.pairs = Pairs(held)
        self._accepted, self._held = accepted or self.root / CASSETTES, held
        self._solvers: dict[Job, Solver] = {}
        if coordinator:
            self.coordinator = coordinator

    @classmethod
    def for_study(
        cls,
        design: Design,
        root: Path,
        mode: Mode,
        budget: float | None = None,
        batch: bool = False,
    ) -> Self:
        """Make one from a user's arguments, or raise an error that names the wrong one."""
        if mode not in get_args(Mode):
            raise design.error(f'record= is "none", "new_episodes" or "rewrite", not {mode!r}')
        if budget is not None and not (isinstance(budget, int | float) and 0 <= budget < math.inf):
            raise design.error(f"budget= is an amount in USD, such as 5 or 0.25, not {budget!r}")
        if batch and mode == "rewrite":
            from pytest_recprompt.llm.batches import NO_REWRITE

            raise design.error(NO_REWRITE)
        return cls(root, mode, budget, batch)

    @cached_property
    def coordinator(self) -> "Coordinator":
        """The budget and the models' limits, which all the cells share."""
        from pytest_recprompt.engine.recording import Coordinator

        return Coordinator.start(self.cassettes, self.budget)

    def accepted_file(self, study: str) -> Path:
        return self._accepted / path_name(study) / ACCEPTED_FILE

    def check_prices(self, jobs: Iterable[Job], option: str = "budget=") -> None:
        """Refuse a budget that could not hold. `option` is the name that the user gave it by."""
        if self.budget is None or not self.is_buying:
            return
        unpriced = (j.id for j in jobs if j.solver.makes_calls and j.solver.budget_price() is None)
        if names := sorted({cell.model or cell.prompt for cell in unpriced}):
            raise RecpromptError(
                f"{option} cannot hold for {listed(names)}: the price is unknown. Give each a "
                "price=(input, output) in USD per million tokens, or (0, 0) if it is free."
            )

    def plan(self, jobs: Mapping[Job, Mode]) -> dict[Job, "CellPlan"]:
        """Return what recording each cell would buy, with progress if that is slow."""
        from pytest_recprompt.engine.planning.plans import plan_cells
        from pytest_recprompt.render.progress import counted

        return dict(zip(jobs, counted(plan_cells(jobs, self._recorded), len(jobs)), strict=True))

    def estimate(self, jobs: Sequence[Job], mode: Mode) -> tuple[int, float]:
        """Return the calls and the USD that these cells lack, going by all that is recorded now."""
        vars(self).pop("_recorded", None)
        plans = self.plan(dict.fromkeys(jobs, mode)).values()
        for error in filter(None, (plan.error for plan in plans)):
            raise error
        costs = (plan.batch_cost if self.batch else plan.cost for plan in plans)
        return sum(plan.calls for plan in plans), sum(filter(None, costs))

    def expect(self, jobs: Mapping[Job, Mode]) -> None:
        """Tell the coordinator how many calls the run will buy, if no other process has."""
        from pytest_recprompt.llm.limiter import EVERY_MODEL

        if not self.coordinator.expected.begin():
            return
        calls: Counter[str] = Counter()
        plans = self.plan({job: mode for job, mode in jobs.items() if job.id.model}).values()
        for plan in plans:
            calls[plan.account] += plan.calls
            if isinstance(plan.error, NoLogprobsError):
                self.coordinator.limiter.stop(EVERY_MODEL, str(plan.error).removesuffix("."))
        for job, mode in jobs.items():
            # A ranker is not run for an estimate, so take it to make one call for each problem.
            if job.solver.makes_calls and not job.id.model:
                with suppress(RecpromptError):
                    needed = len(self.datasets.problems(job).tasks)
                    recorded = len(self._recorded.cassette(job, mode).calls)
                    calls[job.solver.account] += max(needed - recorded, 0)
        if any(job.users is not None for job in jobs):
            calls.clear()  # nobody knows how many calls the later rounds need
        notices = sorted({plan.notice for plan in plans if plan.notice})
        self.coordinator.expected.set(calls, notices)

    def part(self, job: Job, users: Collection[str]) -> Job:
        """Return the job on these users alone. Of all a job's parts, none runs a ranker twice."""
        solver = self._solvers.setdefault(job, job.solver.remembering())
        return dataclasses.replace(job, solver=solver, users=frozenset(users))

    @contextmanager
    def billed(self) -> Iterator[None]:
        """Print what the run has spent to standard error, however the block ends."""
        try:
            yield
            if self.is_buying:
                self.coordinator.journal.close()
        finally:
            if self.is_buying:
                print(*map(printable, self.bill()), sep="\n", file=sys.stderr)

    def bill(self) -> Iterator[str]:
        """Yield lines that say what the run has spent."""
        from pytest_recprompt.render.spending import spending_lines

        return spending_lines(self.coordinator)

    def say(self, news: str) -> None:
        """Print a line of progress to standard error, if the run may buy calls."""
        if self.is_buying:
            self._progress.say(news)

    def run(self, jobs: Sequence[Job]) -> Evaluated:
        """Run some cells of one study. A cell that fails does not stop the others."""
        done = Evaluated({}, {}, {})
        if self.batch:
            batches = self.buy_batches(jobs, self._say_once)
            done.not_batched.update((job.id, why) for job, why in batches.left.items())
            for job, error in batches.errors.items():
                if not isinstance(error, RecpromptError):
                    raise error
                done.errors[job.id] = error
        if self.mode != "none":
            self._record([j for j in jobs if not self.batch or j.id in done.not_batched], done)
        for job in jobs:
            if job.id not in done.passes and job.id not in done.errors:
                self._try(job, "none", done)
        for job in jobs:
            if job.baseline and job.id in done.passes:
                done.passes[job.id].baseline = done.passes.get(job.baseline.id)
        return Evaluated(
            {job.id: done.passes[job.id] for job in jobs if job.id in done.passes},
            {job.id: done.errors[job.id] for job in jobs if job.id in done.errors},
            done.not_batched,
        )

    def run_round(self, jobs: Sequence[Job], title: str) -> Evaluated:
        """Run one round of a race or a search, under a title."""
        self.say(title)
        done = self.run(jobs)
        for cell, why in done.not_batched.items():
            if isinstance(done.errors.get(cell), NotRecordedError):
                done.errors[cell] = RecpromptError(
                    f"It cannot be bought in a batch, as {why}. To buy it at the ordinary "
                    'price, add --record, or record="new_episodes" in Python.'
                )
        return done

    def is_over_budget(self, error: RecpromptError) -> bool:
        """Return whether a cell has this error only because the budget ran out."""
        return isinstance(error, StoppedError) and bool(self.coordinator.limiter.over_budget)

    def buy_batches(self, jobs: Iterable[Job], say: Callable[[str], None]) -> "BatchRecording":
        """Buy the calls that these cells lack in batches, and wait for them all."""
        from pytest_recprompt.engine.batching.rounds import BatchRecording

        batches = BatchRecording(self.cassettes, self.datasets, self.coordinator.limiter, say)
        batches.buy(jobs)
        return batches

    def run_cell(self, job: Job, mode: Mode) -> CellPass:
        """Run one cell, or raise the error that stopped it."""
        problems, path = self.datasets.problems(job), job.cassette(self.cassettes)
        if mode == "none" or not job.solver.makes_calls:
            return replay(job, problems.tasks, path)
        from pytest_recprompt.engine.recording import record

        is_rewrite = mode == "rewrite"
        return record(job, problems, path, self.coordinator, self._recorded, is_rewrite=is_rewrite)

    def output(self, done: CellPass, mode: Mode | None = None) -> CellOutput:
        """Return a cell's rows, with all else that its report needs."""
        problems, path = self.datasets.problems(done.job), done.job.cassette(self.cassettes)
        return CellOutput.of(done, problems, path, mode or self.mode, self._held)

    def unused_calls(self, done: CellPass) -> list[str] | None:
        """Return what pruning may drop from a cell's cassette, or None if that cannot be told."""
        left_out = self.datasets.problems(done.job).left_out
        return done.job.solver.unused_calls(done.source.cassette, left_out)

    def new_run(self, design: Design, jobs: Iterable[Job]) -> Run:
        """Return a run that has just what it takes to compare these cells' scores."""
        run, given = design.new_run(), {job.id: job for job in jobs}
        for cell in run.cells:
            if job := given.get(cell.id):
                cell.conditions = conditions_of(job, problems := self.datasets.problems(job))
                run.requests |= {cell.dataset: problems.requests} if problems.bias else {}
        return run

    def conclude(self, run: Run, outputs: Mapping[CellId, CellOutput]) -> Conclusion:
        """Join a study's cells, so that they can be accepted, judged, reported and pruned."""
        run.held = self._held
        return Conclusion(run, outputs, self.cassettes, self.accepted_file(run.study))

    def failure(
        self, design: Design, errors: Mapping[CellId, BaseException], cells: int, advice: str = ""
    ) -> RecpromptError:
        """Return one error for the cells that failed, with each cause once.

        If more calls can cure any, it ends with the `advice`, by default that for `study.run()`.
        """
        causes = defaultdict(list)
        for cell, error in errors.items():
            causes[str(error)].append(cell)
        lines = [f"Study {design.name!r}: {len(errors):,} of {count(cells, 'cell')} failed."]
        lines += [f"{listed(ids, 3)}: {cause}" for cause, ids in causes.items()][:_MOST_ERRORS]
        if curable := list(filter(can_go_on, errors.values())):
            lines += [advice] if advice else self._advice(curable)
        return RecpromptError(printable_lines("\n".join(lines)))

    @cached_property
    def _recorded(self) -> "Recorded":
        from pytest_recprompt.engine.planning.recorded import Recorded

        return Recorded(self.cassettes, self.datasets)

    @cached_property
    def _progress(self) -> "Progress":
        from pytest_recprompt.render.progress import Progress

        return Progress(self.coordinator, sys.stderr)

    @cached_property
    def _say_once(self) -> Callable[[str], None]:
        return cache(self.say)

    def _try(self, job: Job, mode: Mode, done: Evaluated) -> None:
        try:
            done.passes[job.id] = self.run_cell(job, mode)
        except RecpromptError as error:
            done.errors[job.id] = error

    def _record(self, jobs: Sequence[Job], done: Evaluated) -> None:
        """Record all the models at once, each at its own concurrency, and then the rankers."""
        self.expect(dict.fromkeys(jobs, self.mode))
        stop, by_model = threading.Event(), defaultdict[str, list[Job]](list)
        for job in jobs:
            if job.id.model:
                by_model[job.solver.account].append(job)

        def record_cell(job: Job) -> None:
            self._try(job, self.mode, done)

        def record_model(cells: list[Job]) -> None:
            threads = self._cells_at_once(cells)
            for error in run_in_threads(record_cell, cells, threads, stop, interrupt):
                raise error

        models, interrupt = list(by_model.values()), self.coordinator.interrupt
        with self._progress.shown():
            for error in run_in_threads(record_model, models, len(models), stop, interrupt):
                raise error
            # A ranker's requests are caught by patching the HTTP clients, which models use too.
            for job in jobs:
                if not job.id.model:
                    record_cell(job)

    def _cells_at_once(self, jobs: Sequence[Job]) -> int:
        """Return enough to fill the model's concurrency, and one for while a cell's calls end."""
        sizes = [jobs[0].solver.concurrency]
        for job in jobs:
            with suppress(RecpromptError):
                sizes.append(len(self.datasets.problems(job).tasks) or 1)
        return math.ceil(sizes[0] / min(sizes)) + 1

    def _advice(self, errors: Collection[BaseException]) -> Iterator[str]:
        if any(isinstance(error, NotRecordedError) for error in errors):
            yield 'To record, use study.run(record="new_episodes"); study.plan() has the cost.'
        if not all(isinstance(error, NotRecordedError) for error in errors):
            how = "batch=True" if self.batch else f'record="{self.mode}"'
            yield f"Every reply so far is kept. To go on, use study.run({how}) again."
