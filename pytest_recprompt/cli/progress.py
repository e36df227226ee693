"""A progress bar for `recprompt prepare`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import printable


@contextmanager
def show_progress(work: Workspace) -> Iterator[None]:
    """Show the workspace's current step, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console, RenderableType
    from rich.live import Live
    from rich.progress import Progress, TextColumn, TimeElapsedColumn

    _, *bar, _ = Progress.get_default_columns()
    progress = Progress(TextColumn("{task.description}", markup=False), *bar, TimeElapsedColumn())
    task = progress.add_task("", total=1.0)

    def draw() -> RenderableType:
        with suppress(ValueError):  # the step's file has just been closed
            progress.update(task, completed=min(max(work.done(), 0), 0.99))  # 1 stops the clock
        progress.update(task, description=printable(work.step))
        return progress.get_renderable()

    # Live draws from a thread of its own, so the bar moves during a long query.
    console = Console(stderr=True)
    with Live(get_renderable=draw, console=console, transient=True, refresh_per_second=10):
        yield
