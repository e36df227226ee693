"""What a project has recorded so far, as recording and planning ask about it."""

import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from pytest_recprompt.cassettes.batches import BatchFolder
from pytest_recprompt.cassettes.cache import CallCache
from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.engine.datasets import Datasets
from pytest_recprompt.engine.estimates import Cell, Estimator
from pytest_recprompt.engine.job import Job
from pytest_recprompt.engine.sources import Request
from pytest_recprompt.files import path_name
from pytest_recprompt.llm.model import Model


class Recorded:
    """A model's cassettes are read once for all its cells, when one of them first misses a call."""

    def __init__(self, cassettes: Path) -> None:
        self._cassettes = cassettes
        self.cells: dict[Path, Cell] = {}
        """Those that can be replayed to learn from, by their cassettes."""
        self._caches: dict[str, CallCache] = {}
        self._estimators: dict[Model, Estimator] = {}
        self._estimating = threading.Lock()
        self._pending: dict[str, set[str]] = {}

    def learn_from(self, jobs: Iterable[Job], datasets: Datasets) -> None:
        """Let the estimates replay what these cells have recorded."""
        for job in jobs:
            tasks = partial(datasets.every_task, job)
            self.cells[job.cassette(self._cassettes)] = job.solver, tasks

    def find(self, request: Request) -> Call | None:
        return self._cache(request.model).get(request.key)

    def claim(self, request: Request) -> AbstractContextManager[Call | None]:
        """Keep other runs from buying the call during a block, and give it if one of them has."""
        return self._cache(request.model).claim(request.key)

    def is_pending(self, request: Request) -> bool:
        """Whether a batch held it when this was first asked about its model."""
        if (name := request.model.name) not in self._pending:
            batches = BatchFolder(self._cassettes, name).pending()
            self._pending[name] = {key for batch in batches for key in batch.calls}
        return request.key in self._pending[name]

    def estimator(self, model: Model) -> Estimator:
        with self._estimating:
            if model not in self._estimators:
                self._estimators[model] = Estimator(model, self._cache(model).files(), self.cells)
            return self._estimators[model]

    def _cache(self, model: Model) -> CallCache:
        return self._caches.get(model.name) or self._caches.setdefault(
            model.name, CallCache(self._cassettes, path_name(model.name))
        )
