"""The `recprompt` command."""

from typing import Any

import click

from pytest_recprompt.cli.prepare import prepare
from pytest_recprompt.cli.report import report
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.text import printable_lines


class _BadInput(click.ClickException):
    exit_code = 2  # 1 is kept for a failed gate


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RecpromptError as error:
            raise _BadInput(printable_lines(error)) from None


@click.group(cls=_Commands, commands=[prepare, report])
@click.version_option(package_name="pytest-recprompt")
def main() -> None:
    """Prepare datasets for pytest-recprompt, and report on its results."""
