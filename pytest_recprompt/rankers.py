"""Rankers that use no LLM, for a prompt to be measured against."""

import hashlib
import io
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, cast

from pytest_recprompt.data.problem import Case, ItemId, Problem
from pytest_recprompt.engine.ranker import BuiltInRanker, Ranker
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import read_text
from pytest_recprompt.prompts.prompt import Fallback, beside_caller
from pytest_recprompt.scores.trec import RunFile

__all__ = ["as_given", "as_shown", "from_run", "item_knn", "popularity", "random_order"]

_REMEDY = "Write it with --train-out, in the `recprompt prepare` command that makes the dataset."


def _as_given(problem: Problem) -> list[ItemId]:
    return [item["id"] for item in problem.candidates]


def _at_random(problem: Problem) -> list[ItemId]:
    """Return a random order that is the same on every machine, whatever the dataset's order."""
    return sorted(
        _as_given(problem),
        key=lambda item: hashlib.sha256(json.dumps([problem.id, item]).encode()).digest(),
    )


def _best_first(problem: Problem, scores: Mapping[ItemId, float]) -> list[ItemId]:
    """Return the candidates that have a score, the highest first. Ties fall at random."""
    return sorted(filter(scores.__contains__, _at_random(problem)), key=lambda item: -scores[item])


def _by_popularity(problem: Problem) -> list[ItemId]:
    for item in problem.candidates:
        if type(item.get("popularity")) not in (int, float):
            raise RecpromptError(
                f'the candidate {item["id"]!r} has no number under "popularity". '
                "`recprompt prepare` writes one when it samples negatives, and not for impressions."
            )
    return _best_first(problem, {item["id"]: item["popularity"] for item in problem.candidates})


def _without_positions(problem: Problem) -> list[ItemId]:
    raise RecpromptError(
        'as_shown needs the "positions" of a dataset that a study runs. `recprompt prepare '
        "impressions` writes them. For the order of the candidates, use as_given."
    )


class _AsShown(BuiltInRanker):
    def rank_case(self, case: Case, repeat: int) -> list[ItemId]:
        if not case.positions:
            return _without_positions(case.problem)
        places = dict(zip(case.numbers, case.positions, strict=True))
        return sorted(places, key=places.__getitem__)


as_given = BuiltInRanker("as_given", _as_given, fallback="given")
"""The dataset's own order: for logged requests, what the retriever did."""

as_shown: Ranker = _AsShown("as_shown", _without_positions, fallback="given")
"""The order that users saw, from the positions in a log."""

popularity = BuiltInRanker("popularity", _by_popularity)
"""The candidates with the highest `popularity` first; ties fall at random."""

random_order = BuiltInRanker("random_order", _at_random)
"""A fixed shuffle of each problem's candidates."""


def from_run(path: str | os.PathLike[str], *, fallback: Fallback = "none") -> Ranker:
    """Return a ranker by the scores in a file, named by the file's stem. Ties fall at random.

    The file is a TREC run, or a table with columns for the problem (or user), item and score.
    `path` is relative to the calling file. A candidate with no score is a miss, as in trec_eval,
    unless `fallback` is "random" or "given".

        study = Study("films", prompts=[from_run("runs/sasrec.csv"), baseline], ...)
    """
    file = beside_caller(path, "from_run")
    run = cache(lambda: RunFile(file))  # collecting tests reads no data
    return _FromRun(
        file.stem,
        lambda problem: _best_first(problem, run().scores(problem, 1)),
        fallback=fallback,
        _run=run,
    )


@dataclass(frozen=True, kw_only=True)
class _FromRun(BuiltInRanker):
    _run: Callable[[], RunFile] = field(repr=False)

    def check(self, problems: Sequence[Problem]) -> None:
        self._run().check(problems)

    def rank_case(self, case: Case, repeat: int) -> list[ItemId]:
        return _best_first(case.problem, self._run().scores(case.problem, repeat))


def item_knn(train: str | os.PathLike[str], *, no_future: bool = False) -> Ranker:
    """Return the ranker by cosine similarity to the history's items; ties fall at random.

    `train` is a file that `prepare --train-out` wrote, relative to the calling file. With
    `no_future`, a problem uses only the rows from before its user's last row there.

        knn = item_knn("datasets/train.csv", no_future=True)
    """
    path = beside_caller(train, "item_knn")
    neighbours = cache(lambda: _Neighbours(path))

    def rank(problem: Problem) -> list[ItemId]:
        scores = neighbours().scores(problem, no_future=no_future)
        return _best_first(problem, dict(zip(_as_given(problem), scores, strict=True)))

    return BuiltInRanker("item_knn", rank)


class _Neighbours:
    """Cosine similarity between items, from a CSV file of user, item and time."""

    def __init__(self, path: Path) -> None:
        import pandas as pd  # slow to import, and only this ranker needs it
        from scipy import sparse

        self._path, text = path, io.StringIO(read_text(path))
        try:
            rows = pd.read_csv(text, dtype=str, na_filter=False, usecols=["user", "item", "time"])
            # Times become ranks from 1, as a sparse matrix takes 0 for no entry.
            rows["time"] = pd.to_numeric(rows["time"]).rank(method="dense").astype(int)
        except ValueError:
            raise RecpromptError(
                f"{path}: expected a CSV of user,item,time, with numbers for times. {_REMEDY}"
            ) from None
        self._latest = rows.groupby("user")["time"].max()
        pairs = rows.groupby(["user", "item"])["time"].agg(["min", "max"])
        index = cast("pd.MultiIndex", pairs.index)
        self._users, self._items = index.levels
        # The last column is empty, and stands for every unknown item.
        shape = len(self._users), len(self._items) + 1
        entries: Any = tuple(index.codes)
        self._first_times: Any = sparse.csc_array((pairs["min"].to_numpy(), entries), shape)
        self._last_times: Any = sparse.csr_array((pairs["max"].to_numpy(), entries), shape)

    def scores(self, problem: Problem, *, no_future: bool) -> list[float]:
        """Return each candidate's sum of cosines with the items of the history."""
        history = list(dict.fromkeys(str(item.get("id")) for item in problem.history))
        ids = [*history, *(str(item["id"]) for item in problem.candidates)]
        columns, size = _indices(self._items, ids), len(history)
        used = self._first_times[:, columns]
        if history and not used.nnz:
            raise RecpromptError(f"{self._path} has none of this problem's items. {_REMEDY}")
        if leaked := self._leaked(problem, ids, columns, size):
            raise RecpromptError(
                f"{self._path} says that this user met the candidate {min(leaked)!r}, so it gives "
                f"the answer away. {_REMEDY}"
            )
        if no_future and history and problem.user not in self._users:
            raise RecpromptError(f"{self._path} lacks this user, whose time is needed. {_REMEDY}")
        now = self._latest.get(problem.user, 0) if no_future else math.inf
        used.data = (used.data < now).astype(float)
        used = used.multiply(1 / used.sum(axis=0).clip(1) ** 0.5).tocsc()
        scores = used[:, size:].T @ used[:, :size].sum(axis=1)
        return [round(float(score), 10) for score in scores]  # so that float error breaks no tie

    def _leaked(self, problem: Problem, ids: list[str], columns: list[int], size: int) -> set[str]:
        """Return the candidates that the file pairs with this user, giving the answer away.

        `ids` and `columns` have the `size` items of the history first, and then the candidates.
        """
        if problem.user not in self._users:
            return set()
        times = self._last_times[_indices(self._users, [problem.user])][:, columns].toarray()[0]
        # A sampled user has interacted with no candidate. A logged request may show an item from
        # before its history began. A later one that is not in the history came after the request.
        since = 0 if problem.id == problem.user else times[:size].max(initial=0) or math.inf
        return {ids[place] for place in (times > since).nonzero()[0]} - set(ids[:size])


def _indices(index: Any, names: list[str]) -> list[int]:
    """Return each name's place in a pandas index, or -1."""
    return list(index.get_indexer(names))
