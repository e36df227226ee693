"""From a cell's test to its dataset, its cassette and its result."""

import sys
from pathlib import Path

import pytest

from pytest_recprompt.cassettes.cassette import CallCassette, DiskError, partial_path, recording
from pytest_recprompt.cassettes.changes import changes
from pytest_recprompt.cassettes.library import Library, Shelf
from pytest_recprompt.engine.buyer import Buyer
from pytest_recprompt.engine.cell_run import MissingRecordingError, run_cell
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.engine.ranker_run import run_ranker
from pytest_recprompt.engine.recorder import Recorder
from pytest_recprompt.engine.rehearsing import play_all
from pytest_recprompt.engine.tickets import Tickets
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import file_lock
from pytest_recprompt.llm.model import ModelError
from pytest_recprompt.plugin.cell import Cell
from pytest_recprompt.plugin.conversations import Sampler, show
from pytest_recprompt.plugin.datasets import all_problems, problems_of
from pytest_recprompt.plugin.delivery import Delivery
from pytest_recprompt.plugin.forecast import lane_of
from pytest_recprompt.plugin.marks import BROUGHT_IN, study_of, wants_rewrite
from pytest_recprompt.plugin.paths import (
    cassette_name,
    cassette_path,
    cassettes_folder,
    command,
    shortened,
)
from pytest_recprompt.plugin.players import Player, player_of
from pytest_recprompt.plugin.recording import Controller
from pytest_recprompt.scores.results import CellResult
from pytest_recprompt.text import printable_lines

_RECORD = "--recprompt-record=new_episodes"


class CellRunner:
    """Runs one process's cells. Without a controller to ask, it only replays."""

    def __init__(self, config: pytest.Config, controller: Controller | None) -> None:
        self._config, self._controller = config, controller
        self._library = Library(cassettes_folder(config))
        self._sampler = Sampler(config)

    def run(self, item: pytest.Item, cell: Cell) -> Delivery:
        try:
            return self._run(item, cell)
        except (ModelError, DiskError) as error:
            again = command(item, *self._options(item))
            message = f"{error}\nEvery reply so far is kept. To go on:\n  {again}"
        except RecpromptError as error:
            message = str(error)
        pytest.fail(printable_lines(shortened(self._config, message)), pytrace=False)

    def _options(self, item: pytest.Item) -> list[str]:
        budget = self._config.getoption("recprompt_budget")
        mode = "--recprompt-record=rewrite" if wants_rewrite(item) else _RECORD
        return [mode] if budget is None else [mode, f"--recprompt-budget={budget:g}"]

    def _run(self, item: pytest.Item, cell: Cell) -> Delivery:
        path = cassette_path(self._config, study_of(item).name, cell._id)
        result = None
        if self._controller and _may_call(cell):
            with file_lock(path):
                result = self._record(self._controller, item, cell, path)
        player = player_of(cell, CallCassette.replay(path))
        result = result or _replay(item, cell, player)
        delivery = Delivery(list(result.rows), result.shared_cost)
        delivery.conversations = list(self._sampler.sample(item, cell, player, result.rows))
        if player.cassette.has_conflict:
            delivery.notes.append(
                f"warning: {shortened(self._config, path)} has merge-conflict markers. Both "
                f"sides were read, and the first plays. To tidy it: {command(item, _RECORD)}"
            )
        user = self._config.getoption("recprompt_show")
        if user is not None and BROUGHT_IN not in item.stash:
            delivery.shown = show(item, cell, player, result.rows, user)
        # A ranker may have spared calls through a cache of its own, so none is known to be unused.
        if self._config.getoption("recprompt_prune") and cell.model:
            with file_lock(path):
                cassette = CallCassette.replay(path)
                if play_all(*cell._with_model(), all_problems(self._config, cell), cassette):
                    delivery.pruned = cassette.prune()
        return delivery

    def _record(
        self, controller: Controller, item: pytest.Item, cell: Cell, path: Path
    ) -> CellResult:
        dispatcher, rewrites, worker = controller
        name, rewrite = cassette_name(self._config, path), wants_rewrite(item)
        anew = rewrite and (rewrites.begin(name) or partial_path(path).exists())
        problems, k = problems_of(item, cell), study_of(item).k
        with recording(path, anew=anew) as cassette:
            if isinstance(cell.prompt, Ranker):
                tickets = Tickets(dispatcher, worker, cassette, lane_of(cell), sys.maxsize)
                result = run_ranker(cell.prompt, cassette, problems, k, tickets)
            else:
                prompt, model = cell._with_model()
                limits = lane_of(cell), model.concurrency, model.requests_per_minute
                tickets = Tickets(dispatcher, worker, cassette, *limits)
                buyer = Buyer(model, tickets, Shelf(self._library, path), reuse=not rewrite)
                recorder = Recorder(model, cassette, buyer)
                result = run_cell(prompt, recorder, problems, k, tickets.stop)
        if rewrite:
            rewrites.finish(name)  # first, so that no crash can hide a finished cassette
        if anew:
            partial_path(path).replace(path)
        if not len(cassette):
            path.unlink()
        return result


def _may_call(cell: Cell) -> bool:
    return not isinstance(cell.prompt, Ranker) or cell.prompt._uses_http


def _replay(item: pytest.Item, cell: Cell, player: Player) -> CellResult:
    problems, cassette = problems_of(item, cell), player.cassette
    try:
        return player.replay(problems, study_of(item).k)
    except MissingRecordingError as error:
        users = error.users
    lines = [f"Nothing is recorded in {cassette.path}."]
    if len(cassette):
        lines = [
            f"{cassette.path} is stale or incomplete: it lacks calls for {len(users):,} of "
            f"{len(problems):,} users, the first being {users[0]!r}."
        ]
    if cassette.header.model:
        lines += changes(cassette.header, player.current_header(problems))
    lines += ["To record it (add --recprompt-plan to see the cost first):"]
    raise RecpromptError("\n".join([*lines, f"  {command(item, _RECORD)}"]))
