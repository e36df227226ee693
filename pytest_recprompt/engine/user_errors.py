"""An error in users' own code, as they need to see it."""

import sysconfig
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_recprompt.data.problem import Problem
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.llm.secrets import redact

_PACKAGE = Path(__file__).parents[1]


def problem_name(problem: Problem) -> str:
    return f"user {problem.user!r}" if problem.id == problem.user else f"problem {problem.id!r}"


def explained(
    who: str, problem: Problem, error: BaseException, settings: Mapping[str, Any]
) -> RecpromptError:
    """The error with its problem, and with the lines of users' own code that led to it."""
    said = str(error) if isinstance(error, RecpromptError) else f"{type(error).__name__}: {error}"
    ours = _PACKAGE, Path(sysconfig.get_path("stdlib"), "asyncio")
    theirs = [
        f"  {frame.filename}:{frame.lineno}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, ours))
    ]
    lines = [f"{who} failed on {problem_name(problem)}: {said}", *theirs[:5]]
    return RecpromptError(redact("\n".join(lines), settings))
