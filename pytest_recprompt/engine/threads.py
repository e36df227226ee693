"""Running work side by side, so that an error or Ctrl-C loses no reply that is paid for."""

import threading
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeVar

_Item = TypeVar("_Item")

WAKE = 0.5  # seconds; a wait with no end can miss Ctrl-C, and on Windows always does


def run_in_threads(
    function: Callable[[_Item], None],
    items: Sequence[_Item],
    threads: int,
    stop: threading.Event,
    on_interrupt: Callable[[], None],
) -> list[BaseException]:
    """Call the function on each item until `stop` is set. Returns the errors, in the items' order.

    An error or Ctrl-C sets `stop`, and the calls that have begun are waited for. A second Ctrl-C
    gives them up, which is why the threads are daemons and not an executor's.
    """
    errors: dict[int, BaseException] = {}
    places = iter(range(len(items)))
    ended = [threading.Event() for _ in range(min(threads, len(items)))]

    def work(own: threading.Event) -> None:
        while not stop.is_set() and (place := next(places, None)) is not None:
            try:
                function(items[place])
            except BaseException as error:
                errors[place] = error
                stop.set()
        own.set()

    def wait() -> None:
        for event in started:
            while not event.wait(WAKE):
                pass

    started = []
    try:
        for event in ended:
            threading.Thread(target=work, args=(event,), name="recprompt", daemon=True).start()
            started.append(event)
        wait()
    except BaseException:
        stop.set()
        on_interrupt()
        wait()
        raise
    return [errors[place] for place in sorted(errors)]


def run_with_spare_threads(
    function: Callable[[int], None], count: int, spare: threading.Semaphore
) -> None:
    """Call the function, which may not raise, on `range(count)`, here and in any spare threads.

    Nothing waits for a thread to be spare, so calls can nest.
    """
    places, started = iter(range(count)), []

    def work(first: int) -> None:
        for place in chain([first], places):
            function(place)
        spare.release()

    for place in places:
        if place < count - 1 and spare.acquire(blocking=False):
            thread = threading.Thread(target=work, args=(place,), name="recprompt", daemon=True)
            thread.start()
            started.append(thread)
        else:
            function(place)
    for thread in started:
        thread.join()
