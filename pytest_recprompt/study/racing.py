"""Racing a study: its rounds, each of which runs the options that are still in on more users."""

import dataclasses
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.race import after_round, plan_looks, user_order
from pytest_recprompt.analysis.run import Race
from pytest_recprompt.cassettes.cassette import DiskError
from pytest_recprompt.engine.batching import buy_in_batches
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
from pytest_recprompt.scores.results import CellId, OptionId, Result, option_name, total_cost
from pytest_recprompt.study.design import Design
from pytest_recprompt.study.result import StudyResult
from pytest_recprompt.study.running import (
    Only,
    after_batches,
    check_budget,
    failure,
    print_spending,
    select,
)
from pytest_recprompt.text import count, listed, printable

_Done = Mapping[Job, CellPass | RecpromptError]


def race_study(
    design: Design,
    mode: Mode,
    budget: float | None,
    batch: bool,
    root: Path,
    only: Only,
    command: str | None = None,
) -> StudyResult:
    """`command` is the one that records the race, for errors to name. None stands for Python's."""
    jobs, cassettes = select(design, mode, only), root.absolute() / "cassettes"
    if mode == "rewrite":
        raise design.error('a race only adds to cassettes: record= is "none" or "new_episodes"')
    check_budget(design, budget)
    coordinator = Coordinator.start(cassettes, budget) if batch or mode != "none" else None
    if coordinator and budget is not None:
        check_prices(jobs, "--budget" if command else "budget=")
    runner = Runner(cassettes, coordinator)
    rounds = _Rounds(design, runner, jobs, command or _python_call(mode, budget, batch))
    if not coordinator:
        race = rounds.run(lambda part, _: run_cells(runner, part, mode, None))
    else:
        try:
            race = rounds.run(_Recorder(runner, coordinator, mode, batch).record)
        finally:
            print_spending(coordinator)
    return rounds.result(race, cassettes)


def _python_call(mode: Mode, budget: float | None, batch: bool) -> str:
    arguments = ['record="new_episodes"'] if mode != "none" or not batch else []
    arguments += ["batch=True"] if batch else []
    arguments += [] if budget is None else [f"budget={budget:g}"]
    return f"study.race({', '.join(arguments)})"


class _Recorder:
    """Buys a round's calls: in batches where that is asked for and possible, or else one by one."""

    def __init__(self, runner: Runner, coordinator: Coordinator, mode: Mode, batch: bool) -> None:
        self._runner, self._coordinator, self._mode, self._batch = runner, coordinator, mode, batch
        self._progress = Progress(coordinator, sys.stderr)
        self._say_once = cache(self._progress.say)

    def record(self, jobs: Sequence[Job], title: str) -> _Done:
        self._progress.say(title)
        if not self._batch:
            return self._one_by_one(jobs)
        errors, left = buy_in_batches(self._runner, jobs, self._say_once)
        replayed = [job for job in jobs if self._mode == "none" or job not in left]
        done = after_batches(self._runner, replayed, errors)
        if self._mode != "none":
            return {**done, **self._one_by_one(list(left))}
        for job, reason in left.items():
            if isinstance(done[job], NotRecordedError):
                done[job] = RecpromptError(
                    f"It cannot be bought in a batch, as {reason}. To buy it at the ordinary "
                    'price, add --record, or record="new_episodes" in Python.'
                )
        return done

    def _one_by_one(self, jobs: Sequence[Job]) -> _Done:
        self._runner.expect(dict.fromkeys(jobs, self._mode))
        expected = self._coordinator.expected
        expected.set({}, expected.notices)  # nobody knows how many calls the later rounds need
        with self._progress.shown():
            return run_cells(self._runner, jobs, self._mode, self._coordinator)


class _Rounds:
    def __init__(self, design: Design, runner: Runner, jobs: Iterable[Job], command: str) -> None:
        self._design, self._runner, self._command = design, runner, command
        self._jobs = [
            job if job.solver.is_pure else dataclasses.replace(job, solver=Remembering(job.solver))
            for job in jobs
        ]
        self._options: dict[OptionId, list[Job]] = defaultdict(list)
        for job in self._jobs:
            self._options[job.id[:2]].append(job)
        self._check_options()
        self._passes: dict[CellId, CellPass] = {}
        """Each cell's latest, in a whole round."""
        self._baselines: dict[CellId, Job] = {}
        """The baseline's job on the same users, if it was still in."""
        self._cause = ""
        """Why the race is unfinished."""

    def run(self, run_round: Callable[[Sequence[Job], str], _Done]) -> Race:
        """`run_round` takes a round's jobs and its title."""
        problems = self._runner.datasets.problems
        one_option = next(iter(self._options.values()))
        order = user_order(task.case for job in one_option for task in problems(job).tasks)
        looks, race = plan_looks(len(order)), None
        for number, size in enumerate(looks, 1):
            users, arms = frozenset(order[:size]), race.still_in if race else self._options
            jobs = [dataclasses.replace(j, users=users) for j in self._jobs if j.id[:2] in arms]
            title = (
                f"round {number} of at most {len(looks)}: {count(len(arms), 'option')} on "
                f"{count(size, 'user')}."
            )
            # A small dataset may have no new user in this round.
            done = run_round([j for j in jobs if len(problems(j).tasks) > self._size(j.id)], title)
            if errors := {job: e for job, e in done.items() if isinstance(e, RecpromptError)}:
                if race and all(map(self._has_run_out, errors.values())):
                    self._cause = self._why_unfinished(errors)
                    break
                raise self._failure(errors, len(done), size)
            self._keep([one for one in done.values() if isinstance(one, CellPass)])
            arrays = Arrays(self._design.new_run(), self._rows(jobs))
            race = race or Race(looks=looks, margin=arrays.margin, still_in=arrays.arms)
            if (race := after_round(race, arrays)).finished:
                break
        assert race
        ended = [stop.option for stop in race.stops] + (race.still_in if race.finished else [])
        whole = sum(len(problems(job).tasks) for job in one_option)
        ran = [self._rows(self._options[option]) for option in ended]
        return replace(
            race,
            rankings=whole * race.options,
            spared=sum(whole - len(rows) for rows in ran),
            saved=total_cost(_cost_of_the_rest(rows, whole) for rows in ran),
        )

    def result(self, race: Race, cassettes: Path) -> StudyResult:
        outputs = {
            cell: self._runner.output(done, self._baselines.get(cell), "none")
            for cell, done in self._passes.items()
        }
        notes = [note.removeprefix("warning: ") for one in outputs.values() for note in one.notes]
        if not race.finished:
            notes.append(
                f"The race is unfinished after {count(race.users, 'user')}, as {self._cause}. "
                f"To go on: {self._command}"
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
        for option, jobs in self._options.items():
            if lacking := datasets - {job.id.dataset for job in jobs}:
                raise self._design.error(
                    f"a race runs every option on the same users, but {option_name(option)} is "
                    f"left out of {min(lacking)!r}. Leave out the whole option, or the whole "
                    "dataset"
                )

    def _has_run_out(self, error: RecpromptError) -> bool:
        if isinstance(error, StoppedError):
            coordinator = self._runner.coordinator
            return bool(coordinator and coordinator.limiter.over_budget)
        return isinstance(error, NotRecordedError)

    def _why_unfinished(self, errors: Mapping[Job, RecpromptError]) -> str:
        if any(isinstance(error, StoppedError) for error in errors.values()):
            return "the budget ran out in the next round"
        return f"the next round is not recorded for {listed([job.id for job in errors], 3)}"

    def _size(self, cell: CellId) -> int:
        return len(self._passes[cell].tasks) if cell in self._passes else 0

    def _keep(self, passes: Sequence[CellPass]) -> None:
        jobs = {done.job.id: done.job for done in passes}
        for done in passes:
            self._passes[cell := done.job.id] = done
            self._baselines.pop(cell, None)
            if (baseline := self._design.baseline_of(cell)) and baseline.id in jobs:
                self._baselines[cell] = jobs[baseline.id]

    def _rows(self, jobs: Iterable[Job]) -> list[Result]:
        return [row for job in jobs if self._size(job.id) for row in self._passes[job.id].rows]

    def _failure(self, errors: Mapping[Job, RecpromptError], cells: int, users: int) -> Exception:
        # The usual advice is to record the whole grid, which a race is there to avoid.
        causes = {job: RecpromptError(str(error)) for job, error in errors.items()}
        lines = [str(failure(self._design, causes, cells, "none"))]
        if any(isinstance(e, NotRecordedError | ModelError | DiskError) for e in errors.values()):
            lines.append(
                f"The round of {count(users, 'user')} is not whole, so all its options are still "
                f"in. Every reply so far is kept. To go on: {printable(self._command)}"
            )
        return RecpromptError("\n".join(lines))


def _cost_of_the_rest(rows: Sequence[Result], whole: int) -> float | None:
    cost = total_cost(row.cost for row in rows) if len(rows) < whole else 0.0
    return cost and cost * (whole - len(rows)) / len(rows)
