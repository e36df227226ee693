"""A cell's conversations: a few for its report, and those that --recprompt-show asks for.

Cassettes hold no requests, so a conversation is had again, from the recording.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import nlargest
from textwrap import indent

import pytest

from pytest_recprompt.cassettes.cassette import CallCassette
from pytest_recprompt.data.problem import Case
from pytest_recprompt.engine.transcripts import abridged
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.plugin.cell import Cell
from pytest_recprompt.plugin.datasets import problems_of
from pytest_recprompt.plugin.marks import study_of
from pytest_recprompt.plugin.paths import cassette_path
from pytest_recprompt.plugin.players import Player, player_of
from pytest_recprompt.scores.results import Conversation, Result, Why
from pytest_recprompt.text import printable, printable_lines, without_middle

_LARGE_STUDY = 200
_ROOM, _SHORTEST, _LONGEST = 1_000_000, 1200, 20_000  # characters of one text, over all cells
_LONGEST_TITLE = 200

_Baseline = tuple[Player, dict[str, Result]]


class Sampler:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._baselines: dict[Cell, _Baseline] = {}

    def sample(
        self, item: pytest.Item, cell: Cell, player: Player, rows: Sequence[Result]
    ) -> Iterator[Conversation]:
        """The first failures, and the largest disagreements with the baseline beside its own."""
        study = study_of(item)
        most = 1 if len(study._cells) > _LARGE_STUDY else 2
        longest = min(max(_ROOM // len(study._cells), _SHORTEST), _LONGEST)
        if cell.prompt.name == study._baseline.name:
            self._baselines[cell] = player, {row.user: row for row in rows}
            baseline, theirs = None, {}
        else:
            baseline, theirs = self._baseline(item, cell) or (None, {})

        def gap(row: Result) -> tuple[float, int]:
            other = theirs.get(row.user, row)
            return abs(row.ndcg - other.ndcg), abs((row.rank or 0) - (other.rank or 0))

        failures = [row for row in rows if row.ranked == 0][:most]
        differing = [row for row in rows if row.ranked and gap(row)[1]]
        chosen = {row.user: row for row in (*failures, *nlargest(most, differing, key=gap))}
        for problem in problems_of(item, cell):
            if not (row := chosen.get(problem[0].problem.user)):
                continue
            sides: list[tuple[Player, Result, Why]] = [
                (player, row, "disagreement" if row.ranked else "failure")
            ]
            if baseline:
                sides.append((baseline, theirs[row.user], "baseline"))
            for speaker, result, why in sides:
                yield Conversation(
                    prompt=result.prompt,
                    model=result.model,
                    dataset=result.dataset,
                    user=result.user,
                    why=why,
                    candidates=[] if why == "baseline" else _titles(problem[0]),
                    turns=abridged(speaker.turns(problem), longest),
                )

    def _baseline(self, item: pytest.Item, cell: Cell) -> _Baseline | None:
        """It may run in another process, and while recording it may not be whole yet."""
        study = study_of(item)
        for name in study._counterparts(cell._id, study._baseline.name)[:1]:
            if (other := study._cells[name]) not in self._baselines:
                with suppress(RecpromptError):
                    cassette = CallCassette.replay(cassette_path(self._config, study.name, name))
                    player = player_of(other, cassette)
                    rows = player.replay(problems_of(item, other), study.k).rows
                    self._baselines[other] = player, {row.user: row for row in rows}
            return self._baselines.get(other)
        return None


def show(
    item: pytest.Item, cell: Cell, player: Player, rows: Sequence[Result], user: str
) -> str | None:
    for problem, row in zip(problems_of(item, cell), rows, strict=True):
        if row.user != user:
            continue
        lines = ["", printable(f"---- {cell._id}, user {user} ----")]
        for role, text in player.turns(problem):
            # Indented, so that no reply can pass for one of our own lines.
            lines += [printable(f"[{role}]"), indent(printable_lines(text), "  ")]
        lines.append("[ranking]")
        titles = _titles(problem[0])
        for place, number in enumerate(row.ranking or [], 1):
            mark = "  <- the positive" if number == row.positive else ""
            filled = " (at random)" if place > (row.ranked or 0) else ""
            lines.append(printable(f"  {place:2}. [{number}] {titles[number - 1]}{filled}{mark}"))
        return "\n".join(lines)
    return None


def _titles(case: Case) -> list[str]:
    return [
        without_middle(str(item.get("title") or item["id"]), _LONGEST_TITLE)
        for item in case.problem.candidates
    ]
