"""Calling the controller's objects from a worker, over the connection that xdist already has."""

import itertools
import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from pytest_recprompt.errors import RecpromptError

_LOST = "The connection to pytest's controller is lost."


def serve(channel: Any, objects: Mapping[str, object], on_close: Callable[[], None]) -> None:
    def answer(number: int, name: str, method: str, arguments: list[Any]) -> None:
        try:
            reply = [number, getattr(objects[name], method)(*arguments), None]
        except Exception as error:  # the worker would wait for ever
            reply = [number, None, str(error) or repr(error)]
        with suppress(OSError):
            channel.send(json.dumps(reply))

    def receive(message: str | None) -> None:
        if message is None:
            return on_close()
        # A method may wait, and this thread also carries the worker's test reports.
        return threading.Thread(target=answer, args=json.loads(message), daemon=True).start()

    channel.setcallback(receive, endmarker=None)


class Connection:
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[list[Any]]] = {}
        self._is_lost = False
        channel.setcallback(self._receive, endmarker=None)

    def proxy(self, name: str) -> Any:
        """Its methods take and return JSON data."""
        return _Proxy(partial(self._call, name))

    def close(self) -> None:
        with suppress(OSError):  # the controller may have gone first
            self._channel.close()

    def _call(self, name: str, method: str, *arguments: object) -> Any:
        number = next(self._numbers)
        future = self._waiting[number] = Future()
        try:
            self._channel.send(json.dumps([number, name, method, arguments]))
        except OSError:
            self._is_lost = True
        value, error = (None, _LOST) if self._is_lost else future.result()
        if error:
            raise RecpromptError(error)
        return value

    def _receive(self, message: str | None) -> None:
        if message is None:
            self._is_lost = True
            while self._waiting:
                self._waiting.popitem()[1].set_result([None, _LOST])
        else:
            number, *reply = json.loads(message)
            self._waiting.pop(number).set_result(reply)


class _Proxy:
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)
