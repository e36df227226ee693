"""Racing a study: its rounds, each of which runs the options that are still in on more users."""

import dataclasses
import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.race import rule
from pytest_recprompt.analysis.race.record import Race
from pytest_recprompt.analysis.stats.scores import Arm
from pytest_recprompt.analysis.wording import arm_name
from pytest_recprompt.cassettes.cassette import DiskError
from pytest_recprompt.engine.coordinator import Coordinator
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.recording import StoppedError
from pytest_recprompt.engine.remembering import Remembering
from pytest_recprompt.engine.runner import NotRecordedError, Runner, check_prices
from pytest_recprompt.engine.side_by_side import run_cells
from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.llm.model import ModelError
from pytest_recprompt.render.progress import Progress
from pytest_recprompt.render.spending import spending_lines
from pytest_recprompt.scores.results import CellId, total_cost
from pytest_recprompt.study.design import Design
from pytest_recprompt.study.result import StudyResult
from pytest_recprompt.study.running import Only, failure, select
from pytest_recprompt.text import count, printable

_Done = Mapping[Job, CellPass | RecpromptError]


def race_study(
    design: Design,
    mode: Mode,
    budget: float | None,
    batch: bool,
    root: Path,
    only: Only,
    how: str = 'study.race(record="new_episodes")',
) -> StudyResult:
    """`how` is the command that records the race, for errors to name."""
    jobs, cassettes = select(design, mode, only), root.absolute() / "cassettes"
    if mode == "rewrite":
        raise design.error('a race only adds to cassettes: record= is "none" or "new_episodes"')
    if budget is not None and not (isinstance(budget, int | float) and 0 <= budget < math.inf):
        raise design.error(f"budget= is an amount in USD, such as 5 or 0.25, not {budget!r}")
    coordinator = None if mode == "none" else Coordinator.start(cassettes, budget)
    runner = Runner(cassettes, coordinator)
    rounds = _Rounds(design, runner, coordinator, jobs, how)
    if not coordinator:
        race = rounds.run(lambda part: run_cells(runner, part, mode, None))
    else:
        if budget is not None:
            check_prices(jobs, "A budget")
        progress = Progress(coordinator, sys.stderr)

        def record(part: Sequence[Job]) -> _Done:
            runner.expect(dict.fromkeys(part, mode))
            return run_cells(runner, part, mode, coordinator)

        try:
            with progress.shown():
                race = rounds.run(record)
        finally:
            print(*map(printable, spending_lines(coordinator)), sep="\n", file=sys.stderr)
    return rounds.result(race, cassettes)


class _Rounds:
    def __init__(self, design: Design, runner: Runner, coordinator: Coordinator | None, jobs: Iterable[Job], how: str) -> None:
        self._design, self._runner, self._coordinator, self._how = design, runner, coordinator, how
        self._jobs = [
            job if job.solver.is_pure else dataclasses.replace(job, solver=Remembering(job.solver))
            for job in jobs
        ]
        self._options: dict[Arm, list[Job]] = defaultdict(list)
        for job in self._jobs:
            self._options[job.id[:2]].append(job)
        self._check_options()
        self._passes: dict[CellId, CellPass] = {}
        """Each cell's latest, in a whole round."""
        self._baselines: dict[CellId, Job] = {}
        """The baseline's job on the same users, if it was still in."""
        self._cause = ""
        """Why the race is unfinished."""

    def run(self, run_round: Callable[[Sequence[Job]], _Done]) -> Race:
        problems = self._runner.datasets.problems
        one_option = next(iter(self._options.values()))
        order = rule.user_order(task.case for job in one_option for task in problems(job).tasks)
        looks, race = rule.plan_looks(len(order)), None
        for size in looks:
            users, arms = frozenset(order[:size]), race.still_in if race else self._options
            jobs = [dataclasses.replace(j, users=users) for j in self._jobs if j.id[:2] in arms]
            # A small dataset may have no new user in this round.
            done = run_round([j for j in jobs if len(problems(j).tasks) > self._size(j.id)])
            if errors := {job: e for job, e in done.items() if isinstance(e, RecpromptError)}:
                if race and all(map(self._has_run_out, errors.values())):
                    job, error = next(iter(errors.items()))
                    self._cause = f"{job.id}: {str(error).splitlines()[0]}"
                    break
                raise self._failure(errors, len(done), size)
            self._keep([one for one in done.values() if isinstance(one, CellPass)])
            rows = [row for job in jobs if self._size(job.id) for row in self._passes[job.id].rows]
            arrays = Arrays(self._design.new_run(), rows)
            race = race or Race(looks=looks, margin=arrays.margin, still_in=arrays.arms)
            if (race := rule.after_round(race, arrays)).finished:
                break
        assert race
        spared = [stop.arm for stop in race.stops] + race.still_in * race.finished
        return replace(race, saved=total_cost(map(self._cost_of_the_rest, spared)))

    def result(self, race: Race, cassettes: Path) -> StudyResult:
        outputs = {
            cell: self._runner.output(done, self._baselines.get(cell), "none")
            for cell, done in self._passes.items()
        }
        notes = [note.removeprefix("warning: ") for one in outputs.values() for note in one.notes]
        if not race.finished:
            notes.append(
                f"The race is unfinished, after {race.users:,} users. {self._cause} To go on: {self._how}"
            )
        for note in notes:
            warnings.warn(printable(note), RecpromptWarning, stacklevel=4)
        cases = {
            cell.dataset: [task.case for task in done.tasks if task.repeat == 1]
            for cell, done in self._passes.items()
            if cell[:2] in race.still_in
        }
        return StudyResult(self._design, cassettes, outputs, cases, race)

    def _check_options(self) -> None:
        if len(self._options) < 2:
            raise self._design.error("a race needs two options or more: add a prompt or a model")
        datasets = {job.id.dataset for job in self._jobs}
        for arm, jobs in self._options.items():
            if lacking := datasets - {job.id.dataset for job in jobs}:
                raise self._design.error(
                    f"a race runs every option on the same users, but {arm_name(arm)} is left out "
                    f"of {min(lacking)!r}. Leave out the whole option, or the whole dataset"
                )

    def _has_run_out(self, error: RecpromptError) -> bool:
        if isinstance(error, StoppedError):
            return bool(self._coordinator and self._coordinator.limiter.over_budget)
        return isinstance(error, NotRecordedError)

    def _size(self, cell: CellId) -> int:
        return len(self._passes[cell].tasks) if cell in self._passes else 0

    def _keep(self, passes: Sequence[CellPass]) -> None:
        jobs = {done.job.id: done.job for done in passes}
        for done in passes:
            self._passes[cell := done.job.id] = done
            self._baselines.pop(cell, None)
            if (baseline := self._design.baseline_of(cell)) and baseline.id in jobs:
                self._baselines[cell] = jobs[baseline.id]

    def _cost_of_the_rest(self, arm: Arm) -> float | None:
        jobs = self._options[arm]
        rows = [row for job in jobs if self._size(job.id) for row in self._passes[job.id].rows]
        rest = sum(len(self._runner.datasets.problems(job).tasks) for job in jobs) - len(rows)
        cost = total_cost(row.cost for row in rows)
        return cost and cost * rest / len(rows)

    def _failure(self, errors: Mapping[Job, RecpromptError], cells: int, users: int) -> Exception:
        # The usual advice is to record the whole grid, which a race is there to avoid.
        causes = {job: RecpromptError(str(error)) for job, error in errors.items()}
        lines = [str(failure(self._design, causes, cells, "none"))]
        if any(isinstance(e, NotRecordedError | ModelError | DiskError) for e in errors.values()):
            lines.append(
                f"The round of {count(users, 'user')} is not whole, so all its options are still in. "
                f"Every reply so far is kept. To record the race: {printable(self._how)}"
            )
        return RecpromptError("\n".join(lines))
