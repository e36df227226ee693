"""Playing a cell from its cassette, whether it holds a prompt or a ranker."""

from contextlib import suppress
from dataclasses import dataclass

from pytest_recprompt.cassettes.calls import Header
from pytest_recprompt.cassettes.cassette import CallCassette
from pytest_recprompt.data.problem import Case
from pytest_recprompt.engine import ranker_run, rehearsing
from pytest_recprompt.engine.cell_run import Problems, run_cell
from pytest_recprompt.engine.problem_run import ProblemRun
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.engine.recorder import MissingCallError, Recorder
from pytest_recprompt.engine.transcripts import Turns, transcript
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Model
from pytest_recprompt.plugin.cell import Cell
from pytest_recprompt.prompts.phrases import Phrases
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scores.results import CellResult


@dataclass(frozen=True)
class PromptPlayer:
    prompt: Prompt
    model: Model
    cassette: CallCassette

    def replay(self, problems: Problems, k: int) -> CellResult:
        return run_cell(self.prompt, Recorder(self.model, self.cassette), problems, k)

    def turns(self, problem: tuple[Case, Phrases]) -> Turns:
        run = ProblemRun(self.prompt, *problem, Recorder(self.model, self.cassette))
        with suppress(RecpromptError, MissingCallError):
            run.result(k=1)
        return transcript(run.exchanges)

    def current_header(self, problems: Problems) -> Header:
        return rehearsing.current_header(self.prompt, self.model, problems, self.cassette)


@dataclass(frozen=True)
class RankerPlayer:
    ranker: Ranker
    cassette: CallCassette

    def replay(self, problems: Problems, k: int) -> CellResult:
        return ranker_run.run_ranker(self.ranker, self.cassette, problems, k)

    def turns(self, problem: tuple[Case, Phrases]) -> Turns:
        with (
            ranker_run.running(self.ranker, self.cassette) as run,
            suppress(RecpromptError, MissingCallError),
        ):
            run.result(problem[0], k=1)
        return transcript(run.exchanges())

    def current_header(self, problems: Problems) -> Header:
        return ranker_run.current_header(self.ranker, problems, self.cassette)


Player = PromptPlayer | RankerPlayer


def player_of(cell: Cell, cassette: CallCassette) -> Player:
    if isinstance(cell.prompt, Ranker):
        return RankerPlayer(cell.prompt, cassette)
    return PromptPlayer(*cell._with_model(), cassette)
