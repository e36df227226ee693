"""What a project has recorded so far: calls to reuse, and figures to estimate from."""

import threading
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from statistics import fmean

from pytest_recprompt.cassettes.batches import BatchFolder
from pytest_recprompt.cassettes.cache import CallCache
from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.cassettes.rewrites import RewriteJournal, as_recording_would_find
from pytest_recprompt.engine.datasets import Datasets
from pytest_recprompt.engine.job import Job, Mode
from pytest_recprompt.engine.planning.estimator import (
    Estimator,
    Figure,
    Mean,
    measure_cell,
    measure_file,
)
from pytest_recprompt.engine.sources import Request
from pytest_recprompt.llm.model import Model, NoLogprobsError

# More users would hardly move a mean, and replaying them all would double the time of a plan.
_OWN_USERS, _BORROWED_USERS = 500, 50


class Recorded:
    """Reads a model's cassettes once for all its cells, when one of them first misses a call."""

    def __init__(self, cassettes: Path, datasets: Datasets) -> None:
        self.cassettes, self.datasets = cassettes, datasets
        self.calls = cache(partial(CallCache, cassettes))
        """Returns the calls in all the cassettes of the model with this name."""
        self.batches = cache(partial(BatchFolder, cassettes))
        self._jobs: dict[Path, Job] = {}
        self._give_logprobs: set[tuple[Model, str]] = set()
        self._estimating = threading.Lock()
        self._estimator, self._measure = cache(self._make_estimator), cache(self._replay)
        self._measure_roughly = cache(self._replay_or_read)
        self._files = cache(lambda model: self.calls(model.name).files())

    def learn_from(self, jobs: Iterable[Job]) -> None:
        """Let the estimators replay what these cells have recorded."""
        self._jobs |= {job.cassette(self.cassettes): job for job in jobs}

    def cassette(self, job: Job, mode: Mode) -> Cassette:
        """Return the calls of a cell that a recording in this mode would not buy again."""
        journal = RewriteJournal(self.cassettes) if mode == "rewrite" else None
        return as_recording_would_find(job.cassette(self.cassettes), journal)

    def find(self, request: Request) -> Call | None:
        """Return the call if any cassette of its model has it."""
        return self.calls(request.model.name).get(request.key)

    def check_logprobs(self, request: Request) -> None:
        """Refuse a `chat.choose` that litellm cannot pass on. A function's reply has to show it."""
        model, settings = request.model, request.settings
        if request.options and not model.call and (model, str(settings)) not in self._give_logprobs:
            from pytest_recprompt.llm.provider import takes_logprobs  # it loads litellm

            if not takes_logprobs(model, settings):
                raise NoLogprobsError(model)
            self._give_logprobs.add((model, str(settings)))

    def estimator(self, model: Model, cassette: Path) -> Estimator:
        """Return the estimator of the cell that has this cassette."""
        with self._estimating:
            return self._estimator(model, cassette)

    def _make_estimator(self, model: Model, path: Path) -> Estimator:
        measured = self._measure(path, _OWN_USERS) if path in self._files(model) else {}
        return Estimator(measured, partial(self._borrow, model, path))

    def _borrow(self, model: Model, path: Path, figure: str) -> float | None:
        """Return a figure's mean over the model's cassettes that are most like this one."""
        for level, group in _groups(path).items():
            # Tokens depend on the text, which the dataset decides more than the prompt does.
            if (figure, level) == ("tokens per byte", "prompt"):
                continue
            alike = (other for other in self._files(model) if _groups(other)[level] == group)
            measured = [self._measure_roughly(model, other) for other in alike]
            if values := [means[figure].value for means in measured if figure in means]:
                return fmean(values)
        return None

    def _replay_or_read(self, model: Model, path: Path) -> dict[Figure, Mean]:
        return self._measure(path, _BORROWED_USERS) or measure_file(model, self._files(model)[path])

    def _replay(self, path: Path, most_users: int) -> dict[Figure, Mean]:
        if not (job := self._jobs.get(path)):
            return {}
        try:
            tasks = self.datasets.every_task(job)
            return measure_cell(job.solver, tasks, Cassette(path), most_users)
        except KeyboardInterrupt:
            raise
        except BaseException:  # whatever it raises is for its own cell to report
            return {}


@cache
def _groups(path: Path) -> dict[str, object]:
    """Return the group that a cassette belongs to at each level, the narrowest first."""
    study, dataset = path.parts[-4:-2]
    cell = study, dataset, path.stem
    return {"cell": cell, "prompt": path.stem, "dataset": dataset, "model": None}
