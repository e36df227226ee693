"""Running a prompt without a model: to count what it lacks, or to see how it has changed."""

from contextlib import suppress

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Header
from pytest_recprompt.cassettes.cassette import CallCassette
from pytest_recprompt.cassettes.changes import describe
from pytest_recprompt.engine.cell_run import MissingRecordingError, Problems, run_cell
from pytest_recprompt.engine.problem_run import ProblemRun
from pytest_recprompt.engine.recorder import MissingCallError, Recorder
from pytest_recprompt.engine.rehearsal import Counting, Recalling, Tally
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.prompt import Prompt


def count_missing(
    prompt: Prompt, model: Model, problems: Problems, cassette: CallCassette, counting: Counting
) -> Tally:
    recorder = Recorder(model, cassette, counting)
    for case, phrases in problems:
        counting.begin_problem()
        try:
            ProblemRun(prompt, case, phrases, recorder).result(k=1)
        except (RecpromptError, MissingCallError):
            if not counting.stand_ins:
                raise
            counting.tally.cut_short += not counting.reached_ranking
    return counting.tally


def play_all(prompt: Prompt, model: Model, problems: Problems, cassette: CallCassette) -> bool:
    """Play every call that these problems reach. False if the prompt broke down on the way."""
    try:
        with suppress(MissingRecordingError):
            run_cell(prompt, Recorder(model, cassette), problems, k=1)
    except RecpromptError:
        return False
    return True


def current_header(
    prompt: Prompt, model: Model, problems: Problems, cassette: CallCassette
) -> Header:
    """The header that recording would write for the user whom the cassette keeps in full."""
    recorded = cassette.header
    for case, phrases in problems:
        if case.problem.user == recorded.user:
            run = ProblemRun(prompt, case, phrases, Recorder(model, cassette, Recalling(recorded)))
            with suppress(RecpromptError, MissingCallError):
                run.result(k=1)
            return describe(model, case.problem.user, run.sent)
    now = describe(model, "", [])
    return replace(recorded, model=now.model, settings=now.settings)
