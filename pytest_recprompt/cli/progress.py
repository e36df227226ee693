"""A progress bar for `recprompt prepare`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from tqdm import tqdm

from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import printable


@contextmanager
def show_progress(work: Workspace) -> Iterator[None]:
    """On a terminal only. A thread draws it, since one query can take minutes."""
    finished = Event()
    layout = "{desc} {percentage:3.0f}% |{bar}| {elapsed}"
    with tqdm(total=1.0, desc=work.step, bar_format=layout, leave=False, disable=None) as bar:

        def draw() -> None:
            while not finished.wait(0.1):
                with suppress(ValueError):  # the step's file has just been closed
                    bar.n = min(max(work.done(), 0), 1)
                bar.set_description_str(printable(work.step))

        thread = Thread(target=draw)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
