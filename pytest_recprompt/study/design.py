"""A study's checked arguments and its grid of cells: what stands behind the public `Study`."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, get_args

from pytest_recprompt.analysis.run import CellRun, Run, WarningKind, share_of
from pytest_recprompt.data.dataset import Dataset, DatasetFile
from pytest_recprompt.engine.job import Job, Settings, solver_for
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Model, ModelIdentity
from pytest_recprompt.prompts import paper
from pytest_recprompt.prompts.prompt import Prompt, check_prompt
from pytest_recprompt.scores.clicks import CLICKS
from pytest_recprompt.scores.metrics import PAPER_METRICS, CustomMetric, Metric, built_in
from pytest_recprompt.scores.results import CellId, CellResult
from pytest_recprompt.study.declarations import Declaration

_Value = TypeVar("_Value")

_SLICES = ("all", "light", "heavy")


@dataclass(eq=False, repr=False)
class Cell:
    """One (prompt, model, dataset) of a study. Each of the three has a `name`.

    A ranker stands in the prompt's place, and has no model.

        @study.parametrize
        def test_ranking(cell):
            assert cell.run().failure_rate < 0.05
    """

    prompt: Prompt | Ranker
    model: Model | None
    dataset: DatasetFile | Dataset
    _run: Callable[[], CellResult] | None = field(default=None, init=False)

    def run(self) -> CellResult:
        """Rank every problem's candidates, from the cassette or, when recording, with the model."""
        __tracebackhide__ = True
        if self._run is None:
            raise RecpromptError(
                "cell.run() works only inside a test that has @study.parametrize, with the "
                "recprompt plugin enabled. Elsewhere, use study.run()."
            )
        return self._run()

    @property
    def _id(self) -> CellId:
        return CellId(self.prompt.name, self.model.name if self.model else None, self.dataset.name)

    def __repr__(self) -> str:
        return f"Cell({str(self._id)!r})"


Only = Callable[[Cell], object] | None
"""A user's function that picks cells. None picks all."""


class Design:
    """A study's cells and their jobs. `origin` is the file and the line that made the study."""

    def __init__(
        self,
        name: str,
        origin: tuple[Path, int],
        prompts: Iterable[Prompt | Ranker],
        models: Iterable[Model | str],
        datasets: Iterable[str | os.PathLike[str] | Dataset],
        k: int,
        users: int | None,
        baseline: Prompt | Ranker | None,
        exclude: Callable[[Cell], object] | None,
        metrics: Iterable[Metric | CustomMetric],
        silence: Iterable[str],
        repeats: int,
        shuffle: bool,
        margin: float | str | None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise RecpromptError(f"A study's name must be some text, not {name!r}.")
        self.name, self.origin = name, "{}:{}".format(*origin)
        self.declarations: list[Declaration] = []
        counts = {"k": k, "users": 1 if users is None else users, "repeats": repeats}
        for option, value in counts.items():
            if type(value) is not int or value < 1:
                raise self.error(f"{option}= must be a whole number from 1, not {value!r}")
        if type(shuffle) is not bool or (shuffle and repeats == 1):
            raise self.error("shuffle= is True or False, and True needs repeats=2 or more")
        is_size = isinstance(margin, int | float) and margin is not True and 0 < margin < math.inf
        if not (margin is None or is_size or 0 < (share_of(margin) or 0) < 1):
            raise self.error(f'margin= is a number above 0, such as 0.02, or "2%", not {margin!r}')
        self._margin = margin

        prompts = self._listed("prompts", prompts)
        if baseline and self.name_of(baseline) not in map(self.name_of, prompts):
            prompts.insert(0, baseline)
        rankers = [prompt for prompt in prompts if isinstance(prompt, Ranker)]
        only_rankers = len(rankers) == len(prompts)
        self.baseline = (baseline or (rankers[0] if only_rankers else paper.baseline)).name
        given = [] if only_rankers and not models else self._listed("models", models)
        self._models = [model if isinstance(model, Model) else Model(model) for model in given]
        sources = [_dataset(data, origin[0].parent) for data in self._listed("datasets", datasets)]
        named = [self._metric(metric, k) for metric in self._listed("metrics", metrics)]
        self._silence = self._listed("silence", silence) if silence else []
        self._names = {
            "prompt": [self.name_of(prompt) for prompt in prompts],
            "model": [model.name for model in self._models],
            "dataset": [dataset.name for dataset in sources],
            "metric": [name for name, _ in named],
            "kind of warning": list(get_args(WarningKind)),
        }
        self._check_names(sources)

        grid = (
            Cell(prompt, model, dataset)
            for dataset in sources
            for model in (*self._models, None)
            for prompt in prompts
            if (prompt in rankers) == (model is None)
        )
        self.cells = {cell._id: cell for cell in grid if not (exclude and exclude(cell))}
        if not self.cells:
            raise self.error("exclude= leaves no cell")
        slices = frozenset(["all", *self._names["dataset"]])
        self.settings = Settings(
            name, k, dict(named), users, slices, len(self.cells), repeats, shuffle
        )
        self.jobs: dict[CellId, Job] = {}
        """In the order in which they should run, which has each baseline before its cells."""
        for cell in self.cells.values():
            self._add_job(cell)

    def job_for(self, cell: Cell, baseline: Job | None = None) -> Job:
        """Return the job that runs a cell with this study's settings. It may be a new cell."""
        solver, is_baseline = solver_for(cell.prompt, cell.model), cell.prompt.name == self.baseline
        return Job(cell._id, solver, cell.dataset, self.settings, is_baseline, baseline)

    def select(self, only: Only) -> list[Job]:
        if not (only is None or callable(only)):
            raise self.error('only= is a function, like lambda cell: cell.prompt.name == "mine"')
        jobs = [job for job in self.jobs.values() if not only or only(self.cells[job.id])]
        if not jobs:
            raise self.error("only= leaves no cell")
        return jobs

    def error(self, cause: str) -> RecpromptError:
        return RecpromptError(f"Study {self.name!r}: {cause}.")

    def name_of(self, prompt: Prompt | Ranker) -> str:
        """Return the name of a prompt or a ranker, and refuse anything else."""
        if not isinstance(prompt, Ranker):
            check_prompt(prompt)
        return prompt.name

    def check_known(self, **given: object) -> None:
        """Refuse a name that the study lacks, as in `check_known(model="large")`. None passes."""
        for what, name in given.items():
            if name is not None and name not in (names := self._names[what]):
                raise self.error(f"it has no {what} {name!r}, only {', '.join(map(repr, names))}")

    def gate_metric(self, metric: Metric | CustomMetric | None) -> Metric:
        """Return the study's name for a metric that a gate names. By default it is the first."""
        names, k = self._names["metric"], self.settings.k
        name = metric.name if isinstance(metric, CustomMetric) else metric or names[0]
        if name not in names and (known := built_in(str(name).strip().lower(), k)):
            same = (other for other in (*names, *PAPER_METRICS) if built_in(other, k) == known)
            name = next(same, name)
        if name not in PAPER_METRICS:
            self.check_known(metric=name)
        return name

    def counterparts(
        self, cell: CellId, prompt: str, model: str | None = None, dataset: str | None = None
    ) -> list[CellId]:
        """Return the prompt's cells that a cell is compared with. A ranker meets every model."""
        chosen = model or cell.model
        models = [chosen] if chosen else self._names["model"]
        found = (CellId(prompt, name, dataset or cell.dataset) for name in (*models, None))
        return [other for other in found if other in self.cells and other != cell]

    def new_run(self) -> Run:
        """Return a run in which no cell has been selected yet."""
        return Run(
            study=self.name,
            k=self.settings.k,
            metrics=self._names["metric"],
            repeats=self.settings.repeats,
            shuffle=self.settings.shuffle,
            margin=self._margin,
            silence=self._silence,
            baseline=self.baseline,
            models=list(map(ModelIdentity.of, self._models)),
            cells=[CellRun(**cell._asdict()) for cell in self.cells],
        )

    def _add_job(self, cell: Cell) -> Job:
        if (name := cell._id) not in self.jobs:
            others = [] if name.prompt == self.baseline else self.counterparts(name, self.baseline)
            baseline = self._add_job(self.cells[others[0]]) if others else None
            self.jobs[name] = self.job_for(cell, baseline)
        return self.jobs[name]

    def _listed(self, what: str, values: Iterable[_Value]) -> list[_Value]:
        is_list = isinstance(values, Iterable) and not isinstance(values, str | set | frozenset)
        if not is_list or not (listed := list(values)):
            raise self.error(f"{what}= must be a list of one or more")
        return listed

    def _metric(self, metric: Metric | CustomMetric, k: int) -> tuple[Metric, CustomMetric | None]:
        if isinstance(metric, CustomMetric):
            if built_in(metric.name.lower(), k):
                raise self.error(f"{metric.name!r} is a built-in metric. Rename your function")
            return metric.name, metric
        name = metric.strip().lower() if isinstance(metric, str) else ""
        if name != CLICKS and not built_in(name, k):
            raise self.error(
                f"there is no metric {getattr(metric, '__name__', metric)!r}. Built in are ndcg@k, "
                "hit@k, recall@k, precision@k, mrr, mrr@k, map and map@k, with a number for k, "
                "and clicks. A function of your own takes @metric"
            )
        return name, None

    def _check_names(self, datasets: list[DatasetFile | Dataset]) -> None:
        for what, names in self._names.items():
            for name, times in Counter(names).items():
                if times > 1:
                    raise self.error(f"two {what}s are named {name!r}. Give each its own name")
        for kind in self._silence:
            self.check_known(**{"kind of warning": str(kind)})
        for dataset in datasets:
            if dataset.name in _SLICES:
                raise self.error(
                    f"reports use {dataset.name!r} for a slice of users. Rename {dataset}"
                )


def _dataset(given: str | os.PathLike[str] | Dataset, folder: Path) -> DatasetFile | Dataset:
    if isinstance(given, Dataset):
        return given
    return DatasetFile(Path(given).stem, Path(os.path.normpath(folder / given)))
