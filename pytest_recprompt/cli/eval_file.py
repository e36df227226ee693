"""What the commands that run an eval file share: finding its study, and reading a budget."""

import math
import sys
import traceback
from collections.abc import Mapping
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.study.project import absolute
from pytest_recprompt.text import listed

if TYPE_CHECKING:
    from pytest_recprompt.study.design import Design


def _finite(context: click.Context, option: click.Parameter, budget: float | None) -> float | None:
    if budget is not None and not math.isfinite(budget):
        raise click.BadParameter("it is an amount in USD, such as 5.", param_hint="--budget")
    return budget


budget_option = click.option(
    "--budget", metavar="USD", type=click.FloatRange(0), callback=_finite, help="The most to spend."
)


def find_study(file: Path, names: Mapping[str, object], name: str | None) -> "Design":
    """Return the only study among an eval file's names, or the one of this name."""
    from pytest_recprompt.study.study import Study

    values = names.values()
    studies = {value.name: value._design for value in values if isinstance(value, Study)}
    if not studies:
        raise RecpromptError(f"{file}: it has no study. Give one a name: study = Study(...).")
    if name not in studies and (name is not None or len(studies) > 1):
        raise RecpromptError(f"{file}: choose one of {listed(list(studies))} with --study.")
    return studies[name or next(iter(studies))]


def import_file(file: Path, root: Path) -> dict[str, object]:
    """Return the file's names. It finds its neighbours and its package as it does under pytest."""
    file = absolute(file)
    top = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    sys.path[:0] = [str(top), str(root)]
    name = ".".join(file.relative_to(top).with_suffix("").parts)
    if not (spec := spec_from_file_location(name, file)) or not spec.loader:
        raise RecpromptError(f"{file}: FILE is a Python file with a study in it.")
    sys.modules.setdefault(name, module := module_from_spec(spec))
    try:
        spec.loader.exec_module(module)
    except (RecpromptError, KeyboardInterrupt):
        raise
    except BaseException as error:  # it may exit, or skip itself
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        cause = f"{type(error).__name__}: {error}"
        raise RecpromptError(f"{file}{''.join(lines[-1:])}: cannot import it. {cause}") from None
    return vars(module)
