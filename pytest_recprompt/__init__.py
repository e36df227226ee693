"""Find the prompt and the LLM that rank recommendations best, and gate them in CI.

The public interface is what this module, and its `prompts`, `models` and `rankers`, list in
`__all__`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_recprompt.data.dataset import Dataset
    from pytest_recprompt.data.problem import Problem
    from pytest_recprompt.engine.ranker import Ranker, ranker
    from pytest_recprompt.errors import RecpromptError, RecpromptWarning
    from pytest_recprompt.llm.model import Model, Reply
    from pytest_recprompt.parsing.answers import parse_ids, parse_numbers, parse_titles
    from pytest_recprompt.prompts.chat import Chat
    from pytest_recprompt.prompts.prompt import Prompt, prompt
    from pytest_recprompt.scores.metrics import metric
    from pytest_recprompt.scores.results import CellResult, Result
    from pytest_recprompt.study.design import Cell
    from pytest_recprompt.study.gates import ACCEPTED
    from pytest_recprompt.study.result import StudyResult
    from pytest_recprompt.study.study import Study

__all__ = [
    "ACCEPTED",
    "Cell",
    "CellResult",
    "Chat",
    "Dataset",
    "Model",
    "Problem",
    "Prompt",
    "Ranker",
    "RecpromptError",
    "RecpromptWarning",
    "Reply",
    "Result",
    "Study",
    "StudyResult",
    "metric",
    "parse_ids",
    "parse_numbers",
    "parse_titles",
    "prompt",
    "ranker",
]

# pytest imports this package in every project, so each name is loaded on first use.
_MODULES = {
    "ACCEPTED": "study.gates",
    "Cell": "study.design",
    "CellResult": "scores.results",
    "Chat": "prompts.chat",
    "Dataset": "data.dataset",
    "Model": "llm.model",
    "Problem": "data.problem",
    "Prompt": "prompts.prompt",
    "Ranker": "engine.ranker",
    "RecpromptError": "errors",
    "RecpromptWarning": "errors",
    "Reply": "llm.model",
    "Result": "scores.results",
    "Study": "study.study",
    "StudyResult": "study.result",
    "metric": "scores.metrics",
    "parse_ids": "parsing.answers",
    "parse_numbers": "parsing.answers",
    "parse_titles": "parsing.answers",
    "prompt": "prompts.prompt",
    "ranker": "engine.ranker",
}

if not TYPE_CHECKING:  # hidden from type checkers, so that they still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
