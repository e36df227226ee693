"""Every problem with its result in each cell, for comparing any two cells on it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.analysis.stats.paired import Floats, group_means
from pytest_recprompt.scores.results import CellId, Conversation, Result, scores_of


class Side(NamedTuple):
    """What can be compared: a prompt on a model or a ranker, in this run or as accepted."""

    prompt: str
    model: str | None
    accepted: bool = False


class Compared(NamedTuple):
    """A problem. Its lists have a place for each side."""

    first: Result
    """A row of this run, which names the problem."""
    titles: list[str]
    rows: list[Result | None]
    """Each side's first repeat. An accepted row has only the top of its ranking, if that."""
    scores: list[float]
    """Each side's mean over repeats in the first metric, or NaN where there is none."""
    conversations: dict[int, Conversation]


class Lookup(NamedTuple):
    """A run's problems as the page browses them. It computes nothing until it is asked."""

    run: Run
    results: Mapping[CellId, Sequence[Result]]

    def sides(self) -> list[Side]:
        ran = dict.fromkeys(Side(*c.id[:2]) for c in self.run.cells if self.results.get(c.id))
        accepted = {Side(*cell.id[:2]) for gate in self.run.gates for cell in gate.accepted}
        return [*ran, *(side._replace(accepted=True) for side in ran if side in accepted)]

    def references(self) -> list[list[int]]:
        """Return what each side is usually compared with: its accepted self, then the baselines."""
        sides = self.sides()
        baselines = [
            (place, side.model)
            for place, side in enumerate(sides)
            if side.prompt == self.run.baseline and not side.accepted
        ]
        accepted = {side[:2]: [place] for place, side in enumerate(sides) if side.accepted}
        return [
            ([] if side.accepted else accepted.get(side[:2], []))
            + [
                place
                for place, model in baselines
                if place != number and (model == side.model or None in (model, side.model))
            ]
            for number, side in enumerate(sides)
        ]

    def size(self) -> int:
        """Return the number of problems."""
        return sum(len(self._ids(dataset)) for dataset in {cell.dataset for cell in self.results})

    def problems(self) -> Iterator[Compared]:
        """Yield the problems with a sampled conversation first, then those that moved most."""
        sides, references = self.sides(), self.references()
        places = {side: place for place, side in enumerate(sides)}
        chats: dict[tuple[str, str], dict[int, Conversation]] = defaultdict(dict)
        for chat in sorted(self.run.conversations, key=lambda chat: chat.why != "all"):
            if (place := places.get(Side(chat.prompt, chat.model))) is not None:
                chats[chat.dataset, chat.id][place] = chat
        sampled = {(chat.dataset, chat.id) for chat in self.run.conversations if chat.why != "all"}

        tables, order = {}, []
        for dataset in {cell.dataset for cell, rows in self.results.items() if rows}:
            ids = self._ids(dataset)
            tables[dataset] = self._table(sides, dataset, ids)
            priorities = _priorities(tables[dataset][1], references).tolist()
            order += [
                ((dataset, id) not in sampled, priorities[place], dataset, id, place)
                for id, place in ids.items()
            ]
        for *_, dataset, id, place in sorted(order):
            firsts, scores = tables[dataset]
            rows, conversations = [side.get(id) for side in firsts], chats.get((dataset, id), {})
            first, known = next(filter(None, rows)), self.run.titles.get(dataset)
            # Older runs have titles only in their conversations.
            titles = (known and known.get(first.problem)) or max(
                (chat.candidates for chat in conversations.values()), key=len, default=[]
            )
            yield Compared(first, titles, rows, scores[:, place].round(6).tolist(), conversations)

    def _ids(self, dataset: str) -> dict[str, int]:
        cells = (rows for cell, rows in self.results.items() if cell.dataset == dataset)
        return {id: n for n, id in enumerate(sorted({row.id for rows in cells for row in rows}))}

    def _table(
        self, sides: Sequence[Side], dataset: str, ids: Mapping[str, int]
    ) -> tuple[list[dict[str, Result]], Floats]:
        """Return each side's first row of each problem, and the scores as sides by problems."""
        lead, k = self.run.metrics[0], self.run.k
        accepted = {cell.id: cell for gate in self.run.gates for cell in gate.accepted}
        firsts, scores = [], np.full((len(sides), len(ids)), np.nan)
        for place, side in enumerate(sides):
            rows = self.results.get(cell := CellId(side.prompt, side.model, dataset), ())
            if side.accepted:
                rows = [
                    replace(row.result(cell, k), ranking=list(row.top))
                    for row in (accepted[cell].users if cell in accepted else ())
                    if row.key[0] in ids
                ]
            rows = sorted(rows, key=attrgetter("repeat"), reverse=True)
            firsts.append({row.id: row for row in rows})
            which = np.array([ids[row.id] for row in rows], dtype=int)
            values = np.array(scores_of(rows, lead, k), dtype=float)
            scores[place, np.unique(which)] = group_means(which, values)
        return firsts, scores


def _priorities(scores: Floats, references: Sequence[Sequence[int]]) -> Floats:
    """Return each problem's best place in any list of a side's largest losses or wins."""
    priorities = np.full(scores.shape[1], np.inf)
    for side, others in zip(scores, references, strict=True):
        for change in (sign * (side - scores[other]) for other in others for sign in (1, -1)):
            moved = np.argsort(change, kind="stable")[: (change < 0).sum()]
            priorities[moved] = np.minimum(priorities[moved], np.arange(len(moved)))
    return priorities
