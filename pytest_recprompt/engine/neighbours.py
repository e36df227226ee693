"""The scores of `rankers.item_knn`: cosines between items, from a CSV of user, item and time."""

import io
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from scipy import sparse

from pytest_recprompt.data.problem import Problem
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import read_text

_REMEDY = "Write it with --train-out, in the `recprompt prepare` command that makes the dataset."


class Neighbours:
    def __init__(self, path: Path) -> None:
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
        self._first_met = sparse.csc_array((pairs["min"].to_numpy(), tuple(index.codes)), shape)
        self._last_met = sparse.csr_array((pairs["max"].to_numpy(), tuple(index.codes)), shape)

    def scores(self, problem: Problem, *, no_future: bool) -> list[float]:
        """Return each candidate's sum of cosines with the items of the history."""
        history = list(dict.fromkeys(str(item.get("id")) for item in problem.history))
        ids = [*history, *(str(item["id"]) for item in problem.candidates)]
        columns, size = self._items.get_indexer(pd.Index(ids)).tolist(), len(history)
        met = self._first_met[:, columns]
        if history and not met.nnz:
            raise RecpromptError(f"{self._path} has none of this problem's items. {_REMEDY}")
        if leaked := self._leaked(problem, ids, columns, size):
            raise RecpromptError(
                f"{self._path} says that this user met the candidate {min(leaked)!r}, so it gives "
                f"the answer away. {_REMEDY}"
            )
        if no_future and history and problem.user not in self._users:
            raise RecpromptError(f"{self._path} lacks this user, whose time is needed. {_REMEDY}")
        now = self._latest.get(problem.user, 0) if no_future else np.inf
        met.data = (met.data < now).astype(float)
        met = met.multiply(1 / np.sqrt(np.maximum(met.sum(axis=0), 1))).tocsc()
        # Rounded, so that the order of a sum cannot break a tie.
        return [round(float(score), 10) for score in met[:, size:].T @ met[:, :size].sum(axis=1)]

    def _leaked(self, problem: Problem, ids: list[str], columns: list[int], size: int) -> set[str]:
        """Return the candidates that the file should not say this user met.

        `ids` and `columns` have the `size` items of the history first, and then the candidates.
        """
        if problem.user not in self._users:
            return set()
        row = self._users.get_indexer(pd.Index([problem.user])).tolist()
        times = self._last_met[row][:, columns].toarray()[0]
        # A sampled user has met no candidate. A request may repeat an item that is older than
        # its history, but a newer one would be in the history, unless it came after the request.
        since = 0 if problem.id == problem.user else times[:size].max(initial=0) or np.inf
        return {ids[place] for place in np.flatnonzero(times > since)} - set(ids[:size])
