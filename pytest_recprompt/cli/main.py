"""The `recprompt` command."""

import sys
import warnings
from typing import Any

import click

from pytest_recprompt.cli.eval_file import improve, race
from pytest_recprompt.cli.history import history
from pytest_recprompt.cli.init import init
from pytest_recprompt.cli.prepare import prepare
from pytest_recprompt.cli.report import report
from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.text import printable, printable_lines


class _BadInput(click.ClickException):
    exit_code = 2  # 1 is kept for a failed gate


def _show_warning(message: object, *_: object, **__: object) -> None:
    # rich redirects sys.stderr while it shows a bar, and prints this above it.
    print(f"Warning: {printable(message)}", file=sys.stderr, flush=True)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings(action="always", category=RecpromptWarning):
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except RecpromptError as error:
            raise _BadInput(printable_lines(error)) from None


@click.group(cls=_Commands, commands=[history, improve, init, prepare, race, report])
@click.version_option(package_name="pytest-recprompt")
def main() -> None:
    """Start a pytest-recprompt project, prepare datasets, race and improve prompts, and report."""
