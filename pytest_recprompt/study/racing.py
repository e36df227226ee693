"""Racing a study: its rounds, each of which runs the options that are still in on more users."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_recprompt.analysis.race import after_round, plan_looks, user_order
from pytest_recprompt.analysis.run import Race
from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.sources import NotRecordedError
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.scores.results import CellId, OptionId, Result, option_name, total_cost
from pytest_recprompt.study.conclusion import Note
from pytest_recprompt.study.design import Design, Only
from pytest_recprompt.study.evaluator import Evaluator
from pytest_recprompt.study.result import StudyResult
from pytest_recprompt.text import count, listed


def race_study(
    design: Design,
    mode: Mode,
    budget: float | None,
    batch: bool,
    root: Path,
    only: Only,
    command: str | None = None,
) -> StudyResult:
    """Race a study. Errors name `command` as the way to go on, or else the call in Python."""
    if mode == "rewrite":
        raise design.error('a race only adds to cassettes: record= is "none" or "new_episodes"')
    evaluator = Evaluator.for_study(design, root, mode, budget, batch)
    evaluator.check_prices(jobs := design.select(only), "--budget" if command else "budget=")
    rounds = _Rounds(design, evaluator, jobs, command or _python_call(mode, budget, batch))
    with evaluator.billed():
        race = rounds.run()
    result = StudyResult(design, evaluator, rounds.passes, race)
    result._conclusion.notes += rounds.notes
    return result


def _python_call(mode: Mode, budget: float | None, batch: bool) -> str:
    arguments = ['record="new_episodes"'] if mode != "none" or not batch else []
    arguments += ["batch=True"] if batch else []
    arguments += [] if budget is None else [f"budget={budget:g}"]
    return f"study.race({', '.join(arguments)})"


class _Rounds:
    """The rounds of one race. `command` is how its user can go on with it."""

    def __init__(self, design: Design, evaluator: Evaluator, jobs: list[Job], command: str) -> None:
        self._design, self._evaluator, self._jobs, self._command = design, evaluator, jobs, command
        self._options: dict[OptionId, list[Job]] = defaultdict(list)
        for job in jobs:
            self._options[job.id.option].append(job)
        self._check_options()
        self.passes: dict[CellId, CellPass] = {}
        """Each cell's pass in the last whole round that it took part in."""
        self.notes: list[Note] = []

    def run(self) -> Race:
        evaluator, problems = self._evaluator, self._evaluator.datasets.problems
        first_option = next(iter(self._options.values()))
        order = user_order(task.case for job in first_option for task in problems(job).tasks)
        looks, race = plan_looks(len(order)), None
        for number, size in enumerate(looks, 1):
            users, still_in = order[:size], race.still_in if race else self._options
            jobs = [evaluator.part(job, users) for job in self._jobs if job.id.option in still_in]
            title = (
                f"round {number} of at most {len(looks)}: {count(len(still_in), 'option')} on "
                f"{count(size, 'user')}."
            )
            # A small dataset may have no new user in this round.
            grown = [job for job in jobs if len(problems(job).tasks) > self._size(job.id)]
            passes, errors, _ = evaluator.run_round(grown, title)
            if errors and race and (cause := self._what_ran_out(errors)):
                unfinished = f"The race is unfinished after {count(race.users, 'user')}"
                self.notes.append(Note(f"{unfinished}, as {cause}. To go on: {self._command}"))
                break
            if errors:
                advice = (
                    f"The round of {count(size, 'user')} is not whole, so all its options are "
                    f"still in. Every reply so far is kept. To go on: {self._command}"
                )
                raise evaluator.failure(self._design, errors, len(grown), advice)
            self.passes |= passes
            scored = ScoredRun(evaluator.new_run(self._design, jobs), self._rows(jobs))
            race = race or Race(looks=looks, margin=scored.margin, still_in=list(scored.options))
            if (race := after_round(race, scored)).finished:
                break
        assert race
        ended = [stop.option for stop in race.stops] + (race.still_in if race.finished else [])
        whole = sum(len(problems(job).tasks) for job in first_option)
        ran = [self._rows(self._options[option]) for option in ended]
        return replace(
            race,
            rankings=whole * race.options,
            spared=sum(whole - len(rows) for rows in ran),
            saved=total_cost(_cost_of_the_rest(rows, whole) for rows in ran),
        )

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

    def _what_ran_out(self, errors: Mapping[CellId, RecpromptError]) -> str | None:
        """Return a cause if these errors only say that the budget or the recordings ran out."""
        others = [error for error in errors.values() if not isinstance(error, NotRecordedError)]
        if not others:
            return f"the next round is not recorded for {listed(list(errors), 3)}"
        if all(map(self._evaluator.is_over_budget, others)):
            return "the budget ran out in the next round"
        return None

    def _size(self, cell: CellId) -> int:
        return len(self.passes[cell].tasks) if cell in self.passes else 0

    def _rows(self, jobs: Iterable[Job]) -> list[Result]:
        return [row for job in jobs if self._size(job.id) for row in self.passes[job.id].rows]


def _cost_of_the_rest(rows: Sequence[Result], whole: int) -> float | None:
    """Return what it would cost to make these rows up to `whole`, at their mean cost."""
    cost = total_cost(row.cost for row in rows) if len(rows) < whole else 0.0
    return cost and cost * (whole - len(rows)) / len(rows)
